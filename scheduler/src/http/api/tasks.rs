//! The routes that read a job's tasks.

use axum::Json;
use kernq_jobs::api::{Page, Task, TasksQuery};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet};
use kernq_store::{Run, StoredTask, TaskFilter, TaskReader};
use serde_json::value::{RawValue, to_raw_value};

use super::access::Caller;
use super::extract::{Limit, Path, Query, numeric_cursor};
use super::refusal::Result;
use super::sorting;
use super::task_view::View;
use crate::cluster::Cluster;
use crate::limits;
use crate::outputs::{self};

/// List a job's tasks
#[utoipa::path(
    get, path = "/v1/jobs/{id}/tasks", tag = "tasks",
    security(("token" = ["admin", "user", "viewer"])),
    params(("id" = u64, Path), TasksQuery),
    responses((status = 200, description = "The tasks", body = Page<Task>)),
)]
pub async fn list_tasks(
    caller: Caller,
    Path(id): Path<JobId>,
    Query(query): Query<TasksQuery>,
) -> Result<Json<Page<Box<RawValue>>>> {
    let limit = Limit::new(query.limit)?;
    let mut view = View::of(&caller, id).await?;
    let filter = TaskFilter {
        from: 0,
        state: query.state,
        hides_skipped: query.skipped == Some(false),
        running: view.running_tasks(),
    };
    if let Some(sort) = &query.sort {
        let reader = caller.cluster.store.tasks(id, filter).await?;
        return sorting::page(&view, reader, sort, query.cursor.as_deref(), limit).await.map(Json);
    }
    let after = numeric_cursor(query.cursor.as_deref())?;
    let from = after.map_or(0, |after| after.saturating_add(1).try_into().unwrap_or(u32::MAX));
    let mut reader = caller.cluster.store.tasks(id, TaskFilter { from, ..filter }).await?;
    let (mut items, mut bytes, mut last) = (Vec::new(), 0, 0);
    while let Some(task) = reader.next().await? {
        if limit.is_reached(items.len()) || bytes > limits::PAGE_BYTES {
            return Ok(Json(Page { items, next: Some(last.to_string()) }));
        }
        last = task.index;
        // Each task repeats the job's params and perhaps its error, which can be long.
        let item = to_raw_value(&view.show(task).await?).expect("a task is plain data");
        bytes += item.get().len();
        items.push(item);
    }
    Ok(Json(Page { items, next: None }))
}

/// Get a task
#[utoipa::path(
    get, path = "/v1/jobs/{id}/tasks/{n}", tag = "tasks",
    security(("token" = ["admin", "user", "viewer"])),
    params(("id" = u64, Path), ("n" = u32, Path)),
    responses((status = 200, description = "The task", body = Task)),
)]
pub async fn get_task(
    caller: Caller,
    Path((id, n)): Path<(JobId, TaskIndex)>,
) -> Result<Json<Task>> {
    let mut view = View::of(&caller, id).await?;
    let (_, task) = find(&caller.cluster, id, n, view.running_tasks()).await?;
    view.show(task).await.map(Json)
}

pub async fn find(
    cluster: &Cluster,
    id: JobId,
    n: TaskIndex,
    running: TaskSet,
) -> outputs::Result<(TaskReader, StoredTask)> {
    let mut reader =
        cluster.store.tasks(id, TaskFilter { from: n, running, ..TaskFilter::default() }).await?;
    match reader.next().await? {
        Some(task) => Ok((reader, task)),
        None => Err(outputs::Error::Missing(format!(
            "job {id} has no task {n}: it has {}, numbered from 0",
            reader.job().tasks.total
        ))),
    }
}

/// A task's attempt of this number, or else its result, or else its latest attempt.
pub async fn run_of(
    cluster: &Cluster,
    id: JobId,
    task: &StoredTask,
    attempt: Option<u32>,
) -> outputs::Result<Option<Run>> {
    match task.run.as_ref().filter(|run| attempt.is_none_or(|number| number == run.attempts)) {
        Some(run) => Ok(Some(run.clone())),
        None => match (cluster.store.attempt(id, task.index, attempt).await?, attempt) {
            (None, Some(number)) => Err(outputs::Error::Missing(format!(
                "task {} of job {id} has no attempt {number} on record",
                task.index
            ))),
            (run, _) => Ok(run),
        },
    }
}
