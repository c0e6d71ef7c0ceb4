//! A lane's view of the assignment that it runs, and the one way in which results leave it.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use kernq_backends::drivers::locator::Locator;
use kernq_jobs::device::{Device, Lane};
use kernq_jobs::job::Job;
use kernq_jobs::link::{Results, Return};
use kernq_jobs::resources::WHOLE;
use kernq_jobs::results::{BATCH_RECORDS, Batch, Record};
use kernq_jobs::task::{ErrorKind, JobKey, TaskError, TaskSet, TaskState};

use super::capacity::Allotment;
use super::clock::StartTime;
use super::pool::Pool;
use super::services::Services;
use super::upload::upload;
use crate::cache::journal::Spooled;
use crate::state::job::LoadedJob;
use crate::state::{Gate, Stop};

/// A shorter task runs again sooner than its result is kept on disk.
const WORTH_KEEPING_NS: u64 = 500_000_000;

pub struct RunContext<'a> {
    pub services: &'a Arc<Services>,
    pub lane: &'a Lane,
    pub pool: &'a Pool,
    pub device: Arc<Device>,
    pub locator: Arc<Locator>,
    /// Those of a slot after the first.
    pub more_devices: Vec<(Arc<Device>, Arc<Locator>)>,
    /// The task is running elsewhere too, and only a success here counts.
    pub is_copy: bool,
    pub key: JobKey,
    pub job: Arc<LoadedJob>,
    /// An executor died as it would over a damaged entry there, so the next one does without it.
    pub doubts_driver_cache: Cell<bool>,
}

impl RunContext<'_> {
    pub fn is_aborted(&self) -> bool {
        self.services.state.lock().active(self.lane).aborted
    }

    pub fn stop(&self) -> Option<Stop> {
        self.services.state.lock().active(self.lane).stop.clone()
    }

    pub fn results(&self, batch: Batch) -> Results {
        Results {
            sequence: 0,
            job: self.key,
            lane: self.lane.clone(),
            model: self.device.model.clone(),
            batch,
        }
    }

    /// See [`ActiveAssignment::take`](crate::state::ActiveAssignment::take).
    pub fn take(&self, tasks: &TaskSet, gate: Option<Arc<dyn Gate>>) -> TaskSet {
        self.services.state.lock().active(self.lane).take(tasks, gate)
    }

    pub fn hand_back(&self, tasks: TaskSet, why: Return) {
        self.services.state.lock().hand_back(self.lane, tasks, why);
    }

    pub fn fail(&self, record: Record) {
        self.deliver(Batch { records: vec![record], ..Batch::default() }, Vec::new());
    }

    /// For tasks that never ran.
    pub fn fail_all(&self, tasks: &TaskSet, error: &TaskError) {
        let record = |task| StartTime::now().record(task, Some(error.clone()), String::new());
        let mut records = tasks.iter().map(record).peekable();
        while records.peek().is_some() {
            let records = records.by_ref().take(BATCH_RECORDS).collect();
            self.deliver(Batch { records, ..Batch::default() }, Vec::new());
        }
    }

    /// Sends results on their way. Whether a failure gets another try is up to the scheduler.
    pub fn deliver(&self, mut batch: Batch, mut files: Vec<Spooled>) {
        if batch.records.iter().any(|record| record.state == TaskState::Succeeded) {
            self.job.on_success();
        }
        if self.is_copy {
            self.trim_copy(&mut batch, &mut files);
        }
        self.excuse_if_disk_is_full(&mut batch);
        batch.records.iter_mut().for_each(|record| conclude(&self.job.job, record));
        files.retain(|file| batch.records.iter().any(|record| record.index == file.task));
        if batch.records.is_empty() && batch.filtered.is_empty() {
            return;
        }
        let entry = self.journal(&batch, &files).map(|folder| (folder, batch.tasks()));
        let mut state = self.services.state.lock();
        let bytes = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.bytes));
        if files.is_empty() {
            state.deliver(self.lane, batch);
        } else if let Some((id, results)) = state.begin_upload(self.lane, batch, bytes) {
            self.services.runtime.spawn(upload(self.services.clone(), id, results, files));
        }
        if let Some((folder, tasks)) = entry {
            state.keep_entry(self.key, tasks, folder);
        }
    }

    /// Of a copy whose job has ended, only the time is wanted.
    fn trim_copy(&self, batch: &mut Batch, files: &mut Vec<Spooled>) {
        let failed = batch.records.extract_if(.., |record| record.error.is_some());
        self.hand_back(failed.map(|record| record.index).collect(), Return::Stopped);
        if !self.services.state.lock().knows(self.key.id) {
            batch.records.iter_mut().for_each(|record| record.outputs.clear());
            batch.payload.clear();
            files.clear();
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = (&Arc<Device>, &Arc<Locator>)> {
        [(&self.device, &self.locator)]
            .into_iter()
            .chain(self.more_devices.iter().map(|(device, locator)| (device, locator)))
    }

    pub fn allotment(&self) -> Allotment {
        let (request, cpus) = (&self.job.job.request, self.services.capacity.cpus);
        let cores = request.cores_beside(&self.device, cpus).div_ceil(WHOLE) as u32;
        let is_limited = self.lane.slot.is_some() && cores > 0;
        Allotment {
            memory: request.memory_on(&self.device),
            threads: is_limited.then_some(cores),
            is_sanitized: self.job.job.sanitize,
        }
    }

    /// Without an entry the results are still delivered, unless the agent stops first.
    fn journal(&self, batch: &Batch, files: &[Spooled]) -> Option<PathBuf> {
        batch
            .records
            .iter()
            .find(|record| record.timing.total_ns >= WORTH_KEEPING_NS && !self.is_copy)?;
        let store = self.services.state.lock().store()?;
        let entry = self.services.journal.add(store, self.results(batch.clone()), files);
        entry.inspect_err(|error| tracing::warn!("can't keep results on disk: {error}")).ok()
    }

    /// The device or the disk failed under the tasks that the lane has taken.
    pub fn lose_taken(&self) {
        self.hand_back(self.taken(), Return::DeviceLost);
    }

    /// The node could not even set up the tasks that the lane has taken.
    pub fn on_unprepared(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::StorageFull {
            self.services.pause_for_disk(error);
            return self.lose_taken();
        }
        self.job.on_crash(Instant::now());
        let error =
            TaskError::new(ErrorKind::Crash, format!("the node can't set the task up: {error}"));
        self.fail_all(&self.taken(), &error);
    }

    pub(super) fn taken(&self) -> TaskSet {
        self.services.state.lock().active(self.lane).taken.clone()
    }

    /// They count as lost, so that a task which itself fills every disk doesn't go round for ever.
    fn excuse_if_disk_is_full(&self, batch: &mut Batch) {
        if batch.records.iter().any(|record| record.error.is_some())
            && self.services.cache.is_disk_full()
        {
            let failed = batch.records.extract_if(.., |record| record.error.is_some());
            self.services.pause_for_disk(&io::ErrorKind::StorageFull.into());
            self.hand_back(failed.map(|record| record.index).collect(), Return::DeviceLost);
        }
    }
}

/// Counts the attempt, and applies `skip_on`.
fn conclude(job: &Job, record: &mut Record) {
    record.attempts = 1;
    record.state = match &record.error {
        None if matches!(record.state, TaskState::Cancelled | TaskState::Pending) => record.state,
        None => TaskState::Succeeded,
        Some(error) if job.skip_on.contains(&error.kind) => TaskState::Skipped,
        Some(_) => TaskState::Failed,
    };
}
