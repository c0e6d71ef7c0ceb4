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
use crate::results::{Batch, Output};
use crate::task::{JobId, JobKey, TaskIndex, TaskSet};

pub const PATH: &str = "/v1/link";

/// The newest version of these messages and of the jobs in them. A scheduler speaks the version of
/// an older agent. An agent does no work for an older scheduler, which may not read its results.
pub const VERSION: u32 = crate::job::VERSION;

/// Each side sends a frame at least this often, an empty one if it has nothing to say.
pub const HEARTBEAT: Duration = Duration::from_secs(3);

/// A side that is silent for this long is gone.
pub const SILENCE: Duration = Duration::from_secs(10);

pub const MAX_FRAME_BYTES: usize = 64 << 20;

/// An agent sends no further results while this many bytes of them await their `Ack`. It lets one
/// half be on its way while the other is synced, at half a gigabyte a second.
pub const CREDIT_BYTES: usize = 24 << 20;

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
    /// Precedes a job's first `Run` on each connection, and follows a change of its timeout.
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
    /// Kills or drops the device's copies of these tasks, with no answer. Results stay.
    Stop {
        job: JobKey,
        /// As [`Lane::queue`] names it.
        device: String,
        tasks: TaskSet,
    },
    /// Precedes the `Drop` of a command job that is being cancelled. Its running tasks are killed
    /// and reported as cancelled, with what they have so far, and the rest come back as recalled.
    Halt {
        job: JobKey,
    },
    /// Stops these tasks so that they can run again later. A running command is reported as
    /// pending, with its checkpoint, and all others come back as [`Return::Stopped`].
    Preempt {
        work: Assignment,
        why: String,
    },
    /// Runs a kernel task that is running elsewhere too. Only a success is reported; else it comes back
    /// as [`Return::Stopped`]. It ends with the link or a `Stop`, but outlasts a `Drop`, to be timed.
    Copy(Assignment),
    /// Precedes a `Run` of a search, with the trials that the node has not been told of.
    Trials {
        job: JobId,
        trials: Vec<crate::trials::Trial>,
    },
    /// Precedes the `Run` of a command's task that has had attempts before.
    Resume {
        job: JobId,
        task: TaskIndex,
        from: Resumption,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resumption {
    pub earlier_attempts: u32,
    pub checkpoint: Vec<Output>,
}

/// From an agent to the scheduler.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Hello(Box<Hello>),
    Inventory(Inventory),
    Results(Results),
    /// A command that still runs, with its checkpoint if that has changed. It needs no `Ack`.
    Progress(Results),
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
    /// The store that `held` belongs to. An agent that has just started knows of none.
    pub store: Option<String>,
    /// In running order: tasks whose results await an `Ack`, running ones, then waiting ones.
    pub held: Vec<Assignment>,
    #[serde(default)]
    pub running: Vec<Underway>,
    /// How much longer an agent with a time limit takes work.
    pub time_left: Option<Duration>,
}

/// The task that a device is working on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Underway {
    /// As [`Lane::queue`] names it.
    pub device: String,
    pub job: JobKey,
    pub task: TaskIndex,
    pub elapsed: Duration,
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
    /// The answer to a `Preempt`.
    Stopped,
}

