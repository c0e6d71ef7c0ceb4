//! A job that the scheduler has defined here, and what the lanes have learned of it.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kernq_jobs::Plan;
use kernq_jobs::device::Lane;
use kernq_jobs::digest::Digest;
use kernq_jobs::job::Job;
use kernq_jobs::task::{ErrorKind, JobId, TaskError};
use parking_lot::Mutex;

use crate::folders::user_folder;
use crate::lane::Backlogs;

/// A job is slowed once this many of its tasks have crashed in a row.
const FREE_CRASHES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct HeldJob {
    pub id: JobId,
    /// The name of the user's folder in the caches, which also stands for the user.
    pub owner: String,
    pub job: Arc<Job>,
    /// By lane and variant, the programs whose compiler crashed or never ended.
    pub broken_builds: Mutex<HashMap<(Lane, u32), TaskError>>,
    pub backlogs: Backlogs,
    /// An executor has died under it, as one does when a kernel writes to a shared input.
    pub needs_own_inputs: AtomicBool,
    /// Since when the disk has had no room for its inputs, and none of its tasks has succeeded.
    pub cramped_since: Mutex<Option<Instant>>,
    plan: OnceLock<Result<Plan, TaskError>>,
    common_inputs: OnceLock<Option<Vec<Digest>>>,
    /// How many crashes in a row, and when the last one was.
    crashes: Mutex<Option<(u32, Instant)>>,
}

impl HeldJob {
    pub fn new(id: JobId, user: &str, job: Arc<Job>) -> Self {
        Self {
            id,
            owner: user_folder(user),
            job,
            broken_builds: Mutex::default(),
            backlogs: Backlogs::default(),
            needs_own_inputs: false.into(),
            cramped_since: Mutex::default(),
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
            let same = self.job.buffers.iter().all(|buffer| buffer.contents.inputs().len() <= 1);
            same.then(|| self.job.blobs())
        });
        common.as_deref()
    }

    pub fn on_crash(&self, now: Instant) {
        let mut crashes = self.crashes.lock();
        *crashes = Some((crashes.map_or(1, |(count, _)| count + 1), now));
    }

    pub fn on_success(&self) {
        *self.crashes.lock() = None;
        *self.cramped_since.lock() = None;
    }

    /// Each crash costs a new process and context, and drivers don't like a storm of those.
    pub fn is_slowed(&self, now: Instant) -> bool {
        self.crashes.lock().is_some_and(|(count, last)| {
            let pause = |excess| FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(excess));
            let pause = count.checked_sub(FREE_CRASHES).map(pause);
            pause.is_some_and(|pause| now < last + pause.min(LONGEST_PAUSE))
        })
    }
}

/// The scheduler has made this plan too, so a fault means that the two releases differ.
pub fn plan_of(job: &Job) -> Result<Plan, TaskError> {
    Plan::new(job).map_err(|faults| {
        let faults: Vec<_> = faults.iter().map(ToString::to_string).collect();
        let message = format!("this agent can't read the job: {}", faults.join("; "));
        TaskError::new(ErrorKind::Expression, message)
    })
}
