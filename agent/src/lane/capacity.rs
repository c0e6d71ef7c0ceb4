//! The node's cores, memory and disk, and which tasks have them.

use std::collections::HashMap;
use std::path::Path;

use bytesize::ByteSize;
use kernq_config::AgentSettings;
use kernq_discovery::MemoryGauge;
use kernq_jobs::device::Lane;
use kernq_jobs::resources::ASKED_FOR;
use kernq_jobs::task::{ErrorKind, TaskError};
use kernq_os::cgroup::{self, Cgroups};
use kernq_os::resources;
use parking_lot::Mutex;

pub struct Capacity {
    pub cpus: u32,
    pub memory: u64,
    pub disk: u64,
    pub cgroups: Option<Cgroups>,
    pub gpu_memory: Mutex<MemoryGauge>,
    cores: Vec<usize>,
    /// A lane runs one task at a time.
    tenants: Mutex<HashMap<Lane, Tenant>>,
}

#[derive(Default)]
struct Tenant {
    cores: Vec<usize>,
    memory: Use,
    disk: Use,
}

#[derive(Clone, Copy, Default)]
pub struct Use {
    pub asked: Option<u64>,
    pub bytes: u64,
}

/// Gives a lane's cores back, and forgets what it uses, when it is dropped.
pub struct Tenancy<'a> {
    capacity: &'a Capacity,
    lane: &'a Lane,
    pub cores: Vec<usize>,
}

impl Capacity {
    /// Sizes are rounded down, so that like nodes look alike to the scheduler.
    pub fn measure(settings: &AgentSettings, work: &Path) -> anyhow::Result<Self> {
        let round = |bytes: u64| bytes - bytes % (bytes.next_power_of_two() / 128).max(1);
        let all = kernq_os::total_memory().min(cgroup::memory_limit().unwrap_or(u64::MAX));
        let cpus = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        Ok(Self {
            cpus: settings.cpus.unwrap_or(cpus),
            memory: settings
                .memory_bytes()
                .map_err(anyhow::Error::msg)?
                .unwrap_or(round(all / 20 * 19)),
            disk: round(kernq_os::total_bytes(work)?),
            cgroups: (settings.allow_commands && !settings.is_personal)
                .then(Cgroups::take_over)
                .flatten(),
            gpu_memory: Mutex::default(),
            cores: resources::allowed_cpus(),
            tenants: Mutex::default(),
        })
    }

    /// Takes the cores that the fewest tasks have, and of those the ones near the device at `pci`.
    pub fn admit<'a>(
        &'a self,
        lane: &'a Lane,
        cpus: Option<u32>,
        pci: Option<&str>,
    ) -> Tenancy<'a> {
        let near = cpus.and(pci).map(resources::cpus_near).unwrap_or_default();
        let (mut tenants, mut cores) =
            (self.tenants.lock(), cpus.map_or(Vec::new(), |_| self.cores.clone()));
        let users = |core: &usize| tenants.values().filter(|it| it.cores.contains(core)).count();
        cores.sort_by_cached_key(|core| (users(core), !near.contains(core)));
        cores.truncate(cpus.unwrap_or(0) as usize);
        tenants.insert(lane.clone(), Tenant { cores: cores.clone(), ..Tenant::default() });
        Tenancy { capacity: self, lane, cores }
    }
}

impl Tenancy<'_> {
    /// Notes the task's memory. Tells whether it has to go, because the node is past what it has and
    /// no task that asked for nothing has more.
    pub fn crowds_memory(&self, memory: Use) -> bool {
        let mut tenants = self.capacity.tenants.lock();
        tenants.entry(self.lane.clone()).or_default().memory = memory;
        let all = Vec::from_iter(tenants.values().map(|it| it.memory));
        let promised: u64 = all.iter().map(|it| it.bytes.max(it.asked.unwrap_or(0))).sum();
        promised > self.capacity.memory && is_greediest(memory, &all)
    }

    /// As for memory. Others write to the disk too, so what counts is the room that is `free`.
    pub fn crowds_disk(&self, disk: Use, free: u64) -> bool {
        let mut tenants = self.capacity.tenants.lock();
        tenants.entry(self.lane.clone()).or_default().disk = disk;
        let all = Vec::from_iter(tenants.values().map(|it| it.disk));
        let promised: u64 =
            all.iter().map(|it| it.asked.unwrap_or(0).saturating_sub(it.bytes)).sum();
        let reserve = self.disk_reserve();
        free < reserve + promised && disk.bytes > reserve && is_greediest(disk, &all)
    }

    /// What is kept free for the agent and for other tasks.
    pub fn disk_reserve(&self) -> u64 {
        (self.capacity.disk / 20).min(1 << 30)
    }
}

fn is_greediest(own: Use, all: &[Use]) -> bool {
    own.asked.is_none() && all.iter().all(|other| other.asked.is_some() || other.bytes <= own.bytes)
}

impl Drop for Tenancy<'_> {
    fn drop(&mut self) {
        self.capacity.tenants.lock().remove(self.lane);
    }
}

pub fn judge(kind: ErrorKind, key: &str, used: Use, is_crowding: bool) -> Option<TaskError> {
    let message = match used.asked {
        Some(asked) if used.bytes > asked => {
            format!(
                "it took {} of `{key}`, past the {} {ASKED_FOR}",
                ByteSize(used.bytes),
                ByteSize(asked)
            )
        }
        None if is_crowding => crowding(key, used.bytes),
        _ => return None,
    };
    Some(TaskError::new(kind, message))
}

pub fn crowding(key: &str, bytes: u64) -> String {
    format!(
        "it took {} of `{key}`, and the node has no more to spare; `resources.{key}` reserves what a task needs",
        ByteSize(bytes)
    )
}

/// The part of its device and node that a process has, where that is not all.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Allotment {
    pub memory: Option<u64>,
    pub threads: Option<u32>,
    pub is_sanitized: bool,
}

/// By these, libraries and drivers for CPUs learn how many threads to start.
const THREAD_COUNTS: [&str; 8] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "JULIA_NUM_THREADS",
    "POCL_MAX_PTHREAD_COUNT",
    "POCL_CPU_MAX_CU_COUNT",
];

impl Allotment {
    pub fn variables(self) -> impl Iterator<Item = (&'static str, String)> {
        self.threads
            .into_iter()
            .flat_map(|count| THREAD_COUNTS.map(|name| (name, count.to_string())))
    }
}
