//! Jobs, for people.

use indicatif::HumanCount;
use kernq_jobs::api::{Explanation, JobStatus, TaskCounts};

use super::table;
use super::text::{count, list, or_dash, plain, plain_lines, seconds, time};

pub fn jobs(jobs: &[JobStatus]) -> String {
    let row = |job: &JobStatus| {
        vec![
            job.id.to_string(),
            job.name.clone(),
            job.user.clone(),
            job.queue.clone(),
            job.state.to_string(),
            format!("{}/{}", job.tasks.ended(), job.tasks.total),
            time(job.submitted_at),
            or_dash(job.elapsed_seconds.map(seconds)),
        ]
    };
    let header = ["ID", "NAME", "USER", "QUEUE", "STATE", "TASKS", "SUBMITTED", "TIME"];
    table(&header, jobs.iter().map(row))
}

pub fn status(job: &JobStatus) -> String {
    let labels = job.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let facts = [
        ("job", format!("{} ({})", job.id, job.name)),
        ("state", state(job)),
        ("place", job.position.map(|place| format!("{place} in line")).unwrap_or_default()),
        ("waiting", job.waiting.clone().unwrap_or_default()),
        ("tasks", counts(&job.tasks)),
        ("running on", list(&job.devices, ", ")),
        ("time", job.elapsed_seconds.map(seconds).unwrap_or_default()),
        ("time left", job.seconds_left.map(seconds).unwrap_or_default()),
        ("user", job.user.clone()),
        ("queue", format!("{}, priority {}", job.queue, job.priority)),
        ("labels", list(labels, " ")),
        ("submitted", time(job.submitted_at)),
    ];
    let known = facts.iter().filter(|(_, value)| !value.is_empty());
    let mut text = list(known.map(|(name, value)| format!("{name:<12}{}\n", plain(value))), "");
    if let Some(error) = &job.error {
        text += &format!("{:<12}{}", "error", plain_lines(&error.to_string()));
    }
    text
}

/// How a job ended, in one line.
pub fn ending(job: &JobStatus) -> String {
    let time = job.elapsed_seconds.map(|time| format!(" in {}", seconds(time))).unwrap_or_default();
    format!("job {} ({}) {}{time}: {}", job.id, plain(&job.name), state(job), counts(&job.tasks))
}

pub fn explanation(explanation: &Explanation) -> String {
    let rows = explanation.items.iter().map(|lane| {
        let (device, reason) = (lane.device.clone(), lane.reason.clone());
        vec![device, or_dash(lane.backend), lane.verdict.to_string(), reason]
    });
    let lanes = table(&["DEVICE", "BACKEND", "STATE", "REASON"], rows);
    format!("{}\n\n{lanes}", plain(&explanation.summary))
}

fn state(job: &JobStatus) -> String {
    format!("{}{}", job.state, if job.held { ", held" } else { "" })
}

fn counts(tasks: &TaskCounts) -> String {
    let states = [
        (tasks.succeeded, "succeeded"),
        (tasks.failed, "failed"),
        (tasks.cancelled, "cancelled"),
        (tasks.skipped, "skipped"),
        (tasks.running, "running"),
        (tasks.pending, "pending"),
    ];
    let states = states.iter().filter(|(number, _)| *number > 0);
    let parts = states.map(|(number, state)| format!(", {} {state}", HumanCount(*number)));
    count(tasks.total, "task") + &list(parts, "")
}
