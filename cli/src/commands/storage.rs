//! Commands that work on a scheduler's data folder directly.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bytesize::ByteSize;
use kernq_config::folders;

use crate::show::{self, text};

pub fn backup(data: Option<PathBuf>, to: &Path) -> Result<()> {
    let data = data.unwrap_or_else(folders::scheduler_data);
    let runtime = tokio::runtime::Runtime::new()?;
    let copied = runtime.block_on(kernq_scheduler::store::backup(&data, to))?;
    let (jobs, size) = (text::count(copied.jobs, "job"), ByteSize(copied.bytes));
    show::line(&format!("copied {jobs} and {size} of their data to {}", to.display()))
}
