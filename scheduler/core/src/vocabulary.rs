//! What goes into the core and what comes out of it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use kernq_jobs::device::Backend;
use kernq_jobs::link::{Order, Results};
use kernq_jobs::task::{JobId, JobKey, TaskError, TaskIndex, TaskSet};

#[derive(Clone, Debug)]
pub struct Options {
    /// Fail tasks that no device can run at once, whatever their `pending_timeout`.
    pub fail_unplaceable: bool,
    /// Let idle lanes run copies of running tasks.
    pub copies: bool,
    /// For a policy that names none.
    pub timezone: TimeZone,
}

/// The core reads no clock: each event brings the time.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since any fixed moment. It never runs backwards.
    pub elapsed: Duration,
    /// Only rules that read `now` use it.
    pub wall: Timestamp,
}

/// What the caller must do after a pass, in this order.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Send the node this job's `Order::Define`.
    Define { node: Arc<str>, job: JobKey },
    /// Send the node a `Run`, `Recall`, `Stop` or `Drop`.
    Send { node: Arc<str>, order: Order },
    /// The job's first tasks were handed out.
    Started { job: JobKey },
    /// Store these tasks as failed. With `last`, that ends the job.
    Fail { job: JobKey, tasks: TaskSet, error: TaskError, last: bool },
    /// Store these tasks' results, which were held back.
    Record { node: Arc<str>, results: Box<Results>, tasks: TaskSet },
}

/// The part of a batch that counts. The rest repeats earlier results, is void, or are failures
/// that may yet be made good.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counted {
    pub tasks: TaskSet,
    /// Every task of the job now has a result.
    pub last: bool,
}

/// Where a job's tasks without a result stand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub started: bool,
    /// Tasks without a result, the running ones among them.
    pub unfinished: u64,
    /// The task at the head of each device that is working on the job.
    pub running: Vec<Running>,
    /// Unknown until a task of this kind has been timed.
    pub time_left: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Running {
    pub task: TaskIndex,
    pub node: Arc<str>,
    /// All that it holds.
    pub devices: Vec<String>,
    pub backend: Backend,
}

/// A job's hold on a device, or on a part of it.
pub struct Occupation {
    pub device: String,
    pub slot: Option<u32>,
    pub share: f64,
    pub job: JobId,
    pub backend: Backend,
    /// For how long its present task has run.
    pub so_far: Duration,
}
