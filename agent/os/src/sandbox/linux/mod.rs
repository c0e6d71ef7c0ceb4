//! Confinement on Linux: Landlock for files, seccomp for what Landlock doesn't cover, and no
//! capabilities.
//!
//! All is prepared in the agent. Between `fork` and `exec` the child only makes system calls.
#![allow(unsafe_code)]

mod calls;
mod files;
mod procfs;
#[cfg(test)]
mod tests;

use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fmt, io, ptr};

use landlock::ABI;
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::TargetArch;

use self::calls::Filters;
use self::procfs::ThreadNames;
use super::Grants;

#[derive(Clone, Copy, Debug)]
pub struct Support {
    landlock: ABI,
    architecture: TargetArch,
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
        Ok(Support { landlock, architecture })
    }

    pub fn confine(self, command: &mut Command, grants: &Grants) -> io::Result<()> {
        let ruleset = files::ruleset(self.landlock, grants)?;
        let thread_names = ThreadNames::new(self.landlock, grants.role);
        let mut filters = Filters::new(self, grants).map_err(io::Error::other)?;
        let enter = move || {
            thread_names.allow(&ruleset)?;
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
        write!(f, "Landlock {version} and seccomp: files, network, signals, other processes")?;
        if !self.scopes_signals() {
            write!(f, "; a command can't signal even its own children")?;
        }
        if !self.scopes_local_sockets() {
            write!(f, "; granting the network grants local sockets too")?;
        }
        Ok(())
    }
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
