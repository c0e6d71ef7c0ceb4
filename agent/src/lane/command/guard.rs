//! Holds a running command to its limits, and notes the most that it uses.

use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use kernq_jobs::resources::{ASKED_FOR, Peaks};
use kernq_jobs::task::{ErrorKind, TaskError};
use kernq_os::cgroup::Cgroup;
use kernq_os::folders::size_of_folder;
use kernq_os::{Footprint, Process, resources};

use crate::lane::capacity::{Tenancy, Use, crowding, judge};
use crate::lane::clock::TICK;
use crate::lane::context::RunContext;

const MOST_PROCESSES: usize = 4096;

/// A look at anything is followed by a pause of at least this many times its length.
const PAUSE_PER_LOOK: u32 = 20;

pub struct Guard<'a> {
    context: &'a RunContext<'a>,
    tenancy: &'a Tenancy<'a>,
    scratch: &'a Path,
    cgroup: Option<Cgroup>,
    began: Instant,
    /// When memory, device memory and the disk are next looked at.
    due: [Instant; 3],
    pub peaks: Peaks,
    /// The first limit that it has passed.
    pub breach: Option<TaskError>,
}

impl<'a> Guard<'a> {
    /// The supervisor must not have started the command yet.
    pub fn new(
        context: &'a RunContext,
        tenancy: &'a Tenancy,
        scratch: &'a Path,
        supervisor: &Process,
    ) -> Self {
        let (capacity, memory) = (&context.services.capacity, context.job.job.request.memory);
        let pid = supervisor.id().unwrap_or_default();
        resources::pin(pid, &tenancy.cores);
        resources::offer_to_oom_killer(pid, if memory.is_some() { 500 } else { 1000 });
        let confined = capacity
            .cgroups
            .as_ref()
            .map(|it| it.confine(pid, memory.unwrap_or(capacity.memory), &tenancy.cores));
        let cgroup = confined.and_then(|it| {
            it.inspect_err(|error| tracing::warn!("can't make a cgroup: {error}")).ok()
        });
        let began = Instant::now();
        let due = [TICK, 10 * TICK, TICK].map(|first| began + first);
        Self {
            context,
            tenancy,
            scratch,
            cgroup,
            began,
            due,
            peaks: Peaks::default(),
            breach: None,
        }
    }

    /// Tells whether it has passed a limit.
    pub fn look(&mut self, supervisor: &Process, is_isolated: bool) -> bool {
        let request = &self.context.job.job.request;
        let soon = (self.began.elapsed() / 20).clamp(TICK, Duration::from_millis(200));
        let pause_if = |is_limited: bool| if is_limited { soon } else { 5 * soon };
        self.when_due(0, soon, |guard| guard.check_memory(&supervisor.footprint(), is_isolated));
        if self.context.device.vendor == "nvidia" {
            let limit = request.memory_on(&self.context.device);
            self.when_due(1, pause_if(limit.is_some()), |guard| {
                guard.check_device_memory(&supervisor.footprint(), limit)
            });
        }
        self.when_due(2, soon, Self::check_disk);
        self.breach.is_some()
    }

    /// For a command that has ended.
    pub fn look_last(&mut self) {
        if self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory) {
            let asked = self.context.job.job.request.memory;
            let limit = asked.unwrap_or(self.context.services.capacity.memory);
            self.peaks.memory = Some(limit);
            let message = match asked {
                Some(_) => {
                    format!("it needed more `memory` than the {} {ASKED_FOR}", ByteSize(limit))
                }
                None => crowding("memory", limit),
            };
            self.breach.get_or_insert(TaskError::new(ErrorKind::Memory, message));
        }
        self.breach = self.breach.take().or(self.check_disk());
    }

    fn when_due(
        &mut self,
        which: usize,
        pause: Duration,
        check: impl FnOnce(&mut Self) -> Option<TaskError>,
    ) {
        let now = Instant::now();
        if self.breach.is_none() && now >= self.due[which] {
            self.breach = check(self);
            self.due[which] =
                now + pause.max(PAUSE_PER_LOOK * now.elapsed().min(Duration::from_millis(250)));
        }
    }

    fn check_memory(&mut self, footprint: &Footprint, is_isolated: bool) -> Option<TaskError> {
        if footprint.processes.len() > MOST_PROCESSES {
            return Some(TaskError::new(
                ErrorKind::Limit,
                format!("it had over {MOST_PROCESSES} processes"),
            ));
        }
        let files = if is_isolated { footprint.shared_memory_files() } else { 0 };
        // The quick count is never too low, so only a new peak needs the exact one.
        let is_peak = Some(footprint.bytes) > self.peaks.memory;
        let bytes = if is_peak { footprint.exact_bytes() } else { footprint.bytes }.max(files);
        self.peaks.memory = self.peaks.memory.max(Some(bytes));
        let used = Use { asked: self.context.job.job.request.memory, bytes };
        judge(ErrorKind::Memory, "memory", used, self.tenancy.crowds_memory(used))
    }

    fn check_device_memory(
        &mut self,
        footprint: &Footprint,
        limit: Option<u64>,
    ) -> Option<TaskError> {
        let bytes =
            self.context.services.capacity.gpu_memory.try_lock()?.read(&footprint.processes)?;
        self.peaks.device_memory = self.peaks.device_memory.max(Some(bytes));
        limit
            .filter(|&limit| bytes > limit)
            .map(|limit| self.context.job.job.request.past_device_memory(bytes, limit))
    }

    fn check_disk(&mut self) -> Option<TaskError> {
        let used =
            Use { asked: self.context.job.job.request.disk, bytes: size_of_folder(self.scratch) };
        self.peaks.disk = self.peaks.disk.max(Some(used.bytes));
        let cache = &self.context.services.cache;
        // Cached inputs make way first.
        drop(cache.make_room(self.tenancy.disk_reserve()));
        judge(ErrorKind::Disk, "disk", used, self.tenancy.crowds_disk(used, cache.room()))
    }
}
