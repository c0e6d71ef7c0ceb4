//! The routes for the placement policy.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use jiff::Timestamp;
use kernq_config::policy::Policy;
use kernq_core::PastJob;
use kernq_jobs::api::{JobState, PolicyCheck, PolicyDiff};
use kernq_jobs::digest::Digest;
use kernq_store::{JobRecord, Store};

use super::access::Caller;
use super::body;
use super::refusal::{Refused, Result};
use crate::cluster::{Stage, StoredJob};
use crate::{limits, outputs};

/// How many of the latest jobs a diff replays.
const REPLAYED_JOBS: u32 = 500;

/// Get the policy in force
#[utoipa::path(
    get, path = "/v1/policy", tag = "policy", security(("token" = ["admin", "user", "viewer"])),
    responses((status = 200, description = "As it was written, with its version as the ETag", body = String, content_type = "application/toml")),
)]
pub async fn get_policy(caller: Caller) -> impl IntoResponse {
    let policy = caller.cluster.policy();
    (
        [(header::CONTENT_TYPE, "application/toml".into()), (header::ETAG, version(&policy))],
        policy.text().to_owned(),
    )
}

fn version(policy: &Policy) -> String {
    format!("\"{}\"", Digest::of(policy.text().as_bytes()).hex())
}

/// Apply a policy
///
/// It lasts across restarts. A scheduler that was given a policy file answers 409, and 412 means
/// that the policy in force is not the one of `If-Match`.
#[utoipa::path(
    put, path = "/v1/policy", tag = "policy", security(("token" = ["admin"])),
    params(("If-Match" = Option<String>, Header, description = "The ETag of the policy that this one was made from")),
    request_body(content = String, content_type = "application/toml"),
    responses((status = 200, description = "It is in force", body = PolicyCheck)),
)]
pub async fn put_policy(
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<PolicyCheck>> {
    if let Some(file) = &caller.cluster.policy_file {
        let detail = format!("this scheduler follows the file {}: edit that", file.display());
        return Err(Refused::conflict(detail));
    }
    let policy = read(&caller, body).await?;
    let summary = summarize(&caller, policy.clone()).await?;
    let bases =
        headers.get(header::IF_MATCH).map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
    // A proxy that compresses may have marked the version as weak.
    let is_base = |policy: &Policy| {
        bases.is_none_or(|bases| bases == "*" || bases.contains(&version(policy)))
    };
    if !caller.cluster.save_policy(policy, is_base).await? {
        return Err(Refused::new(
            StatusCode::PRECONDITION_FAILED,
            "the policy has changed since you read it; make your change to the new one",
        ));
    }
    caller.audit(&format!("applied a policy with the rules {:?}", summary.rules));
    Ok(Json(summary))
}

/// Check a policy without applying it
#[utoipa::path(
    post, path = "/v1/policy/check", tag = "policy",
    security(("token" = ["admin", "user", "viewer"])),
    request_body(content = String, content_type = "application/toml"),
    responses((status = 200, description = "It has no faults", body = PolicyCheck)),
)]
pub async fn check_policy(caller: Caller, body: Body) -> Result<Json<PolicyCheck>> {
    let policy = read(&caller, body).await?;
    Ok(Json(summarize(&caller, policy).await?))
}

/// Replay recent jobs under the policy in force and under this one
#[utoipa::path(
    post, path = "/v1/policy/diff", tag = "policy", security(("token" = ["admin"])),
    request_body(content = String, content_type = "application/toml"),
    responses((status = 200, description = "What would change", body = PolicyDiff)),
)]
pub async fn diff_policy(caller: Caller, body: Body) -> Result<Json<PolicyDiff>> {
    let cluster = &caller.cluster;
    let (current, proposed) = (cluster.policy(), read(&caller, body).await?);
    let recent = cluster.store.recent(REPLAYED_JOBS).await?;
    let decode = move || -> Vec<_> {
        let jobs =
            recent.iter().filter_map(|(job, body)| Some((past_job(job, body)?, job.clone())));
        jobs.collect()
    };
    let mut jobs = Vec::new();
    for (mut job, record) in caller.submissions.limiter.run(&caller.token.user, decode).await? {
        if let Some(limit) = job.shortened_timeout(&proposed, &current) {
            job.long_task = task_longer_than(limit, &record, &cluster.store).await?;
        }
        jobs.push(job);
    }
    let fleet = cluster.ask(|core, _| core.fleet());
    let replay = move || kernq_core::diff(&fleet, &jobs, current, proposed);
    Ok(Json(caller.submissions.limiter.run(&caller.token.user, replay).await?))
}

/// The running time of a task that did not end within `limit`, if the job has one.
async fn task_longer_than(
    limit: Duration,
    job: &JobRecord,
    store: &Store,
) -> kernq_store::Result<Option<Duration>> {
    if job.state == JobState::Running && job.tasks.ended() == 0 {
        return Ok(job.elapsed(Timestamp::now()).filter(|so_far| *so_far > limit));
    }
    if Duration::from_nanos(job.busy_ns) <= limit {
        return Ok(None);
    }
    let mut tasks = outputs::succeeded(store, job.id).await?;
    while let Some(task) = tasks.next().await? {
        let Some(run) = &task.run else { continue };
        // The clock of `timeout` stops while a task compiles.
        let time = Duration::from_nanos(run.timing.lasted_ns() - run.timing.build_ns);
        if time > limit {
            return Ok(Some(time));
        }
    }
    Ok(None)
}

async fn summarize(caller: &Caller, policy: Arc<Policy>) -> Result<PolicyCheck> {
    let labels = caller.cluster.node_labels();
    let check =
        move || PolicyCheck { warnings: policy.unknown_labels(&labels), ..policy.summary() };
    Ok(caller.submissions.limiter.run(&caller.token.user, check).await?)
}

async fn read(caller: &Caller, body: Body) -> Result<Arc<Policy>> {
    let text = body::whole(body, "a policy", limits::DOCUMENT_BYTES).await?;
    let parsed =
        caller.submissions.limiter.run(&caller.token.user, move || Policy::parse(&text)).await?;
    parsed.map(Arc::new).map_err(|faults| Refused::faults("policy", faults))
}

/// `None` for a job whose needs were never known.
fn past_job(record: &JobRecord, body: &kernq_store::Body) -> Option<PastJob> {
    let stage = body.decode::<StoredJob>().ok()?.into_stage(&record.about.user).ok()?;
    let Stage::Ready(_, profile) = stage else { return None };
    let timed = record.tasks.succeeded + record.tasks.failed;
    Some(PastJob {
        id: record.id,
        profile: *profile,
        submitted: record.submitted_at,
        tasks: record.tasks.total - record.tasks.skipped,
        task_seconds: (timed > 0 && record.busy_ns > 0)
            .then(|| record.busy_ns as f64 / 1e9 / timed as f64),
        long_task: None,
    })
}
