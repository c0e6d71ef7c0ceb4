//! The files that a confined process may reach, as a Landlock ruleset.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};

use super::software::{self, expand};
use super::{Support, gpus};
use crate::sandbox::grants::{Grants, ISOLATED_SCRATCH, Role};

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

const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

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

pub fn ruleset(support: Support, grants: &Grants) -> io::Result<OwnedFd> {
    for path in grants.read.iter().chain(&grants.write) {
        let context = |error| format!("can't grant access to {}: {error}", path.display());
        path.metadata().map_err(|error| io::Error::new(error.kind(), context(error)))?;
    }
    build(support, grants)
        .map_err(io::Error::other)?
        .ok_or_else(|| io::ErrorKind::Unsupported.into())
}

fn build(support: Support, grants: &Grants) -> Result<Option<OwnedFd>, RulesetError> {
    let abi = support.landlock;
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
        .add_rules(path_beneath_rules(readable(support, grants), AccessFs::from_read(abi)))?
        .add_rules(path_beneath_rules(
            [if support.is_isolated { "/" } else { "/dev" }],
            AccessFs::ReadDir,
        ))?
        .add_rules(path_beneath_rules(expand(DEVICES).chain(gpus::all_files()), device))?
        .add_rules(path_beneath_rules(writable(support, grants), write))?
        .add_rules(path_beneath_rules(&grants.sanitizer_pipes, AccessFs::MakeFifo))?;
    Ok(ruleset.into())
}

fn readable(support: Support, grants: &Grants) -> Vec<PathBuf> {
    if matches!(grants.role, Role::OwnCommand | Role::Account(_)) {
        return vec!["/".into()];
    }
    let mut paths = grants.read.clone();
    paths.extend(software::readable(&grants.role).into_iter().chain(expand(HARDWARE_FACTS)));
    if support.is_isolated {
        // Root owns the system's secrets, and needs no capability to read them.
        let (etc, is_root) = (Path::new("/etc"), rustix::process::geteuid().is_root());
        paths.extend(if is_root { software::public_part(etc) } else { vec![etc.into()] });
        paths.push("/etc/resolv.conf".into());
        return paths;
    }
    paths.push("/proc/self/exe".into());
    if grants.role == Role::Command {
        paths.extend(expand(LANGUAGE_SETTINGS));
    }
    if grants.network {
        paths.extend(expand(NETWORK_SETTINGS));
    }
    paths
}

fn writable(support: Support, grants: &Grants) -> Vec<PathBuf> {
    let own: &[&str] = match grants.role {
        _ if !support.is_isolated => &[],
        Role::Account(_) => &["/"],
        // CUDA names its threads through /proc.
        _ => &[ISOLATED_SCRATCH, "/tmp", "/dev", "/proc"],
    };
    own.iter().map(PathBuf::from).chain(grants.write.clone()).collect()
}
