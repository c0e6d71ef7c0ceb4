//! Starting, watching and ending processes on Unix. `system` holds what Linux and macOS do apart.

#![allow(unsafe_code)]

mod files;
mod streams;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;
mod tree;

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

pub use self::files::*;
pub use self::streams::{Channel, Output, hang_up};
pub use self::system::{
    die_with_this_thread, end_when_orphaned, is_being_written, processes, set_stack_size,
};
pub use self::tree::Tree;
use super::Death;

pub const SYSTEM_VARIABLES: &[&str] = &["PATH"];
pub const HOME_VARIABLES: &[&str] = &["HOME", "TMPDIR"];

/// Makes programs print UTF-8, which logs are read as.
pub const UTF8_VARIABLE: (&str, &str) = ("LANG", "C.UTF-8");

/// These systems bear any number of resets.
pub const REST_AFTER_GPU_RESET: Duration = Duration::ZERO;

/// A child that was [`set_apart`], and its process group.
pub struct Group {
    pub(crate) leader: Child,
}

impl Group {
    pub(crate) fn spawn(mut command: Command, patience: Duration) -> io::Result<(Self, Channel)> {
        let channel = streams::connect(&mut command, patience)?;
        Ok((Self { leader: command.spawn()? }, channel))
    }

    /// Doesn't reap the child, so that its id stays safe to signal.
    pub(crate) fn is_alive(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(process::waitid(WaitId::Pid(Pid::from_child(&self.leader)), options), Ok(None))
    }

    pub(crate) fn resident_bytes(&self) -> Option<u64> {
        system::resident_bytes(Pid::from_child(&self.leader))
    }

    pub(crate) fn footprint(&self) -> crate::Footprint {
        system::footprint(self.leader.id())
    }

    pub(crate) fn kill(&mut self) {
        let _ = process::kill_process_group(Pid::from_child(&self.leader), Signal::KILL);
        // It may have left its group.
        let _ = self.leader.kill();
    }

    pub(crate) fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.leader.try_wait()
    }
}

pub fn death(status: ExitStatus) -> Death {
    match status.signal() {
        Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => Death::FromOutside,
        Some(libc::SIGABRT) => Death::Abort,
        Some(libc::SIGSEGV | libc::SIGBUS) => Death::BadAddress,
        _ => Death::Other,
    }
}

pub fn describe(status: ExitStatus) -> String {
    status.to_string()
}

/// Keeps from every child what this process was started with, beyond the standard streams: an open
/// file would be a way out of the sandbox. They stay open here, where one may be a lock or a token.
pub fn withhold_inherited_files() {
    let open = fs::read_dir(system::OPEN_FILES).into_iter().flatten().flatten();
    let numbers = open.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    for number in numbers.filter(|number| *number > libc::STDERR_FILENO) {
        // SAFETY: the call only sets a flag, and takes no memory.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// The child leads a process group, which also keeps a terminal's Ctrl-C from it. It dumps no
/// core: that takes seconds for a process with a device context.
pub fn set_apart(command: &mut Command) {
    let no_core =
        || Ok(process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.process_group(0).pre_exec(no_core) };
}

/// The child gets only the time that nothing else wants.
pub fn run_in_background(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(process::setpriority_process(None, 19)?)) };
}

/// Sleep is left to the machine's own settings.
pub fn keep_awake(_: bool) {}

/// Unix opens no window for a program.
pub fn hide_console(_: &mut Command) {}

/// A child's first call. Gives its way back to the agent, which its own children don't inherit.
pub fn join_parent() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// Another handle to where standard output leads, at the same position.
pub fn standard_output() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// Writes out what the C library holds of kernels' `printf`.
pub fn flush_c_streams() {
    // SAFETY: a null stream means all open streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Skips the drivers' exit handlers, which are slow at best and hang on a ruined context.
pub fn exit_now(code: i32) -> ! {
    flush_c_streams();
    // SAFETY: the call only ends the process.
    unsafe { libc::_exit(code) }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn is_root() -> bool {
    process::geteuid().is_root()
}

/// The program finds `name` as its first word, as it would if a shell had started it.
pub fn command_named(program: &std::path::Path, name: &str) -> Command {
    let mut command = Command::new(program);
    command.arg0(name);
    command
}

pub fn total_memory() -> u64 {
    // SAFETY: the call takes no memory.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).unwrap_or(0) * rustix::param::page_size() as u64
}

/// The processor time of the children that have been waited for, and of theirs.
pub fn children_cpu_seconds() -> Option<f64> {
    // SAFETY: the record is plain numbers, and the call fills it.
    let (failed, usage) = unsafe {
        let mut usage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage) != 0, usage)
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    (!failed).then(|| seconds(usage.ru_utime) + seconds(usage.ru_stime))
}
