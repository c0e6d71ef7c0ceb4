//! Drivers on Windows.
#![allow(unsafe_code)]

mod icd;

use std::fs::File;
use std::io::{self, Read};
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, ptr};

use kernq_os::forbid_crash_dialogs;
use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Console::{STD_INPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessTimes};

pub use self::icd::{isolate, load_driver, opencl_drivers, platforms};
use crate::drivers::driver::{Api, Driver, WINDOWS_LOADER};

pub const LIBRARIES: [(Api, &str); 3] =
    [(Api::Opencl, WINDOWS_LOADER), (Api::Cuda, "nvcuda.dll"), (Api::Nvml, "nvml.dll")];

pub fn system_folder() -> PathBuf {
    Path::new(&env::var_os("SystemRoot").unwrap_or_default()).join("System32")
}

/// Only a sandbox needs to know them.
pub fn driver_files(_: &Driver) -> Vec<PathBuf> {
    Vec::new()
}

/// Readies a probe's process for its driver, and gives its input.
pub fn enter_probe() -> impl Read + Send {
    forbid_crash_dialogs();
    // A library that is not installed is sought in the current folder, which may be a stranger's.
    let _ = env::set_current_dir(system_folder());
    // A library's C runtime looks at the standard input, and so would wait behind any read of it.
    let input = io::stdin().as_raw_handle();
    // SAFETY: the handle has no other owner once it is not the standard one.
    unsafe {
        SetStdHandle(STD_INPUT_HANDLE, ptr::null_mut());
        File::from_raw_handle(input)
    }
}

pub fn processor_time_used() -> Duration {
    let mut times = [FILETIME::default(); 4];
    let [start, end, kernel, user] = &mut times;
    // SAFETY: the call writes only these four times.
    unsafe { GetProcessTimes(GetCurrentProcess(), start, end, kernel, user) };
    let ticks =
        |time: &FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos((ticks(kernel) + ticks(user)) * 100)
}

/// NVML's process ids are always this system's.
pub fn disguised_processes(_: &nvml_wrapper::Device, _: impl Iterator<Item = u32>) -> usize {
    0
}
