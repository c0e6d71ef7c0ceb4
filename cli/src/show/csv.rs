//! Tasks as the rows of a spreadsheet.

use std::collections::{BTreeMap, BTreeSet};

use kernq_jobs::api::{Task, TaskTiming};
use serde_json::Value;

use super::text::spreadsheet;

const FIXED: [&str; 16] = [
    "index",
    "state",
    "attempts",
    "node",
    "device",
    "model",
    "backend",
    "started_at",
    "finished_at",
    "build_seconds",
    "kernel_seconds",
    "kernel_min_seconds",
    "kernel_max_seconds",
    "total_seconds",
    "error_kind",
    "error_message",
];

/// The fixed columns, then one for each param, then the figures that the tasks have.
pub struct Columns {
    params: Vec<String>,
    figures: Vec<String>,
}

impl Columns {
    /// Those of the first page. A search's trials may lack some.
    pub fn of(tasks: &[Task]) -> Self {
        let params = BTreeSet::from_iter(tasks.iter().flat_map(|task| task.params.keys().cloned()));
        let figures = BTreeSet::from_iter(tasks.iter().flat_map(|task| figures(task).into_keys()));
        Self { params: params.into_iter().collect(), figures: figures.into_iter().collect() }
    }

    /// A param that is named like another column gets `params.`.
    pub fn header(&self) -> Vec<String> {
        let column =
            |name: &String| match FIXED.contains(&name.as_str()) || self.figures.contains(name) {
                true => format!("params.{name}"),
                false => spreadsheet(name),
            };
        let fixed = FIXED.map(String::from).into_iter();
        fixed.chain(self.params.iter().map(column)).chain(self.figures.iter().cloned()).collect()
    }

    pub fn row(&self, task: &Task) -> Vec<String> {
        let own = figures(task);
        let cells =
            self.figures.iter().map(|name| own.get(name).map(f64::to_string).unwrap_or_default());
        fixed_and_params(task, &self.params).into_iter().chain(cells).collect()
    }
}

fn figures(task: &Task) -> BTreeMap<String, f64> {
    let own = [
        ("max_error", task.max_error),
        ("objective", task.objective),
        ("spread_seconds", task.timing.and_then(|it| it.spread_seconds)),
    ];
    let metrics = task.metrics.iter().map(|(name, value)| (format!("metrics.{name}"), *value));
    own.map(|(name, value)| (name.into(), value))
        .into_iter()
        .chain(metrics)
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

fn fixed_and_params(task: &Task, params: &[String]) -> Vec<String> {
    fn cell(value: Option<impl ToString>) -> String {
        value.map(|value| spreadsheet(&value.to_string())).unwrap_or_default()
    }
    let timing = |field: fn(TaskTiming) -> Option<f64>| cell(task.timing.and_then(field));
    let fixed: [String; FIXED.len()] = [
        task.index.to_string(),
        task.state.to_string(),
        task.attempts.to_string(),
        cell(task.node.as_ref()),
        cell(task.device.as_ref()),
        cell(task.model.as_ref()),
        cell(task.backend),
        cell(task.started_at),
        cell(task.finished_at),
        timing(|timing| Some(timing.build_seconds)),
        timing(|timing| Some(timing.kernel_seconds)),
        timing(|timing| timing.kernel_min_seconds),
        timing(|timing| timing.kernel_max_seconds),
        timing(|timing| Some(timing.total_seconds)),
        cell(task.error.as_ref().map(|error| error.kind)),
        cell(task.error.as_ref().map(|error| &error.message)),
    ];
    let values = params.iter().map(|name| match task.params.get(name) {
        Some(Value::String(text)) => spreadsheet(text),
        Some(Value::Null) | None => String::new(),
        Some(number) => number.to_string(),
    });
    fixed.into_iter().chain(values).collect()
}
