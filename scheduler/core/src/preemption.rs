//! Stops running tasks so that they run again later, at no cost in retries.
//!
//! Only a queue that is not preemptible takes room, and only one that is gives it, so there is no cycle.

use std::cmp::Ordering;

use kernq_jobs::link::Order;
use kernq_jobs::task::JobId;

use crate::Core;
use crate::claims::Site;
use crate::device::{Assignment, Claim};
use crate::ids::{DeviceId, PartId};
use crate::reservations::{Reservation, Term};
use crate::room::{Occupant, Taken};

/// An agent of an earlier version can't read [`Order::Preempt`].
const PREEMPT_SINCE_VERSION: u32 = 2;

/// Work that would be done within this many seconds anyway stops no task.
const NOT_WORTH_STOPPING: f64 = 1.0;

/// Room is made for at most so many tasks of a group in one pass.
const MOST_AT_ONCE: u64 = 64;

struct Plan {
    claim: Claim,
    /// Each with the device time that it loses.
    victims: Vec<(DeviceId, f64)>,
}

impl Plan {
    fn cost(&self) -> (usize, f64) {
        (self.victims.len(), self.victims.iter().map(|(_, loss)| loss).sum())
    }
}

impl Core {
    /// Stops what runs on the drained devices of a node.
    pub fn empty_drained(&mut self, node: &str) {
        let Some(node) = self.devices.find_node(node) else { return };
        for device in self.devices.queues_of(node) {
            if self.devices.behind(device).any(|it| self.devices.is_drained(it)) {
                self.preempt(device, "its node was drained", |_| true);
            }
        }
    }

    /// Whether a task is running on the device, or waits there.
    pub fn holds_work(&self, device: &str) -> bool {
        self.devices
            .find(device)
            .into_iter()
            .flat_map(|it| self.devices.queues_on(it))
            .any(|it| !self.devices[it].assignments.is_empty())
    }

    pub(super) fn gives_way(&self, job: JobId) -> bool {
        self.fair_share.gives_way(self.jobs[&job].account)
    }

    /// Stops what runs on a lane that an `evict` rule has closed.
    pub(super) fn evict(&mut self, queue: DeviceId) {
        let survey = self.survey(self.clock);
        let evicted = self.devices[queue].assignments.iter().filter_map(|assignment| {
            let judge = self.demands.judge(self.part(assignment.part).demand);
            let case = |it| {
                survey.case(&self.devices.host(it).info, &self.devices[it].info, assignment.backend)
            };
            let rule = self.devices.behind(queue).find_map(|it| judge.evicting_rule(case(it)))?;
            Some((assignment.part, format!("the rule \"{}\" closed its device", rule.name)))
        });
        for (part, why) in Vec::from_iter(evicted) {
            self.preempt(queue, &why, |assignment| assignment.part == part);
        }
    }

    /// Stops tasks of preemptible queues, until each of the group's tasks has room coming.
    pub(super) fn preempt_for(&mut self, first: PartId, sites: &[Site]) {
        if self.gives_way(first.0) || !self.policy.queues.values().any(|queue| queue.preemptible) {
            return;
        }
        if self.ends_soon_anyway(first, sites) {
            return self.set_review();
        }
        let work = self.work_of(first);
        let allowed = self
            .fair_share
            .room_for(work.at.account, work.at.key.request.weight())
            .min(MOST_AT_ONCE);
        let tasks = work
            .group
            .parts
            .iter()
            .flat_map(|(&part, &tasks)| (0..tasks).map(move |nth| (part, nth)));
        for (part, nth) in Vec::from_iter(tasks.take(allowed as usize)) {
            let own = self
                .reservations
                .all
                .iter()
                .filter(|it| it.part == part && it.term == Term::AfterPreemption);
            if own.count() as u64 > nth {
                continue;
            }
            let plans = sites.iter().filter_map(|site| Some((site, self.victims(part, site)?)));
            let Some((site, plan)) =
                plans.min_by(|a, b| a.1.cost().partial_cmp(&b.1.cost()).unwrap_or(Ordering::Equal))
            else {
                return;
            };
            plan.victims.iter().for_each(|&(queue, _)| {
                self.preempt(queue, "a task of another queue needed its place", |_| true)
            });
            self.reservations.all.retain(|it| it.part != part || it.term == Term::AfterPreemption);
            let (node, backend, now) = (site.node, site.backend, self.now());
            let term = Term::AfterPreemption;
            self.reservations.all.push(Reservation {
                part,
                node,
                backend,
                claim: plan.claim,
                made_at: now,
                starts_at: now,
                term,
            });
        }
    }

    /// Whether a device that is about to come free would get through the whole group in no time.
    fn ends_soon_anyway(&self, part: PartId, sites: &[Site]) -> bool {
        let (tasks, request) = (self.work_of(part).group.tasks as f64, self.request_of(part));
        sites.iter().filter(|site| site.estimate.grounded).any(|site| {
            let deadline = self.now() + NOT_WORTH_STOPPING - tasks * site.estimate.seconds;
            let occupants = self.occupants(site.node);
            let staying = occupants.iter().filter(|it| it.ends_at > deadline).map(|it| &it.claim);
            deadline > self.now()
                && Taken::from_iter(staying)
                    .best_claim(&site.devices, &request, &self.devices, |_| true)
                    .is_some()
        })
    }

    /// The fewest tasks to stop at a site, and of those the ones with the least to lose.
    fn victims(&self, part: PartId, site: &Site) -> Option<Plan> {
        let mut occupants = self.occupants(site.node);
        occupants.retain(|it| !self.devices[it.queue].assignments.iter().all(|held| held.stopping));
        let firm = self
            .reservations
            .all
            .iter()
            .filter(|it| it.node == site.node && it.term == Term::AfterPreemption);
        let claim_without = |victims: &[&Occupant]| {
            let staying =
                occupants.iter().filter(|it| victims.iter().all(|victim| victim.queue != it.queue));
            let taken = Taken::from_iter(
                staying.map(|it| &it.claim).chain(firm.clone().map(|it| &it.claim)),
            );
            taken.best_claim(&site.devices, &self.request_of(part), &self.devices, |_| true)
        };
        let mut candidates = Vec::from_iter(occupants.iter().filter(|it| self.may_stop(it.queue)));
        claim_without(&candidates)?;
        // Each order spares as many as it can from its front: the oldest, or else the smallest.
        let by_age = |it: &Occupant| it.since;
        let by_size = |it: &Occupant| self.devices[it.queue].price;
        let plans = [&by_age as &dyn Fn(&Occupant) -> f64, &by_size].map(|key| {
            candidates.sort_by(|a, b| key(a).total_cmp(&key(b)).then(a.since.total_cmp(&b.since)));
            let mut victims = candidates.clone();
            for spared in &candidates {
                let fewer =
                    Vec::from_iter(victims.iter().copied().filter(|it| it.queue != spared.queue));
                if claim_without(&fewer).is_some() {
                    victims = fewer;
                }
            }
            let claim = claim_without(&victims)?;
            Some(Plan {
                claim,
                victims: victims
                    .iter()
                    .map(|it| (it.queue, (self.now() - it.since) * self.devices[it.queue].price))
                    .collect(),
            })
        });
        plans
            .into_iter()
            .flatten()
            .min_by(|a, b| a.cost().partial_cmp(&b.cost()).unwrap_or(Ordering::Equal))
    }

    fn may_stop(&self, queue: DeviceId) -> bool {
        self.devices.host(queue).info.link_version >= PREEMPT_SINCE_VERSION
            && self.devices[queue].assignments.iter().all(|it| self.gives_way(it.part.0))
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
