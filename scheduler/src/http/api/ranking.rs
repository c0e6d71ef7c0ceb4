//! The routes that weigh tasks against each other.

use std::collections::BTreeMap;

use axum::Json;
use kernq_jobs::api::{
    Best, BestQuery, CompareQuery, Comparison, Standing, Task, parse_percentage,
};
use kernq_jobs::job::Job;
use kernq_jobs::plan::Plan;
use kernq_jobs::task::JobId;
use kernq_store::{Run, StoredTask, TaskFilter};

use super::access::Caller;
use super::extract::{Limit, Path, Query};
use super::refusal::{Refused, Result};
use super::task_view::View;
use crate::outputs;

/// So many tasks behind the last one that is asked for are looked at for ties.
const MOST_TIES: usize = 16;
/// Measured times that differ by less than this part tie, however steady each was.
const LEAST_MARGIN: f64 = 0.01;
/// The most tasks that an answer holds, or that a job to be compared has.
const MOST_TASKS: usize = 100_000;

/// A task, with its cost and how far that may be off.
struct Entry {
    cost: f64,
    doubt: f64,
    task: StoredTask,
}

/// Get the best tasks of each problem, device model and backend
///
/// A search ranks by its objective. Other jobs rank by kernel time, and leave out tasks that have none.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/best", tag = "tasks",
    security(("token" = ["admin", "user", "viewer"])),
    params(("id" = u64, Path), BestQuery),
    responses((status = 200, description = "By problem, and then the best first", body = Best)),
)]
pub async fn get_best(
    caller: Caller,
    Path(id): Path<JobId>,
    Query(query): Query<BestQuery>,
) -> Result<Json<Best>> {
    let (view, top) = (View::of(&caller, id).await?, Limit::new(query.top.or(Some(1)))?.items());
    let Some((job, plan)) = view.job.as_ref().zip(view.plan.as_ref()) else {
        return Ok(Json(Best::default()));
    };
    let (by, axes) = grouping_axes(plan, query.by.as_deref())?;
    let is_by_model = job.search.is_none() || !job.targets.is_empty();
    let mut reader = outputs::succeeded(&caller.cluster.store, id).await?;
    let mut groups = BTreeMap::<_, Vec<Entry>>::new();
    while let Some(task) = reader.next().await? {
        let Some((run, (cost, doubt))) =
            task.run.as_ref().and_then(|run| Some((run, cost(job, plan, run)?)))
        else {
            continue;
        };
        let problem = Vec::from_iter(axes.iter().map(|axis| plan.position(*axis, task.index)));
        let target = is_by_model.then(|| (run.origin.model.clone(), run.origin.lane.backend));
        let group = groups.entry((problem, target)).or_default();
        group.insert(group.partition_point(|it| it.cost <= cost), Entry { cost, doubt, task });
        group.truncate(top + MOST_TIES);
        if groups.len() > MOST_TASKS {
            return Err(Refused::bad_request(
                "that makes too many groups; name fewer axes in `by`, or none",
            ));
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by(|(a, first), (b, second)| {
        a.0.cmp(&b.0).then(first[0].cost.total_cmp(&second[0].cost))
    });
    let items = groups.iter().flat_map(|(_, group)| {
        (0..top.min(group.len())).map(|place| ranked(&view, plan, group, place))
    });
    Ok(Json(Best {
        by,
        axes: plan.axis_names().into_iter().map(String::from).collect(),
        items: items.collect(),
    }))
}

fn grouping_axes(plan: &Plan, named: Option<&str>) -> Result<(Vec<String>, Vec<usize>)> {
    let names = named.map_or_else(
        || plan.problem_axes(),
        |it| it.split(',').map(str::trim).filter(|it| !it.is_empty()).collect(),
    );
    let all = plan.axis_names();
    let find = |name: &str| {
        let unknown = || {
            Refused::bad_request(format!(
                "the job has no axis `{name}`; it has: {}",
                all.join(", ")
            ))
        };
        Ok((name.to_owned(), all.iter().position(|it| *it == name).ok_or_else(unknown)?))
    };
    names.into_iter().map(find).collect()
}

/// Lower is better. It comes with how far it may be off.
pub fn cost(job: &Job, plan: &Plan, run: &Run) -> Option<(f64, f64)> {
    let findings = run.findings.as_deref();
    let measured = findings.and_then(|it| it.measured.as_ref());
    let ns = measured.and_then(|it| it.retimed_ns).unwrap_or(run.timing.kernel_ns) as f64;
    let part = measured.map_or(0.0, |it| (it.noise_ns as f64 / ns).max(LEAST_MARGIN / 2.0));
    match job.search.as_ref().filter(|search| search.objective.is_some()) {
        None => (ns > 0.0).then_some((ns, part * ns)),
        Some(search) => {
            let objective = findings?.objective?;
            let doubt = if plan.objective_is_a_time() { part * objective.abs() } else { 0.0 };
            Some((if search.maximizes { -objective } else { objective }, doubt))
        }
    }
}

fn ranked(view: &View, plan: &Plan, group: &[Entry], place: usize) -> Task {
    let own = &group[place];
    let near = group[place.saturating_sub(MOST_TIES)..].iter().take(2 * MOST_TIES + 1);
    let ties = near.filter(|it| {
        it.task.index != own.task.index && (it.cost - own.cost).abs() <= it.doubt + own.doubt
    });
    let defines =
        plan.defines(own.task.index).map(|(name, value)| (name.into(), serde_json::json!(value)));
    let standing = Standing {
        rank: place as u32 + 1,
        ties: ties.map(|it| it.task.index).collect(),
        defines: defines.collect(),
    };
    Task { standing: Some(standing), ..view.without_history(own.task.clone()) }
}

/// Compare a job's kernel times with those of a newer one
///
/// Tasks are matched by their point and their device's model.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/compare/{new}", tag = "tasks",
    security(("token" = ["admin", "user", "viewer"])),
    params(("id" = u64, Path), ("new" = u64, Path), CompareQuery),
    responses((status = 200, description = "A verdict for each match", body = Comparison)),
)]
pub async fn compare_jobs(
    caller: Caller,
    Path((old, new)): Path<(JobId, JobId)>,
    Query(query): Query<CompareQuery>,
) -> Result<Json<Comparison>> {
    let allowed = query
        .fail_slower
        .as_deref()
        .map_or(Ok(0.0), parse_percentage)
        .map_err(Refused::bad_request)?;
    let (old, new) = (all_tasks(&caller, old).await?, all_tasks(&caller, new).await?);
    Comparison::new(&old, &new, allowed).map(Json).map_err(Refused::bad_request)
}

async fn all_tasks(caller: &Caller, id: JobId) -> Result<Vec<Task>> {
    let view = View::of(caller, id).await?;
    let mut reader = caller
        .cluster
        .store
        .tasks(id, TaskFilter { hides_skipped: true, ..TaskFilter::default() })
        .await?;
    let counts = reader.job().tasks;
    if counts.total - counts.skipped > MOST_TASKS as u64 {
        return Err(Refused::bad_request(format!(
            "job {id} has over {MOST_TASKS} tasks, which is too many to compare"
        )));
    }
    let mut tasks = Vec::new();
    while let Some(task) = reader.next().await? {
        tasks.push(view.without_history(task));
    }
    Ok(tasks)
}
