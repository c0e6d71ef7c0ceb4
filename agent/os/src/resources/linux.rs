//! Cores and memory on Linux: what there is, who gets which, and what a tree of processes takes.

use std::fs;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::footprint::Footprint;

/// The cores that this process may use.
pub fn allowed_cpus() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// Those on the same socket as a PCI device.
pub fn cpus_near(pci: &str) -> Vec<usize> {
    let list =
        fs::read_to_string(format!("/sys/bus/pci/devices/{pci}/local_cpulist")).unwrap_or_default();
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// For the threads that it has, and so for those that it starts.
pub fn pin(pid: u32, cpus: &[usize]) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    for thread in threads(pid).filter(|_| !cpus.is_empty()) {
        // It may have ended.
        let _ = sched_setaffinity(Pid::from_raw(thread.cast_signed()), &set);
    }
}

/// When the machine runs out of memory, the kernel kills by this, from 0 to 1000, before size.
pub fn offer_to_oom_killer(pid: u32, readiness: u32) {
    let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), readiness.to_string());
}

fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(crate) fn footprint(root: u32) -> Footprint {
    let (mut found, mut next) = (Footprint::default(), vec![root]);
    while let Some(pid) = next.pop() {
        found.processes.push(pid);
        found.bytes += sum(pid, "status", ["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0);
        for thread in threads(pid) {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children"));
            next.extend(
                children.unwrap_or_default().split_whitespace().flat_map(str::parse::<u32>),
            );
        }
    }
    found
}

impl Footprint {
    /// Counts each shared page once, which takes far longer.
    pub fn exact_bytes(&self) -> u64 {
        let share = |&pid: &u32| sum(pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
        self.processes.iter().filter_map(share).sum()
    }

    /// The files in the `/dev/shm` of an isolated command.
    pub fn shared_memory_files(&self) -> u64 {
        let disk = self
            .processes
            .iter()
            .skip(2)
            .find_map(|pid| rustix::fs::statvfs(format!("/proc/{pid}/root/dev/shm")).ok());
        disk.map_or(0, |disk| (disk.f_blocks - disk.f_bfree) * disk.f_frsize)
    }
}

fn sum(pid: u32, file: &str, keys: [&str; 3]) -> Option<u64> {
    let text = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned();
    let values = text.lines().filter_map(|line| keys.iter().find_map(|key| line.strip_prefix(key)));
    Some(
        values.filter_map(|it| it.split_whitespace().next()?.parse::<u64>().ok()).sum::<u64>()
            << 10,
    )
}
