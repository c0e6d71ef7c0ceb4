//! How an `each` job went on every device model and backend.

use std::collections::{BTreeMap, BTreeSet};

use kernq_jobs::api::Task;
use kernq_jobs::task::TaskState;

use super::table;
use super::tasks::params;
use super::text::{list, or_dash, seconds};

/// Past this many points, only the summary is shown.
const MAX_POINTS: usize = 40;

/// A row per point and a column per target, then a summary per target.
pub fn matrix(tasks: &[Task]) -> String {
    let columns = columns(tasks);
    let mut points: Vec<String> = tasks.iter().map(|task| params(&task.params)).collect();
    points.dedup();
    let header = ["MODEL", "BACKEND", "RESULT", "FASTEST", "AT"];
    let summary = table(&header, columns.iter().map(|(target, tasks)| summary(target, tasks)));
    if points.len() < 2 || points.len() > MAX_POINTS {
        return summary;
    }
    let titles: Vec<_> =
        columns.keys().map(|(model, backend)| format!("{model} ({backend})")).collect();
    let header: Vec<_> = ["POINT"].into_iter().chain(titles.iter().map(String::as_str)).collect();
    let rows = points.iter().map(|point| {
        let cells = columns.values().map(|tasks| {
            let task = tasks.iter().find(|task| params(&task.params) == *point);
            task.map_or_else(|| "skipped".into(), |task| cell(task))
        });
        [point.clone()].into_iter().chain(cells).collect()
    });
    format!("{}\n\n{summary}", table(&header, rows))
}

/// Keyed by model and backend. Where several devices of one model ran a point, as with
/// `each = "device"`, every device has a column.
fn columns(tasks: &[Task]) -> BTreeMap<(String, String), Vec<&Task>> {
    let ran = || tasks.iter().filter(|task| task.model.is_some());
    let mut seen = BTreeSet::new();
    let by_device =
        !ran().all(|task| seen.insert((&task.model, task.backend, params(&task.params))));
    let mut columns: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for task in ran() {
        let mut name = or_dash(task.model.as_ref());
        if by_device {
            name += &format!(" at {}", or_dash(task.device.as_ref()));
        }
        columns.entry((name, or_dash(task.backend))).or_default().push(task);
    }
    columns
}

fn cell(task: &Task) -> String {
    match (&task.error, kernel_seconds(task)) {
        (_, Some(time)) => format!("ok {}", seconds(time)),
        (Some(error), _) => format!("{}: {}", task.state, error.kind),
        (None, None) if task.state == TaskState::Succeeded => "ok".into(),
        (None, None) => task.state.to_string(),
    }
}

fn summary((model, backend): &(String, String), tasks: &[&Task]) -> Vec<String> {
    let mut outcomes: BTreeMap<String, u64> = BTreeMap::new();
    for task in tasks {
        let outcome = if task.state == TaskState::Succeeded { "ok".into() } else { cell(task) };
        *outcomes.entry(outcome).or_default() += 1;
    }
    let timed = tasks.iter().filter_map(|task| Some((kernel_seconds(task)?, task)));
    let fastest = timed.min_by(|a, b| a.0.total_cmp(&b.0));
    vec![
        model.clone(),
        backend.clone(),
        list(outcomes.iter().map(|(outcome, number)| format!("{number} {outcome}")), ", "),
        or_dash(fastest.map(|(time, _)| seconds(time))),
        or_dash(fastest.map(|(_, task)| params(&task.params))),
    ]
}

fn kernel_seconds(task: &Task) -> Option<f64> {
    task.kernel_seconds().filter(|_| task.state == TaskState::Succeeded)
}
