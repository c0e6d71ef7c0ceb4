//! The process that stands between the agent and one command, so that nothing outlives the task.
//!
//! It reads its [`Charge`] from its standard input and runs it, with both of the command's streams
//! on its own standard error. When the command ends, or the input closes because the agent wants it
//! to or has died, it kills all that the command started. Its standard output gets the [`Ending`].

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use serde::{Deserialize, Serialize};

use super::tree::Tree;
use crate::executor::protocol::{receive, send};
use crate::process::{clean_environment, os};
use crate::sandbox::{Grants, Role, Sandbox};

/// The hidden subcommand that makes the binary a keeper.
pub const SUBCOMMAND: &str = "__command";

#[derive(Serialize, Deserialize)]
pub struct Charge {
    pub words: Vec<String>,
    /// It travels here because the keeper, which is not confined, must not run under it.
    pub environment: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub home: PathBuf,
    /// `None` on a node that runs jobs unconfined.
    pub access: Option<Access>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
}

/// What went wrong, if anything did.
pub type Ending = Result<(), String>;

pub fn main() -> ExitCode {
    let reported = receive(&mut io::stdin()).and_then(|it| send(&mut io::stdout(), &keep(it)));
    if reported.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn keep(charge: Charge) -> Ending {
    let program = charge.words.first().cloned().unwrap_or_default();
    let tree = Tree::grow(|| prepare(&program, charge)?.spawn());
    let tree = tree.map_err(|error| why_not_started(&program, &error))?;
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        tree.kill_root();
    });
    let status = tree.wait_for_root();
    tree.kill_the_rest();
    match status.map_err(|error| format!("lost track of `{program}`: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("`{program}` ended with {status}")),
    }
}

fn prepare(program: &str, charge: Charge) -> io::Result<Command> {
    let mut command = Command::new(program);
    clean_environment(&mut command, &charge.home);
    command.args(charge.words.iter().skip(1)).envs(charge.environment).current_dir(charge.folder);
    command.stdin(Stdio::null()).stdout(io::stderr());
    os::lead_group(&mut command);
    os::die_with_this_thread(&mut command);
    if let Some(Access { read, write, network }) = charge.access {
        let grants = Grants { role: Role::Command, read, write, network };
        Sandbox::detect().confine(&mut command, &grants)?;
    }
    Ok(command)
}

fn why_not_started(program: &str, error: &io::Error) -> String {
    let hint = match error.kind() {
        io::ErrorKind::NotFound => "; a command runs with no shell, on the agent's PATH",
        io::ErrorKind::PermissionDenied => {
            "; the agent's --command-read opens a folder to commands"
        }
        _ => "",
    };
    format!("can't start `{program}`: {error}{hint}")
}
