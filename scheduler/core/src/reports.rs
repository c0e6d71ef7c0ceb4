//! What agents say of their tasks: results, and tasks handed back.
//!
//! A report may be late, repeated or about tasks that have moved. The first result for a task
//! counts, whoever sends it, and a task is handed back only by the device that holds it.

use std::time::Duration;

use kernq_jobs::link::{self, Results, Return};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet, TaskState};

use super::device::Assignment;
use super::verdict::Memory;
use super::{Core, Counted, Now, Timer};
use crate::ids::{DeviceId, PartId};

/// A device that turns work down gets none for this long, by when its agent has said why.
const REST: Duration = Duration::from_millis(500);

impl Core {
    /// The records that count are given the number of their attempts in all.
    pub fn on_results(&mut self, node: &str, results: &mut Results, now: Now) -> Counted {
        self.clock = now;
        self.take_back_stopped(node, results, now);
        let Some(job) = self.current(results.job) else { return Counted::default() };
        let (id, reported) = (results.job.id, results.batch.tasks());
        let mut tasks = &reported & &job.unfinished;
        let mut held = Vec::new();
        if let Some(device) = self.devices.find_on(node, &results.lane) {
            if !tasks.is_empty() {
                self.account_for(device, results);
            }
            held = self.unassign(device, |assignment| assignment.part.0 == id, Some(&reported));
        }
        tasks -= self.reconsider(node, results, &held);
        self.end_copies_of(id, Some(&tasks));
        if let Some(device) = self.devices.find(&results.lane.device) {
            self.count_tasks(
                self.jobs[&id].account,
                device,
                tasks.len() - tasks.intersection_len(&results.batch.filtered),
            );
        }
        let job = self.job_mut(id);
        job.unfinished -= &tasks;
        let last = !tasks.is_empty() && job.unfinished.is_empty();

        let strays = held.iter().fold(tasks.clone(), |strays, (_, held)| strays - held);
        if !strays.is_empty() {
            self.stop_copies(id, &strays);
        }
        let mut parts = self.close_tries(id, node, &mut results.batch.records, &tasks);
        parts.extend(held.iter().map(|&(part, _)| part));
        parts.dedup();
        parts.into_iter().for_each(|part| self.weigh_doubts(part));
        Counted { tasks, last }
    }

    pub fn is_unfinished(&self, job: JobId, task: TaskIndex) -> bool {
        self.jobs.get(&job).is_some_and(|job| job.unfinished.contains(task))
    }

    /// The record of a command that was stopped is no result, so it leaves the batch.
    fn take_back_stopped(&mut self, node: &str, results: &mut Results, now: Now) {
        let stopped = results.batch.records.extract_if(.., |it| it.state == TaskState::Pending);
        let tasks = TaskSet::from_iter(stopped.map(|record| record.index));
        if !tasks.is_empty() {
            let work = link::Assignment { job: results.job, lane: results.lane.clone(), tasks };
            self.on_returned(node, work, Return::Stopped, now);
        }
    }

    pub fn on_returned(&mut self, node: &str, work: link::Assignment, why: Return, now: Now) {
        self.clock = now;
        if self.on_copy_returned(node, work.job, &work.lane, &work.tasks)
            || self.current(work.job).is_none()
        {
            return;
        }
        let (id, backend) = (work.job.id, work.lane.backend);
        if let Some(device) = self.devices.find_on(node, &work.lane) {
            let on_lane =
                |assignment: &Assignment| assignment.part.0 == id && assignment.backend == backend;
            match why {
                Return::Recalled => self.note_answer(device, on_lane, &work.tasks),
                Return::DeviceLost | Return::Declined => {
                    Vec::from_iter(self.devices.behind(device))
                        .into_iter()
                        .for_each(|it| self.rest(it))
                }
                Return::TooBig { .. } | Return::Stopped => {}
            }
            for (part, tasks) in self.unassign(device, on_lane, Some(&work.tasks)) {
                let part = match why {
                    Return::TooBig { bytes } => self.bigger_part(part, device, &work.tasks, bytes),
                    _ => part,
                };
                self.requeue(part, tasks);
            }
        }
        if why == Return::DeviceLost {
            self.count_loss(&vec![(work.job, work.tasks & &self.jobs[&id].unfinished)]);
        }
    }

    /// Learns from a batch, and corrects the account to the time that it really took.
    fn account_for(&mut self, device: DeviceId, results: &Results) {
        let (now, job) = (self.now(), &self.jobs[&results.job.id]);
        let (account, kind, backend) = (job.account, job.profile.kind, results.lane.backend);
        let class = self.devices.class(device);
        self.times.learn(kind, class, backend, &results.batch);
        let estimate = self.times.estimate(kind, class, backend);

        let entry = &mut self.devices[device];
        for assignment in
            entry.assignments.iter_mut().filter(|h| h.kind == kind && h.backend == backend)
        {
            (assignment.estimate, assignment.setup) = (estimate, 0.0);
        }
        let used: f64 = results.batch.records.iter().map(|r| r.timing.total_ns as f64 / 1e9).sum();
        let paid = if entry.payer == Some(account) { now - entry.since } else { 0.0 };
        (entry.since, entry.stalled) = (now, false);
        self.fair_share.correct(account, (used - paid) * entry.price, now);
        self.devices.relist(device);
    }

    /// Recalls are answered in order. What an answer leaves out had started, and stays.
    fn note_answer(
        &mut self,
        device: DeviceId,
        on_lane: impl Fn(&Assignment) -> bool,
        tasks: &TaskSet,
    ) {
        let answered = |assignment: &&mut Assignment| {
            assignment.recalled
                && on_lane(assignment)
                && (tasks.is_empty() || !assignment.tasks.is_disjoint(tasks))
        };
        if let Some(assignment) = self.devices[device].assignments.iter_mut().find(answered) {
            assignment.recalled = false;
        }
    }

    /// The part for tasks that need more memory than this device has.
    fn bigger_part(
        &mut self,
        part: PartId,
        device: DeviceId,
        tasks: &TaskSet,
        most: u64,
    ) -> PartId {
        // Of several tasks only the largest size is known, and a smaller one may fit a device in
        // between. Each step up rules out a size of device, so this ends.
        let above = self.devices[device].info.memory.map_or(most, |has| has.saturating_add(1));
        let memory = if tasks.len() == 1 { above.max(most) } else { above };
        self.part_with_memory(part, Memory::Proven(memory))
    }

    fn rest(&mut self, device: DeviceId) {
        if !std::mem::replace(&mut self.devices[device].resting, true) {
            self.set_timer(REST, Timer::Rested(device));
        }
    }

    pub(super) fn end_rest(&mut self, device: DeviceId) {
        if self.devices.contains(device) {
            self.devices[device].resting = false;
            self.devices.relist(device);
        }
    }
}
