//! A job as the store knows it, and how results move it from state to state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kernq_jobs::api::{JobState, TaskCounts};
use kernq_jobs::digest::Digest;
use kernq_jobs::fault::Fault;
use kernq_jobs::task::{JobId, JobKey, TaskError, TaskIndex, TaskSet, TaskState};
use kernq_jobs::trials::Trial;
use serde::{Deserialize, Serialize};

use super::batch::Tally;
use crate::blobs::Hold;
use crate::database::record::Body;

/// What listings show of a job, and what it waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub name: String,
    pub user: String,
    pub queue: String,
    pub priority: i64,
    pub labels: BTreeMap<String, String>,
    pub warnings: Vec<Fault>,
    /// These jobs can't be deleted until this one has ended.
    pub after: Vec<JobId>,
    pub outputs: Vec<String>,
    /// Set if it has been changed since the submission.
    pub timeout: Option<Duration>,
    pub is_held: bool,
    pub goes_first: bool,
    /// Its tasks may fail without failing it.
    pub is_search: bool,
}

/// A change to a job that has not ended. What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Amendment {
    pub queue: Option<String>,
    pub priority: Option<i32>,
    pub timeout: Option<Duration>,
    pub is_held: Option<bool>,
    pub goes_first: Option<bool>,
}

impl Amendment {
    pub(super) fn apply(&self, about: &mut About) {
        self.queue.iter().for_each(|queue| about.queue.clone_from(queue));
        about.priority = self.priority.map_or(about.priority, i64::from);
        about.timeout = self.timeout.or(about.timeout);
        about.is_held = self.is_held.unwrap_or(about.is_held);
        about.goes_first = self.goes_first.unwrap_or(about.goes_first);
    }
}

#[derive(Clone, Debug)]
pub struct Contents {
    pub body: Body,
    /// `None` while the job waits for another's outputs.
    pub tasks: Option<u64>,
    /// Those of its tasks that are skipped from the start.
    pub left_out: TaskSet,
    /// Kept for as long as the job is, and open to the agents that run it.
    pub blobs: Vec<Digest>,
    /// Those of them that nothing else keeps until then.
    pub holds: Vec<Hold>,
}

impl Contents {
    pub fn to_run(&self) -> TaskSet {
        first_tasks(self.tasks.unwrap_or(0)) - &self.left_out
    }
}

#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    pub key: String,
    /// Of the request, to tell a repeat from another job under the same key.
    pub fingerprint: Digest,
}

impl IdempotencyKey {
    /// What the key is stored under. Only this hash is kept, so no release may change what goes
    /// into it: a 1, a CRC-32, then the user and the key as MessagePack.
    pub(super) fn hash(&self, user: &str) -> Digest {
        let names = rmp_serde::to_vec(&(user, &self.key)).expect("texts are written to memory");
        Digest::of(&[&[1], &crc32fast::hash(&names).to_le_bytes()[..], &names].concat())
    }
}

#[derive(Clone, Debug)]
pub struct NewJob {
    pub id: JobId,
    pub about: About,
    pub key: Option<IdempotencyKey>,
    pub contents: Contents,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub generation: u32,
    pub about: About,
    pub state: JobState,
    /// Tasks that are running count as pending: only the core knows of them.
    pub tasks: TaskCounts,
    /// Whether its tasks are known.
    pub resolved: bool,
    /// What ended the job, or else the error of the first task that failed.
    pub error: Option<TaskError>,
    /// The time for which its tasks have held their lanes.
    pub busy_ns: u64,
    pub submitted_at: Timestamp,
    /// Of this generation.
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// How long the earlier generations ran, if any of them started.
    pub ran_before: Option<Duration>,
}

impl JobRecord {
    pub fn key(&self) -> JobKey {
        JobKey { id: self.id, generation: self.generation }
    }

    pub fn has_ever_started(&self) -> bool {
        self.started_at.is_some() || self.ran_before.is_some()
    }

