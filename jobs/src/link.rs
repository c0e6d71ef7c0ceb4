//! The messages between the scheduler and an agent.
//!
//! The agent dials [`PATH`] with its bearer token and upgrades to a WebSocket. Each binary frame
//! is a list of messages in MessagePack with named fields, so that a release can add fields.
//! The agent opens with [`Report::Hello`], and the scheduler answers [`Order::Welcome`] or
//! [`Order::Refused`]. Blobs go by HTTP, at `/v1/blobs/{digest}?job={id}`.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::device::{Device, DriverProblem, Lane, Node};
use crate::job::Job;
use crate::results::Batch;
use crate::task::{JobId, JobKey, TaskIndex, TaskSet};

pub const PATH: &str = "/v1/link";

/// The newest version of these messages. Both sides speak the lower of their two.
pub const VERSION: u32 = 1;

/// Each side sends a frame at least this often, an empty one if it has nothing to say.
pub const HEARTBEAT: Duration = Duration::from_secs(3);

/// A side that is silent for this long is gone.
pub const SILENCE: Duration = Duration::from_secs(10);

pub const MAX_FRAME_BYTES: usize = 64 << 20;

/// An agent sends no further results while this many bytes of them await their `Ack`.
pub const CREDIT_BYTES: usize = 8 << 20;

/// From the scheduler to an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// If `store` is not the one that the agent named, it drops all that it holds.
    Welcome {
        version: u32,
        store: String,
        epoch: u64,
    },
    Refused {
        reason: String,
    },
    /// Precedes a job's first `Run` on each connection.
    Define {
        id: JobId,
        user: String,
        job: Arc<Job>,
    },
    /// A device runs its assignments in the order of their arrival, and each by rising index.
    Run(Assignment),
    /// Asks for those of these tasks that have not started. `Returned` is the one answer, and is
    /// sent even when it is empty.
    Recall(Assignment),
    /// Ends a job here: its running tasks are killed and the rest dropped, with no answer.
    /// It is also how an agent learns that it may forget a finished job.
    Drop {
        job: JobKey,
    },
    /// The results up to this number are on disk, or void.
    Ack {
        sequence: u64,
    },
}

/// From an agent to the scheduler.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Hello(Box<Hello>),
    Inventory(Inventory),
    Results(Results),
    /// Tasks that the agent no longer holds, and that have no result.
    Returned {
        work: Assignment,
        why: Return,
    },
    /// More of a running command's output. Its record brings the whole log.
    Log {
        job: JobKey,
        task: TaskIndex,
        text: String,
    },
    /// The agent is stopping and takes no more work.
    Leaving,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub node: Node,
    /// Kept in the agent's data folder; it tells this agent from another of the same name.
    pub secret: String,
    pub inventory: Inventory,
    /// The store that `held` belongs to.
    pub store: Option<String>,
    /// In running order: tasks whose results await an `Ack`, running ones, then waiting ones.
    pub held: Vec<Assignment>,
    /// How much longer an agent with a time limit takes work.
    #[serde(default)]
    pub time_left: Option<Duration>,
}

/// Sent whole, whenever any of it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub devices: Vec<Device>,
    pub problems: Vec<DriverProblem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub job: JobKey,
    pub lane: Lane,
    pub tasks: TaskSet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Results {
    /// Rises with each batch of an agent's process. Those with no `Ack` are sent again on the
    /// next connection.
    pub sequence: u64,
    pub job: JobKey,
    pub lane: Lane,
    /// The model of the lane's device, which may be gone by the time that this arrives.
    pub model: String,
    pub batch: Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Return {
    /// The answer to a `Recall`.
    Recalled,
    /// Each of the tasks needs more memory than the device has; the largest needs `bytes`.
    TooBig { bytes: u64 },
    /// The device failed or vanished while these tasks were running on it.
    DeviceLost,
    /// The tasks never started: the device is out of order, or the agent is leaving.
    Declined,
}

#[derive(Debug, thiserror::Error)]
#[error("unreadable message on the link: {0}")]
pub struct BadFrame(#[from] rmp_serde::decode::Error);

pub fn encode<M: Serialize>(messages: &[M]) -> Vec<u8> {
    rmp_serde::to_vec_named(messages).expect("messages are plain data, written to memory")
}

pub fn decode<M: DeserializeOwned>(frame: &[u8]) -> Result<Vec<M>, BadFrame> {
    Ok(rmp_serde::from_slice(frame)?)
}
