//! What an agent reports once it has joined. The link has checked the form of each report.

use std::time::Duration;

use jiff::Timestamp;
use kernq_jobs::api::Span;
use kernq_jobs::device::Device;
use kernq_jobs::link::{Assignment, Inventory, Results, Return};
use kernq_jobs::task::{JobKey, TaskIndex, TaskSet, TaskState};

use super::nodes::{KnownNode, Link};
use super::timeline::Entry;
use super::{Session, State};
use crate::core::Now;
use crate::metrics::Metrics;
use crate::store;

impl Session {
    /// Stores the results that count. When the future is done, all of them may be acknowledged.
    pub fn on_results(&self, results: Results) -> impl Future<Output = store::Result<()>> + use<> {
        let hub = &self.hub;
        let key = results.job;
        let commit = self.change(|state, now| {
            let counted = self.count(state, &results, now).unwrap_or_default();
            // Even when none counts, the acknowledgement waits its turn: these may be repeats of
            // results that are still on their way to the disk.
            hub.store.record(results, counted, &self.node)
        });
        let settled = commit.map(|commit| hub.settle_results(key, commit));
        async { settled.ok_or(store::Error::Closed)?.await }
    }

    /// The tasks whose results count. `None` if the job is not this agent's to report on.
    fn count(&self, state: &mut State, results: &Results, now: Now) -> Option<TaskSet> {
        let node = state.nodes.get_mut(&self.node)?;
        let link = node.link.as_mut()?;
        let id = results.job.id;
        let live = state.jobs.get(&id).filter(|live| live.agent_tokens.contains(&link.token))?;
        let counted = state.core.on_results(&self.node, results, now).tasks;
        link.logs.forget(|job, task| job == id && counted.contains(task));

        let span = measure(&self.hub.metrics, results, &counted, now.wall);
        // Else an agent could make up devices without end.
        if span.tasks > 0 && node.record.inventory.devices.iter().any(|it| it.id == span.device) {
            let busy = span.finished_at.duration_since(span.started_at).as_secs_f64();
            let labels = [("device", span.device.clone())];
            self.hub.metrics.busy_seconds.get_or_create(&labels).inc_by(busy);
            state.timeline.add(Entry { span, user: live.user.clone() });
        }
        Some(counted)
    }

    pub fn on_inventory(&self, inventory: Inventory) {
        self.change(|state, now| {
            let Some(KnownNode { record, .. }) = state.nodes.get_mut(&self.node) else { return };
            let has_changed = !is_alike(&record.inventory, &inventory);
            record.inventory = inventory;
            if has_changed {
                drop(self.hub.save_node(record));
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
        let state = &mut *self.hub.state.lock();
        if !self.is_current(state) {
            return;
        }
        let Some(node) = state.nodes.get_mut(&self.node) else { return };
        let Some(Link { token, logs, .. }) = &mut node.link else { return };
        let live = state.jobs.get(&job.id);
        if live.is_some_and(|live| live.key == job && live.agent_tokens.contains(token)) {
            logs.append(job.id, task, text, node.record.inventory.devices.len());
        }
    }

    /// A connection that has been replaced no longer speaks for its node.
    fn change<T>(&self, event: impl FnOnce(&mut State, Now) -> T) -> Option<T> {
        self.hub.change(|state, now| self.is_current(state).then(|| event(state, now)))
    }
}

/// Readings such as temperature change all the time, and concern neither the core nor the store.
fn is_alike(old: &Inventory, new: &Inventory) -> bool {
    let steady = |device: &Device| Device { usage: None, ..device.clone() };
    old.problems == new.problems
        && old.devices.iter().map(steady).eq(new.devices.iter().map(steady))
}

/// Counts a batch's outcomes, and returns the time that it held its device.
fn measure(metrics: &Metrics, results: &Results, counted: &TaskSet, now: Timestamp) -> Span {
    let (mut tasks, mut succeeded, mut failed, mut busy_ns) = (0, 0, 0, 0u64);
    for record in results.batch.records.iter().filter(|record| counted.contains(record.index)) {
        tasks += 1;
        succeeded += u64::from(record.state == TaskState::Succeeded);
        failed += u64::from(record.state == TaskState::Failed);
        busy_ns = busy_ns.saturating_add(record.timing.total_ns);
    }
    let skipped = counted.len().saturating_sub(succeeded + failed);
    for (state, tasks) in [("succeeded", succeeded), ("failed", failed), ("skipped", skipped)] {
        metrics.tasks_ended.get_or_create(&[("state", state)]).inc_by(tasks);
    }
    Span {
        device: results.lane.device.clone(),
        backend: results.lane.backend,
        job: Some(results.job.id),
        started_at: now.checked_sub(Duration::from_nanos(busy_ns)).unwrap_or(now),
        finished_at: now,
        tasks,
        failed,
    }
}
