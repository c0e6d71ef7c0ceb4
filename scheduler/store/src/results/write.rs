//! The writes that the store takes, and the line in which they wait for the writer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use kernq_jobs::fault::Fault;
use kernq_jobs::link::Results;
use kernq_jobs::task::{JobId, JobKey, TaskError, TaskSet};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use super::job::{Amendment, Contents, NewJob, Outcome, Progress};
use crate::blobs::Writes;
use crate::database::commit::{Commit, WhenFull};
use crate::database::sql::Sql;
use crate::{Error, Result};

pub enum Write {
    Submit(Box<NewJob>, Timestamp),
    Resolve {
        id: JobId,
        contents: Contents,
        warnings: Vec<Fault>,
    },
    Start(JobId),
    Record {
        results: Results,
        counted: TaskSet,
        node: Arc<str>,
    },
    Fail {
        job: JobKey,
        tasks: Option<TaskSet>,
        error: TaskError,
    },
    Cancel(JobId),
    CloseSearch(JobKey, TaskSet),
    Amend(JobId, Amendment),
    Retry(Progress),
    Delete(JobId),
    Statements(Vec<Sql>, WhenFull),
    /// Empties SQLite's log after the commit.
    Checkpoint,
    /// See [`Store::linger`].
    Linger,
}

impl Write {
    pub fn when_full(&self) -> WhenFull {
        match self {
            Self::Submit(..) | Self::Retry(_) => WhenFull::Refuse,
            Self::Resolve { .. }
            | Self::Record { .. }
            | Self::Fail { .. }
            | Self::CloseSearch(..) => WhenFull::Wait,
            Self::Start(_)
            | Self::Cancel(_)
            | Self::Amend(..)
            | Self::Delete(_)
            | Self::Checkpoint
            | Self::Linger => WhenFull::UseReserve,
            Self::Statements(_, when_full) => *when_full,
        }
    }

    /// Roughly what it adds to a commit.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Submit(job, _) => job.contents.body.0.len(),
            Self::Resolve { contents, .. } => contents.body.0.len(),
            Self::Record { results: Results { batch, .. }, .. } => {
                let records = batch.records.iter().map(|it| size_of_val(it) + it.log.len());
                batch.payload.len() + records.sum::<usize>()
            }
            _ => 0,
        }
    }
}

pub struct Request {
    pub write: Write,
    reply: oneshot::Sender<Result<Outcome>>,
}

impl Request {
    /// The job, if this is one of the writes to it that must not overtake each other.
    pub fn job_in_order(&self) -> Option<JobId> {
        match &self.write {
            Write::Resolve { id, .. } => Some(*id),
            Write::Record { results, .. } => Some(results.job.id),
            Write::Fail { job, .. } => Some(job.id),
            _ => None,
        }
    }

    pub fn answer(self, outcome: Result<Outcome>) {
        // The caller is free not to listen.
        drop(self.reply.send(outcome));
    }
}

/// The way to the writer, and what the writer tells everyone else.
#[derive(Clone)]
pub struct Line {
    /// It has no bound of its own: agents' credits and the limit on connections give it one.
    pub requests: mpsc::UnboundedSender<Request>,
    /// The jobs that have not ended.
    pub active: Arc<RwLock<BTreeMap<JobId, Progress>>>,
    pub full: Arc<AtomicBool>,
}

impl Line {
    pub fn enqueue(&self, write: Write) -> Commit<Outcome> {
        let (reply, answer) = oneshot::channel();
        // A request that the writer never sees is dropped, which is an answer too.
        drop(self.requests.send(Request { write, reply }));
        Commit::new(async { answer.await.unwrap_or(Err(Error::Closed)) })
    }
}

impl Writes for Line {
    fn write(&self, when_full: WhenFull, statements: Vec<Sql>) -> Commit<()> {
        let commit = self.enqueue(Write::Statements(statements, when_full));
        Commit::new(async { commit.await.map(drop) })
    }

    fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    fn is_active(&self, job: JobId) -> bool {
        self.active.read().contains_key(&job)
    }
}
