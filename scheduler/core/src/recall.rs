//! Takes back work that is held ahead: when it may no longer run there, when something more
//! deserving arrives, and when it is stuck behind a slow task.
//!
//! A recall is a request. The tasks stay the device's until its agent says which had not started.

use std::time::Duration;

use kernq_jobs::link::Order;

use super::backlog::Address;
use super::device::{Assignment, Availability, FleetDevice, HORIZON};
use super::{Core, Timer};
use crate::ids::{DeviceId, PartId};

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

/// An arrival looks at this many devices of each class. The rest soon ask for work anyway.
const DEVICES_TO_CLEAR: usize = 64;

/// Seconds that a task may overrun before the work behind it is moved.
const STALL: f64 = 0.5;

/// Build times vary widely, and a recall would waste what has been compiled ahead.
const STALL_WHILE_BUILDING: f64 = 5.0;

impl Core {
    /// Asks for the assignments that are `wanted`, by their position on the device.
    pub(super) fn recall(&mut self, device: DeviceId, wanted: impl Fn(usize) -> bool) {
        for position in (0..self.devices[device].assignments.len()).filter(|&at| wanted(at)) {
            let assignment = &mut self.devices[device].assignments[position];
            if !std::mem::replace(&mut assignment.recalled, true) {
                let (job, backend, tasks) =
                    (assignment.part.0, assignment.backend, assignment.tasks.clone());
                let work = self.assignment(self.jobs[&job].key, device, backend, tasks);
                self.send(self.devices[device].node, Order::Recall(work));
            }
        }
        self.devices.relist(device);
    }

    pub(super) fn recall_disallowed(&mut self) {
        if !std::mem::take(&mut self.assignments_in_doubt) {
            return;
        }
        self.end_disallowed_copies();
        let evicts = self.policy.rules.iter().any(|rule| rule.evict);
        for device in self.devices.ids() {
            if evicts {
                self.evict(device);
            }
            let disallowed = |assignment: &Assignment| {
                let lanes = self.eligible_for(assignment.part);
                !self
                    .devices
                    .behind(device)
                    .all(|it| lanes.allows(&self.devices, it, assignment.backend))
            };
            let marks: Vec<_> = self.devices[device].assignments.iter().map(disallowed).collect();
            self.recall(device, |position| marks[position]);
        }
    }

    pub(super) fn make_room_for_arrivals(&mut self) {
        for part in std::mem::take(&mut self.arrivals) {
            for (device, marks) in self.outranked_by(part) {
                self.recall(device, |position| marks[position]);
            }
        }
    }

    /// The devices that would serve a new part soonest if they gave up less deserving work, and
    /// which of their assignments that is.
    fn outranked_by(&self, part: PartId) -> Vec<(DeviceId, Vec<bool>)> {
        let Some(job) = self.jobs.get(&part.0).filter(|job| part.1 < job.parts.len()) else {
            return Vec::new();
        };
        let at = Address {
            account: job.account,
            eligible: self.eligible_for(part),
            key: job.group_key(),
        };
        // One that is behind its own kind has had room made already, or deserves none.
        let Some(group) = self.backlog.group(at).filter(|s| s.parts.keys().next() == Some(&part))
        else {
            return Vec::new();
        };
        let (now, confinement) = (self.now(), self.fair_share.confined_to(at.account));
        let standing = self.fair_share.standing(at.account, now);
        let outranks = |assignment: &Assignment| match assignment.account == at.account {
            true => self.jobs[&assignment.part.0].profile.traits.priority < at.key.priority,
            false => standing < self.fair_share.standing(assignment.account, now),
        };
        let mut devices = Vec::new();
        for choice in &at.eligible.choices {
            let class = &self.devices.classes[choice.class];
            let seconds = self.times.estimate(at.key.kind, class, choice.backend).seconds;
            let idle = class.idle.iter().map(|&(_, device)| device).filter(|&d| choice.includes(d));
            let members = idle.chain(choice.members(&self.devices));
            let open = members.filter(|&d| confinement.as_ref().is_none_or(|c| c.allows(d)));
            let finish = |device| (self.running_task_left(device) + seconds, device);
            devices.extend(open.take(DEVICES_TO_CLEAR).map(finish));
        }
        devices.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut cleared: Vec<(DeviceId, Vec<bool>)> = Vec::new();
        // Placement may choose by rules or strategy rather than speed, so clear a few more.
        let wanted = group.tasks.saturating_add(3).min(DEVICES_TO_CLEAR as u64) as usize;
        for (_, device) in devices.into_iter().take(wanted) {
            let entry = &self.devices[device];
            if entry.availability == Availability::Idle && cleared.len() as u64 + 1 >= group.tasks {
                break;
            }
            let assignments = entry.assignments.iter().enumerate();
            cleared.push((
                device,
                assignments.map(|(at, h)| entry.has_waiting(at) && outranks(h)).collect(),
            ));
        }
        cleared
    }

