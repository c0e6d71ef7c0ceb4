//! `best` and `compare`, and the times that `run` leaves in its folder for the latter.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use kernq::Client;
use kernq_jobs::api::{Best, BestQuery, Comparison, Task, parse_percentage};
use kernq_jobs::task::JobId;

use super::tasks;
use crate::exit::Exit;
use crate::out_folder::TIMES;
use crate::show::{self, Format};

#[derive(clap::Args)]
pub struct BestArgs {
    id: JobId,
    /// Name a winner for each value of this axis; '' for one in all [default: the axes that change a buffer's shape]
    #[arg(long, value_name = "AXIS")]
    by: Vec<String>,
    /// How many tasks of each group to show
    #[arg(long, value_name = "N", default_value_t = 1)]
    top: u32,
    /// Print each one's macros as -D flags, and nothing else
    #[arg(long, visible_alias = "defines", conflicts_with = "json")]
    flags: bool,
}

#[derive(clap::Args)]
pub struct CompareArgs {
    /// A job's id, or a folder that `kernq run` wrote
    old: String,
    /// The same, for the job to be judged
    new: String,
    /// Exit with 1 if a task now fails, or is slower by more than this and the noise, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percentage)]
    fail_slower: Option<f64>,
}

pub fn best(client: &Client, args: &BestArgs, format: Format) -> Result<()> {
    let by = (!args.by.is_empty()).then(|| args.by.join(","));
    let best = get_best(client, args.id, &BestQuery { by, top: Some(args.top) })?;
    let has_macros = best.items.iter().flat_map(|it| &it.standing).any(|it| !it.defines.is_empty());
    ensure!(
        has_macros || !args.flags,
        "job {} has no ranked task with `defines`, so there are no flags",
        args.id
    );
    format.report(&best, if args.flags { show::ranking::flags } else { show::ranking::best })
}

pub fn get_best(client: &Client, id: JobId, query: &BestQuery) -> Result<Best> {
    Ok(client.get(&format!("/v1/jobs/{id}/best"), query)?)
}

pub fn compare(
    args: &CompareArgs,
    client: impl Fn() -> Result<Client>,
    format: Format,
) -> Result<Exit> {
    let read = |name: &str| match name.parse() {
        // A folder may be named by its date.
        Ok(id) if !Path::new(name).join(TIMES).exists() => {
            Ok(tasks::unskipped(&client()?, id, None)?.items)
        }
        _ => saved_times(Path::new(name)),
    };
    let comparison =
        Comparison::new(&read(&args.old)?, &read(&args.new)?, args.fail_slower.unwrap_or(0.0));
    let comparison = comparison.map_err(|why| anyhow!(why))?;
    format.report(&comparison, show::ranking::comparison)?;
    Ok(if comparison.passes || args.fail_slower.is_none() {
        Exit::Success
    } else {
        Exit::JobFailed
    })
}

fn saved_times(folder: &Path) -> Result<Vec<Task>> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(folder.join(TIMES))?)?);
    read().with_context(|| {
        format!(
            "{0} holds no times; make them with `kernq run --out {0}` and a job with [measure]",
            folder.display()
        )
    })
}

pub fn save_times(folder: &Path, tasks: &[Task]) -> Result<()> {
    let save = || {
        fs::create_dir_all(folder)?;
        fs::write(folder.join(TIMES), serde_json::to_vec(tasks)?)
    };
    save().with_context(|| format!("can't save the times in {}", folder.display()))
}

/// So that those of an earlier run can't pass for the next one's.
pub fn forget_times(folder: &Path) -> Result<()> {
    match fs::remove_file(folder.join(TIMES)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error)
            .with_context(|| format!("can't remove the earlier times in {}", folder.display())),
        _ => Ok(()),
    }
}
