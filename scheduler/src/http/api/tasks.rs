//! The routes that read a job's tasks and their logs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use jiff::{SignedDuration, Timestamp};
use kernq_core::Running;
use kernq_jobs::Plan;
use kernq_jobs::api::{Best, LogQuery, Page, Params, Task, TasksQuery};
use kernq_jobs::job::Job;
use kernq_jobs::task::{JobId, TaskIndex, TaskSet, TaskState};
use kernq_store::{StoredTask, TaskFilter, TaskReader};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::sleep;

use super::access::Caller;
use super::body::{self, Reply};
use super::extract::{Limit, Path, Query, numeric_cursor};
use super::refusal::{Refused, Result};
use crate::cluster::{Cluster, LogCursor};
use crate::limits;
use crate::outputs::{self, Sink};

const FOLLOW_EVERY: Duration = Duration::from_millis(100);

/// List a job's tasks, by number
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
    let after = numeric_cursor(query.cursor.as_deref())?;
    let from = after.map_or(0, |after| after.saturating_add(1).try_into().unwrap_or(u32::MAX));
    let view = View::of(&caller, id).await?;
    let filter = TaskFilter { from, state: query.state, running: view.running_tasks() };
    let mut reader = caller.cluster.store.tasks(id, filter).await?;
    let (mut items, mut bytes, mut last) = (Vec::new(), 0, 0);
    while let Some(task) = reader.next().await? {
        if limit.is_reached(items.len()) || bytes > limits::PAGE_BYTES {
            return Ok(Json(Page { items, next: Some(last.to_string()) }));
        }
        last = task.index;
        // Each task repeats the job's params and perhaps its error, which can be long.
        let item = to_raw_value(&view.show(task)).expect("a task is plain data");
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
    let view = View::of(&caller, id).await?;
    let (_, task) = find(&caller.cluster, id, n, view.running_tasks()).await?;
    Ok(Json(view.show(task)))
}

/// Get the fastest task on each device model and backend
///
/// Tasks with no kernel time are left out: commands, and those that launched nothing.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/best", tag = "tasks",
    security(("token" = ["admin", "user", "viewer"])),
    params(("id" = u64, Path)),
    responses((status = 200, description = "The fastest first", body = Best)),
)]
pub async fn get_best(caller: Caller, Path(id): Path<JobId>) -> Result<Json<Best>> {
    let view = View::of(&caller, id).await?;
    let mut reader = outputs::succeeded(&caller.cluster.store, id).await?;
    let mut best = BTreeMap::new();
    while let Some(task) = reader.next().await? {
        let Some(run) = task.run.as_ref().filter(|run| run.timing.kernel_ns > 0) else { continue };
        let time = run.timing.kernel_ns;
        match best.entry((run.origin.model.clone(), run.origin.lane.backend)) {
            Entry::Vacant(first) => drop(first.insert((time, task))),
            Entry::Occupied(mut held) if time < held.get().0 => drop(held.insert((time, task))),
            Entry::Occupied(_) => {}
        }
    }
    let mut best: Vec<_> = best.into_values().collect();
    best.sort_by_key(|(time, _)| *time);
    Ok(Json(Best { items: best.into_iter().map(|(_, task)| view.show(task)).collect() }))
}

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
    let mut cursor = LogCursor::after(query.after, &query.last);
    Ok(match stored_log(&cluster, id, n).await? {
        Some(log) => (text, cursor.rest(&log).to_owned()).into_response(),
        None if query.follow => {
            (text, body::streamed(caller, move |reply| follow(cluster, id, n, cursor, reply)))
                .into_response()
        }
        None => (text, cluster.live_log(id, n, &mut cursor).unwrap_or_default()).into_response(),
    })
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
        } else if let Some(log) = stored_log(&cluster, id, n).await? {
            reply.put(cursor.rest(&log).to_owned().into()).await?;
            return Ok(reply);
        }
        sleep(FOLLOW_EVERY).await;
    }
}

/// `None` until the task has ended.
async fn stored_log(cluster: &Cluster, id: JobId, n: TaskIndex) -> outputs::Result<Option<String>> {
    let (mut reader, task) = find(cluster, id, n, TaskSet::new()).await?;
    Ok(match &task.run {
        Some(run) => Some(reader.log(run).await?),
        None => (task.state != TaskState::Pending).then(String::new),
    })
}

pub async fn find(
    cluster: &Cluster,
    id: JobId,
    n: TaskIndex,
    running: TaskSet,
) -> outputs::Result<(TaskReader, StoredTask)> {
    let mut reader = cluster.store.tasks(id, TaskFilter { from: n, state: None, running }).await?;
    match reader.next().await? {
        Some(task) => Ok((reader, task)),
        None => Err(outputs::Error::Missing(format!(
            "job {id} has no task {n}: it has {}, numbered from 0",
            reader.job().tasks.total
        ))),
    }
}

/// What it takes to show the tasks of one job to one caller.
struct View<'a> {
    caller: &'a Caller,
    plan: Option<Plan>,
    running: BTreeMap<TaskIndex, Running>,
}

impl<'a> View<'a> {
    async fn of(caller: &'a Caller, id: JobId) -> Result<Self> {
        caller.job(id).await?;
        let plan = caller.cluster.definition(id).await?.map(|job| plan_of(&job)).transpose()?;
        let progress = caller.cluster.ask(|core, now| core.progress(id, now)).unwrap_or_default();
        let running = progress.running.into_iter().map(|running| (running.task, running)).collect();
        Ok(Self { caller, plan, running })
    }

    fn running_tasks(&self) -> TaskSet {
        self.running.keys().collect()
    }

    fn params(&self, index: TaskIndex) -> Params {
        let params = self.plan.iter().flat_map(|plan| plan.params(index));
        params.map(|(name, value)| (name.into(), serde_json::json!(value))).collect()
    }

    fn show(&self, stored: StoredTask) -> Task {
        let mut task = Task {
            index: stored.index,
            state: stored.state,
            params: self.params(stored.index),
            attempts: 0,
            node: None,
            device: None,
            model: None,
            backend: None,
            started_at: None,
            finished_at: None,
            timing: None,
            outputs: BTreeMap::new(),
            error: self.caller.readable(stored.error),
        };
        if let Some(run) = stored.run {
            let took = SignedDuration::from_nanos(run.timing.total_ns.try_into().unwrap_or(0));
            task.attempts = run.attempts;
            task.node = Some(run.origin.node.clone());
            task.device = Some(run.origin.lane.device.clone());
            task.model = Some(run.origin.model.clone());
            task.backend = Some(run.origin.lane.backend);
            task.started_at = Timestamp::from_microsecond(run.started_us).ok();
            task.finished_at = task.started_at.and_then(|start| start.checked_add(took).ok());
            task.timing = Some(run.timing.into());
            task.outputs = run.outputs.iter().map(|it| (it.name.clone(), it.into())).collect();
        } else if let (TaskState::Running, Some(on)) = (task.state, self.running.get(&task.index)) {
            task.attempts = 1;
            task.node = Some(on.node.to_string());
            task.device = Some(on.device.clone());
            task.backend = Some(on.backend);
        }
        task
    }
}

pub fn plan_of(job: &Job) -> Result<Plan> {
    Plan::new(job).map_err(|faults| {
        let why = crate::cluster::Refusal::Faults(faults);
        Refused::from(kernq_store::Error::Corrupt(format!("the stored job is unusable: {why}")))
    })
}
