//! Control groups of version 2, through which Linux itself holds a task to its limits.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, io, thread};

const ROOT: &str = "/sys/fs/cgroup";

/// Processes and threads of one task.
const MOST_THREADS: u32 = 16_384;

/// The agent's own group, under which it makes one for each task.
pub struct Cgroups {
    folder: PathBuf,
    made: AtomicU64,
}

/// Removed when it is dropped.
pub struct Cgroup(PathBuf);

fn own_folder() -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new(ROOT).join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

/// The least limit on memory of the groups that this process is in.
pub fn memory_limit() -> Option<u64> {
    let limit =
        |folder: &Path| fs::read_to_string(folder.join("memory.max")).ok()?.trim().parse().ok();
    own_folder()?.ancestors().filter_map(limit).min()
}

impl Cgroups {
    /// Only where this process has its group to itself and may change it, as under `Delegate=yes`.
    pub fn take_over() -> Option<Self> {
        let (folder, pid) = (own_folder()?, std::process::id().to_string());
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        read("cgroup.controllers").filter(|all| all.contains("memory"))?;
        read("cgroup.procs").filter(|all| all.trim() == pid)?;
        // A group that has children can hold no process itself.
        fs::create_dir_all(folder.join("agent")).ok()?;
        fs::write(folder.join("agent/cgroup.procs"), pid).ok()?;
        let enable = |controller| fs::write(folder.join("cgroup.subtree_control"), controller);
        enable("+memory").ok()?;
        drop((enable("+pids"), enable("+cpuset")));
        Some(Self { folder, made: AtomicU64::new(0) })
    }

    /// Moves a process, which must have no children yet, into a new group.
    pub fn confine(&self, pid: u32, memory: u64, cpus: &[usize]) -> io::Result<Cgroup> {
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        let group = Cgroup(self.folder.join(format!("task-{}-{number}", std::process::id())));
        fs::create_dir(&group.0)?;
        group.set("memory.max", memory)?;
        group.set("memory.oom.group", 1)?;
        // A kernel may lack any of these.
        let cpus = Vec::from_iter(cpus.iter().map(usize::to_string)).join(",");
        drop((
            group.set("memory.swap.max", 0),
            group.set("pids.max", MOST_THREADS),
            group.set("cpuset.cpus", cpus),
        ));
        group.set("cgroup.procs", pid).map(|()| group)
    }
}

impl Cgroup {
    fn set(&self, name: &str, value: impl ToString) -> io::Result<()> {
        fs::write(self.0.join(name), value.to_string())
    }

    /// Whether it has been killed for reaching its own limit.
    pub fn ran_out_of_memory(&self) -> bool {
        let events = fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        ["oom ", "oom_kill "].iter().all(|event| {
            events.lines().filter_map(|it| it.strip_prefix(event)).any(|count| count != "0")
        })
    }
}

impl Drop for Cgroup {
    /// It can go only once its last process has.
    fn drop(&mut self) {
        let folder = std::mem::take(&mut self.0);
        if fs::remove_dir(&folder).is_err() {
            thread::spawn(move || {
                (0..100).any(|_| {
                    thread::sleep(Duration::from_millis(100));
                    fs::remove_dir(&folder).is_ok()
                })
            });
        }
    }
}
