//! Takes back work that is held ahead: when it may no longer run there, when something more
//! deserving arrives, and when it is stuck behind a slow task.
//!
//! A recall is a request. The tasks stay the device's until its agent says which had not started.

use std::time::Duration;

use kernq_jobs::link::Order;

use super::backlog::Address;
use super::device::{DeviceId, HORIZON, Hold, Room, Slot};
use super::jobs::PartId;
use super::{Core, Timer};

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

/// An arrival looks at this many devices of each class. The rest soon ask for work anyway.
const DEVICES_TO_CLEAR: usize = 64;

/// Seconds that a task may overrun before the work behind it is moved.
const STALL: f64 = 0.5;

/// Build times vary widely, and a recall would waste what has been compiled ahead.
const STALL_WHILE_BUILDING: f64 = 5.0;

impl Core {
    /// Asks for the holds that are `wanted`, by their position on the device.
    pub(super) fn recall(&mut self, device: DeviceId, wanted: impl Fn(usize) -> bool) {
        for position in (0..self.devices[device].holds.len()).filter(|&at| wanted(at)) {
            let hold = &mut self.devices[device].holds[position];
            if !std::mem::replace(&mut hold.recalled, true) {
                let (job, backend, tasks) = (hold.part.0, hold.backend, hold.tasks.clone());
                let work = self.assignment(self.jobs[&job].key, device, backend, tasks);
                self.send(self.devices[device].node, Order::Recall(work));
            }
        }
        self.devices.relist(device);
    }

    pub(super) fn recall_disallowed(&mut self) {
        if !std::mem::take(&mut self.holds_in_doubt) {
            return;
        }
        for device in self.devices.ids() {
            let disallowed =
                |hold: &Hold| !self.reach_of(hold.part).allows(&self.devices, device, hold.backend);
            let marks: Vec<_> = self.devices[device].holds.iter().map(disallowed).collect();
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
    /// which of their holds that is.
    fn outranked_by(&self, part: PartId) -> Vec<(DeviceId, Vec<bool>)> {
        let Some(job) = self.jobs.get(&part.0).filter(|job| part.1 < job.parts.len()) else {
            return Vec::new();
        };
        let at =
            Address { account: job.account, reach: self.reach_of(part), key: job.strand_key() };
        // One that is behind its own kind has had room made already, or deserves none.
        let Some(strand) = self.backlog.strand(at).filter(|s| s.parts.keys().next() == Some(&part))
        else {
            return Vec::new();
        };
        let (now, confinement) = (self.now(), self.shares.confined_to(at.account));
        let standing = self.shares.standing(at.account, now);
        let outranks = |hold: &Hold| match hold.account == at.account {
            true => self.jobs[&hold.part.0].profile.traits.priority < at.key.priority,
            false => standing < self.shares.standing(hold.account, now),
        };
        let mut devices = Vec::new();
        for choice in &at.reach.choices {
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
        let wanted = strand.tasks.saturating_add(3).min(DEVICES_TO_CLEAR as u64) as usize;
        for (_, device) in devices.into_iter().take(wanted) {
            let slot = &self.devices[device];
            if slot.room == Room::Idle && cleared.len() as u64 + 1 >= strand.tasks {
                break;
            }
            let holds = slot.holds.iter().enumerate();
            cleared
                .push((device, holds.map(|(at, h)| slot.has_waiting(at) && outranks(h)).collect()));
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
            let slot = &self.devices[device];
            if !(slot.has_waiting(0) || slot.has_waiting(1)) {
                continue;
            }
            let (stalled, keep_head) = (self.is_stalled(slot), !slot.has_waiting(0));
            if stalled || is_overfull(slot) || (any_idle && self.idle_device_is_sooner(device)) {
                self.devices[device].stalled = stalled;
                self.recall(device, |position| position > 0 || !keep_head);
            }
            self.set_review();
        }
    }

    fn is_stalled(&self, slot: &Slot) -> bool {
        slot.holds.front().is_some_and(|head| {
            let slack = if head.kind.many_builds { STALL_WHILE_BUILDING } else { STALL };
            !slot.stalled && self.now() - slot.since > head.setup + 2.0 * head.estimate.pace + slack
        })
    }

    /// Whether an idle device would end the last held task in half the time.
    fn idle_device_is_sooner(&self, device: DeviceId) -> bool {
        let Some(last) = self.devices[device].holds.back() else { return false };
        let here = self.busy_for(device);
        if here < HORIZON || self.shares.confined_to(last.account).is_some() {
            return false;
        }
        let profile = &self.jobs[&last.part.0].profile;
        self.reach_of(last.part).choices.iter().any(|choice| {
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
fn is_overfull(slot: &Slot) -> bool {
    let load = slot.load();
    let builds_ahead = slot.holds.iter().any(|hold| hold.kind.many_builds) && load.tasks <= 32;
    let is_timed = slot.holds.iter().all(|hold| hold.estimate.samples > 0);
    is_timed && load.tasks > 2 && load.seconds > 5.0 * HORIZON && !builds_ahead
}
