//! How a lane keeps time.

use std::time::{Duration, Instant};

use kernq_jobs::results::{Record, Timing};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex, TaskState};

/// How late a lane may be to notice a timeout or a cancel.
pub const TICK: Duration = Duration::from_millis(20);

/// The moment at which a task started.
#[derive(Clone, Copy)]
pub struct StartTime(Instant, i64);

impl StartTime {
    pub fn now() -> Self {
        Self(Instant::now(), jiff::Timestamp::now().as_microsecond())
    }

    pub fn elapsed(self) -> Duration {
        self.0.elapsed()
    }

    /// By the wall clock, in microseconds since the Unix epoch. It tells one attempt from another.
    pub fn at_us(self) -> i64 {
        self.1
    }

    /// Of a task that began then and ends now.
    pub fn record(self, index: TaskIndex, error: Option<TaskError>, log: String) -> Record {
        Record {
            index,
            state: if error.is_some() { TaskState::Failed } else { TaskState::Succeeded },
            attempts: 1,
            started_us: self.at_us(),
            timing: Timing { total_ns: self.elapsed().as_nanos() as u64, ..Timing::default() },
            outputs: Vec::new(),
            error,
            log,
            extra: None,
        }
    }
}

pub fn timed_out(timeout: Duration) -> TaskError {
    let timeout = humantime::format_duration(timeout);
    let message = format!("still running after {timeout}; if it needs longer, raise `timeout`");
    TaskError::new(ErrorKind::Timeout, message)
}
