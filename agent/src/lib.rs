//! The agent of kernq: it finds a node's devices and runs the scheduler's tasks on them.
//!
//! The `link` and one `lane` thread for each device and backend meet in the `ledger`. No driver and
//! no job's code ever runs in the agent's own process: probes, executors and the keepers of commands
//! are children, started as this same binary.

mod agent;
mod cache;
mod command;
mod discovery;
mod executor;
mod folders;
mod held;
mod lane;
mod ledger;
mod life;
mod link;
mod log;
mod process;
mod sandbox;

use std::process::ExitCode;

pub use crate::agent::node_name;
pub use crate::discovery::{Found, Options, discover};
pub use crate::life::run;
pub use crate::link::Refused;
#[cfg(unix)]
pub use crate::process::os::withhold_inherited_files;

/// If an agent started this process as one of its children, plays that part to its end.
///
/// A binary that runs an agent calls this first, before it starts any thread.
pub fn run_child() -> Option<ExitCode> {
    match std::env::args_os().nth(1)?.to_str()? {
        "__probe" => Some(discovery::child_main()),
        executor::protocol::SUBCOMMAND => Some(executor::child_main()),
        command::keeper::SUBCOMMAND => Some(command::keeper::main()),
        _ => None,
    }
}
