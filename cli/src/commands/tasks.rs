//! A job's tasks: `tasks` and `best`.

use std::io::{self, Write};

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{Best, Page, Task};
use kernq_jobs::task::{JobId, TaskIndex, TaskState};
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::NO_QUERY;
use super::pages::List;
use crate::show::{self, Format};

/// Rows of a table, unless `--limit` says otherwise. CSV and JSON have no such limit.
const TABLE_ROWS: u64 = 1000;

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

pub fn attempts(client: &Client, id: JobId, task: TaskIndex, format: Format) -> Result<()> {
    let task: Task = client.get(&format!("/v1/jobs/{id}/tasks/{task}"), NO_QUERY)?;
    format.report(&task, |task| show::tasks::attempts(&task.history))
}
