//! `kernq run`: from a job to its outputs, in one step.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::io;

use anyhow::{Result, ensure};
use kernq::Client;
use kernq_jobs::api::{BestQuery, JobStatus, LogQuery, Page, Task};
use kernq_jobs::task::{JobId, TaskIndex, TaskState};
use serde::Serialize;

use super::fetch::{self, SaveArgs};
use super::serverless::{LocalArgs, Serverless};
use super::{jobs, logs, ranking, tasks};
use crate::connection::Connection;
use crate::exit::Exit;
use crate::job_file::{JobArgs, JobFile};
use crate::out_folder::Inputs;
use crate::show::log::LogPrinter;
use crate::show::progress::Progress;
use crate::show::{self, Format, text};
use crate::signals;

/// How many failed tasks are described.
const FAILURES_SHOWN: u64 = 5;
const FAILURES_COUNTED: u64 = 100_000;

/// How many tasks have their logs printed.
const LOGS_SHOWN: u64 = 20;

/// How many of the best tasks have their times printed, shared among the problems.
const TIMES_SHOWN: u32 = 20;
/// How many tasks are looked at to say where a job ran.
const TASKS_SAMPLED: u64 = 100;

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    save: SaveArgs,
    /// Fail if no server is set, instead of running on this machine
    #[arg(long)]
    remote: bool,
    #[command(flatten)]
    local: LocalArgs,
}

#[derive(Serialize)]
struct Finished {
    #[serde(flatten)]
    job: JobStatus,
    items: Vec<Task>,
}

pub fn run(args: &RunArgs, connection: &Connection, format: Format) -> Result<Exit> {
    let file = JobFile::read(&args.job)?;
    ensure!(
        connection.has_server() || !args.remote,
        "--remote needs a server: run `kernq login URL`, set KERNQ_SERVER, or pass --server"
    );
    if file.has_outputs() || file.is_a_contest() {
        args.save.check_folder()?;
        ranking::forget_times(&args.save.out)?;
    }
    let runtime = tokio::runtime::Runtime::new()?;
    if connection.has_server() {
        args.local.refuse_any()?;
        return run_on(&connection.client()?, &runtime, &file, args, format);
    }
    let local = Serverless::start(&runtime, &args.local)?;
    let exit = run_on(&local.client, &runtime, &file, args, format);
    if !matches!(exit, Ok(Exit::Success)) {
        local.report_driver_problems();
    }
    exit
}

fn run_on(
    client: &Client,
    runtime: &tokio::runtime::Runtime,
    file: &JobFile,
    args: &RunArgs,
    format: Format,
) -> Result<Exit> {
    let inputs = Inputs::within(&args.save.out, || file.inputs());
    let submitted = file.submit(client)?;
    let id = submitted.id;
    let interrupt = runtime.block_on(async { signals::shutdown() })?;
    if file.has_outputs() {
        fetch::make_way(&submitted, &args.save, &inputs)?;
    }
    let streamed = if file.is_command() { submitted.tasks.total.min(LOGS_SHOWN) } else { 0 };
    let mut progress = if streamed > 0 { Progress::without_bar() } else { Progress::new() };
    let job = std::thread::scope(|scope| {
        for task in 0..streamed as TaskIndex {
            let prefix =
                if submitted.tasks.total > 1 { format!("[{task}] ") } else { String::new() };
            // A command that was typed here prints where it would without kernq.
            scope.spawn(move || {
                stream(client, id, task, prefix, args.job.file.is_none() && !format.json)
            });
        }
        jobs::follow(client, id, &mut progress, || interrupt.is_cancelled())
    })?;
    let Page { items, next } = match format.json || file.runs_on_each() {
        true => tasks::get(client, id, None, None)?,
        false => tasks::unskipped(client, id, (!file.is_a_contest()).then_some(TASKS_SAMPLED))?,
    };
    for device in items.iter().filter_map(|task| task.device.as_ref()) {
        progress.reached(device, "ran");
    }
    drop(progress);
    describe(client, &job, streamed)?;
    let has_run =
        job.tasks.succeeded + job.tasks.failed > 0 || items.iter().any(|it| it.attempts > 0);
    if file.has_outputs() && has_run {
        fetch::save_at_any_rate(client, &job, &args.save, &inputs)?;
    }
    let is_timed = items.iter().any(|task| task.kernel_seconds().is_some());
    if file.is_a_contest() || (file.has_outputs() && is_timed && next.is_none()) {
        ranking::save_times(&args.save.out, &items)?;
    }
    let (exit, times) = (
        Exit::for_job(&job),
        if format.json { String::new() } else { times(client, file, &job, &items)? },
    );
    format.report(&Finished { job, items }, |done| {
        format!("{}\n\n{times}", show::job::ending(&done.job))
    })?;
    Ok(exit)
}

