//! The routes that take a job as their body.

use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use kernq_jobs::api::{Explanation, IDEMPOTENCY_KEY, JobCheck, JobStatus, WaitQuery};
use kernq_jobs::plan::Plan;
use kernq_jobs::{Overrides, Syntax};
use kernq_store::IdempotencyKey;

use super::access::Caller;
use super::refusal::{Refused, Result};
use super::{body, form, jobs};
use crate::cluster::{Admitted, Stage};
use crate::limits;
use crate::submit::Upload;

/// Describes the parameters that [`Overrides`] reads.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it exists for the description")]
struct SubmitQuery {
    /// `NAME=VALUE`: sets a param, or narrows an axis.
    set: Option<Vec<String>>,
    /// `KEY=VALUE`: adds a label.
    label: Option<Vec<String>>,
    /// `BUFFER=ID`: reads the buffer from that job's output.
    from: Option<Vec<String>>,
    queue: Option<String>,
    priority: Option<i32>,
    require: Option<String>,
    /// Such as `2h`.
    timeout: Option<String>,
    /// This and the next four set the keys of `[resources]`.
    devices: Option<f64>,
    device_memory: Option<String>,
    cpus: Option<u32>,
    memory: Option<String>,
    disk: Option<String>,
    /// Runs its kernels under a sanitizer.
    sanitize: Option<bool>,
    /// The name of the job's file, whose stem names a job that has no `name`.
    file: Option<String>,
}

impl SubmitQuery {
    const KEYS: [&str; 14] = [
        "set",
        "label",
        "from",
        "queue",
        "priority",
        "require",
        "timeout",
        "devices",
        "device_memory",
        "cpus",
        "memory",
        "disk",
        "sanitize",
        "file",
    ];
}

/// Submit a job
///
/// Answers once the job is on disk. A form holds the part `job`, one part for each file under the
/// name that the job uses, and perhaps `blobs`: a JSON object from names to digests.
#[utoipa::path(
    post, path = "/v1/jobs", tag = "jobs", security(("token" = ["admin", "user"])),
    params(
        WaitQuery, SubmitQuery,
        ("Idempotency-Key" = Option<String>, Header, description = "Sent again, gives the first job"),
    ),
    request_body(content(
        (String = "application/toml"), (Object = "application/json"), (Object = "multipart/form-data"),
    )),
    responses((status = 201, description = "The job", body = JobStatus)),
)]
pub async fn submit_job(caller: Caller, request: Request) -> Result<Response> {
    let cluster = &caller.cluster;
    let user = &caller.token.user;
    let key = idempotency_key(request.headers())?;
    let (upload, wait) = read(&caller, request).await?;
    let key = key.map(|key| IdempotencyKey { key, fingerprint: upload.fingerprint() });

    let accepted = match check_room(&caller) {
        Ok(()) => {
            caller.submissions.accept(cluster, &caller.token, upload).await.map_err(Refused::from)
        }
        Err(refused) => Err(refused),
    };
    let (record, ending) = match (accepted, key) {
        (Ok(accepted), key) => {
            let Admitted { record, ending } = cluster.submit(accepted, key, wait.is_some()).await?;
            (record, Some(ending))
        }
        // What was accepted once stays accepted, whatever has changed since.
        (Err(refused), Some(key)) => {
            (cluster.store.replay(user, &key).await?.ok_or(refused)?, None)
        }
        (Err(refused), None) => return Err(refused),
    };
    let location = [(header::LOCATION, format!("/v1/jobs/{}", record.id))];
    let status = match wait {
        Some(wait) => jobs::detailed(&caller, &*jobs::after(&caller, record, ending, wait).await?),
        None => jobs::brief(&caller, &record),
    };
    Ok((StatusCode::CREATED, location, Json(status)).into_response())
}

