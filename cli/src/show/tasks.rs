//! Tasks, for people and for spreadsheets.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use kernq_jobs::api::{Attempt, Params, Task};
use kernq_jobs::resources::Peaks;
use serde_json::Value;

use super::table;
use super::text::{figure, list, or_dash, scalar, seconds};

/// Unless `all` are wanted, params that every task shares are left out.
pub fn tasks(tasks: &[Task], all: bool) -> String {
    let (shown, figures) = (varying(tasks), Figures::of(tasks));
    let row = |task: &Task| {
        let error = task.error.as_ref().map(ToString::to_string).unwrap_or_default();
        let point =
            if all || tasks.len() == 1 { params(&task.params) } else { point(task, &shown) };
        let start = [
            task.index.to_string(),
            task.state.to_string(),
            task.attempts.to_string(),
            point,
            or_dash(task.device.as_ref()),
            or_dash(task.backend),
        ];
        let end = [
            task.usage.as_ref().map(peaks).unwrap_or_default(),
            error.lines().next().unwrap_or_default().into(),
        ];
        [&start[..], &figures.cells(task), &end].concat()
    };
    let start = ["TASK", "STATE", "ATTEMPTS", "PARAMS", "DEVICE", "BACKEND"];
    table(&[&start[..], &figures.titles(), &["PEAKS", "ERROR"]].concat(), tasks.iter().map(row))
}

/// The names of the params that differ among these tasks.
pub fn varying(tasks: &[Task]) -> BTreeSet<String> {
    let differs = |(name, value): &(&String, &Value)| {
        tasks.iter().any(|task| task.params.get(*name) != Some(value))
    };
    tasks
        .iter()
        .take(1)
        .flat_map(|task| &task.params)
        .filter(differs)
        .map(|(name, _)| name.clone())
        .collect()
}

pub fn point(task: &Task, names: &BTreeSet<String>) -> String {
    params(&task.params.clone().into_iter().filter(|(name, _)| names.contains(name)).collect())
}

/// The columns of figures that some of a table's tasks have.
pub struct Figures {
    has_spread: bool,
    has_turns: bool,
    has_objective: bool,
    has_error: bool,
    metrics: BTreeSet<String>,
}

impl Figures {
    pub fn of(tasks: &[Task]) -> Self {
        Self {
            has_spread: tasks.iter().any(|task| spread(task).is_some()),
            has_turns: tasks.iter().any(|task| time_in_turns(task).is_some()),
            has_objective: tasks
                .iter()
                .any(|task| task.objective.is_some() && task.objective != task.kernel_seconds()),
            has_error: tasks.iter().any(|task| task.max_error.is_some()),
            metrics: tasks.iter().flat_map(|task| task.metrics.keys().cloned()).collect(),
        }
    }

    pub fn titles(&self) -> Vec<&str> {
        let titles = [
            ("KERNEL", true),
            ("SPREAD", self.has_spread),
            ("IN TURNS", self.has_turns),
            ("OBJECTIVE", self.has_objective),
            ("MAX ERROR", self.has_error),
        ];
        titles
            .into_iter()
            .filter(|it| it.1)
            .map(|it| it.0)
            .chain(self.metrics.iter().map(String::as_str))
            .collect()
    }

    pub fn cells(&self, task: &Task) -> Vec<String> {
        let cells = [
            (task.kernel_seconds().map(seconds), true),
            (spread(task).map(|part| format!("{:.1}%", 100.0 * part)), self.has_spread),
            (time_in_turns(task).map(seconds), self.has_turns),
            (task.objective.map(figure), self.has_objective),
            (task.max_error.map(figure), self.has_error),
        ];
        let metrics =
            self.metrics.iter().map(|name| task.metrics.get(name).copied().flatten().map(figure));
        cells.into_iter().filter(|it| it.1).map(|it| it.0).chain(metrics).map(or_dash).collect()
    }
}

/// A task that has this time is ranked by it.
fn time_in_turns(task: &Task) -> Option<f64> {
    task.timing?.retimed_seconds
}

fn spread(task: &Task) -> Option<f64> {
    Some(task.timing?.spread_seconds? / task.kernel_seconds()?)
}

pub fn attempts(attempts: &[Attempt]) -> String {
    let row = |it: &Attempt| {
        let (started, reason) =
            (or_dash(it.started_at.map(super::text::time)), it.reason.clone().unwrap_or_default());
        vec![
            it.attempt.to_string(),
            it.state.to_string(),
            it.device.clone(),
            started,
            seconds(it.seconds),
            reason,
        ]
    };
    table(&["ATTEMPT", "STATE", "DEVICE", "STARTED", "TIME", "REASON"], attempts.iter().map(row))
}

pub fn params(params: &Params) -> String {
    list(params.iter().map(|(name, value)| format!("{name}={}", scalar(value))), " ")
}

fn peaks(peaks: &Peaks) -> String {
    let sizes = [("memory", peaks.memory), ("device", peaks.device_memory), ("disk", peaks.disk)];
    list(
        sizes.iter().filter_map(|&(name, bytes)| Some(format!("{name} {}", ByteSize(bytes?)))),
        ", ",
    )
}
