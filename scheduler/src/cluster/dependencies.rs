//! Holds a job back from the core until the jobs in its `after` and `from` have succeeded.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use kernq_core::Workload;
use kernq_jobs::api::JobState;
use kernq_jobs::task::{ErrorKind, JobId, JobKey, TaskSet};
use tokio::time::sleep;

use super::jobs::LiveJob;
use super::stored::Waiting;
use super::{Cluster, Refusal, Stage};

/// Between tries while the store is full or out of reach.
const PAUSE: Duration = Duration::from_secs(1);

impl Cluster {
    pub(super) fn release_when_free(self: &Arc<Self>, key: JobKey, stage: Stage, tasks: TaskSet) {
        let Some(awaits) = self.state.lock().live(key).map(|live| live.awaits.clone()) else {
            return;
        };
        if awaits.is_empty() && matches!(stage, Stage::Ready(..)) {
            return self.release(key, stage, tasks);
        }
        let Some(cancelled) = self.state.lock().live(key).map(LiveJob::ending) else { return };
        let cluster = self.clone();
        self.spawn(async move {
            tokio::select! {
                _ = cancelled => {}
                released = cluster.release_after(key, &awaits, stage, tasks) => if let Err(why) = released {
                    cluster.fail(key, ErrorKind::Dependency, why);
                },
            }
        });
    }

    async fn release_after(
        self: &Arc<Self>,
        key: JobKey,
        awaits: &[JobId],
        stage: Stage,
        tasks: TaskSet,
    ) -> Result<(), String> {
        try_join_all(awaits.iter().map(|id| self.success(*id))).await?;
        let (stage, tasks) = match stage {
            // Boxed, so that the many jobs that merely wait stay small.
            Stage::Waiting(waiting) => Box::pin(self.resolve(key, waiting)).await?,
            ready => (ready, tasks),
        };
        self.release(key, stage, tasks);
        Ok(())
    }

    fn release(self: &Arc<Self>, key: JobKey, stage: Stage, mut tasks: TaskSet) {
        let Stage::Ready(job, profile) = stage else { return };
        if let Some(trials) = job.trials() {
            tasks &= TaskSet::from_iter(trials.news(&mut 0).iter().map(|trial| trial.task));
        }
        let workload = Workload::new(*profile, tasks);
        self.change(|state, now| state.release(key, job.clone(), workload, now));
        if job.search.is_some() {
            self.start_search(key, job);
        }
    }

    async fn success(&self, id: JobId) -> Result<(), String> {
        loop {
            match self.ending(id).await.map(|record| record.state) {
                Ok(JobState::Succeeded) => return Ok(()),
                Ok(JobState::Cancelled) => return Err(format!("job {id} was cancelled")),
                Ok(_) => return Err(format!("job {id} failed")),
                Err(kernq_store::Error::NoSuchJob(_)) => {
                    return Err(format!("job {id} was deleted"));
                }
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    async fn resolve(
        self: &Arc<Self>,
        key: JobKey,
        waiting: Arc<Waiting>,
    ) -> Result<(Stage, TaskSet), String> {
        let accepted = loop {
            match (self.resolver)(self.clone(), waiting.clone()).await {
                Ok(accepted) => break accepted,
                Err(Refusal::Store(
                    kernq_store::Error::DiskFull | kernq_store::Error::Unavailable(_),
                )) => {
                    sleep(PAUSE).await;
                }
                Err(refusal) => return Err(refusal.to_string()),
            }
        };
        let tasks = accepted.contents.to_run();
        self.metrics.tasks_skipped.inc_by(accepted.contents.left_out.len());
        let commit = self.store.resolve(key.id, accepted.contents, accepted.about.warnings);
        self.follow_commit(key, commit).await.map_err(|error| error.to_string())?;
        Ok((accepted.stage, tasks))
    }
}
