//! A lane's view of the assignment that it runs, and the one way in which results leave it.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use kernq_backends::drivers::locator::Locator;
use kernq_jobs::device::{Device, Lane};
use kernq_jobs::job::Job;
use kernq_jobs::link::Return;
use kernq_jobs::results::{BATCH_RECORDS, Batch, Record};
use kernq_jobs::task::{ErrorKind, JobKey, TaskError, TaskSet, TaskState};

use super::clock::StartTime;
use super::pool::Pool;
use super::services::Services;
use super::upload::{Spooled, upload};
use crate::state::Gate;
use crate::state::job::LoadedJob;

pub struct RunContext<'a> {
    pub services: &'a Arc<Services>,
    pub lane: &'a Lane,
    pub pool: &'a Pool,
    pub device: Arc<Device>,
    pub locator: Arc<Locator>,
    pub key: JobKey,
    pub job: Arc<LoadedJob>,
    /// An executor died as it would over a damaged entry there, so the next one does without it.
    pub doubts_driver_cache: Cell<bool>,
}

impl RunContext<'_> {
    pub fn is_aborted(&self) -> bool {
        self.services.state.lock().active(self.lane).aborted
    }

    pub fn is_halted(&self) -> bool {
        self.services.state.lock().active(self.lane).halted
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
        self.excuse_if_disk_is_full(&mut batch);
        batch.records.iter_mut().for_each(|record| conclude(&self.job.job, record));
        files.retain(|file| batch.records.iter().any(|record| record.index == file.task));
        if batch.records.is_empty() && batch.filtered.is_empty() {
            return;
        }
        let mut state = self.services.state.lock();
        if files.is_empty() {
            return state.deliver(self.lane, batch);
        }
        let bytes = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.bytes));
        if let Some((id, results)) = state.begin_upload(self.lane, batch, bytes) {
            self.services.runtime.spawn(upload(self.services.clone(), id, results, files));
        }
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
        None if record.state == TaskState::Cancelled => TaskState::Cancelled,
        None => TaskState::Succeeded,
        Some(error) if job.skip_on.contains(&error.kind) => TaskState::Skipped,
        Some(_) => TaskState::Failed,
    };
}
