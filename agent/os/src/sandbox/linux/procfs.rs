//! Lets CUDA name its threads outside namespaces. It writes to `/proc/self/task/N/comm`, and `cuInit` fails if it
//! can't.
//!
//! Landlock's rules are on files, not names, and `/proc/self` is another folder in each process.
//! An executor is one process, and gets its own. A command or a sanitizer starts CUDA in some
//! descendant, so it gets all of `/proc`, where only root could do harm: for root, the kernel's
//! settings there are first made read-only.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::{fs, io, ptr};

use landlock::{ABI, Access, AccessFs};
use rustix::fs::{Mode, OFlags};

use super::check;
use crate::sandbox::grants::{Grants, Role};

pub struct ThreadNames {
    access: u64,
    reach: Reach,
}

enum Reach {
    OwnProcess,
    EveryProcess { protect: Vec<CString> },
}

#[repr(C, packed)]
struct PathBeneath {
    allowed_access: u64,
    parent_fd: i32,
}

impl ThreadNames {
    pub fn new(abi: ABI, grants: &Grants) -> ThreadNames {
        let access = (AccessFs::from_all(abi) & (AccessFs::WriteFile | AccessFs::Truncate)).bits();
        let has_cuda = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|file| Path::new(file).exists());
        let reach = match grants.role {
            Role::Executor if grants.sanitizer_pipes.is_none() => Reach::OwnProcess,
            _ if has_cuda => Reach::every_process(),
            _ => Reach::OwnProcess,
        };
        ThreadNames { access, reach }
    }

    /// Runs in the child, before it is confined.
    pub fn allow(&self, ruleset: &OwnedFd) -> io::Result<()> {
        const RULE_PATH_BENEATH: u32 = 1;
        let folder = match &self.reach {
            Reach::EveryProcess { protect } if make_read_only(protect).is_ok() => c"/proc",
            _ => c"/proc/self/task",
        };
        // It stays open for good: procfs forgets a folder that nobody holds, and the rule with it.
        let parent_fd = rustix::fs::open(folder, OFlags::PATH, Mode::empty())?.into_raw_fd();
        let rule = PathBeneath { allowed_access: self.access, parent_fd };
        let ruleset = ruleset.as_raw_fd();
        // SAFETY: `rule` has the kernel's layout, and outlives the call.
        check(unsafe {
            libc::syscall(
                libc::SYS_landlock_add_rule,
                ruleset,
                RULE_PATH_BENEATH,
                &raw const rule,
                0,
            )
        })
    }
}

impl Reach {
    fn every_process() -> Reach {
        if !rustix::process::geteuid().is_root() {
            return Reach::EveryProcess { protect: Vec::new() };
        }
        let Ok(entries) = fs::read_dir("/proc") else { return Reach::OwnProcess };
        let is_setting = |entry: &fs::DirEntry| {
            let of_a_process = entry.file_name().to_str().is_some_and(|n| n.parse::<u32>().is_ok());
            let may_change = |file: fs::Metadata| {
                !file.is_symlink() && (file.is_dir() || !file.permissions().readonly())
            };
            !of_a_process && entry.metadata().is_ok_and(may_change)
        };
        let settings = entries.flatten().filter(is_setting).map(|entry| entry.path());
        let protect = settings.flat_map(|path| CString::new(path.into_os_string().into_vec()));
        Reach::EveryProcess { protect: protect.collect() }
    }
}

/// In a mount namespace of the child's own, so that nobody else is affected.
fn make_read_only(paths: &[CString]) -> io::Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let mount = |path: &CStr, flags| {
        // SAFETY: the path is a C string, and these flags need no type or data.
        check(unsafe { libc::mount(path.as_ptr(), path.as_ptr(), ptr::null(), flags, ptr::null()) })
    };
    // SAFETY: the child has one thread, and the call takes no memory.
    check(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
    mount(c"/", libc::MS_REC | libc::MS_SLAVE)?;
    paths.iter().try_for_each(|path| {
        // Not recursive, which hides what is mounted below, such as `binfmt_misc`.
        mount(path, libc::MS_BIND)?;
        mount(path, libc::MS_BIND | libc::MS_REMOUNT | libc::MS_RDONLY)
    })
}
