//! Moves tasks onto devices and off them, and keeps shares and indexes in step.

use kernq_jobs::device::{Backend, Lane};
use kernq_jobs::link::{self, Order};
use kernq_jobs::task::{JobId, JobKey, TaskSet};

use super::device::Assignment;
use super::jobs::KnownOn;
use super::placement::Placement;
use super::{Core, Effect};
use crate::ids::{DeviceId, NodeId, PartId};

/// The most seconds that one task is charged in advance. A long task pays as it runs.
const MAX_ADVANCE: f64 = 2.0;

/// The least seconds that a task of unknown length is charged in advance.
const MIN_BLIND_ADVANCE: f64 = 0.05;

impl Core {
    pub(super) fn hand_out(&mut self, placement: Placement) {
        let Placement { part, device, backend, tasks, claim, .. } = placement;
        let device = claim.map_or(device, |claim| self.devices.open_slot(claim));
        let Some(tasks) = self.take_for(device, part, tasks) else { return };
        self.reservations.on_start(part);
        self.end_copies_under(device);
        let key = self.introduce(self.devices[device].node, part.0);
        self.send(
            self.devices[device].node,
            Order::Run(self.assignment(key, device, backend, tasks.clone())),
        );
        self.add_assignment(device, part, backend, tasks);
    }

    /// Makes sure that the node has been sent the job.
    pub(super) fn introduce(&mut self, node: NodeId, id: JobId) -> JobKey {
        let host = &self.devices.nodes[node];
        let (name, known) =
            (host.name.clone(), KnownOn { connection: host.last_connection, defined: true });
        let job = self.job_mut(id);
        let key = job.key;
        if job.known_to.insert(node, known) != Some(known) {
            self.effects.push(Effect::Define { node: name, job: key });
        }
        key
    }

    /// The part's next tasks. One that was lost twice goes alone, and waits until the device is idle.
    fn take_for(&mut self, device: DeviceId, part: PartId, count: u64) -> Option<TaskSet> {
        let first = self.part(part).pending.first()?;
        if self.jobs[&part.0].losses.twice.contains(first) {
            self.devices[device].emptying = true;
            self.devices.relist(device);
            let is_idle = self.devices[device].assignments.is_empty();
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
    ) -> link::Assignment {
        let entry = &self.devices[device];
        let slot = entry.slot.as_ref().map(|(slot, _)| slot.clone());
        link::Assignment { job, lane: Lane { device: entry.info.id.clone(), backend, slot }, tasks }
    }

    pub(super) fn add_assignment(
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

        let (charged, recalled, stopping) = (0.0, false, false);
        let mut assignment = Assignment {
            part,
            account,
            kind,
            backend,
            tasks,
            estimate,
            setup,
            charged,
            recalled,
            stopping,
        };
        self.fair_share.advance(account, assignment.recharge());
        self.fair_share.add_assignment(account, device, self.request_of(part).weight());
        self.consider_copies(part, &estimate);
        let now = self.now();
        let entry = &mut self.devices[device];
        if entry.assignments.is_empty() {
            entry.since = now;
        }
        entry.assignments.push_back(assignment);
        if entry.has_waiting(entry.assignments.len() - 1) {
            self.set_review();
        }
        self.assignments_changed(device);
    }

    /// Takes `tasks`, or all, out of the device's assignments that are `wanted`. Gives them by part.
    pub(super) fn unassign(
        &mut self,
        device: DeviceId,
        wanted: impl Fn(&Assignment) -> bool,
        tasks: Option<&TaskSet>,
    ) -> Vec<(PartId, TaskSet)> {
        let now = self.now();
        let entry = &mut self.devices[device];
        let mut taken: Vec<(PartId, TaskSet)> = Vec::new();
        for assignment in entry.assignments.iter_mut().filter(|assignment| wanted(assignment)) {
            let part =
                tasks.map_or_else(|| assignment.tasks.clone(), |tasks| &assignment.tasks & tasks);
            assignment.tasks -= &part;
            self.fair_share.advance(assignment.account, assignment.recharge());
            if assignment.tasks.is_empty() {
                self.fair_share.remove_assignment(assignment.account, device);
                self.jobs.entry(assignment.part.0).and_modify(|job| job.remove_holder(device));
            }
            if !part.is_empty() {
                taken.push((assignment.part, part));
            }
        }
        if entry.assignments.front().is_some_and(|head| head.tasks.is_empty()) {
            (entry.since, entry.stalled) = (now, false);
        }
        entry.assignments.retain(|assignment| !assignment.tasks.is_empty());
        entry.emptying &= !entry.assignments.is_empty();
        let has_left = |&mut (job, task, _): &mut _| {
            taken.iter().any(|(part, tasks)| part.0 == job && tasks.contains(task))
        };
        entry.adopted.take_if(has_left);
        self.assignments_changed(device);
        taken
    }

    /// Makes tasks that a device no longer holds pending, unless a result has come meanwhile.
    pub(super) fn requeue(&mut self, part: PartId, tasks: TaskSet) {
        let tasks = tasks & &self.jobs[&part.0].unfinished;
        self.edit_pending(part, |pending| pending.insert(&tasks));
    }

    fn assignments_changed(&mut self, device: DeviceId) {
        let now = self.now();
        let entry = &self.devices[device];
        let (node, payer) =
            (entry.node, entry.assignments.front().map(|assignment| assignment.account));
        let (former, price) = (entry.payer, entry.price);
        if former != payer {
            self.settle_usage(device);
            self.devices[device].payer = payer;
        }
        if former != payer {
            former.into_iter().for_each(|account| self.fair_share.meter(account, -price, now));
            payer.into_iter().for_each(|account| self.fair_share.meter(account, price, now));
        }
        if former.is_some() != payer.is_some() {
            self.devices.count_busy(node, payer.is_some());
        }
        self.devices.relist(device);
    }
}

impl Assignment {
    /// Brings the advance in line with the tasks that are left, and gives the difference.
    fn recharge(&mut self) -> f64 {
        let least = if self.estimate.samples == 0 { MIN_BLIND_ADVANCE } else { 0.0 };
        let due = self.tasks.len() as f64 * self.estimate.pace.clamp(least, MAX_ADVANCE);
        due - std::mem::replace(&mut self.charged, due)
    }
}
