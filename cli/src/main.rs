//! The `kernq` binary.

mod commands;
mod connection;
mod exit;
mod file_names;
mod files;
mod job_file;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
mod os;
mod out_folder;
mod role_args;
mod serve;
mod service;
mod show;
mod signals;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

/// Jobs and results are made on one thread and freed on another, which glibc's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Some(status) = kernq_agent::run_child() {
        return status;
    }
    #[cfg(unix)]
    kernq_agent::withhold_inherited_files();
    let cli = commands::Cli::parse();
    start_log(cli.command.is_service());
    kernq_config::use_ring();
    commands::run(cli).unwrap_or_else(|error| exit::report(&error)).into()
}

/// A service logs what it does; other commands only what goes wrong.
fn start_log(is_service: bool) {
    let level = if is_service { "warn,kernq=info,sqlx=error" } else { "error,kernq=warn" };
    // The verifier would repeat, at every try, what the request's error says once.
    let level = format!("{level},rustls_platform_verifier=off");
    let filter = EnvFilter::try_from_env("KERNQ_LOG").unwrap_or_else(|_| level.into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        // Asking also switches a Windows console to escape codes.
        .with_ansi(std::io::stderr().is_terminal() && console::colors_enabled_stderr())
        .with_target(false);
    // The journal stamps each line itself.
    if is_service && std::env::var_os("JOURNAL_STREAM").is_none() {
        log.init();
    } else {
        log.without_time().init();
    }
}
