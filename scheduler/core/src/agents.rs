//! Agents coming and going, and what becomes of their work.

use std::time::Duration;

use kernq_jobs::device::{Device, Node};
use kernq_jobs::link::{Assignment, Order, SILENCE, Underway};

use super::losses::Lost;
use super::{Core, Effect, Now, Timer};
use crate::ids::{DeviceId, NodeId};

/// An agent that is missed keeps any task for this long. With the link's own limit on
/// silence, a dead node's young tasks move within 15 seconds.
const LEAST_GRACE: Duration = Duration::from_secs(3);

/// The most seconds of silence for which a task waits, however long it has run.
const MOST_GRACE: f64 = 300.0;

/// Tasks of fewer seconds than this are run again sooner than waited for.
const CHEAP_TASK: f64 = 1.0;

/// All that an agent has from its earlier connections.
#[derive(Default)]
pub struct Holdings {
    pub work: Vec<Assignment>,
    pub running: Vec<Underway>,
}

impl Core {
    /// An agent with no `holdings` has started anew. Whatever it lacks is placed again.
    pub fn on_connected(
        &mut self,
        node: Node,
        devices: Vec<Device>,
        holdings: Option<Holdings>,
        now: Now,
    ) {
        self.clock = now;
        let name = node.name.clone();
        let id = self.devices.connect(node);
        let before = self.devices.queues_of(id);
        let released: Vec<_> = before.into_iter().map(|device| self.release_all(device)).collect();
        let presumed_lost = self.presumed_lost.remove(&*name).unwrap_or_default();
        self.devices.close_empty_slots();
        self.take_inventory(id, devices);
        match holdings {
            Some(Holdings { work, running }) => {
                self.forgive_loss(presumed_lost);
                work.into_iter().for_each(|work| self.adopt(id, work, &running));
            }
            None => {
                released.iter().for_each(|lost| self.count_loss(lost));
                self.pardon(&name);
            }
        }
        self.assignments_in_doubt = true;
        self.note_return_of(&name);
    }

    /// The agent had been silent for `silence` by then.
    pub fn on_disconnected(&mut self, node: &str, silence: Duration, now: Now) {
        self.clock = now;
        let Some(node) = self.devices.find_node(node) else { return };
        let host = &mut self.devices.nodes[node];
        let Some(connection) = host.connection.take() else { return };
        host.heard_at = now.elapsed.as_secs_f64() - silence.as_secs_f64();
        let grace = if host.leaving { Duration::ZERO } else { LEAST_GRACE };
        self.devices.review_node(node);
        self.end_disallowed_copies();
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
        self.clock = now;
        self.devices.forget_drains(node);
        if let Some(node) = self.devices.find_node(node) {
            self.take_inventory(node, Vec::new());
            self.devices.remove_node(node);
        }
        self.presumed_lost.remove(node);
        self.note_return_of(node);
    }

    /// The agent of this connection has not come back. Each device goes when its time is up.
    pub(super) fn give_up_on(&mut self, node: NodeId, connection: u64) {
        let host = self.devices.nodes.get(node).filter(|host| host.last_connection == connection);
        let Some(host) = host else { return };
        let (name, left_in_order) = (host.name.clone(), host.leaving);
        for device in self.devices.queues_of(node) {
            // It stays for as long as a slot on it is waited for.
            if self.devices[device].slot.is_none() && self.devices.queues_on(device).count() > 1 {
                continue;
            }
            let wait = Duration::try_from_secs_f64(self.awaited_until(device) - self.now());
            if let Some(wait) = wait.ok().filter(|wait| !wait.is_zero() && !left_in_order) {
                self.set_timer(wait, Timer::NodeLost { node, connection });
                continue;
            }
            let lost = self.release_all(device);
            if !left_in_order && !lost.is_empty() {
                self.count_loss(&lost);
                self.presumed_lost.entry(name.clone()).or_default().extend(lost);
            }
            self.devices.remove(device);
        }
        if self.devices.nodes[node].devices.is_empty() {
            self.devices.remove_node(node);
        }
    }

    /// A task is waited for as long as it had run, since that is what running it again would cost.
    fn awaited_until(&self, device: DeviceId) -> f64 {
        let (entry, heard_at) = (&self.devices[device], self.devices.host(device).heard_at);
        let began = entry.adopted.map_or(entry.since, |(.., began)| began.min(entry.since));
        let at_stake = heard_at - began;
        let is_cheap = entry.assignments.iter().all(|assignment| {
            assignment.estimate.grounded
                && assignment.estimate.pace < CHEAP_TASK
                && at_stake < CHEAP_TASK
        });
        heard_at + if is_cheap { 0.0 } else { at_stake.clamp(SILENCE.as_secs_f64(), MOST_GRACE) }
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
                for queue in Vec::from_iter(self.devices.queues_on(known)).into_iter().rev() {
                    self.release_all(queue);
                    self.devices.remove(queue);
                }
            }
        }
        devices.into_iter().for_each(|device| self.devices.describe(node, device));
        self.devices.mark_shared(node);
    }

    /// Makes all that a device holds pending again, and gives it.
    fn release_all(&mut self, device: DeviceId) -> Lost {
        self.end_copies_under(device);
        let held = self.unassign(device, |_| true, None);
        held.iter().for_each(|(part, tasks)| self.requeue(*part, tasks.clone()));
        held.into_iter().map(|(part, tasks)| (self.jobs[&part.0].key, tasks)).collect()
    }
}