/// Check a job without submitting it
#[utoipa::path(
    post, path = "/v1/jobs/check", tag = "jobs", security(("token" = ["admin", "user"])),
    params(SubmitQuery),
    request_body(content(
        (String = "application/toml"), (Object = "application/json"), (Object = "multipart/form-data"),
    )),
    responses((status = 200, description = "It would be accepted", body = JobCheck)),
)]
pub async fn check_job(caller: Caller, request: Request) -> Result<Json<JobCheck>> {
    let (upload, _) = read(&caller, request).await?;
    let accepted = caller.submissions.accept(&caller.cluster, &caller.token, upload).await?;
    let (about, tasks) = (accepted.about, accepted.contents.tasks);
    let count = move || match accepted.stage {
        Stage::Ready(job, _) => Plan::new(&job).ok()?.kept_points(),
        Stage::Waiting(_) => None,
    };
    let points = caller.submissions.limiter.run(&caller.token.user, count).await?;
    Ok(Json(JobCheck::new(about.name, tasks, points, about.warnings)))
}

/// Say where a job could run, without submitting it
#[utoipa::path(
    post, path = "/v1/jobs/explain", tag = "jobs", security(("token" = ["admin", "user"])),
    params(SubmitQuery),
    request_body(content(
        (String = "application/toml"), (Object = "application/json"), (Object = "multipart/form-data"),
    )),
    responses((status = 200, description = "A verdict for each lane", body = Explanation)),
)]
pub async fn explain_submission(caller: Caller, request: Request) -> Result<Json<Explanation>> {
    let (upload, _) = read(&caller, request).await?;
    Ok(Json(match caller.submissions.accept(&caller.cluster, &caller.token, upload).await?.stage {
        Stage::Ready(_, profile) => caller.cluster.explain_profile(&profile),
        Stage::Waiting(_) => Explanation {
            summary: "its needs are known once the jobs that it reads have ended".into(),
            items: Vec::new(),
        },
    }))
}

fn check_room(caller: &Caller) -> Result<()> {
    if caller.cluster.has_room_for(&caller.token.user) {
        return Ok(());
    }
    let most = limits::JOBS_PER_USER;
    let detail = format!("a user may have {most} unfinished jobs; one sweep can replace many");
    Err(Refused::new(StatusCode::TOO_MANY_REQUESTS, detail))
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    match key.to_str() {
        Ok(key) if (1..=limits::NAME_BYTES).contains(&key.len()) => Ok(Some(key.into())),
        _ => Err(Refused::bad_request(format!(
            "an Idempotency-Key is 1 to {} characters of ASCII",
            limits::NAME_BYTES
        ))),
    }
}

async fn read(caller: &Caller, request: Request) -> Result<(Upload, Option<Duration>)> {
    let (overrides, wait) = read_query(request.uri().query().unwrap_or_default())?;
    let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let kind = kind.and_then(|kind| kind.split(';').next()).unwrap_or_default();
    let syntax = match kind.trim().to_ascii_lowercase().as_str() {
        "multipart/form-data" => return Ok((form::read(caller, request, overrides).await?, wait)),
        "application/toml" => Syntax::Toml,
        "application/json" => Syntax::Json,
        _ => {
            let detail = "set Content-Type to application/toml, application/json or, for a job \
                          with files, multipart/form-data";
            return Err(Refused::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
        }
    };
    let document = body::whole(request.into_body(), "a job", limits::DOCUMENT_BYTES).await?;
    Ok((Upload::new(document, syntax, overrides), wait))
}

/// Some keys repeat, which the usual extractor can't read.
fn read_query(query: &str) -> Result<(Overrides, Option<Duration>)> {
    let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
    let mut wait = None;
    for (key, value) in &pairs {
        if key == "wait" {
            let bad =
                |error| Refused::bad_request(format!("`wait` is a time such as 30s: {error}"));
            wait = Some(humantime::parse_duration(value).map_err(bad)?);
        } else if !SubmitQuery::KEYS.contains(&&**key) {
            let known = SubmitQuery::KEYS.join(", ");
            return Err(Refused::bad_request(format!("`{key}` is not one of wait, {known}")));
        }
    }
    let overrides = Overrides::from_query(pairs.iter().map(|(key, value)| (&**key, &**value)));
    Ok((overrides.map_err(|faults| Refused::faults("job", faults))?, wait))
}
