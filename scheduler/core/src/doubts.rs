//! Which nodes a job's failures speak against.
//!
//! A node in doubt gets no more of the job while another node could run it. If its failed tasks
//! then succeed elsewhere it is barred, and if they fail there too it is cleared. A job that fails
//! wherever it goes casts doubt on no node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::link::Results;
use kernq_jobs::results::{Batch, Record};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet, TaskState};

use super::blame::Blame;
use super::verdict::{Demand, Shun, Shunned};
use super::{Core, Effect, Timer};
use crate::ids::PartId;

/// So many like outcomes settle a question.
const ENOUGH: u32 = 3;

/// How long a failure that may be the task's own waits for news from other tasks.
const PATIENCE: Duration = Duration::from_secs(20);

/// So many ended jobs are remembered for the nodes that they barred.
const PAST_JOBS: usize = 1024;

/// Of one part of a job.
#[derive(Default)]
pub(super) struct Doubts {
    succeeded_on: BTreeSet<Arc<str>>,
    by_node: BTreeMap<Arc<str>, Doubt>,
    /// Failures for which no other node was left to try.
    dead_ends: u32,
}

pub(super) struct Doubt {
    /// For the node's latest failure.
    blame: Blame,
    /// The tasks that have failed here since its last success. One task's retries make no streak.
    streak: TaskSet,
    /// Failures that are not yet known to be results, each in a batch of its own.
    held_back: Vec<Results>,
    held_until: Duration,
    /// The tasks that failed here and are being tried elsewhere.
    moved: TaskSet,
    /// Where they are only retries, the node doesn't wait for them past this time.
    moved_until: Option<Duration>,
    /// How far its failed tasks have done better elsewhere, and how many have not.
    strikes: u32,
    excuses: u32,
}

/// What the rest of a part is doing, for one node.
#[derive(Clone, Copy)]
struct Prospects {
    has_more_here: bool,
    runs_elsewhere: bool,
}

enum Ruling {
    Wait,
    Move,
    Release,
    /// No other node has found time for the job, so the failures must stand for all.
    GiveUp,
}

impl Doubts {
    /// Notes a failure on the node.
    pub(super) fn of(&mut self, node: &str, task: TaskIndex, blame: Blame) -> &mut Doubt {
        let doubt = self.by_node.entry(node.into()).or_insert_with(|| Doubt::new(blame));
        doubt.blame = blame;
        doubt.streak.insert(task);
        doubt
    }

    pub(super) fn note_success(&mut self, node: &str) {
        if self.succeeded_on.is_empty() {
            // What passed for the job's own fault is open to question again.
            self.by_node.values_mut().for_each(|doubt| doubt.excuses = 0);
        }
        if let Some(doubt) = self.by_node.get_mut(node) {
            doubt.streak.clear();
            if matches!(doubt.blame, Blame::Either(_)) && !doubt.is_barred() {
                doubt.strikes = 0;
            }
        }
        if !self.succeeded_on.contains(node) {
            self.succeeded_on.insert(node.into());
        }
    }

    pub(super) fn note_dead_end(&mut self, node: &str, task: TaskIndex, blame: Blame) {
        self.dead_ends = self.dead_ends.saturating_add(1);
        self.of(node, task, blame).excuses += 1;
    }

    /// A task that failed on `node` has ended on another.
    pub(super) fn note_outcome(&mut self, node: &str, state: TaskState) {
        let Some(doubt) = self.by_node.get_mut(node) else { return };
        let is_plain = matches!(doubt.blame, Blame::Node(_)) && !self.succeeded_on.contains(node);
        match state {
            TaskState::Succeeded if is_plain => doubt.strikes = ENOUGH,
            TaskState::Succeeded => doubt.strikes = doubt.strikes.saturating_add(1),
            _ => doubt.excuses = doubt.excuses.saturating_add(1),
        }
    }

    /// Whether such a failure on this node is worth a second look.
    pub(super) fn suspects(&self, node: &str, blame: Blame) -> bool {
        let is_cleared = self.by_node.get(node).is_some_and(|doubt| doubt.excuses >= ENOUGH);
        blame != Blame::Task && !is_cleared && !self.fails_everywhere()
    }

    /// Whether tasks have succeeded on the node, and one more failure would not make a streak.
    pub(super) fn trusts(&self, node: &str) -> bool {
        let failures = self.by_node.get(node).map_or(0, |doubt| doubt.streak.len());
        self.succeeded_on.contains(node) && failures + 1 < ENOUGH.into()
    }

    pub(super) fn bars(&self, node: &str) -> bool {
        self.by_node.get(node).is_some_and(Doubt::is_barred)
    }

