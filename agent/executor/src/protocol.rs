//! What a lane and its executor say to each other.
//!
//! Requests arrive on the executor's standard input and replies leave by a private handle, each a
//! length and then MessagePack. Its standard output and error are the file at [`log_path`], where
//! whatever kernels and drivers print lands. It serves one request at a time, and exits when its
//! input closes.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernq_backends::Toolkit;
use kernq_backends::drivers::locator::Locator;
use kernq_jobs::job::Job;
use kernq_jobs::results::Batch;
use kernq_jobs::task::{JobId, TaskIndex, TaskSet};
use kernq_jobs::trials::Trial;
use kernq_os::frames;
use serde::{Deserialize, Serialize};

/// The hidden subcommand that makes the binary an executor.
pub const SUBCOMMAND: &str = "__executor";

/// All of its paths are absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub locator: Locator,
    pub toolkit: Toolkit,
    /// This executor's own folder, which already holds its progress page.
    pub scratch: PathBuf,
    /// Holds, each under its `Digest::hex`, the blobs of the tasks that it is asked to run.
    pub blobs: PathBuf,
    /// The user's build cache, which executors share. An entry is one file, touched on each use.
    pub builds: PathBuf,
    /// The part of the device's memory that it may use, if it shares the device.
    pub memory: Option<u64>,
    /// It has been started under a sanitizer.
    pub is_sanitized: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// The first request, and only the first. Answered by `Ready`.
    Start(Box<Setup>),
    /// Precedes a job's other requests. No answer.
    Define { id: JobId, job: Arc<Job> },
    /// The trials of a search that it has not been told of. No answer.
    Trials { job: JobId, trials: Vec<Trial> },
    /// Runs tasks by rising index. Answered by any number of `Results`, then `Finished`.
    ///
    /// With `alone`, each task's result is sent before the next task starts.
    /// With `copy_inputs`, no task of the job shares an input with another from now on.
    Run { job: JobId, tasks: TaskSet, alone: bool, copy_inputs: bool },
    /// Puts these tasks' programs in the build cache, and runs nothing. Answered by `Ready`.
    Compile { job: JobId, tasks: TaskSet },
    /// No answer. The job's programs and inputs stay warm for later jobs.
    Forget { job: JobId },
    /// Runs a small kernel and checks its result. Answered by `Ready`.
    SelfTest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Ready,
    /// Each record counts one attempt. An output placed in a blob lies at [`output_path`], for the
    /// lane to take away.
    Results(Batch),
    Finished(Leftover),
    /// May answer any request: the device can't be opened, or a fault has ruined its context.
    /// The executor then exits, and leaves its progress page and log as a crash would.
    Broken(String),
}

impl Reply {
    /// A batch's payload follows it as a frame of bare bytes.
    pub fn send(mut self, pipe: &mut impl Write) -> io::Result<()> {
        let payload = self.batch().map(|batch| std::mem::take(&mut batch.payload));
        frames::send(pipe, &self)?;
        payload.map_or(Ok(()), |payload| frames::send_bare(pipe, &payload))
    }

    pub fn receive(pipe: &mut impl Read) -> io::Result<Self> {
        let mut reply: Self = frames::receive(pipe)?;
        if let Some(batch) = reply.batch() {
            batch.payload = frames::receive_bare(pipe)?.into();
        }
        Ok(reply)
    }

    fn batch(&mut self) -> Option<&mut Batch> {
        if let Self::Results(batch) = self { Some(batch) } else { None }
    }
}

/// The tasks of a `Run` that have no result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leftover {
    /// The lane asked for a stop before their turn.
    pub unstarted: TaskSet,
    /// Their buffers exceed the device's memory.
    pub too_big: TaskSet,
    /// What the largest of `too_big` needs.
    pub too_big_bytes: u64,
    /// The disk has no room for some task's files. It and the tasks not yet begun are `unstarted`.
    pub disk_full: bool,
    /// They ran, but one of them wrote where it shouldn't. The tasks not yet begun are `unstarted`.
    /// A `Run` that is `alone` has none, since it knows whom to blame.
    pub void: TaskSet,
    /// A kernel may have written anywhere, so this executor must run nothing more.
    pub is_tainted: bool,
}

/// What has been printed since the last task ended: after a crash, the guilty task's log.
pub fn log_path(scratch: &Path) -> PathBuf {
    scratch.join("log")
}

/// The bare bytes of the output at `position` in a task's record.
pub fn output_path(scratch: &Path, job: JobId, task: TaskIndex, position: usize) -> PathBuf {
    scratch.join(format!("output-{job}-{task}-{position}"))
}
