//! The executor's standard streams, which it shares with drivers and kernels written in C.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

/// A private handle to where standard output leads now. Compilers don't inherit it.
pub fn take_stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

pub fn redirect_output(to: &File) -> io::Result<()> {
    rustix::stdio::dup2_stdout(to)?;
    Ok(rustix::stdio::dup2_stderr(to)?)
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
