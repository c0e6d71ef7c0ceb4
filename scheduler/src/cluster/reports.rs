//! What an agent reports once it has joined. The link has checked the form of each report.

use std::time::Duration;

use jiff::Timestamp;
use kernq_core::Now;
use kernq_jobs::api::Span;
use kernq_jobs::device::Device;
use kernq_jobs::link::{Assignment, Inventory, Results, Return};
use kernq_jobs::task::{JobKey, TaskIndex, TaskSet, TaskState};

use super::counters::Metrics;
use super::nodes::{KnownNode, Link};
use super::timeline::UserSpan;
use super::{Session, State};

impl Session {
    /// Stores the results that count. When the future is done, all of them may be acknowledged.
    ///
    /// It takes a frame's batches together: with long tasks each holds a single result.
    pub fn on_results(
        &self,
        mut batches: Vec<Results>,
    ) -> impl Future<Output = kernq_store::Result<()>> + use<> {
        let cluster = &self.cluster;
        let commits = self.change(|state, now| {
            let counted = self.count(state, &mut batches, now);
            // Even when none counts, the acknowledgement waits its turn: these may be repeats of
            // results that are still on their way to the disk.
            let record = |(results, counted): (Results, _)| {
                (results.job, cluster.store.record(results, counted, self.node.clone()))
            };
            batches.into_iter().zip(counted).map(record).collect()
        });
        let settled = commits.map(|commits| cluster.follow_results(commits));
        async { settled.ok_or(kernq_store::Error::Closed)?.await }
    }

    /// For each batch, the tasks whose results count: none, if the job is not this agent's.
    fn count(&self, state: &mut State, batches: &mut [Results], now: Now) -> Vec<TaskSet> {
        let State { core, jobs, nodes, timeline, .. } = state;
        let Some(KnownNode { record, link: Some(link) }) = nodes.get_mut(&self.node) else {
            return vec![TaskSet::new(); batches.len()];
        };
        let mut count = |results: &mut Results| {
            let id = results.job.id;
            core.on_possible_copy(&self.node, results);
            let live = jobs.get_mut(&id).filter(|live| live.agent_tokens.contains(&link.token))?;
            let records = &results.batch.records;
            link.logs.forget(|job, task| job == id && records.iter().any(|it| it.index == task));
            let store = &self.cluster.store;
            if live.key == results.job && live.job.as_ref().is_some_and(|job| job.command.is_some())
            {
                let unfinished = records.iter().filter(|it| core.is_unfinished(id, it.index));
                unfinished
                    .for_each(|record| live.histories.note(store, &self.node, results, record));
            }
            let counted = core.on_results(&self.node, results, now).tasks;
            live.histories.conclude(store, results, &counted);
            let span = measure(&self.cluster.metrics, results, &counted, now.wall);
            // Only known devices count, or an agent could make up devices without end.
            let (devices, request) = (
                &record.inventory.devices,
                live.job.as_ref().map(|job| job.request).unwrap_or_default(),
            );
            let known = results
                .lane
                .devices()
                .filter_map(|id| devices.binary_search_by(|it| it.id.cmp(id)).ok());
            for device in known.filter(|_| span.tasks > 0).map(|position| &devices[position]) {
                let share = request.part_of(device, record.node.cpus);
                let (span, slot) = (
                    Span { device: device.id.clone(), share, ..span.clone() },
                    results.lane.slot.as_ref(),
                );
                timeline.add(UserSpan::new(span, live.user.clone(), slot.map(|slot| slot.number)));
            }
            Some(counted)
        };
        batches.iter_mut().map(|results| count(results).unwrap_or_default()).collect()
    }

    pub fn on_progress(&self, mut results: Results) {
        self.change(|state, _| {
            let State { core, jobs, nodes, .. } = state;
            let (id, link) = (results.job.id, nodes.get(&self.node)?.link.as_ref()?);
            let live = jobs
                .get_mut(&id)
                .filter(|it| it.key == results.job && it.agent_tokens.contains(&link.token))?;
            let mut record =
                results.batch.records.pop().filter(|it| core.is_unfinished(id, it.index))?;
            (record.state, record.log) =
                (TaskState::Running, link.logs.text(id, record.index).into());
            live.histories.note(&self.cluster.store, &self.node, &results, &record);
            Some(())
        });
    }

    pub fn on_inventory(&self, inventory: Inventory) {
        self.change(|state, now| {
            let Some(KnownNode { record, .. }) = state.nodes.get_mut(&self.node) else { return };
            let has_changed = !is_alike(&record.inventory, &inventory);
            record.inventory = inventory;
            if has_changed {
                drop(self.cluster.save_node(record));
                state.core.on_inventory(&self.node, record.inventory.devices.clone(), now);
            }
        });
    }

    pub fn on_returned(&self, work: Assignment, why: Return) {
        self.change(|state, now| state.core.on_returned(&self.node, work, why, now));
    }

    pub fn on_leaving(&self) {
        self.change(|state, now| state.core.on_leaving(&self.node, now));
    }

    pub fn on_log(&self, job: JobKey, task: TaskIndex, text: &str) {
        let state = &mut *self.cluster.state.lock();
        if !self.is_current(state) {
            return;
        }
        let Some(node) = state.nodes.get_mut(&self.node) else { return };
        let Some(Link { token, logs, .. }) = &mut node.link else { return };
        let live = state.jobs.get(&job.id);
        if live.is_some_and(|live| live.key == job && live.agent_tokens.contains(token)) {
            logs.append(job.id, task, text, state.core.queues_of(&self.node));
        }
    }

    /// A connection that has been replaced no longer speaks for its node.
    fn change<T>(&self, event: impl FnOnce(&mut State, Now) -> T) -> Option<T> {
        self.cluster.change(|state, now| self.is_current(state).then(|| event(state, now)))
    }
}

/// Readings such as temperature change all the time, and concern neither the core nor the store.
fn is_alike(old: &Inventory, new: &Inventory) -> bool {
    let steady = |device: &Device| Device { usage: None, ..device.clone() };
    old.problems == new.problems
        && old.devices.iter().map(steady).eq(new.devices.iter().map(steady))
}

/// Counts a batch's outcomes, and returns the time that it held its device.
pub(super) fn measure(
    metrics: &Metrics,
    results: &Results,
    counted: &TaskSet,
    now: Timestamp,
) -> Span {
    let (mut tasks, mut succeeded, mut failed, mut cancelled, mut busy_ns) = (0, 0, 0, 0, 0u64);
    for record in results.batch.records.iter().filter(|record| counted.contains(record.index)) {
        tasks += 1;
        succeeded += u64::from(record.state == TaskState::Succeeded);
        failed += u64::from(record.state == TaskState::Failed);
        cancelled += u64::from(record.state == TaskState::Cancelled);
        busy_ns = busy_ns.saturating_add(record.timing.total_ns);
    }
    let skipped = counted.len().saturating_sub(succeeded + failed + cancelled);
    metrics.tasks_succeeded.inc_by(succeeded);
    metrics.tasks_failed.inc_by(failed);
    metrics.tasks_skipped.inc_by(skipped);
    Span {
        device: results.lane.device.clone(),
        backend: results.lane.backend,
        share: 1.0,
        job: Some(results.job.id),
        started_at: now.checked_sub(Duration::from_nanos(busy_ns)).unwrap_or(now),
        finished_at: now,
        tasks,
        failed,
    }
}
