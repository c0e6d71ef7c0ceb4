//! The names of jobs and tasks, and the ways in which a task ends.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Never repeats within a store.
pub type JobId = u64;

/// A task's number within its job.
pub type TaskIndex = u32;

/// Sweeps travel and wait as compressed sets, so their cost doesn't grow with their size.
pub type TaskSet = roaring::RoaringBitmap;

/// One run of a job. `retry` raises the generation, which voids results still on their way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey {
    pub id: JobId,
    pub generation: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The program did not compile.
    Build,
    /// A launch does not match its kernel.
    Argument,
    /// An expression has no usable value at this point of the sweep.
    Expression,
    /// The task asks for more than the device allows.
    Limit,
    /// The buffers do not fit, or the task passed its `memory` or `device_memory`.
    Memory,
    /// The kernel took its executor down.
    Crash,
    /// The task ran for longer than the job's `timeout`.
    Timeout,
    /// A buffer differs from its `expect`.
    Mismatch,
    /// A loop reached its end with `until` still false.
    NotConverged,
    /// A command ended with a status other than 0.
    Exit,
    /// A job that this one waits for did not succeed.
    Dependency,
    /// No device can run the task.
    Unplaceable,
    /// The task was running on a node or device that was lost, three times.
    Lost,
    /// A kernel wrote outside its buffers.
    OutOfBounds,
    /// The task's inputs do not fit on its node's disk, or it passed its `disk`.
    Disk,
    /// A sanitizer found a fault in a kernel.
    Sanitizer,
}

/// Ends the message of a build that has failed for want of nvcc.
pub const NEEDS_NVCC: &str = "it takes a node that has nvcc";

/// Why a task or a job failed.
#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, utoipa::ToSchema,
)]
#[error("{kind}: {message}")]
pub struct TaskError {
    pub kind: ErrorKind,
    pub message: String,
}

impl TaskError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
