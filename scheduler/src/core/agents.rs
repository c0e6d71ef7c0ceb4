//! Agents coming and going, and what becomes of their work.

use std::time::Duration;

use kernq_jobs::device::{Device, Node};
use kernq_jobs::link::{Assignment, Order};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet};

use super::device::DeviceId;
use super::fleet::NodeId;
use super::jobs::Acquaintance;
use super::{Core, Effect, Now, Timer};

/// An agent whose connection broke keeps its tasks for this long. With the link's own limit on
/// silence, a dead node's tasks move within 15 seconds.
const RECONNECT_GRACE: Duration = Duration::from_secs(3);

impl Core {
    /// `held` is all that the agent has; whatever else it was given is placed again.
    pub fn on_connected(
        &mut self,
        node: Node,
        devices: Vec<Device>,
        held: Vec<Assignment>,
        now: Now,
    ) {
        self.clock = now;
        let name = node.name.clone();
        let id = self.devices.connect(node);
        let before = self.devices.nodes[id].devices.clone();
        let mut running: Vec<_> = before.into_iter().filter_map(|d| self.release_all(d)).collect();
        running.retain(|&(job, task)| {
            !held.iter().any(|work| work.job.id == job && work.tasks.contains(task))
        });
        running.into_iter().for_each(|(job, task)| self.count_loss(job, task));
        self.take_inventory(id, devices);
        held.into_iter().for_each(|work| self.adopt(id, work));
        self.holds_in_doubt = true;
        self.note_return_of(&name);
    }

    pub fn on_disconnected(&mut self, node: &str, now: Now) {
        self.clock = now;
        let Some(node) = self.devices.find_node(node) else { return };
        let host = &mut self.devices.nodes[node];
        let Some(connection) = host.connection.take() else { return };
        let grace = if host.leaving { Duration::ZERO } else { RECONNECT_GRACE };
        self.devices.review_node(node);
        self.set_timer(grace, Timer::NodeLost { node, connection });
    }

    pub fn on_inventory(&mut self, node: &str, devices: Vec<Device>, now: Now) {
        self.clock = now;
        if let Some(node) = self.devices.find_node(node) {
            self.take_inventory(node, devices);
        }
    }

    pub fn on_leaving(&mut self, node: &str, now: Now) {
        self.clock = now;
        if let Some(node) = self.devices.find_node(node) {
            self.devices.nodes[node].leaving = true;
            self.devices.review_node(node);
        }
    }

    /// Drains or resumes a node, or one device by its id. The node need not be connected.
    pub fn on_drain(&mut self, node: &str, device: Option<&str>, drained: bool, now: Now) {
        self.clock = now;
        self.devices.set_drained(node, device, drained);
    }

    pub fn on_forgotten(&mut self, node: &str, now: Now) {
        self.on_drain(node, None, false, now);
        if let Some(node) = self.devices.find_node(node) {
            self.take_inventory(node, Vec::new());
            self.devices.remove_node(node);
        }
        self.note_return_of(node);
    }

    /// The agent of this connection has not come back.
    pub(super) fn give_up_on(&mut self, node: NodeId, connection: u64) {
        let host = self.devices.nodes.get(node).filter(|host| host.last_connection == connection);
        let Some(host) = host else { return };
        let left_in_order = host.leaving;
        for device in host.devices.clone() {
            if let Some((job, task)) = self.release_all(device).filter(|_| !left_in_order) {
                self.count_loss(job, task);
            }
            self.devices.remove(device);
        }
        self.devices.remove_node(node);
    }

    /// Orders for an agent that is away are dropped: it says what it holds when it returns.
    pub(super) fn send(&mut self, node: NodeId, order: Order) {
        let host = &self.devices.nodes[node];
        if host.connection.is_some() {
            self.effects.push(Effect::Send { node: host.name.clone(), order });
        }
    }

    fn take_inventory(&mut self, node: NodeId, devices: Vec<Device>) {
        for known in self.devices.nodes[node].devices.clone() {
            if !devices.iter().any(|device| device.id == self.devices[known].info.id) {
                // The agent reports the task that was running as lost, so nothing is blamed here.
                self.release_all(known);
                self.devices.remove(known);
            }
        }
        devices.into_iter().for_each(|device| self.devices.describe(node, device));
    }

    /// Makes all that a device holds pending again, and gives the task that it was running.
    fn release_all(&mut self, device: DeviceId) -> Option<(JobId, TaskIndex)> {
        let head = self.devices[device].holds.front().filter(|hold| !hold.spare);
        let running = head.and_then(|hold| Some((hold.part.0, hold.tasks.min()?)));
        for (part, tasks) in self.take_held(device, |_| true, None) {
            self.requeue(part, tasks);
        }
        running
    }

    /// Takes over work that an agent brings from an earlier connection.
    fn adopt(&mut self, node: NodeId, work: Assignment) {
        let Some(job) = self.current(work.job) else {
            return self.send(node, Order::Drop { job: work.job });
        };
        let (id, parts) = (work.job.id, job.parts.len());
        let mut rest = work.tasks & &job.unfinished;
        let host = &self.devices.nodes[node];
        let device = self.devices.find_on(&host.name, &work.lane.device);
        let known = Acquaintance { connection: host.last_connection, defined: false };
        self.job_mut(id).known_to.insert(node, known);
        let Some(device) = device else { return };
        for part in (0..parts).map(|index| (id, index)) {
            let tasks: TaskSet = &rest & &self.part(part).pending;
            if !tasks.is_empty() {
                rest -= &tasks;
                self.edit_pending(part, |pending| *pending -= &tasks);
                self.add_hold(device, part, work.lane.backend, tasks, false);
            }
        }
        if !rest.is_empty() {
            self.add_hold(device, (id, 0), work.lane.backend, rest, true);
        }
    }
}
