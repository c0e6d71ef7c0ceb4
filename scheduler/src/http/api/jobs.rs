//! The routes that read and change a submitted job.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use kernq_jobs::api::{Explanation, JobSource, JobStatus, JobsQuery, Page, Role, WaitQuery};
use kernq_jobs::task::JobId;
use kernq_store::{JobFilter, JobRecord};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::access::Caller;
use super::extract::{Limit, Path, Query, numeric_cursor};
use super::refusal::{Refused, Result};
use crate::cluster::{Stage, StoredJob};
use crate::limits;

/// List jobs, the newest first
#[utoipa::path(
    get, path = "/v1/jobs", tag = "jobs", security(("token" = ["admin", "user", "viewer"])),
    params(JobsQuery),
    responses((status = 200, description = "A user sees their own", body = Page<JobStatus>)),
)]
pub async fn list_jobs(
    caller: Caller,
    Query(query): Query<JobsQuery>,
) -> Result<Json<Page<JobStatus>>> {
    let limit = Limit::new(query.limit)?;
    let own = (caller.token.role == Role::User).then(|| caller.token.user.clone());
    if own.is_some() && query.user.is_some() && own != query.user {
        return Ok(Json(Page { items: Vec::new(), next: None }));
    }
    let filter = JobFilter {
        state: query.state,
        user: own.or(query.user),
        queue: query.queue,
        before: numeric_cursor(query.cursor.as_deref())?,
        limit: limit.to_fetch() as u32,
    };
    let records = caller.cluster.store.jobs(&filter).await?;
    let jobs = records.iter().map(|record| brief(&caller, record)).collect();
    Ok(Json(limit.page(jobs, |job| job.id)))
}

/// Get a job
#[utoipa::path(
    get, path = "/v1/jobs/{id}", tag = "jobs", security(("token" = ["admin", "user", "viewer"])),
    params(("id" = u64, Path), WaitQuery),
    responses((status = 200, description = "The job", body = JobStatus)),
)]
pub async fn get_job(
    caller: Caller,
    Path(id): Path<JobId>,
    Query(query): Query<WaitQuery>,
) -> Result<Json<JobStatus>> {
    let mut record = caller.job(id).await?;
    if let Some(wait) = query.wait {
        record = after(&caller, record, None, wait).await?;
    }
    Ok(Json(detailed(&caller, &record)))
}

/// Get a job as it was submitted
#[utoipa::path(
    get, path = "/v1/jobs/{id}/source", tag = "jobs",
    security(("token" = ["admin", "user"])),
    params(("id" = u64, Path)),
    responses((status = 200, description = "Its text, and what came with that", body = JobSource)),
)]
pub async fn get_source(caller: Caller, Path(id): Path<JobId>) -> Result<Json<JobSource>> {
    caller.job(id).await?;
    let source = caller.cluster.store.body(id).await?.decode::<StoredJob>()?.into_source();
    source.map(Json).ok_or_else(|| {
        Refused::not_found(format!("the release that stored job {id} kept no source"))
    })
}

/// Cancel a job
///
/// Running tasks are killed. A job that has ended stays as it is.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/cancel", tag = "jobs", security(("token" = ["admin", "user"])),
    params(("id" = u64, Path)),
    responses((status = 200, description = "The job", body = JobStatus)),
)]
pub async fn cancel_job(caller: Caller, Path(id): Path<JobId>) -> Result<Json<JobStatus>> {
    let mut record = caller.job(id).await?;
    if !record.state.has_ended() {
        caller.cluster.cancel(record.key()).await?;
        caller.audit_job("cancelled", &record);
        record = caller.job(id).await?;
    }
    Ok(Json(brief(&caller, &record)))
}

/// Run a job's failed and cancelled tasks again
#[utoipa::path(
    post, path = "/v1/jobs/{id}/retry", tag = "jobs", security(("token" = ["admin", "user"])),
    params(("id" = u64, Path)),
    responses((status = 200, description = "The job", body = JobStatus)),
)]
pub async fn retry_job(caller: Caller, Path(id): Path<JobId>) -> Result<Json<JobStatus>> {
    let job = caller.job(id).await?;
    // Or an old job would be a way into a queue that has since been closed to its user.
    let admitted = caller.cluster.policy().admit(&job.about.queue, &job.about.user, None, false);
    admitted.map_err(|fault| Refused::conflict(fault.message))?;
    let record = caller.cluster.retry(id).await?;
    caller.audit_job("retried", &record);
    Ok(Json(brief(&caller, &record)))
}

/// Delete a job that has ended, with its results
#[utoipa::path(
    delete, path = "/v1/jobs/{id}", tag = "jobs", security(("token" = ["admin", "user"])),
    params(("id" = u64, Path)),
    responses((status = 204, description = "It is gone")),
)]
pub async fn delete_job(caller: Caller, Path(id): Path<JobId>) -> Result<StatusCode> {
    let record = caller.job(id).await?;
    caller.cluster.delete(record.clone()).await?;
    caller.audit_job("deleted", &record);
    Ok(StatusCode::NO_CONTENT)
}

/// Say where a job can run, and why not elsewhere
///
/// For a job that has ended, this says how it would fare now.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/explain", tag = "jobs",
    security(("token" = ["admin", "user", "viewer"])),
    params(("id" = u64, Path)),
    responses((status = 200, description = "A verdict for each lane", body = Explanation)),
)]
pub async fn explain_job(caller: Caller, Path(id): Path<JobId>) -> Result<Json<Explanation>> {
    let cluster = &caller.cluster;
    let record = caller.job(id).await?;
    if let Some(explanation) = cluster.explain(id) {
        return Ok(Json(explanation));
    }
    let stored: StoredJob = cluster.store.body(id).await?.decode()?;
    let mut explanation = match stored.into_stage(&record.about.user) {
        Ok(Stage::Ready(_, profile)) => {
            cluster.ask(|core, now| core.explain_ended(id, &profile, now))
        }
        _ => Explanation { summary: "its needs were never known".into(), items: Vec::new() },
    };
    if record.state.has_ended() {
        explanation.summary =
            format!("the job has ended; as things stand, {}", explanation.summary);
    }
    Ok(Json(explanation))
}

/// The job as it ends, or as it is when `wait` is over or the scheduler stops.
pub async fn after(
    caller: &Caller,
    record: Arc<JobRecord>,
    ending: Option<oneshot::Receiver<Arc<JobRecord>>>,
    wait: Duration,
) -> Result<Arc<JobRecord>> {
    if record.state.has_ended() {
        return Ok(record);
    }
    let cluster = &caller.cluster;
    let ended = async {
        if let Some(ending) = ending
            && let Ok(record) = ending.await
        {
            return Ok(record);
        }
        cluster.ending(record.id).await
    };
    tokio::select! {
        biased;
        ended = ended => Ok(ended?),
        () = sleep(wait.min(limits::WAIT_TIME)) => Ok(cluster.record(record.id).await?),
        () = caller.lapse() => Ok(record.clone()),
    }
}

pub fn brief(caller: &Caller, record: &JobRecord) -> JobStatus {
    let status = caller.cluster.status(record);
    JobStatus { error: caller.readable(status.error), ..status }
}

/// With the reason why nothing of it is running, which costs too much for a list.
pub fn detailed(caller: &Caller, record: &JobRecord) -> JobStatus {
    let mut status = brief(caller, record);
    if !status.state.has_ended() && status.devices.is_empty() && status.waiting.is_none() {
        status.waiting = caller.cluster.explain(record.id).map(|explanation| explanation.summary);
        status.position = caller.cluster.ask(|core, now| core.position(record.id, now));
    }
    status
}
