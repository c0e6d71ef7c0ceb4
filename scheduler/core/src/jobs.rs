//! The life of a job in the core, from its submission to its removal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::job::Target;
use kernq_jobs::link::Order;
use kernq_jobs::task::{ErrorKind, JobId, JobKey, TaskError, TaskIndex, TaskSet};

use super::backlog::{Address, GroupKey};
use super::doubts::Doubts;
use super::failures::Tries;
use super::losses::Losses;
use super::pending::{Pending, Workload};
use super::verdict::{Demand, Memory};
use super::{Core, Effect, Now, Profile, Timer};
use crate::eligibility::EligibleLanes;
use crate::ids::{AccountId, DemandId, DeviceId, NodeId, PartId};

/// How long restored jobs wait for agents, which may still be running their tasks.
const RESTART_GRACE: Duration = Duration::from_secs(6);

/// Of a job that goes on, so many tasks fail in one step, and the next step waits so long. Each
/// costs time here and in the store, which other jobs need too.
const FAILURES_PER_STEP: u64 = 1 << 16;
const BETWEEN_STEPS: Duration = Duration::from_millis(10);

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
    /// It is being cancelled, and these connections have been told so.
    pub(super) halted: Option<BTreeSet<u64>>,
    /// How many assignments each device has of it.
    pub(super) holders: BTreeMap<DeviceId, u32>,
    /// The nodes that know of it.
    pub(super) known_to: BTreeMap<NodeId, KnownOn>,
    pub(super) losses: Losses,
    pub(super) tries: BTreeMap<TaskIndex, Tries>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct KnownOn {
    pub(super) connection: u64,
    /// The job was sent on this connection.
    pub(super) defined: bool,
}

/// Tasks of a job with one demand: those of one `each` target, say, or those that proved too big.
pub(super) struct Part {
    pub(super) demand: DemandId,
    pub(super) pending: Pending,
    pub(super) doubts: Doubts,
    /// The line in which the backlog has it.
    line: Option<Arc<EligibleLanes>>,
    /// Since when no device could run it.
    stuck_since: Option<Duration>,
}

impl ActiveJob {
    pub(super) fn group_key(&self) -> GroupKey {
        GroupKey {
            priority: self.profile.traits.priority,
            kind: self.profile.kind,
            request: self.profile.needs.request,
        }
    }

    pub(super) fn is_placeable(&self) -> bool {
        !self.dormant && self.halted.is_none() && !self.profile.is_held
    }

    pub(super) fn remove_holder(&mut self, device: DeviceId) {
        match self.holders.get_mut(&device) {
            Some(assignments) if *assignments > 1 => *assignments -= 1,
            _ => drop(self.holders.remove(&device)),
        }
    }
}

impl Core {
    /// Takes in a new job, or a new generation of one.
    pub fn on_submitted(&mut self, key: JobKey, workload: Workload, now: Now) {
        self.add_job(key, workload, false, now);
    }

    /// Begins a restart: restored jobs wait until these nodes, which were online, are back.
    pub fn expect_nodes(&mut self, names: impl IntoIterator<Item = String>) {
        self.awaited = names.into_iter().collect();
        if !self.awaited.is_empty() {
            self.set_timer(RESTART_GRACE, Timer::RestartOver);
        }
    }

    /// Takes in a job from before a restart. All must be in before any agent connects.
    pub fn on_restored(&mut self, key: JobKey, workload: Workload, now: Now) {
        self.add_job(key, workload, !self.awaited.is_empty(), now);
    }

    /// The job's end, cancellation or deletion is on disk. Agents drop what they have of it.
    pub fn on_removed(&mut self, id: JobId, now: Now) {
        self.clock = now;
        let Some(job) = self.jobs.get(&id) else { return };
        let (key, parts) = (job.key, job.parts.len());
        for device in job.holders.keys().copied().collect::<Vec<_>>() {
            self.unassign(device, |assignment| assignment.part.0 == id, None);
        }
        self.remember_bars(id);
        self.sharing_jobs.remove(&id);
        self.reservations.all.retain(|it| it.part.0 != id);
        self.end_copies_of(id, None);
        for part in (0..parts).map(|index| (id, index)) {
            self.edit_pending(part, Pending::clear);
            self.demands.leave(self.part(part).demand, part);
        }
        for (node, known) in self.jobs.remove(&id).into_iter().flat_map(|job| job.known_to) {
            if self.devices.nodes.get(node).is_some_and(|h| h.connection == Some(known.connection))
            {
                self.send(node, Order::Drop { job: key });
            }
        }
    }

