//! The flags that the scheduler, the agent and their services have in common.

use std::path::PathBuf;

use clap::Args;
use kernq_config::folders;

#[derive(Args)]
pub struct RoleArgs<S: Args> {
    /// A TOML file whose keys are named as these flags; flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    #[arg(long, value_name = "DIR", help = data_help("Where it keeps its state"))]
    pub data: Option<PathBuf>,

    #[command(flatten)]
    pub settings: S,
}

pub fn data_help(what: &str) -> String {
    format!("{what} [default: under {}]", folders::DATA_AS_TYPED)
}
