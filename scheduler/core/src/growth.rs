//! Jobs that gain tasks as they run, as searches do.

use std::collections::BTreeSet;

use kernq_jobs::task::{JobId, JobKey, TaskSet};

use super::Core;
use super::device::BUILDS_AHEAD;

impl Core {
    /// The tasks must be new to this generation of the job.
    pub fn on_grown(&mut self, key: JobKey, tasks: &TaskSet) {
        let Some(job) = self.current(key) else { return };
        let targets = job.profile.targets.len().max(1);
        self.job_mut(key.id).unfinished |= tasks;
        for part in (0..targets).map(|index| (key.id, index)) {
            self.edit_pending(part, |pending| pending.insert(tasks));
        }
    }

    /// How many devices could run the tasks of one target, and how many tasks would keep those and the
    /// compilers of their nodes busy.
    pub fn appetite(&self, id: JobId, target: usize) -> (u64, u64) {
        let Some(job) = self.jobs.get(&id) else { return (0, 0) };
        let choices = self.eligible_for((id, target)).choices.iter();
        let devices = BTreeSet::from_iter(choices.flat_map(|choice| choice.members(&self.devices)));
        let each = |device| match job.profile.kind.many_builds {
            true => (self.devices.host(device).cores() + 1).min(BUILDS_AHEAD),
            false => 2,
        };
        (devices.len() as u64, devices.into_iter().map(each).sum())
    }
}
