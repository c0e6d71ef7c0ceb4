//! The route that sums up a job's tasks for charts.

use std::collections::BTreeMap;

use axum::Json;
use kernq_jobs::api::{Curve, CurvePoint, Summary};
use kernq_jobs::job::Job;
use kernq_jobs::plan::Plan;
use kernq_jobs::task::{JobId, TaskIndex};
use kernq_store::Run;
use serde_json::json;

use super::access::Caller;
use super::extract::Path;
use super::ranking;
use super::refusal::Result;
use super::task_view::View;
use crate::outputs;

const MOST_POINTS: u64 = 400;
/// The problems that get curves of their own.
const MOST_CURVES: usize = 24;

/// A task, with its cost and its figure.
type Mark = (TaskIndex, f64, f64);

/// What one device model and backend has done.
struct Tally {
    /// For each axis and problem, the best task of each stretch of the axis's values.
    by_axis: Vec<BTreeMap<Vec<u32>, BTreeMap<u64, Mark>>>,
    /// For each problem, the tasks that beat all before them.
    leaders: BTreeMap<Vec<u32>, Vec<Mark>>,
}

/// Get a job's best figure against each axis, and a search's progress
#[utoipa::path(
    get, path = "/v1/jobs/{id}/summary", tag = "tasks",
    security(("token" = ["admin", "user", "viewer"])),
    params(("id" = u64, Path)),
    responses((status = 200, description = "Over all succeeded tasks", body = Summary)),
)]
pub async fn get_summary(caller: Caller, Path(id): Path<JobId>) -> Result<Json<Summary>> {
    let view = View::of(&caller, id).await?;
    let Some((job, plan)) = view.job.as_ref().zip(view.plan.as_ref()) else {
        return Ok(Json(Summary::default()));
    };
    let mut reader = outputs::succeeded(&caller.cluster.store, id).await?;
    let mut tallies = BTreeMap::new();
    while let Some(task) = reader.next().await? {
        let Some((run, mark)) =
            task.run.as_ref().and_then(|run| Some((run, mark(job, plan, task.index, run)?)))
        else {
            continue;
        };
        let new = || Tally {
            by_axis: vec![BTreeMap::new(); plan.axis_names().len()],
            leaders: BTreeMap::new(),
        };
        tallies
            .entry((run.origin.model.clone(), run.origin.lane.backend))
            .or_insert_with(new)
            .add(job, plan, mark);
    }
    let mut summary = Summary { figure: figure(job).into(), ..Summary::default() };
    for ((model, backend), tally) in tallies {
        tally.draw(plan, &format!("{model} · {backend}"), &mut summary);
    }
    Ok(Json(summary))
}

fn figure(job: &Job) -> &'static str {
    match &job.search {
        Some(search) if search.objective.is_some() => "objective",
        _ if job.command.is_some() => "total_seconds",
        _ => "kernel_seconds",
    }
}

fn mark(job: &Job, plan: &Plan, task: TaskIndex, run: &Run) -> Option<Mark> {
    let seconds = |ns: u64| ns as f64 / 1e9;
    let cost = || ranking::cost(job, plan, run).map(|(cost, _)| cost);
    match figure(job) {
        "total_seconds" => Some((task, run.timing.total_ns as f64, seconds(run.timing.total_ns))),
        "objective" => {
            Some((task, cost()?, run.findings.as_ref()?.objective.filter(|it| it.is_finite())?))
        }
        _ => Some((task, cost()?, seconds(run.timing.kernel_ns))),
    }
}

/// The axes, besides this one, along which times can't be compared.
fn other_sizes(plan: &Plan, axis: usize) -> impl Iterator<Item = (usize, &str)> {
    let sizes = plan.problem_axes();
    let all = plan.axis_names().into_iter().enumerate();
    all.filter(move |(at, name)| *at != axis && plan.axis_length(*at) > 1 && sizes.contains(name))
}

impl Tally {
    fn add(&mut self, job: &Job, plan: &Plan, mark @ (task, cost, _): Mark) {
        for (axis, curves) in self.by_axis.iter_mut().enumerate() {
            let problem =
                Vec::from_iter(other_sizes(plan, axis).map(|(at, _)| plan.position(at, task)));
            if curves.len() >= MOST_CURVES && !curves.contains_key(&problem) {
                continue;
            }
            let stretches = curves.entry(problem).or_default();
            let stretch = u64::from(plan.position(axis, task)) * MOST_POINTS
                / u64::from(plan.axis_length(axis));
            let best = stretches.entry(stretch).or_insert(mark);
            if cost < best.1 {
                *best = mark;
            }
        }
        if job.search.is_some()
            && (self.leaders.len() < MOST_CURVES || self.leaders.contains_key(&plan.problem(task)))
        {
            let leaders = self.leaders.entry(plan.problem(task)).or_default();
            leaders.extend(leaders.last().is_none_or(|last| cost < last.1).then_some(mark));
        }
    }

    fn draw(self, plan: &Plan, target: &str, summary: &mut Summary) {
        let value = |task, axis| {
            json!(
                plan.params(task)
                    .into_iter()
                    .find(|(name, _)| *name == axis)
                    .map(|(_, value)| value)
            )
        };
        let axes = plan.axis_names().into_iter().zip(self.by_axis).enumerate();
        for (at, (axis, curves)) in axes.filter(|(at, _)| plan.axis_length(*at) > 1) {
            for stretches in curves.into_values() {
                let marks = stretches.into_values();
                let points = Vec::from_iter(marks.map(|(task, _, y)| CurvePoint {
                    task,
                    x: value(task, axis),
                    y,
                }));
                let problem = other_sizes(plan, at)
                    .map(|(_, it)| format!(" · {it}={}", value(points[0].task, it)));
                let name = target.to_owned() + &String::from_iter(problem);
                summary.curves.push(Curve { axis: Some(axis.into()), name, points });
            }
        }
        for leaders in self.leaders.into_values() {
            let problem = plan
                .problem_axes()
                .into_iter()
                .map(|axis| format!(" · {axis}={}", value(leaders[0].0, axis)));
            let points = leaders
                .iter()
                .map(|&(task, _, y)| CurvePoint { task, x: json!(task), y })
                .collect();
            summary.progress.push(Curve {
                axis: None,
                name: target.to_owned() + &String::from_iter(problem),
                points,
            });
        }
    }
}
