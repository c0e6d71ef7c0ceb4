//! Where each operating system keeps its drivers, and how a process loads one.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;
#[cfg(unix)]
mod unix;

use std::env;

pub use self::system::*;
use super::driver::Driver;

/// Every driver worth probing.
pub fn installed_drivers() -> Vec<Driver> {
    let named = env::var_os("OCL_ICD_FILENAMES").unwrap_or_default();
    let named = env::split_paths(&named).filter(|library| !library.as_os_str().is_empty());
    let mut drivers = opencl_drivers(named.map(|file| Driver::named(&file)).collect());
    drivers.extend(LIBRARIES.map(|(api, library)| Driver::guess(api, library)));
    drivers.sort();
    drivers.dedup();
    drivers
}
