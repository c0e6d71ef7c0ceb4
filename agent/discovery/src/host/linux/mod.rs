//! The hardware, as Linux shows it.

mod sysfs;

use std::env;
use std::path::{Path, PathBuf};

use kernq_backends::drivers::native;
use rustix::fs::Access;
use rustix::io::Errno;

use crate::machine::Machine;

pub fn machine(sysfs: &Path) -> Machine {
    Machine {
        cards: sysfs::cards(sysfs),
        displays: sysfs::displays(sysfs),
        denied: device_files().into_iter().filter(|file| is_denied(file)).collect(),
        drivers_chosen: native::chosen_vendors().is_some(),
        ..Machine::default()
    }
}

/// The files through which programs compute on GPUs.
fn device_files() -> Vec<PathBuf> {
    let patterns = ["/dev/nvidia[0-9c]*", "/dev/nvidia-uvm", "/dev/kfd", "/dev/dri/renderD*"];
    let files = patterns.into_iter().flat_map(glob::glob).flatten().flatten();
    files.filter(|file| !file.is_dir()).collect()
}

fn is_denied(file: &Path) -> bool {
    rustix::fs::access(file, Access::READ_OK | Access::WRITE_OK) == Err(Errno::ACCESS)
}

/// Files and folders that change when a library is installed or a kernel driver is loaded.
pub fn driver_traces() -> Vec<PathBuf> {
    let mut traces = device_files();
    traces.push("/etc/ld.so.cache".into());
    traces.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    traces
}
