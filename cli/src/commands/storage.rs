//! Commands that work on a scheduler's data folder directly.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bytesize::ByteSize;
use kernq_config::{SchedulerSettings, folders};

use crate::role_args::data_help;
use crate::show::{self, text};

#[derive(clap::Args)]
pub struct MigrateArgs {
    #[arg(long, value_name = "DIR", help = data_help("The scheduler's data folder"))]
    data: Option<PathBuf>,
    /// An empty PostgreSQL database
    #[arg(long, value_name = "URL")]
    database: String,
    /// Where inputs and results go (s3:// or file://) [default: they stay in the data folder]
    #[arg(long, value_name = "URL")]
    blobs: Option<String>,
}

pub fn migrate(MigrateArgs { data, database, blobs }: MigrateArgs) -> Result<()> {
    let settings =
        SchedulerSettings { data, database: Some(database), blobs, ..Default::default() };
    let runtime = tokio::runtime::Runtime::new()?;
    let copied = runtime.block_on(kernq_scheduler::migrate(&settings))?;
    let (jobs, size) = (text::count(copied.jobs, "job"), ByteSize(copied.bytes));
    show::line(&format!(
        "moved {jobs} and {size} of blobs; start the scheduler with the same flags"
    ))
}

pub fn backup(data: Option<PathBuf>, to: &Path) -> Result<()> {
    let data = data.unwrap_or_else(folders::scheduler_data);
    let runtime = tokio::runtime::Runtime::new()?;
    let copied = runtime.block_on(kernq_scheduler::backup(&data, to))?;
    let (jobs, size) = (text::count(copied.jobs, "job"), ByteSize(copied.bytes));
    show::line(&format!("copied {jobs} and {size} of their data to {}", to.display()))
}