fn times(client: &Client, file: &JobFile, job: &JobStatus, tasks: &[Task]) -> Result<String> {
    if file.runs_on_each() && !file.is_search() {
        return Ok(show::matrix::matrix(tasks));
    }
    if !file.is_a_contest() || job.tasks.succeeded == 0 {
        return Ok(String::new());
    }
    let mut best =
        ranking::get_best(client, job.id, &BestQuery { by: None, top: Some(TIMES_SHOWN) })?;
    if best.items.is_empty() {
        return Ok(String::new());
    }
    let rank = |task: &Task| task.standing.as_ref().map_or(0, |it| it.rank);
    let groups = best.items.iter().filter(|task| rank(task) == 1).count().max(1) as u32;
    best.items.retain(|task| rank(task) <= (TIMES_SHOWN / groups).max(1));
    Ok(format!("{}\n\n{}", show::ranking::best(&best), show::ranking::winners(&best)))
}

/// A log that breaks off must not keep the job's outputs from being saved.
fn stream(client: &Client, id: JobId, task: TaskIndex, prefix: String, to_standard_output: bool) {
    let query = LogQuery { follow: true, ..LogQuery::default() };
    let printed = match to_standard_output {
        true => logs::print(client, id, task, query, LogPrinter::new(io::stdout(), prefix)),
        false => logs::print(client, id, task, query, LogPrinter::new(io::stderr(), prefix)),
    };
    if let Err(error) = printed {
        show::note(&format!("note: the log of task {task} broke off: {error:#}"));
    }
}

/// Tells what went wrong and what was printed, since a serverless run leaves nobody to ask.
fn describe(client: &Client, job: &JobStatus, streamed: u64) -> Result<()> {
    let failed = match job.tasks.failed {
        0 => Vec::new(),
        _ => tasks::get(client, job.id, Some(TaskState::Failed), Some(FAILURES_SHOWN))?.items,
    };
    let mut errors: Vec<_> = failed.iter().flat_map(|t| Some((t, t.error.as_ref()?))).collect();
    errors.dedup_by_key(|(_, error)| *error);
    let told = errors.first().map_or("", |(_, error)| &error.message);
    let first = (0..job.tasks.total.min(LOGS_SHOWN)).map(|task| task as TaskIndex);
    let tasks = first.chain(failed.first().map(|task| task.index));
    show_logs(client, job, tasks.filter(|task| u64::from(*task) >= streamed), told, streamed > 0)?;
    for (task, error) in &errors {
        let params = show::tasks::params(&task.params);
        let point = if params.is_empty() { params } else { format!(" ({params})") };
        show::note(&format!("error: task {}{point}: {error}", task.index));
    }
    match &job.error {
        Some(error) if errors.is_empty() => show::note(&format!("error: {error}")),
        _ if job.tasks.failed > errors.len() as u64 => {
            let kinds = failures_by_kind(client, job)?;
            show::note(&format!(
                "{} failed in all: {kinds}",
                text::count(job.tasks.failed, "task")
            ));
        }
        _ => {}
    }
    Ok(())
}

fn failures_by_kind(client: &Client, job: &JobStatus) -> Result<String> {
    let failed = tasks::get(client, job.id, Some(TaskState::Failed), Some(FAILURES_COUNTED))?.items;
    let mut counts = BTreeMap::<_, u64>::new();
    for error in failed.iter().filter_map(|task| task.error.as_ref()) {
        *counts.entry(error.kind.to_string()).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let scope = if job.tasks.failed > FAILURES_COUNTED {
        format!(", of the first {FAILURES_COUNTED}")
    } else {
        String::new()
    };
    Ok(text::list(counts.iter().map(|(kind, count)| format!("{count} {kind}")), ", ") + &scope)
}

/// Leaves out the warnings that are in `shown`, with the indented lines below each.
fn without_repeats(log: &str, shown: &mut HashSet<String>) -> String {
    let mut is_kept = true;
    let keeps = |line: &&str| {
        if !line.starts_with(char::is_whitespace) {
            is_kept = !line.to_lowercase().contains("warning") || shown.insert(line.trim().into());
        }
        is_kept
    };
    log.split_inclusive('\n').filter(keeps).collect()
}

/// Prints each distinct log once, unless the error that will be `told` holds it.
fn show_logs(
    client: &Client,
    job: &JobStatus,
    tasks: impl Iterator<Item = TaskIndex>,
    told: &str,
    is_streamed: bool,
) -> Result<()> {
    let (mut shown, mut warnings) = (HashSet::new(), HashSet::new());
    for task in tasks {
        let mut log = String::new();
        logs::read(client, job.id, task, LogQuery::default(), |line| {
            log.push_str(line);
            Ok(())
        })?;
        let log = without_repeats(&log, &mut warnings);
        if !told.contains(log.trim()) && shown.insert(log.clone()) {
            let title = (job.tasks.total > 1).then(|| format!("log of task {task}:\n"));
            show::note(&(title.unwrap_or_default() + log.trim_end()));
        }
    }
    if (is_streamed || !shown.is_empty()) && job.tasks.total > LOGS_SHOWN {
        show::note(&format!("only the logs of the first {LOGS_SHOWN} tasks are shown"));
    }
    Ok(())
}
