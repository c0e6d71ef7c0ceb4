//! A lane's view of its turn on the device, and the one way in which results leave it.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernq_jobs::device::{Device, Lane};
use kernq_jobs::job::Job;
use kernq_jobs::link::Return;
use kernq_jobs::results::{BATCH_RECORDS, Batch, Record, Timing};
use kernq_jobs::task::{ErrorKind, JobKey, TaskError, TaskIndex, TaskSet, TaskState};

use super::pool::Pool;
use crate::agent::Agent;
use crate::cache::disk;
use crate::discovery::Locator;
use crate::held::HeldJob;
use crate::ledger::Gate;
use crate::link::upload::{Spooled, upload};

pub struct Shift<'a> {
    pub agent: &'a Arc<Agent>,
    pub lane: &'a Lane,
    pub pool: &'a Pool,
    pub device: Arc<Device>,
    pub locator: Arc<Locator>,
    pub key: JobKey,
    pub job: Arc<HeldJob>,
    /// An executor died as it would over a damaged entry there, so the next one does without it.
    pub doubts_driver_cache: Cell<bool>,
}

/// The moment at which a task started.
#[derive(Clone, Copy)]
pub struct Began(Instant);

impl Shift<'_> {
    pub fn is_aborted(&self) -> bool {
        self.agent.ledger.lock().turn(self.lane).aborted
    }

    pub fn is_halted(&self) -> bool {
        self.agent.ledger.lock().turn(self.lane).halted
    }

    /// See [`Turn::take`](crate::ledger::Turn::take).
    pub fn take(&self, tasks: &TaskSet, gate: Option<Arc<dyn Gate>>) -> TaskSet {
        self.agent.ledger.lock().turn(self.lane).take(tasks, gate)
    }

    pub fn hand_back(&self, tasks: TaskSet, why: Return) {
        self.agent.ledger.lock().hand_back(self.lane, tasks, why);
    }

    pub fn fail(&self, record: Record) {
        self.deliver(Batch { records: vec![record], ..Batch::default() }, Vec::new());
    }

    /// For tasks that never ran.
    pub fn fail_all(&self, tasks: &TaskSet, error: &TaskError) {
        let record = |task| Began::now().record(task, Some(error.clone()), String::new());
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
        let mut ledger = self.agent.ledger.lock();
        if files.is_empty() {
            return ledger.deliver(self.lane, batch);
        }
        let bytes = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.bytes));
        if let Some((id, results)) = ledger.begin_upload(self.lane, batch, bytes) {
            self.agent.runtime.spawn(upload(self.agent.clone(), id, results, files));
        }
    }

    /// The device or the disk failed under the tasks that the lane has taken.
    pub fn lose_taken(&self) {
        self.hand_back(self.taken(), Return::DeviceLost);
    }

    /// The node could not even set up the tasks that the lane has taken.
    pub fn on_unprepared(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::StorageFull {
            disk::pause(self.agent, error, 0);
            return self.lose_taken();
        }
        self.job.on_crash(Instant::now());
        let error =
            TaskError::new(ErrorKind::Crash, format!("the node can't set the task up: {error}"));
        self.fail_all(&self.taken(), &error);
    }

    pub(super) fn taken(&self) -> TaskSet {
        self.agent.ledger.lock().turn(self.lane).taken.clone()
    }

    /// They count as lost, so that a task which itself fills every disk doesn't go round for ever.
    fn excuse_if_disk_is_full(&self, batch: &mut Batch) {
        if batch.records.iter().any(|record| record.error.is_some()) && disk::is_full(self.agent) {
            let failed = batch.records.extract_if(.., |record| record.error.is_some());
            disk::pause(self.agent, &io::ErrorKind::StorageFull.into(), 0);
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

impl Began {
    pub fn now() -> Self {
        Self(Instant::now())
    }

    pub fn elapsed(self) -> Duration {
        self.0.elapsed()
    }

    /// By the wall clock, in microseconds since the Unix epoch.
    pub fn at_us(self) -> i64 {
        jiff::Timestamp::now().as_microsecond() - self.elapsed().as_micros() as i64
    }

    /// Of a task that began then and ends now.
    pub fn record(self, index: TaskIndex, error: Option<TaskError>, log: String) -> Record {
        Record {
            index,
            state: if error.is_some() { TaskState::Failed } else { TaskState::Succeeded },
            attempts: 1,
            started_us: self.at_us(),
            timing: Timing { total_ns: self.elapsed().as_nanos() as u64, ..Timing::default() },
            outputs: Vec::new(),
            error,
            log,
        }
    }
}

pub fn timed_out(timeout: Duration) -> TaskError {
    let timeout = humantime::format_duration(timeout);
    let message = format!("still running after {timeout}; if it needs longer, raise `timeout`");
    TaskError::new(ErrorKind::Timeout, message)
}
