//! What Linux and macOS have in common.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::mem;
use std::time::Duration;

use libloading::Library;
use opencl3::platform::platform;
use opencl3::types::cl_platform_id;

use crate::drivers::driver::Driver;

/// Gives a probe's input. Its process needs no readying here.
pub fn enter_probe() -> impl Read + Send {
    io::stdin()
}

/// The process's environment has made this driver the only one.
pub fn platforms(_: &Driver) -> Result<Vec<cl_platform_id>, i32> {
    platform::get_platform_ids()
}

pub fn load_driver(library: &str) -> Result<Library, libloading::Error> {
    // SAFETY: this runs the library's initialisers, in a process that exists to take that risk.
    unsafe { Library::new(library) }
}

pub fn processor_time_used() -> Duration {
    // SAFETY: a `timespec` is plain numbers, and the call writes only to it.
    let time = unsafe {
        let mut time: libc::timespec = mem::zeroed();
        libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
