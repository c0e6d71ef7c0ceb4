//! The best tasks of a job, and how two jobs compare.

use std::collections::BTreeSet;

use kernq_jobs::api::{Best, Change, Comparison, Task, Trend};

use super::table;
use super::tasks::{Figures, params, point, varying};
use super::text::{count, list, or_dash, plain, scalar, seconds};

pub fn best(best: &Best) -> String {
    if best.items.is_empty() {
        return "nothing to rank: no task has succeeded with a kernel time".into();
    }
    let figures = Figures::of(&best.items);
    let mut shown = varying(&best.items);
    shown.extend(best.axes.iter().cloned());
    let row = |task: &Task| {
        let (rank, ties) = task.standing.as_ref().map_or((0, &[][..]), |it| (it.rank, &it.ties));
        let start = [or_dash(task.model.as_ref()), or_dash(task.backend), rank.to_string()];
        let end = [task.index.to_string(), point(task, &shown), list(ties, " ")];
        [&start[..], &figures.cells(task), &end].concat()
    };
    let header =
        [&["MODEL", "BACKEND", "RANK"][..], &figures.titles(), &["TASK", "PARAMS", "TIES WITH"]];
    table(&header.concat(), best.items.iter().map(row))
}

/// A line for each group's first task, and the times of its kernels if it has several.
pub fn winners(best: &Best) -> String {
    let by = BTreeSet::from_iter(best.by.iter().cloned());
    let choices = &BTreeSet::from_iter(best.axes.iter().cloned()) - &by;
    let line = |task: &Task| {
        let standing = task.standing.as_ref().filter(|it| it.rank == 1)?;
        let problem =
            if by.is_empty() { String::new() } else { format!(" at {}", point(task, &by)) };
        let kernels = list(
            task.kernels.iter().map(|it| format!("{} {}", it.kernel, seconds(it.seconds))),
            ", ",
        );
        let mut line = match (choices.is_empty(), task.kernels.len() > 1) {
            (true, false) => return None,
            (true, true) => format!("kernels{problem}: {kernels}"),
            (false, false) => {
                format!("winner{problem}: task {}, {}", task.index, point(task, &choices))
            }
            (false, true) => format!(
                "winner{problem}: task {}, {} ({kernels})",
                task.index,
                point(task, &choices)
            ),
        };
        if !standing.ties.is_empty() {
            line += &format!("; it ties with {}", count(standing.ties.len() as u64, "other task"));
        }
        Some(plain(&line))
    };
    list(best.items.iter().filter_map(line), "\n")
}

/// A line for each task, which a shell splits into a compiler's arguments.
pub fn flags(best: &Best) -> String {
    let flag = |(name, value)| {
        format!("-D{name}={}", shlex::try_quote(&plain(&scalar(value))).unwrap_or_default())
    };
    let standings = best.items.iter().flat_map(|task| &task.standing);
    list(standings.map(|it| list(it.defines.iter().map(flag), " ")), "\n")
}

pub fn comparison(comparison: &Comparison) -> String {
    let row = |it: &Change| {
        let change =
            it.new_seconds.map(|new| format!("{:+.1}%", 100.0 * (new / it.old_seconds - 1.0)));
        let noise = it.noise_seconds.map(|noise| format!("{:.1}%", 100.0 * noise / it.old_seconds));
        vec![
            params(&it.point),
            it.model.clone(),
            or_dash(it.backend),
            seconds(it.old_seconds),
            or_dash(it.new_seconds.map(seconds)),
            or_dash(change),
            or_dash(noise),
            it.verdict.to_string(),
        ]
    };
    let header = ["POINT", "MODEL", "BACKEND", "OLD", "NEW", "CHANGE", "NOISE", "VERDICT"];
    let tally = [Trend::Faster, Trend::Same, Trend::Slower, Trend::Failed].map(|trend| {
        format!("{} {trend}", comparison.items.iter().filter(|it| it.verdict == trend).count())
    });
    let mut text =
        format!("{}\n\n{}", table(&header, comparison.items.iter().map(row)), tally.join(", "));
    if comparison.unmatched > 0 {
        text += &format!("; no match for {} of the old job", count(comparison.unmatched, "task"));
    }
    if !comparison.changed_params.is_empty() {
        text += &plain(&format!("; the jobs differ in {}", comparison.changed_params.join(", ")));
    }
    if comparison.items.iter().any(|it| it.new_seconds.is_some() && it.noise_seconds.is_none()) {
        text += "\nA task that ran only once can differ by chance. Add [measure], with several runs, to both jobs.";
    }
    text
}
