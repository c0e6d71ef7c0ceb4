//! The process that stands between the agent and one command, so that nothing outlives the task.
//!
//! It reads its [`Instructions`] from its standard input, and runs the command with its own standard
//! output and error. A byte more on the input asks the command to end. When it has, or the input
//! closes because the agent wants it to or has died, all that the command started is killed. The
//! agent is told the [`Ending`].

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use kernq_os::frames::{receive, send};
use kernq_os::process::clean_environment;
use kernq_os::sandbox::{Grants, Sandbox};
use serde::{Deserialize, Serialize};

use super::diagnosis::why_not_started;

/// The hidden subcommand that makes the binary a supervisor.
pub const SUBCOMMAND: &str = "__command";

#[derive(Serialize, Deserialize)]
pub struct Instructions {
    pub words: Vec<String>,
    /// It travels here because the supervisor, which is not confined, must not run under it.
    /// Later variables override earlier ones.
    pub environment: Vec<(OsString, OsString)>,
    pub scratch: PathBuf,
    /// Where the command starts, as it sees that.
    pub folder: PathBuf,
    /// `None` on a node that runs jobs unconfined.
    pub grants: Option<Grants>,
    pub is_isolated: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Ending {
    /// What went wrong, if anything did.
    pub error: Option<String>,
    pub cpu_seconds: Option<f64>,
}

pub fn main() -> ExitCode {
    let reported = kernq_os::join_parent().and_then(|mut agent| {
        let error = supervise(&receive(&mut io::stdin())?).err();
        send(&mut agent, &Ending { error, cpu_seconds: kernq_os::children_cpu_seconds() })
    });
    if reported.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn supervise(instructions: &Instructions) -> Result<(), String> {
    let name = instructions.words.first().map_or("", String::as_str);
    let program = instructions.find(name);
    let unstarted = |why: String| format!("can't start `{name}`: {why}");
    let mut command =
        prepare(name, &program, instructions).map_err(|error| unstarted(error.to_string()))?;
    let tree = kernq_os::Tree::grow(|| command.spawn()).map_err(|error| {
        unstarted(why_not_started(name, &program, &instructions.folder, &error))
    })?;
    let same_tree = tree.clone();
    std::thread::spawn(move || {
        while io::stdin().read_exact(&mut [0]).is_ok() {
            same_tree.terminate();
        }
        same_tree.kill();
    });
    match tree.wait().map_err(|error| format!("lost track of `{name}`: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("`{name}` ended with {}", kernq_os::describe(status))),
    }
}

impl Instructions {
    /// Searches while the whole node is in sight, so that a program which the sandbox hides is not
    /// passed over for another of its name. `None` unless the name leads to a program outside.
    fn find(&self, name: &str) -> Option<PathBuf> {
        let own =
            self.environment.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
        let found = which::which_in(
            name,
            own.or_else(|| std::env::var_os("PATH")),
            self.scratch.join("task"),
        );
        found.ok().filter(|it| {
            self.grants.is_some() && it.is_absolute() && !it.starts_with(&self.scratch)
        })
    }
}

fn prepare(
    name: &str,
    program: &Option<PathBuf>,
    instructions: &Instructions,
) -> io::Result<Command> {
    let Instructions { words, environment, scratch, folder, grants, is_isolated } = instructions;
    let mut command = kernq_os::command_named(program.as_deref().unwrap_or(Path::new(name)), name);
    clean_environment(&mut command, &scratch.join("home"));
    command.args(words.iter().skip(1)).stdin(Stdio::null());
    kernq_os::set_apart(&mut command);
    kernq_os::hide_console(&mut command);
    match grants {
        Some(grants) if *is_isolated => {
            let isolation = Sandbox::detect().isolate(grants, scratch)?;
            isolation.confine(command.envs(isolation.variables()), grants, folder)?;
        }
        _ => {
            kernq_os::die_with_this_thread(command.current_dir(folder));
            grants.iter().try_for_each(|grants| Sandbox::detect().confine(&mut command, grants))?;
        }
    }
    command.envs(environment.iter().cloned());
    Ok(command)
}
