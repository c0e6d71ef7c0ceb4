//! What follows a failed attempt: a result, a retry, or a run on another node.
//!
//! A failure that points at the node moves its task at once. One that may be either's is held back
//! until the node's next tasks have shown more, and `doubts` then decides.

use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::device::Backend;
use kernq_jobs::link::Results;
use kernq_jobs::results::Record;
use kernq_jobs::task::{JobId, NEEDS_NVCC, TaskSet, TaskState};

use super::Core;
use super::blame::Blame;
use crate::ids::PartId;

/// How often a task moves at no cost in `retries`, and how often if it fails too quickly to matter.
const MOVES: usize = 2;
const QUICK_MOVES: usize = 7;
const QUICK: Duration = Duration::from_secs(1);

/// The failures of a task that has no result yet.
#[derive(Default)]
pub(super) struct Tries {
    /// Those that count against `retries`.
    attempts: u32,
    /// When each began, which tells a report that is sent again from a new failure.
    started_us: Vec<i64>,
    /// The nodes that wait to hear how it ends.
    pub(super) left: Vec<(PartId, Arc<str>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sequel {
    Result,
    Retry,
    RetryElsewhere,
    /// It runs elsewhere, and this attempt doesn't count.
    Move,
    HoldBack,
}

impl Core {
    /// Gives the tasks whose failure in this batch is not their result. `held` are those that the
    /// device was answerable for.
    pub(super) fn reconsider(
        &mut self,
        node: &str,
        results: &Results,
        held: &[(PartId, TaskSet)],
    ) -> TaskSet {
        let records = &results.batch.records;
        for (part, tasks) in held {
            if records.iter().any(|it| it.state == TaskState::Succeeded && tasks.contains(it.index))
            {
                self.part_mut(*part).doubts.note_success(node);
            }
        }
        let mut open = TaskSet::new();
        for record in records.iter().filter(|record| record.state == TaskState::Failed) {
            let job = &self.jobs[&results.job.id];
            let blame = Blame::of(record);
            let is_result = match held.iter().find(|(_, tasks)| tasks.contains(record.index)) {
                _ if !job.unfinished.contains(record.index) => continue,
                Some(&(part, _)) => self.follow_failure(part, node, results, record, blame),
                // The task is somewhere else by now, and may do better there.
                None => blame == Blame::Task && job.profile.retries == 0,
            };
            if !is_result {
                open.insert(record.index);
            }
        }
        open
    }

    /// Tells whether the failure is the task's result.
    fn follow_failure(
        &mut self,
        part: PartId,
        node: &str,
        results: &Results,
        record: &Record,
        blame: Blame,
    ) -> bool {
        let tries = self.jobs[&part.0].tries.get(&record.index);
        let is_new = tries.is_none_or(|tries| !tries.started_us.contains(&record.started_us));
        let lacks_nvcc = self
            .devices
            .find(&results.lane.device)
            .is_some_and(|it| !self.devices.host(it).info.nvcc);
        if is_new && !(lacks_nvcc && self.leaves_it_to_nvcc(part, record)) {
            let (sequel, now) = (self.sequel(part, node, record, blame), self.clock.elapsed);
            let doubts = &mut self.part_mut(part).doubts;
            match sequel {
                Sequel::Result => return true,
                Sequel::HoldBack => {
                    doubts.of(node, record.index, blame).hold_back(results, record, now);
                    return false;
                }
                Sequel::Move => doubts.of(node, record.index, blame).await_task(record.index, None),
                Sequel::RetryElsewhere => {
                    doubts.of(node, record.index, blame).await_task(record.index, Some(now))
                }
                Sequel::Retry => {}
            }
            let tries = self.job_mut(part.0).tries.entry(record.index).or_default();
            tries.started_us.push(record.started_us);
            if sequel != Sequel::Move {
                tries.attempts = tries.attempts.saturating_add(record.attempts.max(1));
            }
            if sequel != Sequel::Retry {
                tries.left.push((part, node.into()));
            }
        }
        self.requeue(part, TaskSet::from([record.index]));
        false
    }

    /// Once a source has shown that it needs nvcc, only nodes that have it get the part's CUDA tasks.
    fn leaves_it_to_nvcc(&mut self, part: PartId, record: &Record) -> bool {
        if !record.error.as_ref().is_some_and(|error| error.message.ends_with(NEEDS_NVCC)) {
            return false;
        }
        let (judge, survey) = (self.demands.judge(self.part(part).demand), self.survey(self.clock));
        let is_suited = |device| {
            let (host, entry) = (&self.devices.host(device).info, &self.devices[device]);
            let runs_it = entry.in_service && entry.info.backends.contains(&Backend::Cuda);
            runs_it && judge.judge(survey.case(host, &entry.info, Backend::Cuda)).is_ok()
        };
        let is_possible = self
            .devices
            .ids()
            .into_iter()
            .any(|it| self.devices.host(it).info.nvcc && is_suited(it));
        if is_possible && !judge.demand.needs.nvcc {
            let mut demand = judge.demand.clone();
            demand.needs.nvcc = true;
            self.change_demand(part, demand);
        }
        is_possible
    }

    fn sequel(&mut self, part: PartId, node: &str, record: &Record, blame: Blame) -> Sequel {
        let (job, doubts) = (&self.jobs[&part.0], &self.part(part).doubts);
        let tries = job.tries.get(&record.index);
        let (attempts, moves) = tries.map_or((0, 0), |it| (it.attempts, it.left.len()));
        let may_retry = attempts.saturating_add(record.attempts.max(1)) <= job.profile.retries;
        let as_its_own = if may_retry { Sequel::Retry } else { Sequel::Result };
        let is_quick = Duration::from_nanos(record.timing.total_ns) < QUICK;
        if blame != Blame::Task && doubts.bars(node) {
            return Sequel::Move;
        }
        if !doubts.suspects(node, blame) || moves >= if is_quick { QUICK_MOVES } else { MOVES } {
            return as_its_own;
        }
        match blame {
            _ if !self.has_other_node(part, node) => {
                self.part_mut(part).doubts.note_dead_end(node, record.index, blame);
                as_its_own
            }
            Blame::Node(_) => Sequel::Move,
            _ if may_retry && doubts.trusts(node) => {
                self.part_mut(part).doubts.of(node, record.index, blame);
                Sequel::Retry
            }
            _ if may_retry => Sequel::RetryElsewhere,
            _ => Sequel::HoldBack,
        }
    }

    /// Whether a node that is not in doubt could run the part's tasks now.
    fn has_other_node(&self, part: PartId, than: &str) -> bool {
        let (judge, survey) = (self.demands.judge(self.part(part).demand), self.survey(self.clock));
        let doubts = &self.part(part).doubts;
        let is_aimed = judge.demand.target.as_ref().is_some_and(|target| target.device.is_some());
        !is_aimed
            && self.devices.iter().any(|(device, entry)| {
                let host = self.devices.host(device);
                let admits = |&to| judge.judge(survey.case(&host.info, &entry.info, to)).is_ok();
                entry.in_service
                    && *host.name != *than
                    && !doubts.shuns(&host.name)
                    && entry.info.backends.iter().any(admits)
            })
    }

    /// Adds their earlier attempts to the records of `tasks`, which are results, and tells the nodes
    /// that they left how they ended. Gives the parts whose doubts that bears on.
    pub(super) fn close_tries(
        &mut self,
        id: JobId,
        node: &str,
        records: &mut [Record],
        tasks: &TaskSet,
    ) -> Vec<PartId> {
        let (job, mut parts) = (self.job_mut(id), Vec::new());
        for record in records.iter_mut().filter(|record| tasks.contains(record.index)) {
            let Some(tries) = job.tries.remove(&record.index) else { continue };
            record.attempts = record.attempts.saturating_add(tries.attempts);
            for (part, left) in tries.left {
                if *left != *node {
                    job.parts[part.1].doubts.note_outcome(&left, record.state);
                }
                parts.push(part);
            }
        }
        parts
    }
}
