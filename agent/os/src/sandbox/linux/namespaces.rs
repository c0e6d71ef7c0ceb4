//! Gives a command's supervisor mount, process, IPC and network namespaces of its own.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::{fs, io};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use super::check;

/// Returns in a child of the caller, which is the first process there. When it ends, the kernel
/// kills all the others.
pub fn enter(shares_network: bool) -> io::Result<()> {
    let mut flags = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    flags.set(UnshareFlags::NEWNET, !shares_network);
    match unshare(flags) {
        Err(Errno::PERM) => unshare_without_privilege(flags)?,
        outcome => outcome?,
    }
    if !shares_network {
        raise_loopback()?;
    }
    go_on_as_child()
}

/// What the operator can do about a refusal.
pub fn remedy() -> &'static str {
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|text| text.trim() == value)
    };
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces, so install kernq's profile as docs/security.md says"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "set the sysctl kernel.unprivileged_userns_clone=1"
    } else if is("user/max_user_namespaces", "0") {
        "raise the sysctl user.max_user_namespaces"
    } else {
        "the agent's container or service must allow user namespaces and a new /proc"
    }
}

fn unshare(flags: UnshareFlags) -> Result<(), Errno> {
    // SAFETY: these flags leave the table of open files shared.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

fn unshare_without_privilege(flags: UnshareFlags) -> io::Result<()> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    unshare(flags | UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: the request has the layout that this call reads.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })
}

/// A new process namespace holds only the caller's children, so the caller stays behind and waits.
fn go_on_as_child() -> io::Result<()> {
    // SAFETY: the process has one thread, so the child may do whatever it could.
    let child = unsafe { libc::fork() };
    check(child)?;
    if let Some(child) = Pid::from_raw(child) {
        let ended = process::waitpid(Some(child), WaitOptions::empty())?;
        crate::exit_now(ended.and_then(|(_, status)| status.exit_status()).unwrap_or(1));
    }
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The command shares this process's account, and must not reach into it.
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
