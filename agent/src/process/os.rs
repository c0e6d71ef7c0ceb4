//! What starting, watching and ending processes, and trusting their files, takes on Unix.

#![allow(unsafe_code)]

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

/// A connection to a child, on which reads and writes can time out.
pub type Channel = std::os::unix::net::UnixStream;

pub const HOME_VARIABLES: [&str; 2] = ["HOME", "TMPDIR"];

/// What an exit status suggests about who is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// A signal that an operator sends, or the system when it is out of memory.
    FromOutside,
    /// The way in which drivers give up.
    Abort,
    BadAddress,
    Other,
}

pub fn death(status: ExitStatus) -> Death {
    match status.signal() {
        Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => Death::FromOutside,
        Some(libc::SIGABRT) => Death::Abort,
        Some(libc::SIGSEGV | libc::SIGBUS) => Death::BadAddress,
        _ => Death::Other,
    }
}

pub fn as_stdio(channel: Channel) -> Stdio {
    OwnedFd::from(channel).into()
}

/// The child leads a process group, which also keeps a terminal's Ctrl-C from it. It dumps no
/// core: that takes seconds for a process with a device context.
pub fn lead_group(command: &mut Command) {
    let no_core =
        || Ok(process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.process_group(0).pre_exec(no_core) };
}

/// The child is killed when the thread that spawns it ends, even by `kill -9` of its process.
pub fn die_with_this_thread(command: &mut Command) {
    let parent = process::getpid();
    let tie = move || {
        #[cfg(target_os = "linux")]
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}

/// Sets the stack of each of the child's threads, as far as the hard limit allows. An unlimited
/// one is lowered too, since the C library gives threads only 2 MiB then.
pub fn set_stack_size(command: &mut Command, bytes: u64) {
    let maximum = process::getrlimit(Resource::Stack).maximum;
    let limit = Rlimit { current: Some(bytes.min(maximum.unwrap_or(bytes))), maximum };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(process::setrlimit(Resource::Stack, limit)?)) };
}

/// The child gets only the time that nothing else wants.
pub fn run_in_background(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(process::setpriority_process(None, 19)?)) };
}

/// Doesn't reap the child, so that its id stays safe to signal.
pub fn is_alive(child: &Child) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(process::waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None))
}

pub fn kill_group(child: &mut Child) {
    let _ = process::kill_process_group(Pid::from_child(child), Signal::KILL);
    // It may have left its group.
    let _ = child.kill();
}

pub fn resident_bytes(child: &Child) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let kibibytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

/// Whether a read would return at once, within `patience`.
pub fn is_readable(pipe: &PipeReader, patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).ok();
    poll(&mut [PollFd::new(pipe, PollFlags::IN)], patience.as_ref()).is_ok_and(|ready| ready > 0)
}

/// Opens a file that a child could have replaced with a link, a pipe or a device.
pub fn open_plain_file(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a plain file")) }
}

pub fn make_executable(file: &Path) -> io::Result<()> {
    fs::set_permissions(file, Permissions::from_mode(0o700))
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes every folder in a tree writable, following no link.
pub fn unlock_tree(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}
