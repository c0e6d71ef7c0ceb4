//! The `kernq` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("__probe") => kernq_agent::discovery::child_main(),
        Some("__executor") => kernq_agent::executor::child_main(),
        _ => ExitCode::from(2),
    }
}
