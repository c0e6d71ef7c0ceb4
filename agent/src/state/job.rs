//! A job that the scheduler has defined here, and what the lanes have learned of it.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use kernq_jobs::Plan;
use kernq_jobs::device::Lane;
use kernq_jobs::digest::Digest;
use kernq_jobs::job::Job;
use kernq_jobs::link::Resumption;
use kernq_jobs::plan::plan_of;
use kernq_jobs::results::Output;
use kernq_jobs::task::{JobId, TaskError, TaskIndex};
use parking_lot::Mutex;

use super::backlog::Backlogs;
use crate::cache::folders::user_folder;

/// A job is slowed once this many of its tasks have crashed in a row.
const FREE_CRASHES: u32 = 4;
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();

pub struct LoadedJob {
    pub id: JobId,
    /// The name of the user's folder in the caches, which also stands for the user.
    pub owner: String,
    pub user: String,
    /// It can change while the job runs.
    pub timeout: Mutex<Duration>,
    pub job: Arc<Job>,
    /// Of the tasks that have had attempts before.
    pub resumptions: Mutex<HashMap<TaskIndex, Resumption>>,
    /// By lane and variant, the programs whose compiler crashed or never ended.
    pub broken_builds: Mutex<HashMap<(Lane, u32), TaskError>>,
    pub backlogs: Backlogs,
    /// An executor has died under it, as one does when a kernel writes to a shared input.
    pub needs_own_inputs: AtomicBool,
    /// Since when the disk has had no room for its inputs, and none of its tasks has succeeded.
    pub short_of_disk_since: Mutex<Option<Instant>>,
    plan: OnceLock<Result<Plan, TaskError>>,
    common_inputs: OnceLock<Option<Vec<Digest>>>,
    /// How many crashes in a row, and when the last one was.
    crashes: Mutex<Option<(u32, Instant)>>,
}

impl LoadedJob {
    pub fn new(id: JobId, user: &str, job: Arc<Job>) -> Self {
        Self {
            id,
            owner: user_folder(user),
            user: user.into(),
            timeout: Mutex::new(job.timeout()),
            resumptions: Mutex::default(),
            job,
            broken_builds: Mutex::default(),
            backlogs: Backlogs::default(),
            needs_own_inputs: false.into(),
            short_of_disk_since: Mutex::default(),
            plan: OnceLock::new(),
            common_inputs: OnceLock::new(),
            crashes: Mutex::default(),
        }
    }

    /// Made on first use: for most jobs only the executor needs one.
    pub fn plan(&self) -> Result<&Plan, TaskError> {
        self.plan.get_or_init(|| plan_of(&self.job)).as_ref().map_err(Clone::clone)
    }

    /// The blobs that every task reads, or `None` if they differ from task to task.
    pub fn common_inputs(&self) -> Option<&[Digest]> {
        let common = self.common_inputs.get_or_init(|| {
            let expected =
                self.job.buffers.iter().filter_map(|buffer| Some(buffer.expect.as_ref()?.inputs()));
            let same = self
                .job
                .buffers
                .iter()
                .map(|buffer| buffer.contents.inputs())
                .chain(expected)
                .all(|inputs| inputs.len() <= 1);
            (same && self.job.command.is_none()).then(|| self.job.blobs())
        });
        common.as_deref()
    }

    pub fn blobs_of(&self, index: TaskIndex) -> Vec<Digest> {
        let Ok(plan) = self.plan() else { return Vec::new() };
        match (self.common_inputs(), plan.command(index)) {
            (Some(common), _) => common.to_vec(),
            (None, Some(command)) => {
                let checkpoint = self.resumption(index).checkpoint;
                command
                    .inputs
                    .iter()
                    .map(|it| it.blob)
                    .chain(checkpoint.iter().flat_map(Output::blob))
                    .collect()
            }
            (None, None) => {
                plan.task(index).iter().flatten().flat_map(|task| task.blobs()).collect()
            }
        }
    }

    pub fn timeout(&self) -> Duration {
        *self.timeout.lock()
    }

    pub fn resumption(&self, index: TaskIndex) -> Resumption {
        self.resumptions.lock().get(&index).cloned().unwrap_or_default()
    }

    pub fn on_crash(&self, now: Instant) {
        let mut crashes = self.crashes.lock();
        *crashes = Some((crashes.map_or(1, |(count, _)| count + 1), now));
    }

    pub fn on_success(&self) {
        *self.crashes.lock() = None;
        *self.short_of_disk_since.lock() = None;
    }

    /// Each crash costs a new process and context, and drivers don't like a storm of those.
    pub fn is_slowed(&self, now: Instant) -> bool {
        self.crashes.lock().is_some_and(|(count, last)| {
            let mut pauses = PAUSES.build();
            let pause =
                count.checked_sub(FREE_CRASHES).and_then(|it| pauses.nth(it.min(8) as usize));
            pause.is_some_and(|pause| now < last + pause)
        })
    }
}
