//! What was asked, answered and done in a run. The checker knows nothing else.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

use kernq_jobs::api::{JobState, TaskCounts};
use kernq_jobs::digest::Digest;
use kernq_jobs::task::{JobId, TaskError, TaskIndex, TaskState};

use super::order::Order;

/// Each job has one client, which asks one thing at a time. So a job's events are in true order,
/// but for requests that got no answer: those may take effect at any later time.
#[derive(Clone, Debug)]
pub enum Event {
    /// A submission was acknowledged, or a list showed a job under this key.
    Named {
        key: String,
        job: JobId,
        order: Order,
    },
    Asked {
        job: JobId,
        change: Change,
        answer: Answer,
    },
    Status {
        job: JobId,
        state: JobState,
        counts: TaskCounts,
    },
    /// The whole list.
    Tasks {
        job: JobId,
        tasks: Vec<Shown>,
    },
    Outputs {
        job: JobId,
        outputs: Vec<(TaskIndex, Digest)>,
    },
    /// The scheduler knows no such job.
    Missing {
        job: JobId,
    },
    /// The agent of this process was killed.
    Orphaned {
        pid: u32,
    },
    Exited {
        pid: u32,
    },
    /// An answer, an exit or a panic that no fault excuses.
    Surprise(String),
    /// All faults are healed, and the clients have waited for their jobs and read them.
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Cancel,
    Retry,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Done,
    Refused,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shown {
    pub index: TaskIndex,
    pub state: TaskState,
    pub error: Option<TaskError>,
    /// A hash of all that the API says of the task, down to its node and timing.
    pub record: u64,
}

/// Kept in memory for the checker, and in a file, with the faults, for whoever has to debug.
pub struct History {
    events: Mutex<Vec<Event>>,
    file: File,
}

impl History {
    pub fn create(path: &Path) -> Self {
        Self { events: Mutex::default(), file: File::create(path).unwrap() }
    }

    pub fn record(&self, event: Event) {
        self.note(&format!("{event:?}"));
        self.events.lock().unwrap().push(event);
    }

    pub fn note(&self, text: &str) {
        (&self.file).write_all(format!("{} {text}\n", jiff::Timestamp::now()).as_bytes()).unwrap();
    }

    pub fn drain(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock().unwrap())
    }
}