    pub(super) fn shuns(&self, node: &str) -> bool {
        self.by_node.get(node).is_some_and(Doubt::is_shunned)
    }

    pub(super) fn held_back(&self) -> u64 {
        self.by_node.values().map(Doubt::held_back).sum()
    }

    fn fails_everywhere(&self) -> bool {
        self.dead_ends >= ENOUGH && self.succeeded_on.is_empty()
    }

    fn shunned(&self) -> Shunned {
        let shunned = self.by_node.iter().filter(|(_, doubt)| doubt.is_shunned());
        let shun =
            |doubt: &Doubt| Shun { is_barred: doubt.is_barred(), cause: doubt.blame.cause() };
        shunned.map(|(node, doubt)| (node.clone(), shun(doubt))).collect()
    }

    /// Decides about the failures that are held back of a node.
    fn rule(&self, node: &str, prospects: Prospects, now: Duration) -> Ruling {
        let Prospects { has_more_here, runs_elsewhere } = prospects;
        let doubt = &self.by_node[node];
        let is_a_streak = doubt.streak.len() >= ENOUGH.into();
        if self.succeeded_on.contains(node) {
            // It may have gone bad since, which only a streak can show.
            let may_become_one =
                !doubt.streak.is_empty() && has_more_here && now < doubt.held_until;
            match is_a_streak {
                true if runs_elsewhere && self.succeeded_on.len() > 1 => Ruling::Move,
                false if may_become_one => Ruling::Wait,
                _ => Ruling::Release,
            }
        } else if self.fails_everywhere() {
            Ruling::Release
        } else if !self.succeeded_on.is_empty() && (is_a_streak || !has_more_here) {
            Ruling::Move
        } else if is_a_streak && runs_elsewhere {
            Ruling::Wait
        } else if is_a_streak && now >= doubt.held_until {
            Ruling::GiveUp
        } else if now >= doubt.held_until || !(has_more_here || runs_elsewhere) {
            Ruling::Release
        } else {
            Ruling::Wait
        }
    }
}

impl Doubt {
    fn new(blame: Blame) -> Self {
        let (held_back, held_until, moved, moved_until) = Default::default();
        Self {
            blame,
            held_back,
            held_until,
            moved,
            moved_until,
            streak: TaskSet::new(),
            strikes: 0,
            excuses: 0,
        }
    }

    pub(super) fn hold_back(&mut self, results: &Results, record: &Record, now: Duration) {
        let Results { sequence, job, lane, model, batch } = results;
        let (records, payload) = (vec![record.clone()], batch.payload.clone());
        let (lane, model, batch) =
            (lane.clone(), model.clone(), Batch { records, payload, ..Batch::default() });
        self.held_back.push(Results { sequence: *sequence, job: *job, lane, model, batch });
        // The node's next task may take as long to fail.
        let took = Duration::from_nanos(record.timing.total_ns);
        self.held_until = now + 2 * took + PATIENCE;
    }

    /// With `since`, the task is a retry, which is not worth keeping the node idle for.
    pub(super) fn await_task(&mut self, task: TaskIndex, since: Option<Duration>) {
        let only_retries = self.moved.is_empty() || self.moved_until.is_some();
        self.moved_until = since.filter(|_| only_retries).map(|since| since + PATIENCE);
        self.moved.insert(task);
    }

    fn held_back(&self) -> u64 {
        self.held_back.len() as u64
    }

    fn is_barred(&self) -> bool {
        self.strikes >= ENOUGH
    }

    fn is_shunned(&self) -> bool {
        self.is_barred() || !self.moved.is_empty() || self.held_back() >= u64::from(ENOUGH)
    }

    /// When it must be weighed again, even if nothing happens.
    fn due(&self, now: Duration) -> Option<Duration> {
        let held = if self.held_until > now { self.held_until } else { now + PATIENCE };
        let held = (!self.held_back.is_empty()).then_some(held);
        held.into_iter().chain(self.moved_until.filter(|_| !self.moved.is_empty())).min()
    }
}

