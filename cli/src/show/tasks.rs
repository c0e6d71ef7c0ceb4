//! Tasks, for people and for spreadsheets.

use bytesize::ByteSize;
use kernq_jobs::api::{Attempt, Params, Task, TaskTiming};
use kernq_jobs::resources::Peaks;
use serde_json::Value;

use super::table;
use super::text::{list, or_dash, scalar, seconds, spreadsheet};

pub fn tasks(tasks: &[Task]) -> String {
    let row = |task: &Task| {
        let error = task.error.as_ref().map(ToString::to_string).unwrap_or_default();
        vec![
            task.index.to_string(),
            task.state.to_string(),
            task.attempts.to_string(),
            params(&task.params),
            or_dash(task.device.as_ref()),
            or_dash(task.backend),
            kernel_time(task),
            task.usage.as_ref().map(peaks).unwrap_or_default(),
            error.lines().next().unwrap_or_default().into(),
        ]
    };
    let header =
        ["TASK", "STATE", "ATTEMPTS", "PARAMS", "DEVICE", "BACKEND", "KERNEL", "PEAKS", "ERROR"];
    table(&header, tasks.iter().map(row))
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

pub fn best(tasks: &[Task]) -> String {
    if tasks.is_empty() {
        return "nothing to rank: no task has succeeded with a kernel time".into();
    }
    let row = |task: &Task| {
        let (model, backend) = (or_dash(task.model.as_ref()), or_dash(task.backend));
        vec![model, backend, kernel_time(task), task.index.to_string(), params(&task.params)]
    };
    table(&["MODEL", "BACKEND", "KERNEL", "TASK", "PARAMS"], tasks.iter().map(row))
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

fn kernel_time(task: &Task) -> String {
    or_dash(task.kernel_seconds().map(seconds))
}

const CSV_COLUMNS: [&str; 16] = [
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

/// The fixed columns, then one per param; a param named like a fixed column gets `params.`.
pub fn csv_header(params: &[String]) -> Vec<String> {
    let column = |name: &String| match CSV_COLUMNS.contains(&name.as_str()) {
        true => format!("params.{name}"),
        false => spreadsheet(name),
    };
    CSV_COLUMNS.map(String::from).into_iter().chain(params.iter().map(column)).collect()
}

pub fn csv_row(task: &Task, params: &[String]) -> Vec<String> {
    fn cell(value: Option<impl ToString>) -> String {
        value.map(|value| spreadsheet(&value.to_string())).unwrap_or_default()
    }
    let timing = |field: fn(TaskTiming) -> Option<f64>| cell(task.timing.and_then(field));
    let fixed: [String; CSV_COLUMNS.len()] = [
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
