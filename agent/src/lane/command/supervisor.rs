//! The process that stands between the agent and one command, so that nothing outlives the task.
//!
//! It reads its [`Instructions`] from its standard input and runs it, with its own standard output and
//! error. When the command ends, or the input closes because the agent wants it to or has died,
//! all that the command started is killed. The agent is told the [`Ending`].

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use kernq_os::frames::{receive, send};
use kernq_os::process::clean_environment;
use kernq_os::sandbox::{Access, Grants, Role, Sandbox};
use serde::{Deserialize, Serialize};

/// The hidden subcommand that makes the binary a supervisor.
pub const SUBCOMMAND: &str = "__command";

#[derive(Serialize, Deserialize)]
pub struct Instructions {
    pub words: Vec<String>,
    /// It travels here because the supervisor, which is not confined, must not run under it.
    /// Later variables override earlier ones.
    pub environment: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub home: PathBuf,
    /// `None` on a node that runs jobs unconfined.
    pub access: Option<Access>,
}

/// What went wrong, if anything did.
pub type Ending = Result<(), String>;

pub fn main() -> ExitCode {
    let reported = kernq_os::join_parent()
        .and_then(|mut agent| send(&mut agent, &supervise(receive(&mut io::stdin())?)));
    if reported.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn supervise(instructions: Instructions) -> Ending {
    let program = instructions.words.first().cloned().unwrap_or_default();
    let is_confined = instructions.access.is_some();
    let tree = kernq_os::Tree::grow(|| prepare(&program, instructions)?.spawn());
    let tree = tree.map_err(|error| why_not_started(&program, &error, is_confined))?;
    let same_tree = tree.clone();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        same_tree.kill();
    });
    match tree.wait().map_err(|error| format!("lost track of `{program}`: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("`{program}` ended with {}", kernq_os::describe(status))),
    }
}

fn prepare(program: &str, instructions: Instructions) -> io::Result<Command> {
    let mut command = Command::new(program);
    clean_environment(&mut command, &instructions.home);
    command
        .args(instructions.words.iter().skip(1))
        .envs(instructions.environment)
        .current_dir(instructions.folder);
    command.stdin(Stdio::null());
    kernq_os::set_apart(&mut command);
    kernq_os::hide_console(&mut command);
    kernq_os::die_with_this_thread(&mut command);
    if let Some(Access { read, write, network }) = instructions.access {
        let grants = Grants { role: Role::Command, read, write, network };
        Sandbox::detect().confine(&mut command, &grants)?;
    }
    Ok(command)
}

fn why_not_started(program: &str, error: &io::Error, is_confined: bool) -> String {
    let hint = match error.kind() {
        io::ErrorKind::NotFound => "; a command runs with no shell, on the agent's PATH",
        io::ErrorKind::PermissionDenied if is_confined => {
            "; the agent's --command-read opens a folder to commands"
        }
        _ => "",
    };
    format!("can't start `{program}`: {error}{hint}")
}
