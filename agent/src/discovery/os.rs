//! What discovery needs from Linux.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, mem};

use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};

pub const ICD_FOLDER: &str = "/etc/OpenCL/vendors";
pub const CUDA_LIBRARY: &str = "libcuda.so.1";
pub const NVML_LIBRARY: &str = "libnvidia-ml.so.1";
pub const NVIDIA_OPENCL_LIBRARY: &str = "libnvidia-opencl.so.1";

/// A command that starts the running binary, also after an upgrade has replaced its file.
pub fn this_program() -> Command {
    match env::current_exe() {
        Ok(file) if file.exists() => Command::new(file),
        _ => {
            let mut command = Command::new("/proc/self/exe");
            command.arg0("kernq");
            command
        }
    }
}

/// Keeps a probe from the terminal's Ctrl-C, which would look like a driver's crash.
pub fn detach(command: &mut Command) {
    command.process_group(0);
}

/// A broken driver is probed again and again, and would leave a core file each time.
pub fn forbid_core_files() {
    let _ =
        rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
}

/// Ends the process without the drivers' exit handlers, some of which hang.
pub fn exit_now() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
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

/// The files through which programs compute on GPUs.
pub fn device_files() -> Vec<PathBuf> {
    let patterns = ["/dev/nvidia[0-9c]*", "/dev/nvidia-uvm", "/dev/kfd", "/dev/dri/renderD*"];
    let files = patterns.into_iter().flat_map(glob::glob).flatten().flatten();
    files.filter(|file| !file.is_dir()).collect()
}

pub fn is_denied(file: &Path) -> bool {
    rustix::fs::access(file, Access::READ_OK | Access::WRITE_OK) == Err(Errno::ACCESS)
}

/// Files and folders that change when a library is installed or a kernel driver is loaded.
pub fn driver_traces() -> Vec<PathBuf> {
    let mut traces = device_files();
    traces.push("/etc/ld.so.cache".into());
    traces.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    traces
}

/// The processes that the agent has started, directly or not, as seen from one of its probes.
pub fn agent_processes() -> BTreeSet<u32> {
    let parent = |pid: u32| -> Option<u32> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name, in brackets, can hold anything.
        String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok()
    };
    let mut children: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        children.entry(parent(pid).unwrap_or(0)).or_default().push(pid);
    }
    let mut found = BTreeSet::new();
    let mut next = vec![std::os::unix::process::parent_id()];
    while let Some(pid) = next.pop() {
        found.insert(pid);
        next.extend(children.remove(&pid).unwrap_or_default());
    }
    found.remove(&std::process::id());
    found
}

/// In a container, the process ids that NVML gives may be the host's, which mean nothing here.
pub fn has_host_process_ids() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|file| file.ino() == FIRST_PID_NAMESPACE)
}

pub fn holds_nvidia_gpu(pid: u32, minor: u32) -> bool {
    let device = PathBuf::from(format!("/dev/nvidia{minor}"));
    let mut open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    open.any(|entry| fs::read_link(entry.path()).is_ok_and(|file| file == device))
}
