//! The stored form of results.
//!
//! A row of `batches` holds results of one job and generation, from any lanes, whose tasks all lie
//! in one block. So a reader gets tasks in order from one block at a time, whatever the order in
//! which they ran. Fields are stored by position: a new one goes last, with a default.

use bytes::Bytes;
use kernq_jobs::device::Lane;
use kernq_jobs::digest::Digest;
use kernq_jobs::dtype::Layout;
use kernq_jobs::resources::Peaks;
use kernq_jobs::results::Findings;
use kernq_jobs::task::{TaskError, TaskIndex, TaskSet, TaskState};
use serde::{Deserialize, Serialize};

pub const BLOCK_TASKS: TaskIndex = 1024;

/// The first task of the block that holds `task`.
pub fn block_start(task: TaskIndex) -> TaskIndex {
    task - task % BLOCK_TASKS
}

/// The last task of the block that holds `task`.
pub fn block_end(task: TaskIndex) -> TaskIndex {
    block_start(task) + (BLOCK_TASKS - 1)
}

/// A state's bit in the column `states`; none for a state that is never stored.
pub fn state_bit(state: TaskState) -> u32 {
    match state {
        TaskState::Succeeded => 1,
        TaskState::Failed => 2,
        TaskState::Skipped => 4,
        TaskState::Cancelled => 8,
        TaskState::Pending | TaskState::Running => 0,
    }
}

/// Which tasks ended, and how: the column `tasks`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub succeeded: TaskSet,
    pub failed: TaskSet,
    pub skipped: TaskSet,
    /// Commands that a cancel found running. Other cancelled tasks have no row.
    #[serde(default)]
    pub cancelled: TaskSet,
}

impl Tally {
    pub fn by_state(&self) -> [(TaskState, &TaskSet); 4] {
        [
            (TaskState::Succeeded, &self.succeeded),
            (TaskState::Failed, &self.failed),
            (TaskState::Skipped, &self.skipped),
            (TaskState::Cancelled, &self.cancelled),
        ]
    }

    pub fn all(&self) -> TaskSet {
        &self.succeeded | &self.failed | &self.skipped | &self.cancelled
    }

    pub fn insert(&mut self, task: TaskIndex, state: TaskState) {
        match state {
            TaskState::Succeeded => self.succeeded.insert(task),
            TaskState::Skipped => self.skipped.insert(task),
            TaskState::Cancelled => self.cancelled.insert(task),
            _ => self.failed.insert(task),
        };
    }

    /// `retry` reruns failed and cancelled tasks, so they count only in their own generation. Rows
    /// are therefore never rewritten.
    pub fn counted_in(mut self, generation: u32, row_generation: i64) -> Self {
        if row_generation != i64::from(generation) {
            self.failed.clear();
            self.cancelled.clear();
        }
        self
    }
}

/// Where a task ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub node: String,
    pub lane: Lane,
    pub model: String,
}

/// All else about those tasks: the column `record`. What tasks have in common is listed once.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Details {
    pub origins: Vec<Origin>,
    pub forms: Vec<OutputForm>,
    pub errors: Vec<(TaskError, TaskSet)>,
    /// One for each task that ran.
    pub runs: Vec<RunEntry>,
    pub payload_checksum: u32,
    /// Where the payload is, unless it is in the row.
    pub segment: Option<Extent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputForm {
    pub name: String,
    pub layout: Option<Layout>,
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunEntry {
    pub index: TaskIndex,
    pub origin: usize,
    pub attempts: u32,
    pub started_us: i64,
    pub build_ns: u64,
    pub kernel_ns: u64,
    pub kernel_range_ns: Option<(u64, u64)>,
    pub total_ns: u64,
    pub outputs: Vec<OutputEntry>,
    /// Its offset and length in the payload.
    pub log: (u64, u64),
    #[serde(default)]
    pub peaks: Option<Box<Peaks>>,
    #[serde(default)]
    pub findings: Option<Box<Findings>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OutputEntry {
    pub form: usize,
    /// In the payload, unless there is a blob.
    pub offset: u64,
    pub blob: Option<Digest>,
}

/// A stretch of a segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub segment: String,
    pub offset: u64,
    pub bytes: u64,
}

/// `bytes` bytes of a payload from `offset` on, if it has them.
pub fn slice(payload: &Bytes, offset: u64, bytes: u64) -> Option<Bytes> {
    let end = offset.checked_add(bytes).filter(|end| *end <= payload.len() as u64)?;
    Some(payload.slice(offset as usize..end as usize))
}
