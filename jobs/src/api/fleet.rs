//! Nodes and devices, as the scheduler sees them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::device::{Backend, Device, DriverProblem, Node};
use crate::task::JobId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeviceStatus {
    #[serde(flatten)]
    pub device: Device,
    pub state: DeviceState,
    /// Whether the device itself is drained, whatever its state.
    #[serde(default)]
    pub drained: bool,
    /// What a busy device is running.
    pub running: Option<RunningTask>,
    /// The part of it that tasks hold, from 0 to 1.
    #[serde(default)]
    pub held: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeviceState {
    Idle,
    Busy,
    Drained,
    Unhealthy,
    Unavailable,
    Offline,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunningTask {
    #[schema(value_type = u64)]
    pub job: JobId,
    pub task: u32,
    pub backend: Backend,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeStatus {
    #[serde(flatten)]
    pub node: Node,
    pub state: NodeState,
    /// Also while it is offline.
    #[serde(default)]
    pub drained: bool,
    /// The ids of its devices.
    pub devices: Vec<String>,
    /// Those that hold work.
    #[serde(default)]
    pub busy_devices: Vec<String>,
    /// Its drivers that are missing or misbehave.
    pub problems: Vec<DriverProblem>,
    /// When its agent last connected or left.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Online,
    Drained,
    Offline,
}

/// A stretch of time in which a device ran the tasks of one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Span {
    /// The device's id.
    pub device: String,
    pub backend: Backend,
    /// The part of the device that the job held. Spans with less than 1 may overlap.
    pub share: f64,
    /// Null for another user's job.
    #[schema(value_type = Option<u64>)]
    pub job: Option<JobId>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub finished_at: Timestamp,
    /// Those that have ended in it.
    pub tasks: u64,
    pub failed: u64,
}
