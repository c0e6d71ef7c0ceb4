//! Lets idle lanes run copies of running kernel tasks: to be measured, or to end a job's last tasks
//! sooner. The first result counts.
//!
//! A copy is no assignment. Its device stays idle to placement, and real work there ends it.

use std::collections::BTreeMap;
use std::time::Duration;

use kernq_config::policy::Strategy;
use kernq_jobs::device::{Backend, Lane};
use kernq_jobs::link::{Order, Results};
use kernq_jobs::task::{JobId, JobKey, TaskIndex, TaskSet};

use crate::fastest::NOISE_MARGIN;
use crate::ids::{DeviceId, PartId};
use crate::times::{Estimate, Kind};
use crate::{Core, Timer};

/// An agent of an earlier version can't read [`Order::Copy`].
const COPY_SINCE_VERSION: u32 = 2;

/// A task of fewer seconds doesn't repay another executor.
const SHORTEST_COPIED: f64 = 0.02;

/// At a time. A large fleet whose reports are late looks as if all of its tasks overran, and copies of
/// them all would make the reports later still.
pub(super) const MOST_COPIES: usize = 64;

/// A trial gets these seconds to start and compile, and so many times the original's time to run.
const TRIAL_SETUP: f64 = 10.0;
const TRIAL_LENGTH: f64 = 4.0;

#[derive(Default)]
pub(super) struct Speculation {
    copies: BTreeMap<DeviceId, TaskCopy>,
    /// When the next review is due.
    review_at: Option<f64>,
}

struct TaskCopy {
    job: JobKey,
    task: TaskIndex,
    kind: Kind,
    backend: Backend,
    began: f64,
    /// A trial goes on until then, even once its task has a result.
    trial_ends_at: Option<f64>,
}

impl Core {
    /// For a task that has just been handed out.
    pub(super) fn consider_copies(&mut self, part: PartId, estimate: &Estimate) {
        if estimate.grounded && estimate.seconds >= SHORTEST_COPIED && self.may_copy(part.0) {
            self.review_copies_in(SHORTEST_COPIED);
        }
    }

    fn may_copy(&self, id: JobId) -> bool {
        let job = &self.jobs[&id];
        let (profile, request) = (&job.profile, job.profile.needs.request);
        self.options.copies
            && self.policy.strategy == Strategy::Fastest
            && job.is_placeable()
            && !(profile.is_command() || request.is_timed || request.takes_a_slot())
            && profile.targets.is_empty()
    }

    fn review_copies_in(&mut self, seconds: f64) {
        let due = self.now() + seconds;
        if self.speculation.review_at.is_none_or(|at| due < at) {
            self.speculation.review_at = Some(due);
            self.set_timer(Duration::from_secs_f64(seconds + 1e-6), Timer::Copies);
        }
    }

    pub(super) fn review_copies(&mut self) {
        let now = self.now();
        if self.speculation.review_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        for (device, copy) in Vec::from_iter(
            self.speculation
                .copies
                .extract_if(.., |_, it| it.trial_ends_at.is_some_and(|at| at <= now)),
        ) {
            self.times.learn_at_least(
                copy.kind,
                self.devices.class(device),
                copy.backend,
                now - copy.began,
            );
            self.stop_copy(device, &copy);
        }
        let any_idle = self.devices.classes.iter().any(|class| !class.idle.is_empty());
        let mut youngest = self.speculation.copies.values().map(|copy| copy.began).reduce(f64::max);
        for original in self.devices.ids() {
            let entry = &self.devices[original];
            let Some(head) = entry.assignments.front().filter(|head| self.may_copy(head.part.0))
            else {
                continue;
            };
            if head.estimate.grounded && head.estimate.seconds >= SHORTEST_COPIED {
                youngest = Some(youngest.map_or(entry.since, |it| it.max(entry.since)));
                let has_room = any_idle && self.speculation.copies.len() < MOST_COPIES;
                has_room.then(|| self.copy_from(original));
            }
        }
        if let Some(since) = youngest {
            self.review_copies_in(((now - since) / 4.0).clamp(0.05, 5.0));
        }
    }

    fn copy_from(&mut self, original: DeviceId) -> Option<()> {
        let head = self.devices[original].assignments.front()?;
        let (part, kind, task, own_seconds) =
            (head.part, head.kind, head.tasks.min()?, head.estimate.seconds);
        let job = &self.jobs[&part.0];
        let is_copied =
            self.speculation.copies.values().any(|it| it.job == job.key && it.task == task);
        if is_copied
            || job.losses.is_suspect(task)
            || self.fair_share.confined_to(job.account).is_some()
        {
            return None;
        }
        let is_tail = job.parts.iter().all(|part| part.pending.is_empty());
        let (device, backend, estimate) =
            self.lanes_for_copies(part).find(|(device, backend, estimate)| {
                let takes = self.setup_seconds(&job.profile, *device, *backend, estimate)
                    + estimate.seconds;
                let is_sooner = is_tail
                    && estimate.samples > 0
                    && NOISE_MARGIN * takes < self.running_task_left(original);
                is_sooner
                    || (estimate.untried
                        && self.devices[*device].class != self.devices[original].class)
            })?;
        let (node, began) = (self.devices[device].node, self.now());
        let trial_ends_at =
            estimate.untried.then_some(began + TRIAL_SETUP + TRIAL_LENGTH * own_seconds);
        if estimate.untried {
            self.times.start_trial(kind, self.devices.class(device), backend);
        }
        let job = self.introduce(node, part.0);
        self.send(node, Order::Copy(self.assignment(job, device, backend, TaskSet::from([task]))));
        self.speculation
            .copies
            .insert(device, TaskCopy { job, task, kind, backend, began, trial_ends_at });
        Some(())
    }

