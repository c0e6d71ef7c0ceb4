//! Drivers on Linux.

mod icd;
mod installation;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub use self::icd::{chosen_vendors, isolate, opencl_drivers};
pub use self::installation::driver_files;
pub use super::unix::*;
use crate::drivers::driver::Api;

pub const LIBRARIES: [(Api, &str); 2] =
    [(Api::Cuda, "libcuda.so.1"), (Api::Nvml, "libnvidia-ml.so.1")];

/// How many of these processes use the GPU under another id. In a container, NVML may give the
/// host's, so ours can only be counted, by the GPU's file that they hold.
pub fn disguised_processes(gpu: &nvml_wrapper::Device, ours: impl Iterator<Item = u32>) -> usize {
    match gpu.minor_number() {
        Ok(minor) if !has_host_process_ids() => {
            ours.filter(|&pid| holds_nvidia_gpu(pid, minor)).count()
        }
        _ => 0,
    }
}

fn has_host_process_ids() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|file| file.ino() == FIRST_PID_NAMESPACE)
}

fn holds_nvidia_gpu(pid: u32, minor: u32) -> bool {
    let device = PathBuf::from(format!("/dev/nvidia{minor}"));
    let mut open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    open.any(|entry| fs::read_link(entry.path()).is_ok_and(|file| file == device))
}
