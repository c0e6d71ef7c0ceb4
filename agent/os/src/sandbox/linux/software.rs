//! The parts of the node that every job may read: its software and its public settings.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::sandbox::grants::Role;

/// Not all of `/usr` or `/opt`: `/usr/local/etc`, `/usr/src` and the like hold people's secrets.
const SOFTWARE: &[&str] = &[
    "/bin",
    "/sbin",
    "/lib*",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib*",
    "/usr/include",
    "/usr/share",
    "/usr/local/bin",
    "/usr/local/lib*",
    "/usr/local/include",
    "/usr/local/share",
    "/usr/local/cuda*",
    "/usr/local/nvidia",
    "/opt/amdgpu*",
    "/opt/cuda*",
    "/opt/intel",
    "/opt/nvidia",
    "/opt/rocm*",
    "/nix/store",
    "/etc/ld.so.*",
    "/etc/OpenCL",
    "/etc/localtime",
    "/etc/os-release",
];

/// What a program in a `bin` needs of the folder above.
const BESIDE_BIN: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"];

pub fn readable(role: &Role) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(expand(SOFTWARE).chain(searched("LD_LIBRARY_PATH")));
    for folder in searched("PATH") {
        paths.extend(installation(&folder));
        if *role != Role::Executor {
            // A virtual environment leads to the Python that it was made from.
            let python = folder.join("python3").canonicalize().ok();
            paths.extend(python.iter().flat_map(|it| it.parent()).flat_map(installation));
            // If it were hidden, a search would go on to another program of the same name.
            paths.push(folder);
        }
    }
    paths
}

/// What belongs to the programs in a folder.
fn installation(folder: &Path) -> Vec<PathBuf> {
    let Some(prefix) = folder.parent().filter(|_| folder.ends_with("bin")) else {
        return Vec::new();
    };
    if prefix.join("conda-meta").is_dir() {
        return vec![prefix.into()];
    }
    BESIDE_BIN.map(|name| prefix.join(name)).into()
}

/// The files and whole folders in `path` that any account may read.
pub fn public_part(path: &Path) -> Vec<PathBuf> {
    let mut public = Vec::new();
    gather_public(path.into(), &mut public);
    public
}

/// Tells whether all of `path` is public.
fn gather_public(path: PathBuf, public: &mut Vec<PathBuf>) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return true };
    if metadata.permissions().mode() & 0o004 == 0 {
        return false;
    }
    let (before, mut is_whole) = (public.len(), true);
    if metadata.is_dir() {
        for entry in path.read_dir().into_iter().flatten().flatten() {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            is_whole &= is_link || gather_public(entry.path(), public);
        }
    }
    if is_whole {
        public.truncate(before);
        public.push(path);
    }
    is_whole
}

pub fn expand(patterns: &'static [&str]) -> impl Iterator<Item = PathBuf> {
    patterns.iter().flat_map(|pattern| glob::glob(pattern)).flatten().flatten()
}

/// The folders of a search path, except those that stand for the working folder or the root.
fn searched(variable: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let folders: Vec<_> = env::split_paths(&env::var_os(variable).unwrap_or_default()).collect();
    folders.into_iter().filter(|folder| folder.is_absolute() && folder != Path::new("/"))
}
