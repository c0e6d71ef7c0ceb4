//! Builds the file system that an isolated command sees, and makes it the root.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, Mode};
use rustix::mount::{
    self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use super::account::Account;
use super::{check, gpus, software};
use crate::sandbox::grants::{Grants, ISOLATED_SCRATCH, Role};

/// Each command has its own of these.
const OWN_FOLDERS: [&str; 4] = ["/dev", "/proc", "/tmp", ISOLATED_SCRATCH];
const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// Where a path is granted twice, the later of these holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exposure {
    Read,
    Write,
    Hidden,
}

/// The parts of the node's file system that a command gets, by their real paths.
#[derive(Default)]
struct View {
    exposed: BTreeMap<PathBuf, Exposure>,
    /// The symbolic links on the way to them.
    links: BTreeMap<PathBuf, PathBuf>,
}

/// The new root, while it is still a folder of the old one.
struct Root(PathBuf);

pub fn change_root(grants: &Grants, scratch: &Path, account: &Account) -> io::Result<()> {
    rustix::process::umask(Mode::from(0o022));
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    let root = Root::inside(scratch)?;
    root.add_own_folders(scratch)?;
    View::of(grants).show_in(&root)?;
    let hosts = format!("127.0.0.1 localhost {}\n::1 localhost\n", crate::host_name());
    let hosts = (!grants.network).then_some(("/etc/hosts", hosts));
    for (file, text) in account.listings().into_iter().chain(hosts) {
        root.replace(file, &text, scratch)?;
    }
    std::env::set_current_dir(&root.0)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(mount::mount_remount("/", MountFlags::BIND | MountFlags::RDONLY | SAFE, "")?)
}

const SAFE: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

impl View {
    fn of(grants: &Grants) -> Self {
        let mut view = Self::default();
        match grants.role {
            Role::OwnCommand => view.add_everything(Exposure::Read),
            Role::Account(_) => view.add_everything(Exposure::Write),
            Role::Command | Role::Executor => {}
        }
        let gpus = grants.gpus.clone().unwrap_or_else(gpus::all_files);
        // The last is often a link into /run.
        let system = DEVICES.into_iter().chain(["/sys", "/etc", "/etc/resolv.conf"]);
        let read = system.map(PathBuf::from).chain(gpus).chain(software::readable(&grants.role));
        read.chain(grants.read.clone()).for_each(|path| view.add(&path, Exposure::Read));
        grants.write.iter().for_each(|path| view.add(path, Exposure::Write));
        grants.hidden.iter().for_each(|path| view.add(path, Exposure::Hidden));
        view
    }

    fn add(&mut self, path: &Path, exposure: Exposure) {
        match path.canonicalize() {
            Ok(real) if real.parent().is_none() => self.add_everything(exposure),
            Ok(real) => {
                self.expose(real, exposure);
                if exposure != Exposure::Hidden {
                    self.add_links(path);
                }
            }
            Err(_) => {}
        }
    }

    /// What lies in the node's `/tmp` shows in the command's own.
    fn add_everything(&mut self, exposure: Exposure) {
        for entry in ["/", "/tmp"].into_iter().flat_map(fs::read_dir).flatten().flatten() {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            if let Ok(target) = path.read_link() {
                self.links.insert(path, target);
            } else if path == Path::new("/sys") {
                self.expose(path, Exposure::Read);
            } else if (kind.is_dir() || kind.is_file())
                && !OWN_FOLDERS.iter().any(|own| path == Path::new(own))
            {
                self.expose(path, exposure);
            }
        }
    }

    fn expose(&mut self, path: PathBuf, exposure: Exposure) {
        let known = self.exposed.entry(path).or_insert(exposure);
        *known = exposure.max(*known);
    }

    fn add_links(&mut self, path: &Path) {
        for link in path.ancestors() {
            if let Ok(target) = link.read_link()
                && let Some((Ok(folder), name)) =
                    link.parent().map(Path::canonicalize).zip(link.file_name())
                && self.links.insert(folder.join(name), target.clone()).is_none()
            {
                self.add_links(&folder.join(target));
            }
        }
    }

