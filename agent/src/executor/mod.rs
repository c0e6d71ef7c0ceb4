//! The executor: a child process that owns one device's context and runs one user's tasks on it.

#[allow(dead_code)]
pub mod progress;
pub mod protocol;
mod toolkit;

pub use self::toolkit::Toolkit;

pub fn child_main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
