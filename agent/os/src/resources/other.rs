//! Cores and memory on the systems where tasks are watched, but not pinned.

use crate::footprint::Footprint;

pub fn allowed_cpus() -> Vec<usize> {
    (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
}

pub fn cpus_near(_pci: &str) -> Vec<usize> {
    Vec::new()
}

pub fn pin(_pid: u32, _cpus: &[usize]) {}

pub fn offer_to_oom_killer(_pid: u32, _readiness: u32) {}

impl Footprint {
    pub fn exact_bytes(&self) -> u64 {
        self.bytes
    }

    pub fn shared_memory_files(&self) -> u64 {
        0
    }
}
