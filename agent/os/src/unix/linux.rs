//! On Linux the kernel ends orphans, or hands them to the process that asks for them.

use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal};

pub(super) use crate::resources::footprint;

pub const OPEN_FILES: &str = "/proc/self/fd";

/// The child is killed when the thread that spawns it ends, even by `kill -9` of its process.
pub fn die_with_this_thread(command: &mut Command) {
    let parent = process::getpid();
    let tie = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}

/// [`die_with_this_thread`] has seen to that.
pub fn end_when_orphaned() -> io::Result<()> {
    Ok(())
}

/// Sets the stack of each of the child's threads, as far as the hard limit allows. An unlimited
/// one is lowered too, since the C library gives threads only 2 MiB then.
pub fn set_stack_size(command: &mut Command, bytes: u64) {
    let maximum = process::getrlimit(Resource::Stack).maximum;
    let limit = Rlimit { current: Some(bytes.min(maximum.unwrap_or(bytes))), maximum };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(process::setrlimit(Resource::Stack, limit)?)) };
}

/// Descendants that lose their parent become children of this process.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Its descendants are adopted, and can wait.
pub fn kill_branch(root: Pid) {
    let _ = process::kill_process(root, Signal::KILL);
}

pub fn children(parent: Pid) -> Vec<Pid> {
    let parent = parent.as_raw_nonzero().get().cast_unsigned();
    let own = processes().into_iter().filter(|(_, of)| *of == parent);
    own.filter_map(|(pid, _)| Pid::from_raw(pid.cast_signed())).collect()
}

/// Each process's id, and its parent's.
pub fn processes() -> Vec<(u32, u32)> {
    let parent = |pid: u32| -> Option<u32> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name, in brackets, can hold anything.
        String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok()
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    all.filter_map(|pid| Some((pid, parent(pid)?))).collect()
}

pub fn resident_bytes(pid: Pid) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    let kibibytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

pub fn program(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{}/exe", pid.as_raw_nonzero())).ok()
}

/// Whether some process has the file open for writing. Only a file that none has can be leased.
pub fn is_being_written(file: &fs::File) -> bool {
    const F_SETSIG: i32 = 10;
    let file = file.as_raw_fd();
    // SAFETY: the calls take an open descriptor, and no memory.
    unsafe {
        // A writer that comes during the lease raises this signal, which does nothing.
        libc::fcntl(file, F_SETSIG, libc::SIGURG);
        let is_refused = libc::fcntl(file, libc::F_SETLEASE, libc::F_RDLCK) < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
        libc::fcntl(file, libc::F_SETLEASE, libc::F_UNLCK);
        is_refused
    }
}
