//! macOS has one driver, Apple's OpenCL framework, which gives no addresses to look up.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::System;
pub use super::unix::*;
use crate::discovery::driver::{Api, Driver};
use crate::discovery::machine::Machine;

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

pub fn machine(_sysfs: &Path) -> Machine {
    Machine { system: System::Macos, ..Machine::default() }
}

/// The framework changes only with the system, which restarts for that.
pub fn driver_traces() -> Vec<PathBuf> {
    Vec::new()
}

pub fn program_without_file() -> Command {
    Command::new("kernq")
}

pub fn disguised_processes(_: &nvml_wrapper::Device, _: impl Iterator<Item = u32>) -> usize {
    0
}
