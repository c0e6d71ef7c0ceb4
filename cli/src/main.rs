//! The `kernq` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    kernq_agent::run_child().unwrap_or(ExitCode::from(2))
}
