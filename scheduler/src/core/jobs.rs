//! The life of a job in the core, from its submission to its removal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::job::Target;
use kernq_jobs::link::Order;
use kernq_jobs::task::{ErrorKind, JobId, JobKey, TaskError, TaskIndex, TaskSet};

use super::backlog::{Address, StrandKey};
use super::device::DeviceId;
use super::fleet::NodeId;
use super::reach::{DemandId, Reach};
use super::shares::AccountId;
use super::verdict::{Demand, Memory};
use super::{Core, Effect, Now, Profile, Timer};

/// How long restored jobs wait for agents, which may still be running their tasks.
const RESTART_GRACE: Duration = Duration::from_secs(6);

/// A job's id, which is also its age, and the position of the part in it.
pub(super) type PartId = (JobId, usize);

pub(super) struct ActiveJob {
    pub(super) key: JobKey,
    pub(super) profile: Profile,
    pub(super) account: AccountId,
    /// The tasks without a result.
    pub(super) unfinished: TaskSet,
    pub(super) parts: Vec<Part>,
    pub(super) started: bool,
    /// It waits out the restart grace.
    pub(super) dormant: bool,
    /// How many holds each device has of it.
    pub(super) holders: BTreeMap<DeviceId, u32>,
    /// The nodes that know of it.
    pub(super) known_to: BTreeMap<NodeId, Acquaintance>,
    /// How often each task was running on something that was lost.
    pub(super) losses: BTreeMap<TaskIndex, u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Acquaintance {
    pub(super) connection: u64,
    /// The job was sent on this connection.
    pub(super) defined: bool,
}

/// Tasks of a job with one demand: those of one `each` target, say, or those that proved too big.
pub(super) struct Part {
    pub(super) demand: DemandId,
    pub(super) pending: TaskSet,
    /// The line in which the backlog has it.
    line: Option<Arc<Reach>>,
    /// Since when no device could run it.
    stuck_since: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Restart {
    /// The nodes that have yet to come back, if it is known which were there.
    awaited: Option<BTreeSet<String>>,
}

impl ActiveJob {
    pub(super) fn strand_key(&self) -> StrandKey {
        StrandKey { priority: self.profile.traits.priority, kind: self.profile.kind }
    }

    pub(super) fn remove_holder(&mut self, device: DeviceId) {
        match self.holders.get_mut(&device) {
            Some(holds) if *holds > 1 => *holds -= 1,
            _ => drop(self.holders.remove(&device)),
        }
    }
}

impl Core {
    /// Takes in a new job, or a new generation of one. `unfinished` are the tasks to run.
    pub fn on_submitted(&mut self, key: JobKey, profile: Profile, unfinished: TaskSet, now: Now) {
        self.add_job(key, profile, unfinished, false, now);
    }

    /// Names the nodes that were online before a restart, so that restored jobs wait only until
    /// these are back. It comes before [`on_restored`](Self::on_restored).
    pub fn expect_nodes(&mut self, names: impl IntoIterator<Item = String>) {
        self.begin_restart().awaited = Some(names.into_iter().collect());
    }

    /// Takes in a job from before a restart. All must be in before any agent connects.
    pub fn on_restored(&mut self, key: JobKey, profile: Profile, unfinished: TaskSet, now: Now) {
        self.clock = now;
        let dormant = self.begin_restart().awaited.as_ref().is_none_or(|nodes| !nodes.is_empty());
        self.add_job(key, profile, unfinished, dormant, now);
    }

    /// The job's end, cancellation or deletion is on disk. Agents drop what they have of it.
    pub fn on_removed(&mut self, id: JobId, now: Now) {
        self.clock = now;
        let Some(job) = self.jobs.get(&id) else { return };
        let (key, parts) = (job.key, job.parts.len());
        for device in job.holders.keys().copied().collect::<Vec<_>>() {
            self.take_held(device, |hold| hold.part.0 == id, None);
        }
        for part in (0..parts).map(|index| (id, index)) {
            self.edit_pending(part, TaskSet::clear);
            self.demands.leave(self.part(part).demand, part);
        }
        for (node, known) in self.jobs.remove(&id).into_iter().flat_map(|job| job.known_to) {
            if self.devices.nodes.get(node).is_some_and(|h| h.connection == Some(known.connection))
            {
                self.send(node, Order::Drop { job: key });
            }
        }
    }

    fn add_job(&mut self, key: JobKey, profile: Profile, tasks: TaskSet, dormant: bool, now: Now) {
        self.on_removed(key.id, now);
        let account =
            self.shares.account(&profile.traits.queue, &profile.traits.user, &self.policy);
        let memory = Memory::Expected(profile.least_memory);
        let parts = split_by_target(&tasks, &profile.targets);
        let job = ActiveJob {
            key,
            profile,
            account,
            unfinished: tasks,
            parts: Vec::with_capacity(parts.len()),
            started: false,
            dormant,
            holders: BTreeMap::new(),
            known_to: BTreeMap::new(),
            losses: BTreeMap::new(),
        };
        self.jobs.insert(key.id, job);
        for (target, tasks) in parts {
            let part = self.part_for(key.id, target, memory);
            self.edit_pending(part, |pending| *pending = tasks);
            self.arrivals.push(part);
        }
    }

    pub(super) fn part(&self, (job, index): PartId) -> &Part {
        &self.jobs[&job].parts[index]
    }

    pub(super) fn reach_of(&self, part: PartId) -> &Arc<Reach> {
        self.demands.reach(self.part(part).demand)
    }

    pub(super) fn job_mut(&mut self, id: JobId) -> &mut ActiveJob {
        self.jobs.get_mut(&id).expect("holds and the backlog are emptied before their job goes")
    }

