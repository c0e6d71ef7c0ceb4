//! Tasks' logs: `kernq logs`, and the output that `kernq run` passes on.

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::LogQuery;
use kernq_jobs::task::{JobId, TaskIndex, TaskState};
use reqwest::Method;

use super::tasks;
use crate::show::log::LogPrinter;

/// How much of a log's end tells the scheduler where to go on after a cut.
const LANDMARK_BYTES: usize = 256;
const FRUITLESS_TRIES: u32 = 20;
const PAUSE_AFTER_CUT: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct LogsArgs {
    id: JobId,
    /// The task's number [default: the first that failed, else 0]
    task: Option<TaskIndex>,
    /// Keep printing until the task ends
    #[arg(long, short)]
    follow: bool,
    /// That of an earlier attempt of a command, from 1
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    attempt: Option<u32>,
}

pub fn logs(client: &Client, args: &LogsArgs) -> Result<()> {
    let task = match args.task {
        Some(task) => task,
        None => tasks::get(client, args.id, Some(TaskState::Failed), Some(1))?
            .items
            .first()
            .map_or(0, |it| it.index),
    };
    let query = LogQuery { follow: args.follow, attempt: args.attempt, ..LogQuery::default() };
    print(client, args.id, task, query, LogPrinter::new(io::stdout(), String::new()))
}

pub fn print(
    client: &Client,
    id: JobId,
    task: TaskIndex,
    query: LogQuery,
    mut printer: LogPrinter<impl Write + IsTerminal>,
) -> Result<()> {
    read(client, id, task, query, |piece| printer.print(piece))?;
    Ok(printer.finish()?)
}

/// Hands over each piece once, through cuts and restarts.
pub fn read(
    client: &Client,
    id: JobId,
    task: TaskIndex,
    mut query: LogQuery,
    mut take: impl FnMut(&str) -> io::Result<()>,
) -> Result<()> {
    let path = format!("/v1/jobs/{id}/tasks/{task}/log");
    let mut fruitless = 0;
    loop {
        let mut log = BufReader::new(client.send(Method::GET, &path, |r| r.query(&query))?);
        let cut = loop {
            let line = match read_piece(&mut log) {
                Ok(piece) if piece.is_empty() => return Ok(()),
                Ok(piece) => piece,
                Err(cut) => break cut,
            };
            take(&line)?;
            (query.after, fruitless) = (query.after + line.len(), 0);
            query.last += &line;
            let excess = query.last.len().saturating_sub(LANDMARK_BYTES);
            query.last.drain(..query.last.ceil_char_boundary(excess));
        };
        // A task may be silent for longer than a proxy keeps a connection, any number of times.
        fruitless += u32::from(!query.follow);
        if fruitless > FRUITLESS_TRIES {
            return Err(client.cut(&cut).into());
        }
        std::thread::sleep(PAUSE_AFTER_CUT);
    }
}

/// As `read_line`, but a carriage return ends a piece too.
fn read_piece(log: &mut impl BufRead) -> io::Result<String> {
    let mut piece = Vec::new();
    while !matches!(piece.last(), Some(b'\n' | b'\r'))
        && let buffer @ [_, ..] = log.fill_buf()?
    {
        let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let taken = end.map_or(buffer.len(), |at| at + 1);
        piece.extend(&buffer[..taken]);
        log.consume(taken);
    }
    Ok(String::from_utf8_lossy(&piece).into_owned())
}
