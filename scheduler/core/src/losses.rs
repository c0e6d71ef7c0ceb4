//! Tasks that were on a node or device when it was lost, and may be the cause.
//!
//! Of several tasks on a device, the core can't tell which was running: the first may have ended,
//! with its result still on its way. So a task that was lost twice runs with its device to itself,
//! and only a loss in that state fails it.

use kernq_jobs::task::{ErrorKind, JobKey, TaskError, TaskIndex, TaskSet};

use super::Core;

#[derive(Default)]
pub(super) struct Losses {
    once: TaskSet,
    /// Among those of `once`.
    pub(super) twice: TaskSet,
}

impl Losses {
    pub(super) fn is_suspect(&self, task: TaskIndex) -> bool {
        self.once.contains(task)
    }
}

/// What one device held.
pub(super) type Lost = Vec<(JobKey, TaskSet)>;

impl Core {
    /// The tasks must have been made pending again.
    pub(super) fn count_loss(&mut self, lost: &Lost) {
        let was_alone = lost.iter().map(|(_, tasks)| tasks.len()).sum::<u64>() == 1;
        for (key, tasks) in lost {
            let losses = &mut self.job_mut(key.id).losses;
            let is_third = !losses.twice.is_disjoint(tasks);
            losses.twice |= tasks & &losses.once;
            losses.once |= tasks;
            if was_alone && is_third && !self.take_pending(key.id, tasks).is_empty() {
                let message = "its node or device was lost 3 times while it ran, so it may be the \
                               cause; see the agents' logs, and `kernq retry` runs it again";
                self.fail(key.id, tasks.clone(), TaskError::new(ErrorKind::Lost, message));
            }
        }
    }

    /// The agent has come back alive, so only its link was lost.
    pub(super) fn forgive_loss(&mut self, lost: Lost) {
        for (key, tasks) in lost {
            if self.current(key).is_some() {
                let losses = &mut self.job_mut(key.id).losses;
                losses.once -= &tasks - &losses.twice;
                losses.twice -= tasks;
            }
        }
    }
}