    fn add_job(&mut self, key: JobKey, workload: Workload, dormant: bool, now: Now) {
        self.on_removed(key.id, now);
        let Workload { profile, unfinished, shares } = workload;
        let account = self.fair_share.account(&profile, &self.policy);
        let memory = Memory::Expected(profile.least_memory);
        let job = ActiveJob {
            key,
            profile,
            account,
            unfinished,
            parts: Vec::with_capacity(shares.len()),
            started: false,
            dormant,
            halted: None,
            holders: BTreeMap::new(),
            known_to: BTreeMap::new(),
            losses: Losses::default(),
            tries: BTreeMap::new(),
        };
        self.jobs.insert(key.id, job);
        self.note_sharing(key.id);
        for (at, pending) in shares.into_iter().enumerate() {
            let target = self.jobs[&key.id].profile.targets.get(at).cloned();
            let part = self.add_part(key.id, target, memory, pending);
            self.arrivals.push(part);
        }
    }

    pub(super) fn note_sharing(&mut self, id: JobId) {
        if self.jobs[&id].profile.needs.request.takes_a_slot() || self.gives_way(id) {
            self.sharing_jobs.insert(id);
        } else {
            self.sharing_jobs.remove(&id);
        }
    }

    pub(super) fn part(&self, (job, index): PartId) -> &Part {
        &self.jobs[&job].parts[index]
    }

    pub(super) fn part_mut(&mut self, (job, index): PartId) -> &mut Part {
        &mut self.job_mut(job).parts[index]
    }

    pub(super) fn eligible_for(&self, part: PartId) -> &Arc<EligibleLanes> {
        self.demands.eligible(self.part(part).demand)
    }

    pub(super) fn job_mut(&mut self, id: JobId) -> &mut ActiveJob {
        self.jobs
            .get_mut(&id)
            .expect("assignments and the backlog are emptied before their job goes")
    }

    /// The job, unless `key` is of an earlier generation.
    pub(super) fn current(&self, key: JobKey) -> Option<&ActiveJob> {
        self.jobs.get(&key.id).filter(|job| job.key == key)
    }

    /// The part for those tasks of `part` that need this much memory. It is added if there is none.
    pub(super) fn part_with_memory(&mut self, part: PartId, memory: Memory) -> PartId {
        let demand_of = |part: &Part| &self.demands.judge(part.demand).demand;
        let target = demand_of(self.part(part)).target.clone();
        let mut demands = self.jobs[&part.0].parts.iter().map(demand_of);
        match demands.position(|it| it.memory == memory && it.target == target) {
            Some(index) => (part.0, index),
            None => self.add_part(part.0, target, memory, self.part(part).pending.sibling()),
        }
    }

    fn add_part(
        &mut self,
        id: JobId,
        target: Option<Target>,
        memory: Memory,
        pending: Pending,
    ) -> PartId {
        let job = &self.jobs[&id];
        let part = (id, job.parts.len());
        let demand = Demand::new(&job.profile, target, memory, &self.policy);
        let demand = self.join_demand(demand, part);
        let (doubts, line, stuck_since) = Default::default();
        self.job_mut(id).parts.push(Part { demand, pending, doubts, line, stuck_since });
        self.file(part);
        part
    }

    /// Takes those of `tasks` that are pending out of their parts.
    pub(super) fn take_pending(&mut self, id: JobId, tasks: &TaskSet) -> Vec<(PartId, TaskSet)> {
        let job = &self.jobs[&id];
        // The first parts are those of the targets, in order, and only a few come after them.
        let targets = job.profile.targets.len().max(1);
        let mut indexes: BTreeSet<_> = (targets..job.parts.len()).collect();
        match targets {
            1 => indexes.extend([0]),
            _ => indexes.extend(tasks.iter().map(|task| task as usize % targets)),
        }
        let take = |index| ((id, index), self.edit_pending((id, index), |it| it.take(tasks)));
        indexes.into_iter().map(take).filter(|(_, taken)| !taken.is_empty()).collect()
    }

