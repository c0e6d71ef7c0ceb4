//! A job's tasks: `tasks`, `logs` and `best`.

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{Best, LogQuery, Page, Task};
use kernq_jobs::task::{JobId, TaskIndex, TaskState};
use reqwest::Method;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::NO_QUERY;
use super::pages::List;
use crate::show::{self, Format, text};

/// Rows of a table, unless `--limit` says otherwise. CSV and JSON have no such limit.
const TABLE_ROWS: u64 = 1000;

/// How much of a log's end tells the scheduler where to go on after a cut.
const LANDMARK_BYTES: usize = 256;

const FRUITLESS_TRIES: u32 = 20;
const PAUSE_AFTER_CUT: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct TasksArgs {
    id: JobId,
    /// pending, running, succeeded, failed, cancelled or skipped
    #[arg(long, value_parser = task_state)]
    state: Option<TaskState>,
    /// The most tasks to list [default: 1000 in a table, else all]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Print CSV, with a column per param
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(clap::Args)]
pub struct LogsArgs {
    id: JobId,
    /// The task's number [default: the first that failed, else 0]
    task: Option<TaskIndex>,
    /// Keep printing until the task ends
    #[arg(long, short)]
    follow: bool,
}

fn task_state(name: &str) -> Result<TaskState, Error> {
    TaskState::deserialize(StrDeserializer::new(name))
}

pub fn list(client: &Client, args: &TasksArgs, format: Format) -> Result<()> {
    if args.csv {
        return with_list(args.id, args.state, args.limit, |list| csv(client, list));
    }
    let limit = args.limit.or((!format.json).then_some(TABLE_ROWS));
    let page = get(client, args.id, args.state, limit)?;
    format.report(&page, |page| show::tasks::tasks(&page.items))?;
    if page.next.is_some() && !format.json {
        show::note("there are more tasks: raise --limit, or use --state or --csv");
    }
    Ok(())
}

pub fn get(
    client: &Client,
    id: JobId,
    state: Option<TaskState>,
    limit: Option<u64>,
) -> Result<Page<Task>> {
    with_list(id, state, limit, |list| list.collect(client))
}

fn with_list<T>(
    id: JobId,
    state: Option<TaskState>,
    limit: Option<u64>,
    read: impl FnOnce(&List) -> T,
) -> T {
    let filters = &[("state", state.map(|state| state.to_string()))];
    read(&List { path: &format!("/v1/jobs/{id}/tasks"), filters, limit })
}

fn csv(client: &Client, list: &List) -> Result<()> {
    let mut params: Option<Vec<String>> = None;
    list.each_page(client, |tasks: Vec<Task>| {
        let mut page = csv::Writer::from_writer(Vec::new());
        if params.is_none() {
            let names = tasks.iter().take(1).flat_map(|task| task.params.keys().cloned());
            page.write_record(show::tasks::csv_header(params.insert(names.collect())))?;
        }
        for task in &tasks {
            page.write_record(show::tasks::csv_row(task, params.as_deref().unwrap_or_default()))?;
        }
        Ok(io::stdout().write_all(&page.into_inner()?)?)
    })?;
    Ok(())
}

pub fn best(client: &Client, id: JobId, format: Format) -> Result<()> {
    let best: Best = client.get(&format!("/v1/jobs/{id}/best"), NO_QUERY)?;
    format.report(&best, |best| show::tasks::best(&best.items))
}

pub fn logs(client: &Client, args: &LogsArgs) -> Result<()> {
    let task = match args.task {
        Some(task) => task,
        None => first_failed(client, args.id)?.unwrap_or(0),
    };
    let mut out = io::stdout().lock();
    let is_terminal = out.is_terminal();
    read_log(client, args.id, task, args.follow, |line| match is_terminal {
        true => out.write_all(text::plain_lines(line).as_bytes()),
        false => out.write_all(line.as_bytes()),
    })?;
    Ok(out.flush()?)
}

/// Hands over each line once, through cuts and restarts.
pub fn read_log(
    client: &Client,
    id: JobId,
    task: TaskIndex,
    follow: bool,
    mut take: impl FnMut(&str) -> io::Result<()>,
) -> Result<()> {
    let path = format!("/v1/jobs/{id}/tasks/{task}/log");
    let (mut query, mut fruitless) = (LogQuery { follow, ..LogQuery::default() }, 0);
    loop {
        let mut log = BufReader::new(client.send(Method::GET, &path, |r| r.query(&query))?);
        let cut = loop {
            let mut line = String::new();
            match log.read_line(&mut line) {
                Ok(0) => return Ok(()),
                Ok(_) => take(&line)?,
                Err(cut) => break cut,
            }
            (query.after, fruitless) = (query.after + line.len(), 0);
            query.last += &line;
            let excess = query.last.len().saturating_sub(LANDMARK_BYTES);
            query.last.drain(..query.last.ceil_char_boundary(excess));
        };
        // A task may be silent for longer than a proxy keeps a connection, any number of times.
        fruitless += u32::from(!follow);
        if fruitless > FRUITLESS_TRIES {
            return Err(client.cut(&cut).into());
        }
        std::thread::sleep(PAUSE_AFTER_CUT);
    }
}

fn first_failed(client: &Client, id: JobId) -> Result<Option<TaskIndex>> {
    let failed = get(client, id, Some(TaskState::Failed), Some(1))?;
    Ok(failed.items.first().map(|task| task.index))
}
