//! Lists a job's tasks by one of their figures, in memory that follows the page and not the job.

use kernq_jobs::api::Page;
use kernq_store::{StoredTask, TaskReader};
use serde_json::value::{RawValue, to_raw_value};

use super::extract::{Limit, bad_cursor};
use super::refusal::{Refused, Result};
use super::task_view::View;

const FIGURES: [&str; 6] =
    ["index", "kernel_seconds", "build_seconds", "total_seconds", "objective", "max_error"];

/// Tasks that lack the figure go last. The cursor is the last task's key.
pub async fn page(
    view: &View<'_>,
    mut reader: TaskReader,
    sort: &str,
    cursor: Option<&str>,
    limit: Limit,
) -> Result<Page<Box<RawValue>>> {
    let (name, sign) = sort.strip_prefix('-').map_or((sort, 1.0), |name| (name, -1.0));
    check_name(view, name)?;
    let after = cursor.map(serde_json::from_str::<(f64, u32)>).transpose();
    let after = after.map_err(|_| bad_cursor())?;
    let mut first = Vec::<((f64, u32), StoredTask)>::new();
    let keep_first = |first: &mut Vec<((f64, u32), _)>| {
        first.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        first.truncate(limit.to_fetch());
    };
    while let Some(task) = reader.next().await? {
        let figure = figure(view, &task, name).filter(|it| it.is_finite());
        let key = (figure.map_or(f64::MAX, |it| sign * it + 0.0), task.index);
        if after.is_none_or(|after| key > after) {
            first.push((key, task));
        }
        if first.len() > 2 * limit.items() + 64 {
            keep_first(&mut first);
        }
    }
    keep_first(&mut first);
    let Page { items, next } = limit.page(first, |(key, _)| serde_json::json!(key));
    let show = |(_, task)| to_raw_value(&view.without_history(task)).expect("a task is plain data");
    Ok(Page { items: items.into_iter().map(show).collect(), next })
}

fn check_name(view: &View, name: &str) -> Result<()> {
    let metrics = view.job.iter().flat_map(|job| job.metrics.keys().map(String::as_str));
    let known = Vec::from_iter(
        FIGURES
            .into_iter()
            .chain(metrics)
            .chain(view.plan.iter().flat_map(|plan| plan.axis_names())),
    );
    match known.contains(&name) {
        true => Ok(()),
        false => Err(Refused::bad_request(format!(
            "tasks can't be sorted by `{name}`; choose from {}",
            known.join(", ")
        ))),
    }
}

fn figure(view: &View, task: &StoredTask, name: &str) -> Option<f64> {
    let plan = view.plan.as_ref()?;
    if let Some(axis) = plan.axis_names().iter().position(|it| *it == name) {
        let (_, value) = plan.params(task.index).into_iter().find(|(it, _)| *it == name)?;
        return Some(value.to_float().unwrap_or(plan.position(axis, task.index).into()));
    }
    let (run, timing) = (task.run.as_ref(), task.run.as_ref().map(|run| run.timing));
    let findings = || run?.findings.as_deref();
    match name {
        "index" => Some(task.index.into()),
        "kernel_seconds" => {
            Some(timing?.kernel_ns as f64).filter(|ns| *ns > 0.0 && task.error.is_none())
        }
        "build_seconds" => Some(timing?.build_ns as f64),
        "total_seconds" => Some(timing?.lasted_ns() as f64),
        "objective" => findings()?.objective,
        "max_error" => findings()?.max_error,
        metric => findings()?.metrics.get(metric).copied(),
    }
}