    /// The one way to change a part's pending tasks, which keeps the backlog in step.
    pub(super) fn edit_pending<T>(
        &mut self,
        part: PartId,
        edit: impl FnOnce(&mut Pending) -> T,
    ) -> T {
        let outcome = edit(&mut self.part_mut(part).pending);
        self.file(part);
        outcome
    }

    /// Puts a part where it belongs in the backlog, and watches it if no device can run it.
    pub(super) fn file(&mut self, id: PartId) {
        let (now, eligible) = (self.now(), self.eligible_for(id).clone());
        let Some(job) = self.jobs.get_mut(&id.0) else { return };
        let (account, key, is_placeable) = (job.account, job.group_key(), job.is_placeable());
        let part = &mut job.parts[id.1];
        let tasks = if is_placeable { part.pending.len() } else { 0 };
        if let Some(old) = part.line.take_if(|old| tasks == 0 || *old != eligible) {
            self.backlog.set(Address { account, eligible: &old, key }, id, 0, now);
        }
        let stuck = tasks > 0 && !eligible.possible;
        if tasks > 0 {
            self.backlog.set(Address { account, eligible: &eligible, key }, id, tasks, now);
            part.line = Some(eligible);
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
        if self.clock.elapsed.saturating_sub(since) < patience {
            return;
        }
        let error = TaskError::new(ErrorKind::Unplaceable, self.explain_part(id).summary);
        let unfinished = &self.jobs[&id.0].unfinished;
        let tasks = if part.pending.len() == unfinished.len() {
            let all = unfinished.clone();
            self.edit_pending(id, Pending::clear);
            all
        } else {
            self.set_timer(BETWEEN_STEPS, Timer::Unplaceable(id));
            self.edit_pending(id, |pending| pending.take_first(FAILURES_PER_STEP))
        };
        self.fail(id.0, tasks, error);
    }

    /// Ends tasks that are neither pending nor held.
    pub(super) fn fail(&mut self, id: JobId, tasks: TaskSet, error: TaskError) {
        let job = self.job_mut(id);
        job.unfinished -= &tasks;
        let ended = job.tries.extract_if(.., |task, _| tasks.contains(*task));
        let awaited_by: Vec<_> = ended.flat_map(|(_, tries)| tries.left).collect();
        let (job, last) = (job.key, job.unfinished.is_empty());
        for (part, _) in awaited_by {
            self.set_timer(Duration::ZERO, Timer::Doubts(part));
        }
        self.effects.push(Effect::Fail { job, tasks, error, last });
    }

    /// A new policy may read other traits of a job, so even the demands are made anew.
    pub(super) fn judge_jobs_anew(&mut self) {
        let old = std::mem::take(&mut self.demands);
        for part in self.all_parts() {
            self.judge_anew(part, &old.judge(self.part(part).demand).demand);
        }
    }

    pub(super) fn judge_anew(&mut self, part: PartId, old: &Demand) {
        let mut demand =
            Demand::new(&self.jobs[&part.0].profile, old.target.clone(), old.memory, &self.policy);
        demand.shunned.clone_from(&old.shunned);
        self.part_mut(part).demand = self.join_demand(demand, part);
        self.file(part);
    }

    fn all_parts(&self) -> Vec<PartId> {
        let parts = |(&id, job): (&JobId, &ActiveJob)| (0..job.parts.len()).map(move |at| (id, at));
        self.jobs.iter().flat_map(parts).collect()
    }

    pub(super) fn note_return_of(&mut self, node: &str) {
        if self.awaited.remove(node) && self.awaited.is_empty() {
            self.end_restart();
        }
    }

    pub(super) fn end_restart(&mut self) {
        self.awaited.clear();
        let mut woken = Vec::new();
        for (&id, job) in self.jobs.iter_mut().filter(|(_, job)| job.dormant) {
            job.dormant = false;
            woken.extend((0..job.parts.len()).map(|index| (id, index)));
        }
        woken.into_iter().for_each(|part| self.file(part));
    }
}
