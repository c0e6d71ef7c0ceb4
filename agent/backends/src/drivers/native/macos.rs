//! macOS has one driver, Apple's OpenCL framework, which gives no addresses to look up.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub use super::unix::*;
use crate::drivers::driver::{Api, Driver};

pub const LIBRARIES: [(Api, &str); 0] = [];

/// The framework takes no other drivers.
pub fn opencl_drivers(_named: Vec<Driver>) -> Vec<Driver> {
    vec![Driver::named(Path::new("/System/Library/Frameworks/OpenCL.framework/OpenCL"))]
}

pub fn isolate(_: &Driver, _folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
    Ok(Vec::new())
}

/// Only a sandbox needs to know them.
pub fn driver_files(_: &Driver) -> Vec<PathBuf> {
    Vec::new()
}

pub fn disguised_processes(_: &nvml_wrapper::Device, _: impl Iterator<Item = u32>) -> usize {
    0
}
