//! The routes that change a job that has not ended.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use kernq_jobs::api::{JobStatus, JobUpdate, Role};
use kernq_jobs::task::JobId;
use kernq_store::{Amendment, JobRecord};

use super::access::Caller;
use super::body;
use super::extract::Path;
use super::jobs::brief;
use super::refusal::{Refused, Result};
use crate::cluster::StoredJob;

/// Let a job start no more tasks
#[utoipa::path(
    post, path = "/v1/jobs/{id}/hold", tag = "jobs",
    security(("token" = ["admin", "user"])),
    params(("id" = u64, Path)),
    responses((status = 200, description = "The job", body = JobStatus)),
)]
pub async fn hold_job(caller: Caller, Path(id): Path<JobId>) -> Result<Json<JobStatus>> {
    amend(
        &caller,
        &*caller.job(id).await?,
        "held",
        Amendment { is_held: Some(true), ..Amendment::default() },
    )
    .await
}

/// Let a job that is held go on
#[utoipa::path(
    post, path = "/v1/jobs/{id}/release", tag = "jobs",
    security(("token" = ["admin", "user"])),
    params(("id" = u64, Path)),
    responses((status = 200, description = "The job", body = JobStatus)),
)]
pub async fn release_job(caller: Caller, Path(id): Path<JobId>) -> Result<Json<JobStatus>> {
    amend(
        &caller,
        &*caller.job(id).await?,
        "released",
        Amendment { is_held: Some(false), ..Amendment::default() },
    )
    .await
}

/// Change a job's priority, queue or timeout
#[utoipa::path(
    patch, path = "/v1/jobs/{id}", tag = "jobs",
    security(("token" = ["admin", "user"])),
    params(("id" = u64, Path)),
    request_body = JobUpdate,
    responses((status = 200, description = "The job", body = JobStatus)),
)]
pub async fn update_job(
    caller: Caller,
    Path(id): Path<JobId>,
    body: Body,
) -> Result<Json<JobStatus>> {
    let record = caller.job(id).await?;
    let JobUpdate { priority, queue, timeout, first } = body::json(body).await?;
    if first.is_some() && caller.token.role != Role::Admin {
        return Err(Refused::new(StatusCode::FORBIDDEN, "only an admin can put a job first"));
    }
    let timeout = match (&queue, timeout.map(|period| period.0)) {
        (None, None) => None,
        (_, Some(Duration::ZERO)) => {
            return Err(Refused::bad_request("no task can run in no time"));
        }
        (queue, asked) => Some(
            admit(&caller, &record, queue.as_ref().unwrap_or(&record.about.queue), asked).await?,
        ),
    };
    amend(
        &caller,
        &record,
        "changed",
        Amendment { queue, priority, timeout, is_held: None, goes_first: first },
    )
    .await
}

/// Gives the job's timeout in that queue: the one asked for, or else its own within the queue's limit.
async fn admit(
    caller: &Caller,
    record: &JobRecord,
    queue: &str,
    asked: Option<Duration>,
) -> Result<Duration> {
    let (own, request) = match caller.cluster.store.body(record.id).await?.decode()? {
        StoredJob::Waiting(waiting) => (waiting.timeout, waiting.submission.outline().request),
        StoredJob::Ready { job, .. } => (job.timeout(), job.request),
    };
    let policy = caller.cluster.policy();
    let allowed = policy
        .admit_devices(queue, &request)
        .and_then(|()| policy.admit(queue, &record.about.user, asked, true));
    let allowed = allowed.map_err(|fault| Refused::conflict(fault.message))?;
    Ok(asked.unwrap_or(allowed.min(record.about.timeout.unwrap_or(own))))
}

async fn amend(
    caller: &Caller,
    record: &JobRecord,
    verb: &str,
    amendment: Amendment,
) -> Result<Json<JobStatus>> {
    if record.state.has_ended() {
        return Err(Refused::conflict(format!("job {} has ended", record.id)));
    }
    caller.cluster.amend(record.key(), amendment).await?;
    caller.audit_job(verb, record);
    Ok(Json(brief(caller, &*caller.job(record.id).await?)))
}
