//! Starting, watching and ending processes on Windows.

#![allow(unsafe_code)]

pub mod device_manager;
mod files;
mod job;
mod status;
mod streams;

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;
use std::{io, iter};

use libloading::os::windows::Library;
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Diagnostics::Debug::{
    SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SEM_NOOPENFILEERRORBOX, SetErrorMode,
};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::Power::{
    ES_CONTINUOUS, ES_SYSTEM_REQUIRED, SetThreadExecutionState,
};
use windows_sys::Win32::System::SystemInformation::{ComputerNameDnsHostname, GetComputerNameExW};
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, DETACHED_PROCESS, GetCurrentProcess, IDLE_PRIORITY_CLASS, TerminateProcess,
};

pub use self::files::*;
pub use self::job::{Group, Tree};
pub use self::status::{death, describe};
pub use self::streams::{Channel, Output, hang_up};

/// Without these, system libraries fail to start, and programs to find their parts. The last two
/// lead Microsoft's compiler, which nvcc runs, to its own files.
pub const SYSTEM_VARIABLES: &[&str] = &[
    "Path",
    "PATHEXT",
    "ComSpec",
    "SystemDrive",
    "SystemRoot",
    "windir",
    "ALLUSERSPROFILE",
    "ProgramData",
    "ProgramFiles",
    "ProgramFiles(x86)",
    "ProgramW6432",
    "CommonProgramFiles",
    "CommonProgramFiles(x86)",
    "CommonProgramW6432",
    "COMPUTERNAME",
    "USERNAME",
    "OS",
    "NUMBER_OF_PROCESSORS",
    "PROCESSOR_ARCHITECTURE",
    "INCLUDE",
    "LIB",
];
pub const HOME_VARIABLES: &[&str] =
    &["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"];

/// Makes Python print UTF-8, which logs are read as. No variable does that for all programs.
pub const UTF8_VARIABLE: (&str, &str) = ("PYTHONIOENCODING", "utf-8");

/// Windows itself crashes when it has to reset a GPU for the sixth time in a minute.
pub const REST_AFTER_GPU_RESET: Duration = Duration::from_secs(15);

/// Whether this thread keeps the machine from sleeping. Computing alone doesn't.
pub fn keep_awake(awake: bool) {
    // SAFETY: the call only sets flags.
    unsafe { SetThreadExecutionState(ES_CONTINUOUS | if awake { ES_SYSTEM_REQUIRED } else { 0 }) };
}

/// The child has no console, which also keeps Ctrl-C from it.
pub fn set_apart(command: &mut Command) {
    command.creation_flags(DETACHED_PROCESS);
}

/// The child, which was [`set_apart`], gets only the time that nothing else wants.
pub fn run_in_background(command: &mut Command) {
    command.creation_flags(DETACHED_PROCESS | IDLE_PRIORITY_CLASS);
}

/// A program that is started from no console would open one on the desktop. This one and its
/// children share one that has no window.
pub fn hide_console(command: &mut Command) {
    command.creation_flags(CREATE_NO_WINDOW);
}

/// Every child is in a [`Group`], which ends with the agent.
pub fn die_with_this_thread(_: &mut Command) {}

/// As [`die_with_this_thread`].
pub fn end_when_orphaned() -> io::Result<()> {
    Ok(())
}

/// A child's first call, which returns once it is in its [`Group`]. Gives its way back to the
/// agent, which its own children don't inherit.
pub fn join_parent() -> io::Result<File> {
    forbid_crash_dialogs();
    streams::receive_pipe()
}

/// A crash or a missing DLL ends this process, or a descendant, instead of waiting for a click.
pub fn forbid_crash_dialogs() {
    // SAFETY: the call only sets flags.
    unsafe {
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX)
    };
}

/// Another handle to where standard output leads, at the same position.
pub fn standard_output() -> io::Result<File> {
    io::stdout().as_handle().try_clone_to_owned().map(File::from)
}

/// That is fixed when a program is linked.
pub fn set_stack_size(_: &mut Command, _bytes: u64) {}

/// Writes out what the C libraries hold of kernels' `printf`. A driver may use either.
pub fn flush_c_streams() {
    type Flush = unsafe extern "C" fn(*mut c_void) -> c_int;
    for library in ["ucrtbase.dll", "msvcrt.dll"].into_iter().flat_map(Library::open_already_loaded)
    {
        // SAFETY: this is the type of `fflush`, and a null stream means all open streams.
        let _ = unsafe { library.get::<Flush>("fflush").map(|flush| flush(null_mut())) };
    }
}

/// Skips the drivers' exit handlers, which are slow at best and hang on a ruined context.
pub fn exit_now(code: i32) -> ! {
    flush_c_streams();
    // SAFETY: the call only ends the process.
    unsafe { TerminateProcess(GetCurrentProcess(), code as u32) };
    std::process::abort()
}

pub fn host_name() -> String {
    let mut name = [0; 256];
    let mut length = name.len() as u32;
    // SAFETY: the call writes at most `length` characters.
    let found =
        unsafe { GetComputerNameExW(ComputerNameDnsHostname, name.as_mut_ptr(), &mut length) };
    check(found).map(|()| String::from_utf16_lossy(&name[..length as usize])).unwrap_or_default()
}

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Each process's id, and its parent's.
pub fn processes() -> Vec<(u32, u32)> {
    // SAFETY: the call has no preconditions, and a valid handle that it gives is ours to close.
    let snapshot = unsafe {
        match CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0) {
            INVALID_HANDLE_VALUE => return Vec::new(),
            handle => OwnedHandle::from_raw_handle(handle),
        }
    };
    let mut entry =
        PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    let mut is_first = true;
    let next = || {
        let step = if std::mem::take(&mut is_first) { Process32FirstW } else { Process32NextW };
        // SAFETY: the snapshot is open, and the entry states its size.
        let found = unsafe { step(snapshot.as_raw_handle(), &raw mut entry) } != 0;
        found.then_some((entry.th32ProcessID, entry.th32ParentProcessID))
    };
    iter::from_fn(next).collect()
}

/// Windows has no such account.
pub fn is_root() -> bool {
    false
}

pub fn command_named(program: &std::path::Path, _name: &str) -> Command {
    Command::new(program)
}

pub fn total_memory() -> u64 {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
    let mut memory =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the record states its own size.
    unsafe { GlobalMemoryStatusEx(&mut memory) };
    memory.ullTotalPhys
}

pub fn children_cpu_seconds() -> Option<f64> {
    None
}