    fn show_in(&self, root: &Root) -> io::Result<()> {
        for (path, &exposure) in &self.exposed {
            let around = path.ancestors().skip(1).find_map(|folder| self.exposed.get(folder));
            let shown = match (exposure, around) {
                (Exposure::Read, Some(Exposure::Read | Exposure::Write))
                | (Exposure::Hidden, None | Some(Exposure::Hidden)) => continue,
                (Exposure::Hidden, _) if path.is_dir() => {
                    root.mount(path, "tmpfs", SAFE, c"mode=755")
                }
                (Exposure::Hidden, _) => root.bind(Path::new("/dev/null"), path, Exposure::Read),
                _ => root.bind(path, path, exposure),
            };
            // Files in /tmp come and go.
            if let Err(error) = shown
                && path.exists()
            {
                return Err(io::Error::new(error.kind(), format!("{}: {error}", path.display())));
            }
        }
        self.links.iter().try_for_each(|(link, target)| root.link(link, target))
    }
}

impl Root {
    fn inside(scratch: &Path) -> io::Result<Self> {
        let root = Self(scratch.join("root"));
        root.mount(Path::new("/"), "tmpfs", SAFE, c"mode=755")?;
        // A grant of a folder above it would otherwise hold a copy of it.
        mount::mount_change(&root.0, MountPropagationFlags::UNBINDABLE)?;
        Ok(root)
    }

    fn add_own_folders(&self, scratch: &Path) -> io::Result<()> {
        let at = Path::new;
        fs::create_dir(scratch.join("tmp"))?;
        fs::set_permissions(scratch.join("tmp"), fs::Permissions::from_mode(0o1777))?;
        self.bind(&scratch.join("tmp"), at("/tmp"), Exposure::Write)?;
        for name in ["task", "home", "drivers"].into_iter().filter(|it| scratch.join(it).exists()) {
            self.bind(&scratch.join(name), &at(ISOLATED_SCRATCH).join(name), Exposure::Write)?;
        }
        self.mount(at("/dev/shm"), "tmpfs", SAFE, c"mode=1777")?;
        self.mount(at("/dev/pts"), "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=666")?;
        DEVICE_LINKS.iter().try_for_each(|(link, target)| self.link(at(link), at(target)))?;
        self.mount(at("/proc"), "proc", SAFE | MountFlags::NOEXEC, c"")?;
        if rustix::process::geteuid().is_root() { self.protect_kernel_settings() } else { Ok(()) }
    }

    /// Root owns them, and could change them with no capability.
    fn protect_kernel_settings(&self) -> io::Result<()> {
        for entry in fs::read_dir(self.place_of(Path::new("/proc")))? {
            let entry = entry?;
            if entry.file_name() != "1" && !entry.file_type()?.is_symlink() {
                self.bind(
                    &entry.path(),
                    &Path::new("/proc").join(entry.file_name()),
                    Exposure::Read,
                )?;
            }
        }
        Ok(())
    }

    fn replace(&self, file: &str, text: &str, scratch: &Path) -> io::Result<()> {
        let Ok(file) = Path::new(file).canonicalize() else { return Ok(()) };
        let copy = scratch.join(file.file_name().unwrap_or_default());
        fs::write(&copy, text)?;
        self.bind(&copy, &file, Exposure::Read)
    }

    fn place_of(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn mount(&self, path: &Path, kind: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
        let place = self.place_of(path);
        fs::create_dir_all(&place)?;
        Ok(mount::mount(kind, place, kind, flags, options)?)
    }

    /// With all that is mounted below `from`. A link that has just taken its place is not followed.
    fn bind(&self, from: &Path, path: &Path, exposure: Exposure) -> io::Result<()> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let flags = flags | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
        let tree = fs::File::from(mount::open_tree(CWD, from, flags)?);
        if exposure == Exposure::Read {
            make_read_only(&tree)?;
        }
        let place = self.place_of(path);
        if tree.metadata()?.is_dir() {
            fs::create_dir_all(&place)?;
        } else if !place.exists() {
            fs::create_dir_all(place.parent().unwrap_or(&self.0))?;
            fs::File::create(&place)?;
        }
        Ok(mount::move_mount(tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }

    fn link(&self, link: &Path, target: &Path) -> io::Result<()> {
        let place = self.place_of(link);
        if place.symlink_metadata().is_ok() {
            return Ok(());
        }
        fs::create_dir_all(place.parent().unwrap_or(&self.0))?;
        symlink(target, place)
    }
}

fn make_read_only(tree: &fs::File) -> io::Result<()> {
    let attr_set = libc::MOUNT_ATTR_RDONLY;
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&change));
    // SAFETY: the path is a C string, and `change` has the size that is given.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const change,
            size,
        )
    })
}
