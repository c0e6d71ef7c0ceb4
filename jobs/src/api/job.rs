//! How far a job has come.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::digest::Digest;
use crate::fault::Fault;
use crate::plan::Count;
use crate::spec::Period;
use crate::task::{JobId, TaskError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    #[schema(value_type = u64)]
    pub id: JobId,
    pub name: String,
    pub user: String,
    pub queue: String,
    pub priority: i64,
    pub labels: BTreeMap<String, String>,
    /// The files that each task is to give: `NAME.npy` for a buffer, or a command's `outputs`.
    #[serde(default)]
    pub outputs: Vec<String>,
    pub state: JobState,
    /// It starts no more tasks until it is released.
    #[serde(default)]
    pub held: bool,
    /// An admin has put it before all other jobs.
    #[serde(default)]
    pub first: bool,
    /// For one job that waits, its place from 1 among those that wait for the same devices.
    pub position: Option<u64>,
    pub tasks: TaskCounts,
    /// Why it failed: its own error, or that of a task.
    pub error: Option<TaskError>,
    /// What is allowed in the job but looks like a mistake.
    pub warnings: Vec<Fault>,
    /// Why a pending job has not started.
    pub waiting: Option<String>,
    /// An estimate, once some of its tasks have been timed.
    pub seconds_left: Option<f64>,
    /// The ids of the devices that are running it now.
    pub devices: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub submitted_at: Timestamp,
    /// After a retry, the start of the latest run.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    /// How long it has run, over all its runs and without the pauses before retries.
    pub elapsed_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// A job that takes an axis from another job's outputs has a `total` of 0 until that job ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TaskCounts {
    pub total: u64,
    pub pending: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub skipped: u64,
}

impl TaskCounts {
    pub fn ended(&self) -> u64 {
        self.succeeded + self.failed + self.cancelled + self.skipped
    }
}

/// A job that would be accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobCheck {
    pub name: String,
    /// Null while the number rests on the outputs of a job that has not ended.
    pub tasks: Option<u64>,
    /// The points that `where` keeps, unless they are too hard to count.
    pub points: Option<u128>,
    /// Whether `points` comes from a sample.
    pub is_estimate: bool,
    pub warnings: Vec<Fault>,
}

impl JobCheck {
    pub fn new(
        name: String,
        tasks: Option<u64>,
        kept: Option<Count>,
        warnings: Vec<Fault>,
    ) -> Self {
        let points = kept.map(|(Count::Exactly(points) | Count::About(points))| points);
        Self { name, tasks, points, is_estimate: matches!(kept, Some(Count::About(_))), warnings }
    }
}

/// A change to a job that has not ended. What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobUpdate {
    pub priority: Option<i32>,
    pub queue: Option<String>,
    /// Such as `2h`. It applies to the running tasks too.
    #[schema(value_type = Option<String>)]
    pub timeout: Option<Period>,
    /// For admins: whether it goes before all other jobs.
    pub first: Option<bool>,
}

/// A job as it was submitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct JobSource {
    pub text: String,
    /// The parameters that changed it, each as a name and a value.
    pub overrides: Vec<(String, String)>,
    /// The digests of the files that came with it, as the part `blobs` takes them. It is empty past 1,000.
    #[schema(value_type = Object)]
    pub files: BTreeMap<String, Digest>,
}
