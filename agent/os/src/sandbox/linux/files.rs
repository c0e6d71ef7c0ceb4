//! The files that a confined process may reach, as a Landlock ruleset.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{env, io};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};

use crate::sandbox::{Grants, Role};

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

/// Landlock closes the environment, memory and files of other processes, whatever is granted.
const HARDWARE_FACTS: &[&str] = &[
    "/proc",
    "/sys/bus",
    "/sys/class",
    "/sys/dev",
    "/sys/devices",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    "/sys/module",
];

const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/nvidia*",
    "/dev/nvgpu",
    "/dev/nvhost-*",
    "/dev/nvmap",
    "/dev/dri/renderD*",
    "/dev/kfd",
    "/dev/accel",
    "/dev/dxg",
    "/dev/mali*",
];

/// What interpreters read as they start.
const LANGUAGE_SETTINGS: &[&str] = &[
    "/etc/python*",
    "/etc/perl",
    "/etc/R",
    "/etc/java*",
    "/etc/fonts",
    "/etc/matplotlibrc",
    "/etc/mime.types",
    "/etc/locale.alias",
    "/etc/ssl/openssl.cnf",
];

const NETWORK_SETTINGS: &[&str] = &[
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/gai.conf",
    "/etc/services",
    "/etc/protocols",
    "/etc/ssl/certs",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
];

pub fn ruleset(abi: ABI, grants: &Grants) -> io::Result<OwnedFd> {
    for path in grants.read.iter().chain(&grants.write) {
        let context = |error| format!("can't grant access to {}: {error}", path.display());
        path.metadata().map_err(|error| io::Error::new(error.kind(), context(error)))?;
    }
    build(abi, grants).map_err(io::Error::other)?.ok_or_else(|| io::ErrorKind::Unsupported.into())
}

fn build(abi: ABI, grants: &Grants) -> Result<Option<OwnedFd>, RulesetError> {
    let all = AccessFs::from_all(abi);
    let device =
        all & (AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev);
    let mut write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    if grants.role == Role::Executor {
        // The agent reads what an executor leaves, and must not be led elsewhere or kept waiting.
        write &= !(AccessFs::MakeSym | AccessFs::MakeFifo | AccessFs::MakeSock);
    }

    let mut ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(all)?;
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let ruleset = ruleset
        .create()?
        .add_rules(path_beneath_rules(readable(grants), AccessFs::from_read(abi)))?
        .add_rules(path_beneath_rules(["/dev"], AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(expand(DEVICES), device))?
        .add_rules(path_beneath_rules(&grants.write, write))?;
    Ok(ruleset.into())
}

fn readable(grants: &Grants) -> Vec<PathBuf> {
    let mut paths = grants.read.clone();
    paths.extend(expand(SOFTWARE).chain(expand(HARDWARE_FACTS)));
    paths.push("/proc/self/exe".into());
    paths.extend(searched("LD_LIBRARY_PATH"));
    // A compiler or an interpreter on the PATH comes with the libraries beside its `bin`.
    for bin in searched("PATH").filter(|folder| folder.file_name() == Some(OsStr::new("bin"))) {
        let beside = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"];
        paths.extend(beside.map(|name| bin.with_file_name(name)));
    }
    if grants.role == Role::Command {
        paths.extend(expand(LANGUAGE_SETTINGS));
    }
    if grants.network {
        paths.extend(expand(NETWORK_SETTINGS));
    }
    paths
}

fn expand(patterns: &'static [&str]) -> impl Iterator<Item = PathBuf> {
    patterns.iter().flat_map(|pattern| glob::glob(pattern)).flatten().flatten()
}

/// The folders of a search path, except those that stand for the working folder or the root.
fn searched(variable: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let folders: Vec<_> = env::split_paths(&env::var_os(variable).unwrap_or_default()).collect();
    folders.into_iter().filter(|folder| folder.is_absolute() && folder != Path::new("/"))
}
