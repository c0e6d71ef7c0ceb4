//! Holds a job back from the core until the jobs in its `after` and `from` have succeeded.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use kernq_jobs::api::JobState;
use kernq_jobs::task::{ErrorKind, JobId, JobKey, TaskSet};
use tokio::time::sleep;

use super::Hub;
use super::jobs::{Arrival, all_tasks};
use crate::intake::{self, Refusal, Stage};
use crate::store::{self, JobRecord};

/// Between tries while the store is full or out of reach.
const PAUSE: Duration = Duration::from_secs(1);

impl Hub {
    pub(super) fn release_when_free(self: &Arc<Self>, key: JobKey, stage: Stage, tasks: TaskSet) {
        let waiting = self.change(|state, now| {
            let live = state.live(key)?;
            match stage {
                Stage::Ready(job, profile) if live.awaits.is_empty() => {
                    state.release(key, job, *profile, tasks, now);
                    None
                }
                stage => Some((live.awaits.clone(), live.ending(), stage, tasks)),
            }
        });
        let Some((awaits, cancelled, stage, tasks)) = waiting else { return };
        let hub = self.clone();
        self.spawn(async move {
            tokio::select! {
                _ = cancelled => {}
                released = hub.release_after(key, &awaits, stage, tasks) => if let Err(why) = released {
                    hub.fail(key, ErrorKind::Dependency, why);
                },
            }
        });
    }

    /// What a stored job has to wait for when it is taken up again.
    pub(super) async fn unmet(
        &self,
        job: &JobRecord,
        arrival: Arrival,
    ) -> store::Result<Vec<JobId>> {
        // A job can't be deleted while another waits for it. So where the dependent has outlived
        // it without failing, it had succeeded.
        let has_outlived =
            job.resolved && (arrival == Arrival::Restored || job.started_at.is_some());
        let mut unmet = Vec::new();
        for id in &job.about.after {
            let dependency = self.store.job(*id).await?;
            let is_met = dependency.map_or(has_outlived, |it| it.state == JobState::Succeeded);
            if !is_met || !job.resolved {
                unmet.push(*id);
            }
        }
        Ok(unmet)
    }

    /// An unfinished job that waits for this one, if there is any.
    pub fn dependent(&self, id: JobId) -> Option<JobId> {
        let state = self.state.lock();
        state.jobs.values().find(|live| live.awaits.contains(&id)).map(|live| live.key.id)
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
        if let Stage::Ready(job, profile) = stage {
            self.change(|state, now| state.release(key, job, *profile, tasks, now));
        }
        Ok(())
    }

    async fn success(&self, id: JobId) -> Result<(), String> {
        loop {
            match self.ending(id).await.map(|record| record.state) {
                Ok(JobState::Succeeded) => return Ok(()),
                Ok(JobState::Cancelled) => return Err(format!("job {id} was cancelled")),
                Ok(_) => return Err(format!("job {id} failed")),
                Err(store::Error::NoSuchJob(_)) => return Err(format!("job {id} was deleted")),
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    async fn resolve(
        self: &Arc<Self>,
        key: JobKey,
        waiting: Arc<intake::Waiting>,
    ) -> Result<(Stage, TaskSet), String> {
        let accepted = loop {
            match intake::resume(self, waiting.clone()).await {
                Ok(accepted) => break accepted,
                Err(Refusal::Store(store::Error::DiskFull | store::Error::Unavailable(_))) => {
                    sleep(PAUSE).await;
                }
                Err(refusal) => return Err(refusal.to_string()),
            }
        };
        let tasks = all_tasks(accepted.contents.tasks);
        let commit = self.store.resolve(key.id, accepted.contents, accepted.about.warnings);
        self.settle(key, commit).await.map_err(|error| error.to_string())?;
        Ok((accepted.stage, tasks))
    }
}
