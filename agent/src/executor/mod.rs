//! The process that owns a device context and runs tasks.

pub fn child_main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
