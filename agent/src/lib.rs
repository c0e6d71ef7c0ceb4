//! The agent of kernq: it finds a node's devices and runs the scheduler's tasks on them.
//!
//! The `connection` and one `lane` thread for each device and backend meet in the `state`. No driver
//! and no job's code ever runs in the agent's own process: probes, executors and the supervisors of
//! commands are children, started as this same binary.

mod cache;
mod client;
mod connection;
mod lane;
mod neighbour;
mod node;
mod run;
mod state;

use std::process::ExitCode;

pub use kernq_discovery::{Found, Options, discover};
#[cfg(unix)]
pub use kernq_os::withhold_inherited_files;

pub use self::connection::Refused;
use self::lane::command::supervisor;
pub use self::neighbour::Neighbour;
pub use self::node::node_name;
pub use self::run::run;

/// If an agent started this process as one of its children, plays that part to its end.
///
/// A binary that runs an agent calls this first, before it starts any thread.
pub fn run_child() -> Option<ExitCode> {
    match std::env::args_os().nth(1)?.to_str()? {
        "__probe" => Some(kernq_discovery::child_main()),
        kernq_executor::protocol::SUBCOMMAND => Some(kernq_executor::child_main()),
        kernq_os::sandbox::TRIAL_SUBCOMMAND => Some(kernq_os::sandbox::trial_main()),
        supervisor::SUBCOMMAND => Some(supervisor::main()),
        _ => None,
    }
}
