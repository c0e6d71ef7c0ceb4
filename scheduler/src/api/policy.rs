//! The routes for the placement policy.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use kernq_config::policy::Policy;
use kernq_jobs::api::{PolicyCheck, PolicyDiff};

use super::access::Caller;
use super::body;
use super::refusal::{Refused, Result};
use crate::core::{self, PastJob};
use crate::intake::{Stage, StoredJob};
use crate::limits;
use crate::store::{self, JobRecord};

/// How many of the latest jobs a diff replays.
const REPLAYED_JOBS: u32 = 500;

/// Get the policy in force
#[utoipa::path(
    get, path = "/v1/policy", tag = "policy", security(("token" = ["admin", "user", "viewer"])),
    responses((status = 200, description = "As it was written", body = String, content_type = "application/toml")),
)]
pub async fn get_policy(caller: Caller) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/toml")], caller.hub.policy().text().to_owned())
}

/// Apply a policy
///
/// It lasts across restarts. A scheduler that was given a policy file answers 409.
#[utoipa::path(
    put, path = "/v1/policy", tag = "policy", security(("token" = ["admin"])),
    request_body(content = String, content_type = "application/toml"),
    responses((status = 200, description = "It is in force", body = PolicyCheck)),
)]
pub async fn put_policy(caller: Caller, body: Body) -> Result<Json<PolicyCheck>> {
    if let Some(file) = &caller.hub.policy_file {
        let detail = format!("this scheduler follows the file {}: edit that", file.display());
        return Err(Refused::conflict(detail));
    }
    let policy = read(&caller, body).await?;
    caller.hub.save_policy(policy.clone()).await?;
    let summary = policy.summary();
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
    Ok(Json(read(&caller, body).await?.summary()))
}

/// Replay recent jobs under the policy in force and under this one
#[utoipa::path(
    post, path = "/v1/policy/diff", tag = "policy", security(("token" = ["admin"])),
    request_body(content = String, content_type = "application/toml"),
    responses((status = 200, description = "What would change", body = PolicyDiff)),
)]
pub async fn diff_policy(caller: Caller, body: Body) -> Result<Json<PolicyDiff>> {
    let hub = &caller.hub;
    let (current, proposed) = (hub.policy(), read(&caller, body).await?);
    let recent = hub.store.recent(REPLAYED_JOBS).await?;
    let fleet = hub.ask(|core, _| core.fleet());
    let replay = move || {
        let mut jobs: Vec<_> =
            recent.iter().filter_map(|(job, body)| past_job(job, body)).collect();
        jobs.sort_by_key(|job| job.id);
        core::diff(&fleet, &jobs, current, proposed)
    };
    Ok(Json(hub.turns.take(&caller.token.user, replay).await?))
}

async fn read(caller: &Caller, body: Body) -> Result<Arc<Policy>> {
    let text = body::whole(body, "a policy", limits::DOCUMENT_BYTES).await?;
    let parsed = caller.hub.turns.take(&caller.token.user, move || Policy::parse(&text)).await?;
    parsed.map(Arc::new).map_err(|faults| Refused::faults("policy", faults))
}

/// `None` for a job whose needs were never known.
fn past_job(record: &JobRecord, body: &store::Body) -> Option<PastJob> {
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
    })
}
