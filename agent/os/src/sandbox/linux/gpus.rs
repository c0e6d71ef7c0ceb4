//! The device files through which GPUs are reached.

use std::fs;
use std::path::{Path, PathBuf};

use super::software::expand;

const ALL: &[&str] = &[
    "/dev/nvidia*",
    "/dev/nvgpu",
    "/dev/nvhost-*",
    "/dev/nvmap",
    "/dev/dri/renderD*",
    "/dev/kfd",
    "/dev/accel",
    "/dev/dxg",
    "/dev/mali*",
];

/// These lead to no GPU by themselves.
const NVIDIA_COMMON: &[&str] = &["/dev/nvidiactl", "/dev/nvidia-uvm*", "/dev/nvidia-caps*"];

pub fn all_files() -> Vec<PathBuf> {
    expand(ALL).collect()
}

/// The files that one GPU needs, if they can be told from those of the others.
pub fn gpu_files(pci: &str, vendor: &str) -> Option<Vec<PathBuf>> {
    let device = Path::new("/sys/bus/pci/devices").join(pci);
    let mut files = Vec::new();
    for (class, folder) in [("drm", "/dev/dri"), ("accel", "/dev/accel")] {
        let names = fs::read_dir(device.join(class)).into_iter().flatten().flatten();
        let names = names.filter_map(|entry| entry.file_name().into_string().ok());
        let for_computing = names.filter(|it| it.starts_with("renderD") || it.starts_with("accel"));
        files.extend(for_computing.map(|name| Path::new(folder).join(name)));
    }
    match vendor {
        "nvidia" => files.extend(expand(NVIDIA_COMMON).chain([nvidia_file(pci)?])),
        _ if files.is_empty() => return None,
        "amd" => files.push("/dev/kfd".into()),
        _ => {}
    }
    Some(files)
}

fn nvidia_file(pci: &str) -> Option<PathBuf> {
    let facts = fs::read_to_string(format!("/proc/driver/nvidia/gpus/{pci}/information")).ok()?;
    let minor = facts.lines().find_map(|line| line.strip_prefix("Device Minor:"))?;
    Some(PathBuf::from(format!("/dev/nvidia{}", minor.trim()))).filter(|file| file.exists())
}