    /// The job, unless `key` is of an earlier generation.
    pub(super) fn current(&self, key: JobKey) -> Option<&ActiveJob> {
        self.jobs.get(&key.id).filter(|job| job.key == key)
    }

    /// The job's part for such tasks, which is added if it has none.
    pub(super) fn part_for(&mut self, id: JobId, target: Option<Target>, memory: Memory) -> PartId {
        let job = &self.jobs[&id];
        let next = (id, job.parts.len());
        let demand = Demand::new(&job.profile, target, memory, &self.policy);
        let is_same = |part: &Part| self.demands.judge(part.demand).demand == demand;
        // Only tasks that were too big can find their part there already.
        if matches!(memory, Memory::Proven(_))
            && let Some(index) = job.parts.iter().position(is_same)
        {
            return (id, index);
        }
        let demand = self.join_demand(demand, next);
        let part = Part { demand, pending: TaskSet::new(), line: None, stuck_since: None };
        self.job_mut(id).parts.push(part);
        next
    }

    /// The one way to change a part's pending tasks, which keeps the backlog in step.
    pub(super) fn edit_pending<T>(
        &mut self,
        part: PartId,
        edit: impl FnOnce(&mut TaskSet) -> T,
    ) -> T {
        let outcome = edit(&mut self.job_mut(part.0).parts[part.1].pending);
        self.file(part);
        outcome
    }

    /// Puts a part where it belongs in the backlog, and watches it if no device can run it.
    pub(super) fn file(&mut self, id: PartId) {
        let (now, reach) = (self.now(), self.reach_of(id).clone());
        let Some(job) = self.jobs.get_mut(&id.0) else { return };
        let (account, key) = (job.account, job.strand_key());
        let part = &mut job.parts[id.1];
        let tasks = if job.dormant { 0 } else { part.pending.len() };
        if let Some(old) = part.line.take_if(|old| tasks == 0 || *old != reach) {
            self.backlog.set(Address { account, reach: &old, key }, id, 0, now);
        }
        let stuck = tasks > 0 && !reach.possible;
        if tasks > 0 {
            self.backlog.set(Address { account, reach: &reach, key }, id, tasks, now);
            part.line = Some(reach);
        }
        if stuck != part.stuck_since.is_some() {
            part.stuck_since = stuck.then_some(self.clock.elapsed);
            if let Some(patience) = self.patience(id.0).filter(|_| stuck) {
                self.set_timer(patience, Timer::Unplaceable(id));
            }
        }
    }

    fn patience(&self, id: JobId) -> Option<Duration> {
        let at_once = self.options.fail_unplaceable.then_some(Duration::ZERO);
        at_once.or(self.jobs.get(&id)?.profile.pending_timeout)
    }

    pub(super) fn fail_if_unplaceable(&mut self, id: PartId) {
        let Some(part) = self.jobs.get(&id.0).and_then(|job| job.parts.get(id.1)) else { return };
        let Some((since, patience)) = part.stuck_since.zip(self.patience(id.0)) else { return };
        if self.clock.elapsed.saturating_sub(since) >= patience {
            let error = TaskError::new(ErrorKind::Unplaceable, self.explain_part(id).summary);
            let tasks = self.edit_pending(id, std::mem::take);
            self.fail(id.0, tasks, error);
        }
    }

    /// Ends tasks that are neither pending nor held.
    pub(super) fn fail(&mut self, id: JobId, tasks: TaskSet, error: TaskError) {
        let job = self.job_mut(id);
        job.unfinished -= &tasks;
        let (job, last) = (job.key, job.unfinished.is_empty());
        self.effects.push(Effect::Fail { job, tasks, error, last });
    }

    /// A new policy may read other traits of a job, so even the demands are made anew.
    pub(super) fn judge_jobs_anew(&mut self) {
        let old = std::mem::take(&mut self.demands);
        for part in self.all_parts() {
            let Demand { target, memory, .. } = &old.judge(self.part(part).demand).demand;
            let demand =
                Demand::new(&self.jobs[&part.0].profile, target.clone(), *memory, &self.policy);
            self.job_mut(part.0).parts[part.1].demand = self.join_demand(demand, part);
            self.file(part);
        }
    }

    fn all_parts(&self) -> Vec<PartId> {
        let parts = |(&id, job): (&JobId, &ActiveJob)| (0..job.parts.len()).map(move |at| (id, at));
        self.jobs.iter().flat_map(parts).collect()
    }

    fn begin_restart(&mut self) -> &mut Restart {
        if self.restart.is_none() {
            self.set_timer(RESTART_GRACE, Timer::RestartOver);
        }
        self.restart.get_or_insert_default()
    }

    pub(super) fn note_return_of(&mut self, node: &str) {
        let awaited = self.restart.as_mut().and_then(|restart| restart.awaited.as_mut());
        if awaited.is_some_and(|nodes| nodes.remove(node) && nodes.is_empty()) {
            self.end_restart();
        }
    }

    pub(super) fn end_restart(&mut self) {
        if self.restart.take().is_some() {
            self.jobs.values_mut().for_each(|job| job.dormant = false);
            self.all_parts().into_iter().for_each(|part| self.file(part));
        }
    }
}

/// Targets vary fastest in the numbering of tasks.
fn split_by_target(tasks: &TaskSet, targets: &[Target]) -> Vec<(Option<Target>, TaskSet)> {
    if targets.len() <= 1 {
        return vec![(targets.first().cloned(), tasks.clone())];
    }
    let mut parts: Vec<_> = targets.iter().map(|t| (Some(t.clone()), TaskSet::new())).collect();
    for task in tasks {
        parts[task as usize % targets.len()].1.insert(task);
    }
    parts
}
