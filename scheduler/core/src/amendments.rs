//! Changes to a job after its submission.

use std::time::Duration;

use kernq_jobs::task::JobKey;

use crate::pending::Workload;
use crate::profile::Profile;
use crate::{Core, Effect, Now};

/// What can be changed of a job.
#[derive(Clone, Debug)]
pub struct Terms {
    pub queue: String,
    pub priority: i32,
    /// Set if it is no longer the one that the job came with.
    pub timeout: Option<Duration>,
    pub is_held: bool,
    pub goes_first: bool,
}

impl Workload {
    pub fn amend(&mut self, terms: &Terms) {
        self.profile.amend(terms);
    }
}

impl Profile {
    fn amend(&mut self, terms: &Terms) {
        self.traits.queue.clone_from(&terms.queue);
        self.traits.priority = terms.priority;
        self.traits.timeout = terms.timeout.unwrap_or(self.traits.timeout);
        (self.is_held, self.goes_first) = (terms.is_held, terms.goes_first);
    }
}

impl Core {
    /// Running tasks go on, and all others are placed anew.
    pub fn on_amended(&mut self, key: JobKey, terms: &Terms, now: Now) {
        self.clock = now;
        let Some(job) = self.current(key) else { return };
        let parts = Vec::from_iter((0..job.parts.len()).map(|index| (key.id, index)));
        // This takes it out of the backlog, where its place is about to change.
        self.job_mut(key.id).profile.is_held = true;
        parts.iter().for_each(|&part| self.file(part));
        self.job_mut(key.id).profile.amend(terms);
        self.job_mut(key.id).account =
            self.fair_share.account(&self.jobs[&key.id].profile, &self.policy);
        self.note_sharing(key.id);
        self.reservations.all.retain(|it| it.part.0 != key.id && !terms.goes_first);
        for part in parts {
            let old = self.demands.judge(self.part(part).demand).demand.clone();
            self.demands.leave(self.part(part).demand, part);
            self.judge_anew(part, &old);
            self.arrivals.push(part);
        }
        for device in Vec::from_iter(self.jobs[&key.id].holders.keys().copied()) {
            let own = Vec::from_iter(
                self.devices[device].assignments.iter().map(|it| it.part.0 == key.id),
            );
            self.recall(device, |position| own[position]);
        }
        self.assignments_in_doubt = true;
        let known =
            self.jobs[&key.id].known_to.keys().filter_map(|&node| self.devices.nodes.get(node));
        let told = known.filter(|host| host.connection.is_some() && terms.timeout.is_some());
        self.effects.extend(told.map(|host| Effect::Define { node: host.name.clone(), job: key }));
    }
}
