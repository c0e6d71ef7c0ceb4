//! What becomes of tasks whose inputs don't fit on a disk that has room for other work.

use std::io;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use kernq_jobs::digest::Digest;
use kernq_jobs::link::Return;
use kernq_jobs::task::{ErrorKind, TaskError, TaskSet};

use super::context::RunContext;
use crate::cache::disk;

/// For another program, or a task that has just ended, to give its room back.
const PATIENCE: Duration = Duration::from_secs(5);

/// A file that could not be written.
pub struct DiskShortage {
    pub error: io::Error,
    pub bytes: u64,
    /// What there was room for, beside the task's other files.
    pub room: u64,
}

impl DiskShortage {
    /// Call it while the task's other files are still in place.
    pub fn new(context: &RunContext, error: io::Error, bytes: u64) -> Self {
        Self { error, bytes, room: context.services.cache.room() }
    }

    /// Pauses the node if it can write nothing. Otherwise it is for `tasks` alone, which read
    /// `inputs`, to wait or to fail.
    pub fn wait_or_fail(self, context: &RunContext, tasks: &TaskSet, inputs: &[Digest]) {
        let services = context.services;
        if !disk::is_lack_of_room(&self.error) || services.cache.make_room(0).is_err() {
            *context.job.short_of_disk_since.lock() = None;
            services.pause_for_disk(&self.error);
            return context.hand_back(tasks.clone(), Return::Declined);
        }
        let others = services.cache.inputs.busy_bytes_besides(&context.job.owner, inputs);
        let will_fit = (self.room + 1..=self.room.saturating_add(others)).contains(&self.bytes);
        let waited = {
            let mut since = context.job.short_of_disk_since.lock();
            since.take_if(|_| will_fit);
            since.get_or_insert_with(Instant::now).elapsed()
        };
        if waited < PATIENCE {
            return context.hand_back(tasks.clone(), Return::Declined);
        }
        context.take(tasks, None);
        context.fail_all(&context.taken(), &self.into_error(context));
    }

    fn into_error(self, context: &RunContext) -> TaskError {
        let Self { error, bytes, room } = self;
        let why = match bytes > room {
            true => format!("there is room for {}", ByteSize(room)),
            false => error.to_string(),
        };
        let copy =
            context.job.job.command.as_ref().map_or("", |_| " (a command also needs a copy)");
        let message = format!(
            "an input of {} doesn't fit on the disk of the node {}{copy}: {why}; split the input, \
             make room there, or give its agent a --data on a larger disk",
            ByteSize(bytes),
            context.device.node
        );
        TaskError::new(ErrorKind::Disk, message)
    }
}
