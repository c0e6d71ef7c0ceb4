//! The route that reads a task's log, stored or live.

use std::sync::Arc;
use std::time::Duration;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use kernq_jobs::api::LogQuery;
use kernq_jobs::task::{JobId, TaskIndex, TaskSet, TaskState};
use tokio::time::timeout;

use super::access::Caller;
use super::body::{self, Reply};
use super::extract::{Path, Query};
use super::refusal::Result;
use super::tasks::{find, run_of};
use crate::cluster::{Cluster, LogCursor};
use crate::outputs::{self, Sink};

const FOLLOW_EVERY: Duration = Duration::from_millis(100);

/// Get a task's log
///
/// It holds the build log and what the kernel or command printed.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/tasks/{n}/log", tag = "tasks", security(("token" = ["admin", "user"])),
    params(("id" = u64, Path), ("n" = u32, Path), LogQuery),
    responses((status = 200, description = "The log", body = String, content_type = "text/plain")),
)]
pub async fn get_log(
    caller: Caller,
    Path((id, n)): Path<(JobId, TaskIndex)>,
    Query(query): Query<LogQuery>,
) -> Result<Response> {
    caller.job(id).await?;
    let cluster = caller.cluster.clone();
    let text = [(header::CONTENT_TYPE, "text/plain; charset=utf-8")];
    let cursor = LogCursor::after(query.after, &query.last);
    let (stored, has_ended) = stored_log(&cluster, id, n, query.attempt).await?;
    if query.follow && !has_ended && query.attempt.is_none() {
        let log = body::streamed(caller, move |reply| follow(cluster, id, n, cursor, reply));
        return Ok((text, log).into_response());
    }
    let live = cluster
        .live_log(id, n, &mut LogCursor::default())
        .filter(|_| !has_ended && query.attempt.is_none());
    Ok((text, cursor.rest(&live.unwrap_or(stored)).to_owned()).into_response())
}

async fn follow(
    cluster: Arc<Cluster>,
    id: JobId,
    n: TaskIndex,
    mut cursor: LogCursor,
    mut reply: Reply,
) -> outputs::Result<Reply> {
    loop {
        if let Some(news) = cluster.live_log(id, n, &mut cursor) {
            reply.put(news.into()).await?;
            reply.flush().await?;
        } else if find(&cluster, id, n, TaskSet::new()).await?.1.state != TaskState::Pending {
            let (log, _) = stored_log(&cluster, id, n, None).await?;
            reply.put(cursor.rest(&log).to_owned().into()).await?;
            return Ok(reply);
        }
        drop(timeout(FOLLOW_EVERY, cluster.ending(id)).await);
    }
}

/// With whether the task has ended.
async fn stored_log(
    cluster: &Cluster,
    id: JobId,
    n: TaskIndex,
    attempt: Option<u32>,
) -> outputs::Result<(String, bool)> {
    let (mut reader, task) = find(cluster, id, n, TaskSet::new()).await?;
    let log = match run_of(cluster, id, &task, attempt).await? {
        Some(run) => reader.log(&run).await?,
        None => String::new(),
    };
    Ok((log, task.state != TaskState::Pending))
}
