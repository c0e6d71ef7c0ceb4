//! Moves tasks onto devices and off them, and keeps shares and indexes in step.

use kernq_jobs::device::{Backend, Lane};
use kernq_jobs::link::{Assignment, Order};
use kernq_jobs::task::{JobKey, TaskSet};

use super::device::{DeviceId, Hold};
use super::jobs::{Acquaintance, PartId};
use super::placement::Placement;
use super::{Core, Effect};

/// The most seconds that one task is charged in advance. A long task pays as it runs.
const MAX_ADVANCE: f64 = 2.0;

/// The least seconds that a task of unknown length is charged in advance.
const MIN_BLIND_ADVANCE: f64 = 0.05;

impl Core {
    pub(super) fn hand_out(&mut self, placement: Placement) {
        let Placement { part, device, backend, tasks, .. } = placement;
        let Some(tasks) = self.take_for(device, part, tasks) else { return };
        let node = self.devices[device].node;
        let host = &self.devices.nodes[node];
        let (name, known) =
            (host.name.clone(), Acquaintance { connection: host.last_connection, defined: true });
        let job = self.job_mut(part.0);
        let key = job.key;
        if job.known_to.insert(node, known) != Some(known) {
            self.effects.push(Effect::Define { node: name, job: key });
        }
        self.send(node, Order::Run(self.assignment(key, device, backend, tasks.clone())));
        self.add_hold(device, part, backend, tasks);
    }

    /// The part's next tasks. One that was lost twice goes alone, and waits until the device is idle.
    fn take_for(&mut self, device: DeviceId, part: PartId, count: u64) -> Option<TaskSet> {
        let first = self.part(part).pending.first()?;
        if self.jobs[&part.0].losses.twice.contains(first) {
            self.devices[device].emptying = true;
            self.devices.relist(device);
            let is_idle = self.devices[device].holds.is_empty();
            return is_idle.then(|| self.edit_pending(part, |pending| pending.take_first(1)));
        }
        let tasks = self.edit_pending(part, |pending| pending.take_first(count));
        let loners = &tasks & &self.jobs[&part.0].losses.twice;
        if !loners.is_empty() {
            self.edit_pending(part, |pending| pending.insert(&loners));
        }
        Some(tasks - loners)
    }

    pub(super) fn assignment(
        &self,
        job: JobKey,
        device: DeviceId,
        backend: Backend,
        tasks: TaskSet,
    ) -> Assignment {
        Assignment {
            job,
            lane: Lane { device: self.devices[device].info.id.clone(), backend },
            tasks,
        }
    }

    pub(super) fn add_hold(
        &mut self,
        device: DeviceId,
        part: PartId,
        backend: Backend,
        tasks: TaskSet,
    ) {
        let job = self.job_mut(part.0);
        *job.holders.entry(device).or_default() += 1;
        let (key, account, kind) = (job.key, job.account, job.profile.kind);
        if !std::mem::replace(&mut job.started, true) {
            self.effects.push(Effect::Started { job: key });
        }
        let (profile, class) = (&self.jobs[&part.0].profile, self.devices.class(device));
        let estimate = self.times.estimate(kind, class, backend);
        if estimate.untried {
            self.times.start_trial(kind, class, backend);
        }
        let setup = self.setup_seconds(profile, device, backend, &estimate);
        let (build, node) =
            (kind.build_on(self.devices[device].class, backend), self.devices[device].node);
        let cache = &mut self.devices.nodes[node].cache;
        profile.inputs.iter().map(|input| input.id).chain([build]).for_each(|item| cache.add(item));

        let (charged, recalled) = (0.0, false);
        let mut hold =
            Hold { part, account, kind, backend, tasks, estimate, setup, charged, recalled };
        self.shares.advance(account, hold.recharge());
        self.shares.add_hold(account, device);
        let now = self.now();
        let slot = &mut self.devices[device];
        if slot.holds.is_empty() {
            slot.since = now;
        }
        slot.holds.push_back(hold);
        if slot.has_waiting(slot.holds.len() - 1) {
            self.set_review();
        }
        self.holds_changed(device);
    }

    /// Takes `tasks`, or all, out of the device's holds that are `wanted`. Gives them by part.
    pub(super) fn take_held(
        &mut self,
        device: DeviceId,
        wanted: impl Fn(&Hold) -> bool,
        tasks: Option<&TaskSet>,
    ) -> Vec<(PartId, TaskSet)> {
        let now = self.now();
        let slot = &mut self.devices[device];
        let mut taken: Vec<(PartId, TaskSet)> = Vec::new();
        for hold in slot.holds.iter_mut().filter(|hold| wanted(hold)) {
            let part = tasks.map_or_else(|| hold.tasks.clone(), |tasks| &hold.tasks & tasks);
            hold.tasks -= &part;
            self.shares.advance(hold.account, hold.recharge());
            if hold.tasks.is_empty() {
                self.shares.remove_hold(hold.account, device);
                self.jobs.entry(hold.part.0).and_modify(|job| job.remove_holder(device));
            }
            if !part.is_empty() {
                taken.push((hold.part, part));
            }
        }
        if slot.holds.front().is_some_and(|head| head.tasks.is_empty()) {
            (slot.since, slot.stalled) = (now, false);
        }
        slot.holds.retain(|hold| !hold.tasks.is_empty());
        slot.emptying &= !slot.holds.is_empty();
        let has_left = |&mut (job, task, _): &mut _| {
            taken.iter().any(|(part, tasks)| part.0 == job && tasks.contains(task))
        };
        slot.adopted.take_if(has_left);
        self.holds_changed(device);
        taken
    }

    /// Makes tasks that a device no longer holds pending, unless a result has come meanwhile.
    pub(super) fn requeue(&mut self, part: PartId, tasks: TaskSet) {
        let tasks = tasks & &self.jobs[&part.0].unfinished;
        self.edit_pending(part, |pending| pending.insert(&tasks));
    }

    fn holds_changed(&mut self, device: DeviceId) {
        let now = self.now();
        let slot = &mut self.devices[device];
        let (node, payer) = (slot.node, slot.holds.front().map(|hold| hold.account));
        let former = std::mem::replace(&mut slot.payer, payer);
        if former != payer {
            former.into_iter().for_each(|account| self.shares.meter(account, -1.0, now));
            payer.into_iter().for_each(|account| self.shares.meter(account, 1.0, now));
        }
        if former.is_some() != payer.is_some() {
            self.devices.count_busy(node, payer.is_some());
        }
        self.devices.relist(device);
    }
}

impl Hold {
    /// Brings the advance in line with the tasks that are left, and gives the difference.
    fn recharge(&mut self) -> f64 {
        let least = if self.estimate.samples == 0 { MIN_BLIND_ADVANCE } else { 0.0 };
        let due = self.tasks.len() as f64 * self.estimate.pace.clamp(least, MAX_ADVANCE);
        due - std::mem::replace(&mut self.charged, due)
    }
}