    /// From start to end, or to `now`, summed over its generations.
    pub fn elapsed(&self, now: Timestamp) -> Option<Duration> {
        let Some(start) = self.started_at else { return self.ran_before };
        let own = self.finished_at.unwrap_or(now).duration_since(start).try_into();
        Some(self.ran_before.unwrap_or_default().saturating_add(own.unwrap_or_default()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Submitted {
    New(Arc<JobRecord>),
    /// The job that the idempotency key first came with. The new id is never used.
    Replayed(Arc<JobRecord>),
}

/// What a write did to its job.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Nothing: the job has ended, is of another generation, or has those results already.
    Void,
    Progress,
    /// Exactly one write of each generation gets this.
    Ended(Arc<JobRecord>),
}

/// A job that has tasks to run, or will have once it is resolved.
#[derive(Clone, Debug)]
pub struct Unfinished {
    pub job: Arc<JobRecord>,
    pub body: Body,
    pub remaining: TaskSet,
    pub trials: Vec<Trial>,
}

/// A job and its tasks that have no result. Clones share both until they are changed.
#[derive(Clone, Debug)]
pub(crate) struct Progress {
    pub job: Arc<JobRecord>,
    pub remaining: Arc<TaskSet>,
}

/// Tasks 0 to `count`, excluded.
pub(super) fn first_tasks(count: u64) -> TaskSet {
    let mut tasks = TaskSet::new();
    tasks.insert_range(0..TaskIndex::try_from(count).unwrap_or(TaskIndex::MAX));
    tasks
}

impl Progress {
    pub fn submitted(id: JobId, about: About, contents: Option<&Contents>, now: Timestamp) -> Self {
        let job = JobRecord {
            id,
            generation: 0,
            about,
            state: JobState::Pending,
            tasks: TaskCounts::default(),
            resolved: false,
            error: None,
            busy_ns: 0,
            submitted_at: now,
            started_at: None,
            finished_at: None,
            ran_before: None,
        };
        let mut progress = Self { job: Arc::new(job), remaining: Arc::default() };
        contents.and_then(|contents| progress.resolve(contents, now));
        progress
    }

    /// The next generation of a job that has ended, which is to run `remaining`.
    pub fn retried(ended: &JobRecord, remaining: TaskSet) -> Self {
        let job = JobRecord {
            generation: ended.generation + 1,
            state: JobState::Pending,
            tasks: TaskCounts { pending: remaining.len(), failed: 0, cancelled: 0, ..ended.tasks },
            error: None,
            started_at: None,
            finished_at: None,
            ran_before: ended.finished_at.and_then(|end| ended.elapsed(end)),
            ..ended.clone()
        };
        Self { job: Arc::new(job), remaining: Arc::new(remaining) }
    }

    pub fn job_mut(&mut self) -> &mut JobRecord {
        Arc::make_mut(&mut self.job)
    }

    /// The state of the tasks in `remaining`.
    pub fn remaining_state(&self) -> TaskState {
        match self.job.state {
            JobState::Pending | JobState::Running => TaskState::Pending,
            JobState::Cancelled => TaskState::Cancelled,
            JobState::Failed | JobState::Succeeded => TaskState::Failed,
        }
    }

    pub fn outcome(&self) -> Outcome {
        if self.job.state.has_ended() {
            Outcome::Ended(self.job.clone())
        } else {
            Outcome::Progress
        }
    }

    /// `None` if the tasks are still unknown.
    pub fn resolve(&mut self, contents: &Contents, now: Timestamp) -> Option<()> {
        let all = first_tasks(contents.tasks?);
        let (total, skipped) = (all.len(), all.intersection_len(&contents.left_out));
        self.remaining = Arc::new(all - &contents.left_out);
        let job = self.job_mut();
        job.resolved = true;
        job.tasks =
            TaskCounts { total, pending: total - skipped, skipped, ..TaskCounts::default() };
        self.end_if_complete(now);
        Some(())
    }

    /// Gives the tasks that it skips.
    pub fn close_search(&mut self, unused: &TaskSet, now: Timestamp) -> TaskSet {
        let mut unused = unused & &*self.remaining;
        let end = (first_tasks(self.job.tasks.total) - &unused).max().map_or(0, |last| last + 1);
        *Arc::make_mut(&mut self.remaining) -= &unused;
        let tasks = &mut self.job_mut().tasks;
        tasks.pending -= unused.len();
        unused.remove_range(end..);
        (tasks.total, tasks.skipped) = (end.into(), tasks.skipped + unused.len());
        self.end_if_complete(now);
        unused
    }

    /// Notes that it was running at `time`, and says whether that is news.
    pub fn start(&mut self, time: Timestamp) -> bool {
        let time = time.max(self.job.submitted_at);
        let start = self.job.started_at.map_or(time, |known| known.min(time));
        let is_news = self.job.state == JobState::Pending || self.job.started_at != Some(start);
        if is_news {
            let job = self.job_mut();
            (job.state, job.started_at) = (JobState::Running, Some(start));
        }
        is_news
    }

    /// Counts results, which must all be of remaining tasks.
    pub fn count(&mut self, tally: &Tally, error: Option<TaskError>, now: Timestamp) {
        let ended = tally.all();
        *Arc::make_mut(&mut self.remaining) -= &ended;
        let job = self.job_mut();
        job.tasks.pending -= ended.len();
        job.tasks.succeeded += tally.succeeded.len();
        job.tasks.failed += tally.failed.len();
        job.tasks.skipped += tally.skipped.len();
        job.tasks.cancelled += tally.cancelled.len();
        job.error = job.error.take().or(error);
        self.end_if_complete(now);
    }

    pub fn cancel(&mut self, now: Timestamp) {
        let job = self.job_mut();
        job.tasks.cancelled += std::mem::take(&mut job.tasks.pending);
        job.error = None;
        self.end(JobState::Cancelled, now);
    }

    /// Fails all that remains with one error, at a cost that doesn't grow with the job.
    pub fn abandon(&mut self, error: TaskError, now: Timestamp) {
        let job = self.job_mut();
        job.tasks.failed += std::mem::take(&mut job.tasks.pending);
        job.error = Some(error);
        self.end(JobState::Failed, now);
    }

    fn end_if_complete(&mut self, now: Timestamp) {
        if self.remaining.is_empty() && self.job.tasks.cancelled > 0 {
            self.cancel(now);
        } else if self.remaining.is_empty() {
            let job = self.job_mut();
            let succeeded =
                (job.tasks.failed == 0 || job.about.is_search) && job.tasks.succeeded > 0;
            job.error.take_if(|_| succeeded);
            self.end(if succeeded { JobState::Succeeded } else { JobState::Failed }, now);
        }
    }

    fn end(&mut self, state: JobState, now: Timestamp) {
        let job = self.job_mut();
        job.state = state;
        (job.about.is_held, job.about.goes_first) = (false, false);
        job.finished_at = Some(now);
    }
}
