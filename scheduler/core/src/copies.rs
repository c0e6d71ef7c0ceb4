//! Work that an agent brings back, which may have been given to others while it was away.
//!
//! A task stays in one place. Of two copies, the one that has run for longer goes on.

use kernq_jobs::link::{Assignment, Order, Underway};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet};

use super::Core;
use super::jobs::KnownOn;
use crate::ids::{DeviceId, NodeId, PartId};

/// An agent of an earlier version can't read [`Order::Stop`], and runs its copy to the end.
const STOP_SINCE_VERSION: u32 = 2;

impl Core {
    /// Takes over work from an earlier connection of the node.
    pub(super) fn adopt(&mut self, node: NodeId, work: Assignment, running: &[Underway]) {
        if self.current(work.job).is_none() {
            return self.send(node, Order::Drop { job: work.job });
        }
        let (id, host) = (work.job.id, &self.devices.nodes[node]);
        let (name, known) =
            (host.name.clone(), KnownOn { connection: host.last_connection, defined: false });
        let device = self.devices.adopt_queue(&name, &work.lane, &self.request_of((id, 0)));
        self.job_mut(id).known_to.insert(node, known);
        let Some(device) = device else { return };

        let mut copies = work.tasks;
        let is_here = |it: &&Underway| it.job == work.job && it.device == work.lane.queue();
        if let Some(underway) = running.iter().find(is_here).filter(|it| copies.contains(it.task)) {
            let began = self.now() - underway.elapsed.as_secs_f64();
            self.stop_younger_copy(device, id, underway.task, began);
            self.devices[device].adopted = Some((id, underway.task, began));
        }
        for (part, tasks) in self.take_pending(id, &copies) {
            self.add_assignment(device, part, work.lane.backend, tasks);
        }
        for assignment in
            self.devices[device].assignments.iter().filter(|assignment| assignment.part.0 == id)
        {
            copies -= &assignment.tasks;
        }
        // Results that the agent has for them are still sent, and count if they come first.
        self.send_stop(device, id, copies);
    }

    /// Makes the task pending, unless it began elsewhere before `began`.
    fn stop_younger_copy(&mut self, device: DeviceId, id: JobId, task: TaskIndex, began: f64) {
        for other in self.other_holders(id, Some(device)) {
            if self.devices[other].began(id, task).is_none_or(|there| began < there) {
                for (part, tasks) in self.stop(other, id, &TaskSet::from([task])) {
                    self.requeue(part, tasks);
                }
            }
        }
    }

    /// The tasks have a result from a device that was not answerable for them.
    pub(super) fn stop_copies(&mut self, id: JobId, tasks: &TaskSet) {
        self.take_pending(id, tasks);
        for device in self.other_holders(id, None) {
            self.stop(device, id, tasks);
        }
    }

    fn other_holders(&self, id: JobId, than: Option<DeviceId>) -> Vec<DeviceId> {
        self.jobs[&id].holders.keys().copied().filter(|&device| Some(device) != than).collect()
    }

    fn stop(&mut self, device: DeviceId, id: JobId, tasks: &TaskSet) -> Vec<(PartId, TaskSet)> {
        let stopped = self.unassign(device, |assignment| assignment.part.0 == id, Some(tasks));
        stopped.iter().for_each(|(_, tasks)| self.send_stop(device, id, tasks.clone()));
        stopped
    }

    fn send_stop(&mut self, device: DeviceId, id: JobId, tasks: TaskSet) {
        if !tasks.is_empty() && self.devices.host(device).info.link_version >= STOP_SINCE_VERSION {
            let (job, entry) = (self.jobs[&id].key, &self.devices[device]);
            self.send(entry.node, Order::Stop { job, device: entry.queue().into(), tasks });
        }
    }
}