impl Core {
    /// Draws the conclusions from what is known of the part's failures by now.
    pub(super) fn weigh_doubts(&mut self, part: PartId) {
        let now = self.clock.elapsed;
        let Some(job) = self.jobs.get_mut(&part.0) else { return };
        let doubts = job.parts.get_mut(part.1).map(|part| &mut part.doubts);
        let Some(doubts) = doubts.filter(|doubts| !doubts.by_node.is_empty()) else { return };
        let (fails_everywhere, mut holding) = (doubts.fails_everywhere(), Vec::new());
        for (node, doubt) in &mut doubts.by_node {
            doubt.moved &= &job.unfinished;
            if fails_everywhere || doubt.moved_until.is_some_and(|until| now >= until) {
                doubt.moved.clear();
            }
            holding.extend((!doubt.held_back.is_empty()).then(|| node.clone()));
        }
        for node in holding {
            match self.part(part).doubts.rule(&node, self.prospects(part, &node), now) {
                Ruling::Wait => {}
                Ruling::Move => self.move_held_back(part, &node),
                Ruling::Release => self.release_held_back(part, &node),
                Ruling::GiveUp => {
                    self.part_mut(part).doubts.dead_ends = ENOUGH;
                    self.release_held_back(part, &node);
                }
            }
        }
        let doubts = &self.part(part).doubts;
        let due = doubts.by_node.values().filter_map(|doubt| doubt.due(now)).min();
        self.shun(part, doubts.shunned());
        self.timers.extend(due.map(|due| (due, Timer::Doubts(part))));
    }

    fn prospects(&self, part: PartId, node: &str) -> Prospects {
        let holds_it =
            |device: &&usize| self.devices[**device].assignments.iter().any(|h| h.part == part);
        let holders = self.jobs[&part.0].holders.keys().filter(holds_it);
        let are_here: BTreeSet<_> = holders.map(|&d| *self.devices.host(d).name == *node).collect();
        let has_pending = !self.part(part).pending.is_empty();
        Prospects {
            has_more_here: are_here.contains(&true) || has_pending,
            runs_elsewhere: are_here.contains(&false),
        }
    }

    fn take_held_back(&mut self, part: PartId, node: &str) -> Vec<Results> {
        let doubt = self.part_mut(part).doubts.by_node.get_mut(node);
        doubt.map(|doubt| std::mem::take(&mut doubt.held_back)).unwrap_or_default()
    }

    fn move_held_back(&mut self, part: PartId, node: &Arc<str>) {
        for results in self.take_held_back(part, node) {
            let job = self.job_mut(part.0);
            let tasks = results.batch.tasks() & &job.unfinished;
            for task in &tasks {
                job.tries.entry(task).or_default().left.push((part, node.clone()));
                let doubt = job.parts[part.1].doubts.by_node.get_mut(node);
                doubt.into_iter().for_each(|doubt| doubt.await_task(task, None));
            }
            self.requeue(part, tasks);
        }
    }

    fn release_held_back(&mut self, part: PartId, node: &Arc<str>) {
        for mut results in self.take_held_back(part, node) {
            let job = self.job_mut(part.0);
            let tasks = results.batch.tasks() & &job.unfinished;
            job.unfinished -= &tasks;
            self.close_tries(part.0, node, &mut results.batch.records, &tasks);
            // Other nodes may have been waiting for these.
            self.set_timer(Duration::ZERO, Timer::Doubts(part));
            let (node, results) = (node.clone(), Box::new(results));
            self.effects.push(Effect::Record { node, results, tasks });
        }
    }

    /// The job is about to be cancelled, so its failures are results after all.
    pub fn release_failures(&mut self, id: JobId) {
        for part in (0..self.jobs.get(&id).map_or(0, |job| job.parts.len())).map(|at| (id, at)) {
            for node in self.part(part).doubts.by_node.keys().cloned().collect::<Vec<_>>() {
                self.release_held_back(part, &node);
            }
        }
    }

    /// The node's agent was started anew, which is how a node is mended.
    pub(super) fn pardon(&mut self, node: &str) {
        for part in self.demands.shunning(node) {
            self.part_mut(part).doubts.by_node.entry(node.into()).and_modify(|it| it.strikes = 0);
            self.weigh_doubts(part);
        }
    }

    fn shun(&mut self, part: PartId, shunned: Shunned) {
        let demand = &self.demands.judge(self.part(part).demand).demand;
        if demand.shunned != shunned {
            self.change_demand(part, Demand { shunned, ..demand.clone() });
        }
    }

    pub(super) fn change_demand(&mut self, part: PartId, demand: Demand) {
        let old = self.part(part).demand;
        self.part_mut(part).demand = self.join_demand(demand, part);
        self.demands.leave(old, part);
        self.file(part);
        self.assignments_in_doubt = true;
    }

    /// Keeps the nodes that a job has barred, for `explain` to name after its end.
    pub(super) fn remember_bars(&mut self, id: JobId) {
        let shunned = self.jobs[&id].parts.iter().flat_map(|part| part.doubts.shunned());
        let barred: Shunned = shunned.filter(|(_, shun)| shun.is_barred).collect();
        self.past_bars.remove(&id);
        if !barred.is_empty() {
            if self.past_bars.len() >= PAST_JOBS {
                self.past_bars.pop_first();
            }
            self.past_bars.insert(id, barred);
        }
    }
}
