//! What becomes of tasks whose inputs don't fit on a disk that has room for other work.

use std::io;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use kernq_jobs::digest::Digest;
use kernq_jobs::link::Return;
use kernq_jobs::task::{ErrorKind, TaskError, TaskSet};

use super::Shift;
use crate::cache::disk;

/// For another program, or a task that has just ended, to give its room back.
const PATIENCE: Duration = Duration::from_secs(5);

/// A file that could not be written.
pub struct Misfit {
    pub error: io::Error,
    pub bytes: u64,
    /// What there was room for, beside the task's other files.
    pub room: u64,
}

impl Misfit {
    /// Call it while the task's other files are still in place.
    pub fn new(shift: &Shift, error: io::Error, bytes: u64) -> Self {
        Self { error, bytes, room: disk::room(shift.agent) }
    }

    /// Pauses the node if it can write nothing. Otherwise it is for `tasks` alone, which read
    /// `inputs`, to wait or to fail.
    pub fn settle(self, shift: &Shift, tasks: &TaskSet, inputs: &[Digest]) {
        let agent = shift.agent;
        if !disk::is_lack_of_room(&self.error) || disk::make_room(agent, 0).is_err() {
            *shift.job.cramped_since.lock() = None;
            disk::pause(agent, &self.error, 0);
            return shift.hand_back(tasks.clone(), Return::Declined);
        }
        let others = agent.inputs.busy_bytes_besides(&shift.job.owner, inputs);
        let will_fit = (self.room + 1..=self.room.saturating_add(others)).contains(&self.bytes);
        let waited = {
            let mut since = shift.job.cramped_since.lock();
            since.take_if(|_| will_fit);
            since.get_or_insert_with(Instant::now).elapsed()
        };
        if waited < PATIENCE {
            return shift.hand_back(tasks.clone(), Return::Declined);
        }
        shift.take(tasks, None);
        shift.fail_all(&shift.taken(), &self.into_error(shift));
    }

    fn into_error(self, shift: &Shift) -> TaskError {
        let Self { error, bytes, room } = self;
        let why = match bytes > room {
            true => format!("there is room for {}", ByteSize(room)),
            false => error.to_string(),
        };
        let copy = shift.job.job.command.as_ref().map_or("", |_| " (a command also needs a copy)");
        let message = format!(
            "an input of {} doesn't fit on the disk of the node {}{copy}: {why}; split the input, \
             make room there, or give its agent a --data on a larger disk",
            ByteSize(bytes),
            shift.device.node
        );
        TaskError::new(ErrorKind::Disk, message)
    }
}
