//! The results of tasks, in the batches in which they travel and are stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::dtype::Layout;
use crate::resources::Peaks;
use crate::task::{TaskError, TaskIndex, TaskSet, TaskState};

/// An output above this size is a blob of its own.
pub const MAX_PACKED_OUTPUT_BYTES: u64 = 256 << 10;

/// Whether an output of this size joins the `packed` bytes of its task's earlier ones. A task with
/// many outputs would otherwise outgrow a message.
pub fn is_packed(bytes: u64, packed: usize) -> bool {
    bytes <= MAX_PACKED_OUTPUT_BYTES && packed < 8 * BATCH_BYTES
}

/// A batch is closed once its outputs and logs pass this size.
pub const BATCH_BYTES: usize = 1 << 20;

/// A batch is closed at this many records.
pub const BATCH_RECORDS: usize = 2048;

/// A task's log is cut in the middle to fit this size.
pub const MAX_LOG_BYTES: usize = 1 << 20;

/// Tasks of one job that ended on one lane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub records: Vec<Record>,
    /// Points that `where` leaves out. They have no record.
    pub filtered: TaskSet,
    /// The records' packed outputs, end to end.
    pub payload: Bytes,
}

impl Batch {
    /// Every task that this batch ends.
    pub fn tasks(&self) -> TaskSet {
        let mut tasks = self.filtered.clone();
        tasks.extend(self.records.iter().map(|record| record.index));
        tasks
    }
}

/// How one task ended. Field names are short because each record carries them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "i")]
    pub index: TaskIndex,
    /// `Succeeded`, `Failed`, or `Skipped` through `skip_on`. A command can also be `Cancelled`, be
    /// `Pending` again after it was stopped, or still be `Running` in a report of its progress.
    #[serde(rename = "s")]
    pub state: TaskState,
    #[serde(rename = "a")]
    pub attempts: u32,
    /// Microseconds since the Unix epoch, by the node's clock.
    #[serde(rename = "at")]
    pub started_us: i64,
    #[serde(rename = "t")]
    pub timing: Timing,
    #[serde(rename = "o", default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Output>,
    #[serde(rename = "e", default, skip_serializing_if = "Option::is_none")]
    pub error: Option<TaskError>,
    #[serde(rename = "l", default, skip_serializing_if = "String::is_empty")]
    pub log: String,
    #[serde(rename = "x", default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Box<Extra>>,
}

/// What most tasks of a sweep don't have, and should not pay for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extra {
    /// Files for the next attempt. Each is a blob.
    pub checkpoint: Vec<Output>,
    /// Why the attempt was stopped, through no fault of its own.
    pub stopped: Option<String>,
    pub peaks: Option<Peaks>,
    pub findings: Option<Findings>,
}

/// What checking and measuring have shown of a kernel task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The largest distance of any element from its `expect`.
    pub max_error: Option<f64>,
    pub measured: Option<Measured>,
    pub metrics: BTreeMap<String, f64>,
    pub objective: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measured {
    pub runs: u32,
    /// From the first quartile of the runs to the third.
    pub spread_ns: u64,
    /// How far the median may be off.
    pub noise_ns: u64,
    /// The median of each launch step, in the order of the plan's.
    pub kernels_ns: Vec<u64>,
    /// Its time by runs in turns with the fastest task before it, if it came close to that one.
    pub retimed_ns: Option<u64>,
}

impl Record {
    pub fn findings(&self) -> Option<&Findings> {
        self.extra.as_ref()?.findings.as_ref()
    }

    pub fn checkpoint(&self) -> &[Output] {
        self.extra.as_ref().map_or(&[], |extra| &extra.checkpoint)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    #[serde(rename = "b")]
    pub build_ns: u64,
    /// By the device's own events, if it has a clock; with `[measure]`, the median of the runs.
    #[serde(rename = "k")]
    pub kernel_ns: u64,
    /// With `[measure]`, the shortest run and the longest.
    #[serde(rename = "r", default, skip_serializing_if = "Option::is_none")]
    pub kernel_range_ns: Option<(u64, u64)>,
    /// How long the task held its lane, the build and the kernels included. Tasks in flight
    /// together don't count the same time twice, so a lane's totals add up to its busy time.
    #[serde(rename = "t")]
    pub total_ns: u64,
    /// How many such tasks the device can run side by side. It is 0 where they take turns.
    #[serde(rename = "w", default, skip_serializing_if = "is_zero")]
    pub width: u16,
}

impl Timing {
    /// How long the task took. Tasks that ran side by side are each charged only a part of that.
    pub fn lasted_ns(self) -> u64 {
        self.total_ns.max(self.build_ns.saturating_add(self.kernel_ns))
    }
}

/// A buffer that a task kept, or a file that a command left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    #[serde(rename = "n")]
    pub name: String,
    /// `None` for a command's file, whose name is then a relative path.
    #[serde(rename = "l")]
    pub layout: Option<Layout>,
    #[serde(rename = "b")]
    pub bytes: u64,
    #[serde(rename = "p")]
    pub place: Place,
}

/// Where an output's bare bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// At this offset in the batch's payload.
    #[serde(rename = "p")]
    Packed(u64),
    #[serde(rename = "b")]
    Blob(Digest),
}

impl Output {
    pub fn blob(&self) -> Option<Digest> {
        match self.place {
            Place::Blob(digest) => Some(digest),
            Place::Packed(_) => None,
        }
    }
}

fn is_zero(number: &u16) -> bool {
    *number == 0
}
