//! One task, and how it went.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::device::Backend;
use crate::dtype::DType;
use crate::resources::Peaks;
use crate::results::{Measured, Output, Timing};
use crate::task::{TaskError, TaskState};

/// The job's params and the task's value on each axis.
pub type Params = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub index: u32,
    pub state: TaskState,
    #[schema(value_type = Object)]
    pub params: Params,
    pub attempts: u32,
    pub node: Option<String>,
    /// The device's id.
    pub device: Option<String>,
    /// All that it held, that one first.
    #[serde(default)]
    pub devices: Vec<String>,
    pub model: Option<String>,
    pub backend: Option<Backend>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    pub timing: Option<TaskTiming>,
    pub outputs: BTreeMap<String, OutputInfo>,
    pub error: Option<TaskError>,
    /// The largest distance of any element from its `expect`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_error: Option<f64>,
    /// The values of `[metrics]`. One that is not finite is null.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, Option<f64>>,
    /// What its search minimizes or maximizes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<f64>,
    /// With `[measure]`, the median time of each launch step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<KernelTime>,
    /// Only among the best.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<Standing>,
    /// What a command used at most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Peaks>,
    /// The files that the next attempt of a command would start with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checkpoint: BTreeMap<String, OutputInfo>,
    /// Every attempt of a command, the first one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct KernelTime {
    /// Such as `steps[1]`.
    pub step: String,
    pub kernel: String,
    pub seconds: f64,
}

/// A task's place among those of its problem, device model and backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Standing {
    /// From 1.
    pub rank: u32,
    /// The other tasks that can't be told from this one for noise.
    pub ties: Vec<u32>,
    /// The macros with which it was compiled.
    #[schema(value_type = Object)]
    pub defines: Params,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    /// From 1.
    pub attempt: u32,
    pub state: AttemptState,
    pub device: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    pub seconds: f64,
    /// Why it failed or was stopped.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AttemptState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// It gave way, at no cost in `retries`.
    Stopped,
    /// Its node went away while it ran.
    Lost,
}

impl std::fmt::Display for AttemptState {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Task {
    /// `None` if no kernel was timed, which the API gives as 0.
    pub fn kernel_seconds(&self) -> Option<f64> {
        self.timing.map(|timing| timing.kernel_seconds).filter(|seconds| *seconds > 0.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskTiming {
    pub build_seconds: f64,
    /// By the device's own clock; with `[measure]`, the median of the runs. It is 0 where no kernel
    /// was timed.
    pub kernel_seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_min_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_max_seconds: Option<f64>,
    /// With `[measure]`: how many runs were timed, the distance from their first quartile to their third,
    /// and how far their median may be off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise_seconds: Option<f64>,
    /// Its time by runs in turns with the fastest task before it, if it came close to that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retimed_seconds: Option<f64>,
    pub total_seconds: f64,
}

impl TaskTiming {
    pub fn new(timing: Timing, measured: Option<&Measured>) -> Self {
        let seconds = |ns: u64| ns as f64 / 1e9;
        Self {
            build_seconds: seconds(timing.build_ns),
            kernel_seconds: seconds(timing.kernel_ns),
            kernel_min_seconds: timing.kernel_range_ns.map(|(min, _)| seconds(min)),
            kernel_max_seconds: timing.kernel_range_ns.map(|(_, max)| seconds(max)),
            runs: measured.map(|it| it.runs),
            spread_seconds: measured.map(|it| seconds(it.spread_ns)),
            noise_seconds: measured.map(|it| seconds(it.noise_ns)),
            retimed_seconds: measured.and_then(|it| it.retimed_ns).map(seconds),
            total_seconds: seconds(timing.lasted_ns()),
        }
    }
}

/// A buffer that a task kept, or a command's file, which has no dtype or shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OutputInfo {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<u64>>,
    /// Of the data alone, without a `.npy` header.
    pub bytes: u64,
}

impl From<&Output> for OutputInfo {
    fn from(output: &Output) -> Self {
        Self {
            dtype: output.layout.as_ref().map(|layout| layout.dtype),
            shape: output.layout.as_ref().map(|layout| layout.shape.clone()),
            bytes: output.bytes,
        }
    }
}

/// The best tasks of each problem, device model and backend: by a search's objective, or else by time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Best {
    /// The axes whose values make a problem.
    pub by: Vec<String>,
    /// All the job's axes.
    pub axes: Vec<String>,
    pub items: Vec<Task>,
}

/// How the succeeded tasks of a job compare, in a size that doesn't grow with their number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    /// `kernel_seconds`, `total_seconds` for commands, or a search's `objective`.
    pub figure: String,
    /// For each axis that varies, and each device model and backend, the best figure at each value.
    pub curves: Vec<Curve>,
    /// For each problem and target of a search, the trials that beat all before them.
    pub progress: Vec<Curve>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Curve {
    /// `None` for a search's progress.
    pub axis: Option<String>,
    pub name: String,
    /// Where an axis has many values, each point is the best of some neighbours.
    pub points: Vec<CurvePoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CurvePoint {
    pub task: u32,
    /// The task's value on the axis, or else its number.
    #[schema(value_type = Value)]
    pub x: serde_json::Value,
    pub y: f64,
}
