//! Shell completions and the manual page, made from the flags themselves.

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;

use super::cli::Cli;

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kernq", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// Writes kernq.1, and a page for each command.
pub fn pages(folder: &std::path::Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    Ok(clap_mangen::generate_to(Cli::command(), folder)?)
}
