//! A job's tasks: `tasks` and `attempts`.

use std::io::{self, Write};

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{Page, Task};
use kernq_jobs::task::{JobId, TaskIndex, TaskState};
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::NO_QUERY;
use super::pages::List;
use crate::show::csv::Columns;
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
    /// Order by kernel_seconds, total_seconds, objective, max_error, a metric or an axis; -NAME for the largest first
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    sort: Option<String>,
    /// In a table, also show skipped tasks, and params that all tasks share
    #[arg(long)]
    all: bool,
    /// Print CSV, with a column per param
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn task_state(name: &str) -> Result<TaskState, Error> {
    TaskState::deserialize(StrDeserializer::new(name))
}

pub fn list(client: &Client, args: &TasksArgs, format: Format) -> Result<()> {
    let is_table = !args.csv && !format.json;
    let filters = &[
        ("state", args.state.map(|state| state.to_string())),
        ("sort", args.sort.clone()),
        ("skipped", (is_table && !args.all).then(|| "false".into())),
    ];
    let list = List {
        path: &path(args.id),
        filters,
        limit: args.limit.or(is_table.then_some(TABLE_ROWS)),
    };
    if args.csv {
        return csv(client, &list);
    }
    let page = list.collect(client)?;
    format.report(&page, |page| show::tasks::tasks(&page.items, args.all))?;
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
    List { path: &path(id), filters: &[("state", state.map(|state| state.to_string()))], limit }
        .collect(client)
}

pub fn unskipped(client: &Client, id: JobId, limit: Option<u64>) -> Result<Page<Task>> {
    List { path: &path(id), filters: &[("skipped", Some("false".into()))], limit }.collect(client)
}

fn path(id: JobId) -> String {
    format!("/v1/jobs/{id}/tasks")
}

fn csv(client: &Client, list: &List) -> Result<()> {
    let mut known = None;
    list.each_page(client, |tasks: Vec<Task>| {
        let mut page = csv::Writer::from_writer(Vec::new());
        let is_first = known.is_none();
        let columns = known.get_or_insert_with(|| Columns::of(&tasks));
        if is_first {
            page.write_record(columns.header())?;
        }
        tasks.iter().try_for_each(|task| page.write_record(columns.row(task)))?;
        Ok(io::stdout().write_all(&page.into_inner()?)?)
    })?;
    Ok(())
}

pub fn attempts(client: &Client, id: JobId, task: TaskIndex, format: Format) -> Result<()> {
    let task: Task = client.get(&format!("/v1/jobs/{id}/tasks/{task}"), NO_QUERY)?;
    format.report(&task, |task| show::tasks::attempts(&task.history))
}
