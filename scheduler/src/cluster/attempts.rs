//! Keeps each attempt of a command, and passes its checkpoint on to the next.

use std::collections::BTreeMap;

use kernq_jobs::link::{Order, Results, Resumption};
use kernq_jobs::results::{Output, Record};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet, TaskState};
use kernq_store::{Attempt, Origin, Store};

/// Of one job, the tasks that have had an attempt and have not succeeded.
#[derive(Default)]
pub(super) struct Histories(BTreeMap<TaskIndex, History>);

#[derive(Default)]
struct History {
    /// When each attempt began, which tells them apart, and whether it has ended.
    attempts: Vec<(i64, bool)>,
    checkpoint: Vec<Output>,
}

impl Histories {
    pub async fn load(store: &Store, job: JobId) -> kernq_store::Result<Self> {
        let mut all = BTreeMap::<_, History>::new();
        for Attempt { number, record, .. } in store.attempts(job, 0..=TaskIndex::MAX).await? {
            let attempts = &mut all.entry(record.index).or_default().attempts;
            attempts.resize(number.saturating_sub(1) as usize, (0, true));
            attempts.push((record.started_us, record.state != TaskState::Running));
        }
        for (task, files) in store.checkpoints(job, 0..=TaskIndex::MAX).await? {
            all.entry(task).or_default().checkpoint = files;
        }
        Ok(Self(all))
    }

    /// What an agent must be told before it runs these tasks.
    pub fn orders(&self, job: JobId, tasks: &TaskSet) -> impl Iterator<Item = Order> {
        let span = tasks
            .min()
            .zip(tasks.max())
            .into_iter()
            .flat_map(|(first, last)| self.0.range(first..=last));
        span.filter(|(task, _)| tasks.contains(**task)).map(move |(&task, history)| {
            let earlier_attempts = history.attempts.len() as u32;
            Order::Resume {
                job,
                task,
                from: Resumption { earlier_attempts, checkpoint: history.checkpoint.clone() },
            }
        })
    }

    /// Stores an attempt, unless it has succeeded: then it is stored as the task's result.
    pub fn note(&mut self, store: &Store, node: &str, results: &Results, record: &Record) {
        if record.state == TaskState::Succeeded {
            return;
        }
        let (job, history) = (results.job.id, self.0.entry(record.index).or_default());
        let number = history.number_of(record);
        let has_ended = &mut history.attempts[number as usize - 1].1;
        if *has_ended {
            return;
        }
        *has_ended = record.state != TaskState::Running;
        let origin =
            Origin { node: node.into(), lane: results.lane.clone(), model: results.model.clone() };
        let mut attempt = Attempt { number, origin, record: record.clone() };
        let log = std::mem::take(&mut attempt.record.log);
        let checkpoint = attempt.record.extra.as_mut().map(|it| std::mem::take(&mut it.checkpoint));
        // The writes are in line before that of the results, whose commit the agent waits for.
        drop(store.save_attempt(job, &attempt, &log, &results.batch.payload));
        if let Some(files) = checkpoint.filter(|files| !files.is_empty()) {
            drop(store.save_checkpoint(job, record.index, &history.checkpoint, &files));
            history.checkpoint = files;
        }
    }

    /// Gives the records that are results their numbers of attempts.
    pub fn conclude(&mut self, store: &Store, results: &mut Results, counted: &TaskSet) {
        for record in results.batch.records.iter_mut().filter(|it| counted.contains(it.index)) {
            let Some(mut history) = self.0.remove(&record.index) else { continue };
            record.attempts = history.number_of(record);
            if record.state == TaskState::Succeeded && !history.checkpoint.is_empty() {
                drop(store.save_checkpoint(results.job.id, record.index, &history.checkpoint, &[]));
            }
        }
    }

    /// Keeps what a running attempt has printed, in case its node never returns.
    pub fn save_log(&self, store: &Store, job: JobId, task: TaskIndex, log: &str) {
        if let Some(History { attempts, .. }) = self.0.get(&task)
            && let Some((_, false)) = attempts.last()
        {
            drop(store.save_attempt_log(job, task, attempts.len() as u32, log));
        }
    }
}

impl History {
    fn number_of(&mut self, record: &Record) -> u32 {
        let known =
            self.attempts.iter().position(|&(started_us, _)| started_us == record.started_us);
        if known.is_none() {
            self.attempts.push((record.started_us, false));
        }
        known.map_or(self.attempts.len(), |position| position + 1) as u32
    }
}
