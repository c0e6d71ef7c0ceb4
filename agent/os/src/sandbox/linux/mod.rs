//! Confinement on Linux: Landlock for files, seccomp for what Landlock doesn't cover, no
//! capabilities, and namespaces for commands.
//!
//! Between `fork` and `exec` the child only makes system calls.

#![allow(unsafe_code)]

mod account;
mod gpus;
mod mounts;
mod namespaces;
mod software;

mod calls;
mod files;
mod procfs;
#[cfg(test)]
mod tests;

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{fchown, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, io, ptr};

use landlock::ABI;
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::TargetArch;

use self::account::Account;
use self::calls::Filters;
use self::procfs::ThreadNames;
use crate::sandbox::grants::{Grants, Role};

pub use self::gpus::gpu_files;

#[derive(Clone, Copy, Debug)]
pub struct Support {
    landlock: ABI,
    architecture: TargetArch,
    /// This process has namespaces of its own.
    is_isolated: bool,
}

/// The namespaces that this process has entered, for one command.
pub struct Isolation {
    support: Support,
    account: Account,
}

impl Support {
    /// The error says what is missing, and how to get it.
    pub fn detect() -> Result<Support, String> {
        const ASK_VERSION: u32 = 1;
        // SAFETY: with this flag the call reads no memory and changes nothing.
        let version = unsafe {
            libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, ASK_VERSION)
        };
        let landlock = match (version, io::Error::last_os_error().raw_os_error()) {
            (2.., _) => ABI::from(version as i32),
            // The first version forbids every rename between folders, which compilers rely on.
            (1, _) => return Err("this kernel's Landlock is too old; it takes Linux 5.19".into()),
            (_, Some(libc::EOPNOTSUPP)) => {
                return Err("Landlock is off; add it to the kernel's `lsm=` parameter".into());
            }
            _ => return Err("the kernel lacks Landlock, or the container forbids it".into()),
        };
        let architecture = TargetArch::try_from(std::env::consts::ARCH)
            .map_err(|_| format!("there is no seccomp filter for {}", std::env::consts::ARCH))?;
        // SAFETY: the call only returns this thread's mode.
        if unsafe { libc::prctl(libc::PR_GET_SECCOMP) } < 0 {
            return Err("the kernel lacks seccomp".into());
        }
        Ok(Support { landlock, architecture, is_isolated: false })
    }

    pub fn isolate(self, grants: &Grants, scratch: &Path) -> io::Result<Isolation> {
        let account = Account::of(&grants.role)?;
        if account.is_anothers() {
            hand_over(scratch, &account)?;
        }
        namespaces::enter(grants.network)
            .and_then(|()| mounts::change_root(grants, scratch, &account))
            .map_err(|error| {
                io::Error::other(format!(
                    "can't set up namespaces: {error}; {}",
                    namespaces::remedy()
                ))
            })?;
        Ok(Isolation { support: Support { is_isolated: true, ..self }, account })
    }

    pub fn confine(self, command: &mut Command, grants: &Grants) -> io::Result<()> {
        let ruleset = files::ruleset(self, grants)?;
        let thread_names = (!self.is_isolated).then(|| ThreadNames::new(self.landlock, grants));
        let mut filters = Filters::new(self, grants).map_err(io::Error::other)?;
        let is_command = grants.role != Role::Executor;
        let enter = move || {
            thread_names.iter().try_for_each(|names| names.allow(&ruleset))?;
            if is_command {
                rustix::process::umask(0o022.into());
            }
            // With `no_new_privs`, not even root gets its capabilities back by `exec`.
            rustix::thread::set_no_new_privs(true)?;
            let none = CapabilitySet::empty();
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            rustix::thread::set_capabilities(None, sets)?;
            // SAFETY: the call takes a descriptor, which is open, and no memory.
            check(unsafe {
                libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0)
            })?;
            filters.apply()
        };
        // SAFETY: `enter` neither allocates nor locks.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }

    /// Whether Landlock itself keeps signals inside the sandbox.
    fn scopes_signals(self) -> bool {
        self.landlock >= ABI::V6
    }

    /// Whether Landlock itself keeps connections to local sockets inside the sandbox.
    fn scopes_local_sockets(self) -> bool {
        self.landlock >= ABI::V9
    }
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let version = self.landlock as u32;
        write!(f, "Landlock {version} and seccomp: files, network, signals, other processes")
    }
}

impl Isolation {
    /// What programs expect to be told of their account.
    pub fn variables(&self) -> Vec<(&'static str, PathBuf)> {
        let Account { name, home, .. } = &self.account;
        vec![
            ("USER", name.into()),
            ("LOGNAME", name.into()),
            ("HOME", home.clone()),
            ("TMPDIR", "/tmp".into()),
        ]
    }

    /// As [`Support::confine`]. The command starts in `folder`, if its account may go there.
    pub fn confine(&self, command: &mut Command, grants: &Grants, folder: &Path) -> io::Result<()> {
        let (account, folder) =
            (self.account.clone(), CString::new(folder.as_os_str().as_bytes())?);
        let enter = move || account.assume().and_then(|()| Ok(rustix::process::chdir(&*folder)?));
        // SAFETY: `enter` neither allocates nor locks.
        unsafe { command.pre_exec(enter) };
        self.support.confine(command, grants)
    }
}

/// Gives the account the task's files, and the pipe that `/dev/stdout` leads to.
fn hand_over(scratch: &Path, account: &Account) -> io::Result<()> {
    let (uid, gid) = (Some(account.uid.as_raw()), Some(account.gid.as_raw()));
    let mut entries = walkdir::WalkDir::new(scratch).min_depth(1).into_iter();
    entries.try_for_each(|entry| lchown(entry?.path(), uid, gid))?;
    fchown(io::stdout(), uid, gid)
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
