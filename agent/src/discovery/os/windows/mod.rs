//! What discovery needs from Windows.
#![allow(unsafe_code)]

mod desktop;
mod icd;
mod setup;

use std::fs::File;
use std::io::{self, Read};
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, ptr};

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Console::{STD_INPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessTimes};

pub use self::icd::{isolate, load_driver, opencl_drivers, platforms};
use crate::discovery::driver::{Api, Driver, WINDOWS_LOADER};
use crate::discovery::machine::Machine;
use crate::process::os::forbid_crash_dialogs;

pub const LIBRARIES: [(Api, &str); 3] =
    [(Api::Opencl, WINDOWS_LOADER), (Api::Cuda, "nvcuda.dll"), (Api::Nvml, "nvml.dll")];

pub fn machine(_sysfs: &Path) -> Machine {
    desktop::read().machine()
}

/// The libraries that a graphics driver adds to the system's.
pub fn driver_traces() -> Vec<PathBuf> {
    LIBRARIES.map(|(_, library)| system_folder().join(library)).into()
}

fn system_folder() -> PathBuf {
    Path::new(&env::var_os("SystemRoot").unwrap_or_default()).join("System32")
}

/// Only a sandbox needs to know them.
pub fn driver_files(_: &Driver) -> Vec<PathBuf> {
    Vec::new()
}

pub fn program_without_file() -> Command {
    Command::new("kernq")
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