    pub(super) fn set_review(&mut self) {
        if !std::mem::replace(&mut self.review_is_set, true) {
            self.set_timer(REVIEW_INTERVAL, Timer::Review);
        }
    }

    /// Moves work that waits on one device for longer than it should.
    pub(super) fn review(&mut self) {
        self.review_is_set = false;
        let any_idle = self.devices.classes.iter().any(|class| !class.idle.is_empty());
        for device in self.devices.ids() {
            let entry = &self.devices[device];
            if !(entry.has_waiting(0) || entry.has_waiting(1)) {
                continue;
            }
            let (stalled, keep_head) = (self.is_stalled(entry), !entry.has_waiting(0));
            if stalled || is_overfull(entry) || (any_idle && self.idle_device_is_sooner(device)) {
                self.devices[device].stalled = stalled;
                self.recall(device, |position| position > 0 || !keep_head);
            }
            self.set_review();
        }
    }

    fn is_stalled(&self, entry: &FleetDevice) -> bool {
        entry.assignments.front().is_some_and(|head| {
            let slack = if head.kind.many_builds { STALL_WHILE_BUILDING } else { STALL };
            let round = head.estimate.pace * head.estimate.width.max(1) as f64;
            !entry.stalled && self.now() - entry.since > head.setup + 2.0 * round + slack
        })
    }

    /// Whether an idle device would end the last held task in half the time.
    fn idle_device_is_sooner(&self, device: DeviceId) -> bool {
        let Some(last) = self.devices[device].assignments.back() else { return false };
        let here = self.busy_for(device);
        if here < HORIZON || self.fair_share.confined_to(last.account).is_some() {
            return false;
        }
        let profile = &self.jobs[&last.part.0].profile;
        self.eligible_for(last.part).choices.iter().any(|choice| {
            let class = &self.devices.classes[choice.class];
            let mut idle = class.idle.iter().map(|&(_, device)| device);
            idle.find(|&other| choice.includes(other)).is_some_and(|other| {
                let estimate = self.times.estimate(last.kind, class, choice.backend);
                let setup = self.setup_seconds(profile, other, choice.backend, &estimate);
                setup + estimate.seconds < here / 2.0 && !self.would_outlast(other, &estimate)
            })
        })
    }
}

/// The tasks have turned out much longer than they seemed when they were handed out.
fn is_overfull(entry: &FleetDevice) -> bool {
    let load = entry.load();
    let builds_ahead =
        entry.assignments.iter().any(|assignment| assignment.kind.many_builds) && load.tasks <= 32;
    let is_timed = entry.assignments.iter().all(|assignment| assignment.estimate.samples > 0);
    let width = entry.assignments.iter().fold(1, |most, it| it.estimate.width.max(most));
    is_timed && load.tasks > 2 * width && load.seconds > 5.0 * HORIZON && !builds_ahead
}