#[derive(Debug, thiserror::Error)]
#[error("unreadable message on the link: {0}")]
pub struct BadFrame(#[from] rmp_serde::decode::Error);

pub fn encode<M: Serialize>(messages: &[M]) -> Vec<u8> {
    rmp_serde::to_vec_named(messages).expect("messages are plain data, written to memory")
}

pub fn decode<M: DeserializeOwned>(frame: &[u8]) -> Result<Vec<M>, BadFrame> {
    Ok(unpack(frame)?)
}

/// Reads MessagePack that nobody vouches for. The library's own bound on nesting is more than a
/// thread's stack may hold.
pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(3 * crate::limits::MAX_NESTING);
    T::deserialize(&mut reader)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::device::Backend;
    use crate::digest::Digest;
    use crate::results::{Output, Place, Record, Timing};
    use crate::task::TaskState;
    use crate::testing::{Folder, PROGRAMS, for_all};

    /// Its set has a container of each kind: a list, a run and a bitmap.
    fn work() -> Assignment {
        let mut tasks: TaskSet = (1 << 20..).step_by(2).take(5000).chain([1, 7]).collect();
        tasks.insert_range(70_000..90_000);
        let lane = Lane::whole("a/cpu", Backend::Opencl);
        Assignment { job: JobKey { id: 1, generation: 0 }, lane, tasks }
    }

    fn orders() -> Vec<u8> {
        let steps = "buffers.y = { dtype = 'f32', shape = ['k + 1'], output = true }
                     sweep.k = [1, 2]
                     steps = [{ kernel = 'f', global = [1], args = ['y', { i32 = 'k' }] }]";
        let job = Arc::new(Folder::default().job(&format!("{PROGRAMS}{steps}")));
        let define = Order::Define { id: 1, user: "ada".into(), job };
        encode(&[define, Order::Ack { sequence: 3 }, Order::Run(work())])
    }

    fn reports() -> Vec<u8> {
        let place = Place::Blob(Digest::of(b""));
        let record = Record {
            index: 1,
            state: TaskState::Succeeded,
            attempts: 1,
            started_us: 0,
            timing: Timing::default(),
            outputs: vec![Output { name: "y".into(), layout: None, bytes: 0, place }],
            error: None,
            log: "é".into(),
            extra: None,
        };
        let Assignment { job, lane, .. } = work();
        let batch = Batch { records: vec![record], filtered: [2, 3].into(), payload: "ab".into() };
        let results = Results { sequence: 1, job, lane, model: String::new(), batch };
        let inventory = Inventory { devices: vec![Device::default()], problems: Vec::new() };
        let (node, secret, held) = (Node::default(), "secret".into(), vec![work()]);
        let (store, running, time_left) = Default::default();
        let hello =
            Hello { version: VERSION, node, secret, inventory, store, held, running, time_left };
        encode(&[Report::Results(results), Report::Hello(Box::new(hello))])
    }

    /// Whatever is read from a damaged frame is as usable as any other message.
    fn damage<M: Serialize + DeserializeOwned>(frame: &[u8], exercise: impl Fn(&M)) {
        assert_eq!(encode(&decode::<M>(frame).unwrap()), frame);
        // The frame ends in 8 KiB of bitmap, where damage only names other tasks.
        let head = frame.len() - 8000;
        let changes = vec(any::<(Index, u8)>(), 1..4);
        for_all((changes, prop::option::weighted(0.1, any::<Index>())), |(changes, cut)| {
            let mut frame = frame.to_vec();
            changes.into_iter().for_each(|(at, byte)| frame[at.index(head)] = byte);
            frame.truncate(cut.map_or(frame.len(), |cut| cut.index(head)));
            if let Ok(messages) = decode::<M>(&frame) {
                messages.iter().for_each(&exercise);
                assert_eq!(decode::<M>(&encode(&messages)).unwrap().len(), messages.len());
            }
        });
    }

    fn use_set(tasks: &TaskSet) {
        assert_eq!(tasks.min().is_none(), tasks.is_empty());
        let some = TaskSet::from([1, 2, 80_000, 1 << 20]);
        assert_eq!((tasks - &some).len() + (tasks & &some).len(), tasks.len());
    }

    #[test]
    fn no_damage_to_orders_panics() {
        damage(&orders(), |order| match order {
            Order::Define { job, .. } => drop(crate::Plan::new(job)),
            Order::Run(work) => use_set(&work.tasks),
            _ => {}
        });
    }

    #[test]
    fn no_damage_to_reports_panics() {
        damage(&reports(), |report| match report {
            Report::Hello(hello) => hello.held.iter().for_each(|work| use_set(&work.tasks)),
            Report::Results(results) => use_set(&results.batch.tasks()),
            _ => {}
        });
    }

    #[test]
    fn the_deepest_job_gets_through() {
        let mut steps = "{ kernel = 'f', global = [1], args = [{ i32 = [1, 2] }] }".to_owned();
        let jobs = (0..).map_while(|depth| {
            steps = format!("{{ for = 'i{depth}', end = 1, steps = [{steps}] }}");
            let text = format!("{PROGRAMS}steps = [{steps}]");
            Folder::default().resolve(&text, &crate::Overrides::default()).ok()
        });
        let (depth, job) = jobs.enumerate().last().unwrap();
        assert!(depth > 10, "{depth}");
        let define = Order::Define { id: 1, user: "ada".into(), job: Arc::new(job) };
        decode::<Order>(&encode(&[define])).unwrap();
    }

    #[test]
    fn an_unknown_field_nested_without_end_is_refused() {
        let frame = [b"\x91\x81\xa3ack\x81\xa1x".as_slice(), &[0x91; 1 << 20]].concat();
        assert!(decode::<Order>(&frame).is_err());
    }
}
