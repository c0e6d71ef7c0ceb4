//! Stops running tasks so that they run again later, at no cost in retries.

use kernq_jobs::link::Order;

use crate::Core;
use crate::device::Assignment;
use crate::ids::DeviceId;

/// An agent of an earlier version can't read [`Order::Preempt`].
const PREEMPT_SINCE_VERSION: u32 = 2;

impl Core {
    /// Stops what runs on the drained devices of a node.
    pub fn empty_drained(&mut self, node: &str) {
        let Some(node) = self.devices.find_node(node) else { return };
        for device in self.devices.nodes[node].devices.clone() {
            if self.devices.is_drained(device) {
                self.preempt(device, "its node was drained", |_| true);
            }
        }
    }

    /// Whether a task is running on the device, or waits there.
    pub fn holds_work(&self, device: &str) -> bool {
        self.devices.find(device).is_some_and(|it| !self.devices[it].assignments.is_empty())
    }

    /// The tasks stay the device's until its agent has stopped them.
    pub(super) fn preempt(
        &mut self,
        device: DeviceId,
        why: &str,
        wanted: impl Fn(&Assignment) -> bool,
    ) {
        if self.devices.host(device).info.link_version < PREEMPT_SINCE_VERSION {
            return;
        }
        // From the back, so that nothing starts in the place of what has been stopped.
        for position in (0..self.devices[device].assignments.len()).rev() {
            let assignment = &mut self.devices[device].assignments[position];
            if wanted(assignment) && !std::mem::replace(&mut assignment.stopping, true) {
                let (job, backend, tasks) =
                    (assignment.part.0, assignment.backend, assignment.tasks.clone());
                let work = self.assignment(self.jobs[&job].key, device, backend, tasks);
                self.send(self.devices[device].node, Order::Preempt { work, why: why.into() });
            }
        }
    }
}
