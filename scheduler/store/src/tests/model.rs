//! Random histories of one job, against a plain list of its tasks' states.

use fastrand::Rng;
use futures_util::future::try_join_all;
use kernq_jobs::api::{JobState, TaskCounts};
use kernq_jobs::task::TaskState::{self, Cancelled, Failed, Pending, Skipped, Succeeded};
use kernq_jobs::task::{JobKey, TaskIndex, TaskSet};

use super::rig::{Rig, crash, ended};
use crate::{Commit, Outcome, TaskFilter};

on_both_engines!(the_store_agrees_with_the_model);

struct Model {
    job: JobKey,
    tasks: Vec<TaskState>,
}

impl Model {
    fn with(&self, state: TaskState) -> impl Iterator<Item = TaskIndex> {
        (0..).zip(&self.tasks).filter(move |(_, it)| **it == state).map(|(index, _)| index)
    }

    fn has_ended(&self) -> bool {
        !self.tasks.contains(&Pending)
    }

    /// The first result of the current generation wins.
    fn end(&mut self, job: JobKey, tasks: impl IntoIterator<Item = (TaskIndex, TaskState)>) {
        for (index, state) in tasks.into_iter().filter(|_| job == self.job) {
            if let Some(task @ Pending) = self.tasks.get_mut(index as usize) {
                *task = state;
            }
        }
    }

    /// Makes one write, which may be late, a repeat or out of range.
    fn write(&mut self, rig: &Rig, rng: &mut Rng) -> Commit<Outcome> {
        let generation = self.job.generation.saturating_sub(u32::from(rng.u8(..8) == 0));
        let (job, first) = (JobKey { generation, ..self.job }, rng.u32(..self.tasks.len() as u32));
        let tasks = TaskSet::from_iter((first..first + rng.u32(1..1200)).step_by(rng.usize(1..4)));
        match rng.u8(..16) {
            0 => {
                self.end(self.job, (0..self.tasks.len() as u32).map(|task| (task, Cancelled)));
                rig.cancel(job.id)
            }
            1 => {
                self.end(job, (0..self.tasks.len() as u32).map(|task| (task, Failed)));
                rig.fail(job, None, crash())
            }
            2 | 3 => {
                self.end(job, tasks.iter().map(|task| (task, Failed)));
                rig.fail(job, Some(tasks), crash())
            }
            _ => {
                let state = |task| (task, [Succeeded, Succeeded, Failed, Skipped][rng.usize(..4)]);
                let states = Vec::from_iter(tasks.iter().map(state));
                let (filtered, ran): (Vec<_>, Vec<_>) =
                    states.iter().partition(|(task, state)| *state == Skipped && task % 2 == 0);
                let mut results = ended(job, ran, [4, 256][rng.usize(..2)]);
                results.batch.filtered = filtered.iter().map(|(task, _)| task).collect();
                self.end(job, states);
                rig.report(results)
            }
        }
    }

    async fn retry(&mut self, rig: &Rig) {
        let again = TaskSet::from_iter(self.with(Failed).chain(self.with(Cancelled)));
        let retried = rig.retry(self.job.id).await;
        if !self.has_ended() || again.is_empty() {
            return assert!(retried.is_err());
        }
        assert_eq!(retried.unwrap().remaining, again);
        self.job.generation += 1;
        again.iter().for_each(|task| self.tasks[task as usize] = Pending);
    }

    async fn check(&self, rig: &Rig, rng: &mut Rng) {
        let count = |state| self.with(state).count() as u64;
        let job = rig.job(self.job.id).await.unwrap().unwrap();
        let counts = TaskCounts {
            total: self.tasks.len() as u64,
            pending: count(Pending),
            running: 0,
            succeeded: count(Succeeded),
            failed: count(Failed),
            cancelled: count(Cancelled),
            skipped: count(Skipped),
        };
        assert_eq!((job.key(), job.tasks), (self.job, counts));
        assert_eq!(job.state.has_ended(), self.has_ended());
        assert_eq!(job.state == JobState::Cancelled, counts.cancelled > 0);
        assert!(rig.states(job.id).await == self.tasks);

        let from = rng.u32(..self.tasks.len() as u32);
        let state = [Pending, Succeeded, Failed, Cancelled, Skipped][rng.usize(..5)];
        let filter = TaskFilter { from, state: Some(state), ..TaskFilter::default() };
        let listed = rig.list(job.id, filter).await;
        assert!(listed.iter().map(|task| task.index).eq(self.with(state).filter(|it| *it >= from)));
        assert!(listed.iter().all(|task| task.error == (state == Failed).then(crash)));
    }
}

async fn the_store_agrees_with_the_model(rig: &mut Rig) {
    for seed in 0..12 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let total = [1, 7, 1024, 3300][seed as usize % 4];
        let mut model = Model { job: rig.job_of(total as u64).await, tasks: vec![Pending; total] };
        for _ in 0..10 {
            let had_ended = model.has_ended();
            let writes = Vec::from_iter((0..rng.u8(1..5)).map(|_| model.write(rig, &mut rng)));
            let outcomes = try_join_all(writes).await.unwrap();
            let endings = outcomes.iter().filter(|it| matches!(it, Outcome::Ended(_))).count();
            assert_eq!(endings, usize::from(model.has_ended() && !had_ended));
            if rng.u8(..6) == 0 {
                rig.restart().await;
            }
            model.check(rig, &mut rng).await;
            if rng.bool() {
                model.retry(rig).await;
            }
        }
        assert_eq!(rig.check_outputs(model.job.id).await, Ok(model.with(Succeeded).count()));
    }
}
