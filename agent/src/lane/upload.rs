//! Sends big outputs up as blobs, ahead of the results that refer to them and off the lane's time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kernq_jobs::link::Results;
use kernq_jobs::task::{ErrorKind, JobId, TaskError, TaskIndex, TaskState};
use reqwest::StatusCode;

use super::services::Services;
use crate::cache::journal::{Entry, Spooled};
use crate::client::{Backoff, RequestError};
use crate::state::UploadId;

/// A scheduler that has just started knows of no assignment until the agent has joined it again.
const DENIALS: u32 = 12;

const LOOK_FOR_CANCEL: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the scheduler no longer expects the task from this node")]
    Disowned,
    #[error("{1}")]
    Task(TaskIndex, TaskError),
}

/// Sends the results that an earlier process could not deliver.
pub fn resend_journal(services: &Arc<Services>) {
    for Entry { folder, store, results, files } in services.journal.entries() {
        let id = services.state.lock().restore(store, &results, folder);
        services.runtime.spawn(upload(services.clone(), id, results, files));
    }
}

pub async fn upload(
    services: Arc<Services>,
    id: UploadId,
    mut results: Results,
    files: Vec<Spooled>,
) {
    let job = results.job.id;
    let sending = stream::iter(files).then(|file| send(&services, job, file)).collect::<Vec<_>>();
    let cancelled = async {
        while services.state.lock().is_uploading(id) {
            tokio::time::sleep(LOOK_FOR_CANCEL).await;
        }
    };
    let outcomes = tokio::select! {
        outcomes = sending => outcomes,
        () = cancelled => return,
    };
    for failure in outcomes.into_iter().filter_map(Result::err) {
        let Failure::Task(task, error) = failure else {
            return services.state.lock().end_upload(id, None);
        };
        if let Some(record) = results.batch.records.iter_mut().find(|it| it.index == task) {
            (record.state, record.error) = (TaskState::Failed, Some(error));
            record.outputs.clear();
            record.extra = None;
        }
    }
    services.state.lock().end_upload(id, Some(results));
}

pub async fn send(services: &Services, job: JobId, spooled: Spooled) -> Result<(), Failure> {
    let failed = |kind, why: String| {
        Failure::Task(spooled.task, TaskError::new(kind, format!("an output was not saved: {why}")))
    };
    if let Some(neighbour) = services.client.neighbour.as_ref().filter(|_| !spooled.is_checkpoint)
        && neighbour.adopt(job, &spooled.file, spooled.digest).await
    {
        return Ok(());
    }
    let (mut backoff, mut denials) = (Backoff::default(), 0);
    loop {
        let _permit = services.client.uploads.acquire().await;
        let file = tokio::fs::File::open(&spooled.file).await;
        let file = file.map_err(|error| failed(ErrorKind::Crash, error.to_string()))?;
        match services
            .client
            .put_blob(
                spooled.digest,
                job,
                spooled.is_checkpoint.then_some(spooled.task),
                file,
                spooled.bytes,
            )
            .await
        {
            Ok(()) => return Ok(()),
            Err(RequestError::Refused { status: StatusCode::PAYLOAD_TOO_LARGE, detail }) => {
                return Err(failed(ErrorKind::Limit, detail));
            }
            Err(RequestError::Refused { status: StatusCode::UNPROCESSABLE_ENTITY, detail }) => {
                return Err(failed(ErrorKind::Crash, detail));
            }
            Err(error @ RequestError::Refused { .. }) if denials == DENIALS => {
                tracing::warn!("giving up on an output of job {job}: {error}");
                return Err(Failure::Disowned);
            }
            Err(RequestError::Refused { .. }) => denials += 1,
            Err(error) => tracing::debug!("an upload for job {job} must wait: {error}"),
        }
        backoff.pause().await;
    }
}