    /// The idle lanes that no rule speaks against.
    fn lanes_for_copies(
        &self,
        part: PartId,
    ) -> impl Iterator<Item = (DeviceId, Backend, Estimate)> {
        let (judge, kind) =
            (self.demands.judge(self.part(part).demand), self.jobs[&part.0].profile.kind);
        self.eligible_for(part).choices.iter().filter(|it| !it.tier.overflow).filter_map(
            move |choice| {
                let class = &self.devices.classes[choice.class];
                let mut idle = class.idle.iter().map(|&(_, device)| device);
                let device = idle
                    .find(|it| choice.includes(*it) && !self.speculation.copies.contains_key(it))?;
                let host = &self.devices.host(device).info;
                let is_avoided = judge.avoids(self.survey(self.clock).case(
                    host,
                    &self.devices[device].info,
                    choice.backend,
                ));
                let lane =
                    (device, choice.backend, self.times.estimate(kind, class, choice.backend));
                (!is_avoided && host.link_version >= COPY_SINCE_VERSION).then_some(lane)
            },
        )
    }

    /// Learns from a batch if it is a copy's. Call it also for jobs that have ended.
    pub fn on_possible_copy(&mut self, node: &str, results: &Results) {
        let Some((device, copy)) =
            self.take_copy(node, results.job, &results.lane, &results.batch.tasks())
        else {
            return;
        };
        self.times.learn(copy.kind, self.devices.class(device), copy.backend, &results.batch);
        let (build, node) = (
            copy.kind.build_on(self.devices[device].class, copy.backend),
            self.devices[device].node,
        );
        self.devices.nodes[node].cache.add(build);
    }

    /// Tells whether the tasks were a copy, which has then failed.
    pub(super) fn on_copy_returned(
        &mut self,
        node: &str,
        job: JobKey,
        lane: &Lane,
        tasks: &TaskSet,
    ) -> bool {
        let Some((device, copy)) = self.take_copy(node, job, lane, tasks) else { return false };
        self.times.end_trial(copy.kind, self.devices.class(device), copy.backend, true);
        true
    }

    fn take_copy(
        &mut self,
        node: &str,
        job: JobKey,
        lane: &Lane,
        tasks: &TaskSet,
    ) -> Option<(DeviceId, TaskCopy)> {
        let device = self
            .speculation
            .copies
            .first_key_value()
            .and_then(|_| self.devices.find_on(node, lane))?;
        self.speculation
            .copies
            .extract_if(device..=device, |_, it| it.job == job && tasks.contains(it.task))
            .next()
    }

    /// With `tasks`, these have results, and else the job is going. Trials go on, unless it was cancelled.
    pub(super) fn end_copies_of(&mut self, id: JobId, tasks: Option<&TaskSet>) {
        let is_cancelled = tasks.is_none() && !self.jobs[&id].unfinished.is_empty();
        self.end_copies(|_, _, copy| {
            copy.job.id == id
                && tasks.is_none_or(|it| it.contains(copy.task))
                && (is_cancelled || copy.trial_ends_at.is_none())
        });
    }

    /// Real work is about to start there, or the queue is going.
    pub(super) fn end_copies_under(&mut self, queue: DeviceId) {
        self.end_copies(|core, device, _| {
            device == queue
                || (core.devices[device].node == core.devices[queue].node
                    && core.devices[device].is_shared)
        });
    }

    /// Those on lanes that have been closed.
    pub(super) fn end_disallowed_copies(&mut self) {
        self.end_copies(|core, device, copy| {
            let mut parts = core.current(copy.job).into_iter().flat_map(|job| &job.parts);
            !core.is_usable(device)
                || parts.any(|it| {
                    !core.demands.eligible(it.demand).allows(&core.devices, device, copy.backend)
                })
        });
    }

    fn end_copies(&mut self, wanted: impl Fn(&Self, DeviceId, &TaskCopy) -> bool) {
        let ended =
            self.speculation.copies.iter().filter(|(device, copy)| wanted(self, **device, copy));
        for device in Vec::from_iter(ended.map(|(device, _)| *device)) {
            if let Some(copy) = self.speculation.copies.remove(&device) {
                self.times.end_trial(copy.kind, self.devices.class(device), copy.backend, false);
                self.stop_copy(device, &copy);
            }
        }
    }

    fn stop_copy(&mut self, device: DeviceId, copy: &TaskCopy) {
        let (entry, tasks) = (&self.devices[device], TaskSet::from([copy.task]));
        self.send(entry.node, Order::Stop { job: copy.job, device: entry.info.id.clone(), tasks });
    }
}
