//! What discovery needs from Linux.

mod icd;
mod installation;
mod sysfs;

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rustix::fs::Access;
use rustix::io::Errno;

pub use self::icd::{isolate, opencl_drivers};
pub use self::installation::driver_files;
pub use super::unix::*;
use crate::discovery::driver::Api;
use crate::discovery::machine::Machine;

pub const LIBRARIES: [(Api, &str); 2] =
    [(Api::Cuda, "libcuda.so.1"), (Api::Nvml, "libnvidia-ml.so.1")];

pub fn machine(sysfs: &Path) -> Machine {
    Machine {
        cards: sysfs::cards(sysfs),
        displays: sysfs::displays(sysfs),
        denied: device_files().into_iter().filter(|file| is_denied(file)).collect(),
        drivers_chosen: icd::chosen_vendors().is_some(),
        ..Machine::default()
    }
}

pub fn program_without_file() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("kernq");
    command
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
