//! Runs a job's searches: reads their results, and has the next points stored and then placed.
//!
//! A trial is on disk before any device hears of it, so a restart repeats none.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kernq_jobs::job::Job;
use kernq_jobs::plan::Plan;
use kernq_jobs::search::{Outcome, Searches};
use kernq_jobs::task::{ErrorKind, JobKey, TaskSet, TaskState};
use kernq_store::{Error, Result, StoredTask, TaskFilter};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Cluster;

/// Between looks at the fleet and the clock, and between tries while the store is out of reach.
const PAUSE: Duration = Duration::from_secs(1);

impl Cluster {
    /// The job must be with the core, with those of its tasks that have a point.
    pub(super) fn start_search(self: &Arc<Self>, key: JobKey, job: Arc<Job>) {
        let live =
            self.state.lock().live(key).map(|live| (live.ending(), live.has_advanced.clone()));
        let Some((ending, has_advanced)) = live else { return };
        let cluster = self.clone();
        self.spawn(async move {
            let search = async {
                while let Err(error) = cluster.search(key, &job, &has_advanced).await {
                    match error {
                        Error::Unavailable(_) => sleep(PAUSE).await,
                        Error::Deposed | Error::Closed => return,
                        _ => {
                            return cluster.fail(
                                key,
                                ErrorKind::Lost,
                                format!("the search can't go on: {error}"),
                            );
                        }
                    }
                }
            };
            tokio::select! { biased; _ = ending => {} () = search => {} }
        });
    }

    async fn search(self: &Arc<Self>, key: JobKey, job: &Job, has_advanced: &Notify) -> Result<()> {
        let (Some(search), Ok(plan)) = (&job.search, Plan::new(job)) else { return Ok(()) };
        let mut searches = Searches::new(search, plan);
        loop {
            let is_hopeless = self.read_outcomes(key, &mut searches).await?;
            let elapsed = self.store.active(key.id).and_then(|it| it.elapsed(Timestamp::now()));
            let is_late = search.time.zip(elapsed).is_some_and(|(limit, elapsed)| elapsed >= limit);
            if searches.are_spent() && !searches.have_trials() {
                self.fail(
                    key,
                    ErrorKind::Limit,
                    "the search has found no point that `where` allows".into(),
                );
                return Ok(());
            }
            if is_hopeless || is_late || searches.are_spent() {
                return self
                    .follow_commit(key, self.store.close_search(key, searches.unused()))
                    .await;
            }
            let appetites = self.ask(|core, _| {
                Vec::from_iter((0..searches.targets()).map(|it| core.appetite(key.id, it)))
            });
            let trials;
            (trials, searches) =
                spawn_blocking(move || (searches.propose(&appetites), searches)).await?;
            if !trials.is_empty() {
                self.store.add_trials(key.id, &trials).await?;
                let tasks = TaskSet::from_iter(trials.iter().map(|trial| trial.task));
                search.trials.add(trials);
                self.change(|state, _| state.core.on_grown(key, &tasks));
            } else if !searches.are_spent() {
                drop(timeout(PAUSE, has_advanced.notified()).await);
            }
        }
    }

    /// Tells whether a trial has found no device, as the next ones then wouldn't.
    async fn read_outcomes(&self, key: JobKey, searches: &mut Searches) -> Result<bool> {
        let (Some(from), Some(last)) = (searches.pending().min(), searches.pending().max()) else {
            return Ok(false);
        };
        let mut reader =
            self.store.tasks(key.id, TaskFilter { from, ..TaskFilter::default() }).await?;
        let mut is_hopeless = false;
        while let Some(task) = reader.next().await?.filter(|task| task.index <= last) {
            is_hopeless |= task.error.as_ref().is_some_and(|it| it.kind == ErrorKind::Unplaceable);
            searches.note(task.index, outcome(&task));
        }
        Ok(is_hopeless)
    }
}

fn outcome(task: &StoredTask) -> Outcome {
    let objective = task.run.as_ref().and_then(|run| run.findings.as_ref()?.objective);
    match (task.state, objective) {
        (TaskState::Pending | TaskState::Running, _) => Outcome::Pending,
        (TaskState::Succeeded, Some(objective)) => Outcome::Cost(objective),
        _ => Outcome::Failed,
    }
}
