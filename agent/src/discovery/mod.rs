//! Finds the devices of this machine.

pub fn child_main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
