//! Confines executors and commands, and the compilers that they start.
//!
//! A kernel on the host CPU is native code, and any compiler reads what `#include` names. So a
//! confined process reaches only the system's programs and drivers and what it is granted, has
//! no network, and can't signal, trace or read a process outside. A command is also **isolated**
//! where the node allows it: it gets namespaces of its own, in which ordinary programs work.

mod grants;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "absent.rs")]
mod system;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{fmt, io};

use crate::folders::Scratch;
use crate::process;

pub use self::grants::{Grants, ISOLATED_SCRATCH, Role};
pub use self::system::{Isolation, gpu_files};

/// The hidden subcommand that makes the binary try to isolate itself.
pub const TRIAL_SUBCOMMAND: &str = "__isolate";

/// What this machine can enforce. Its `Display` says so in words.
#[derive(Clone, Debug)]
pub struct Sandbox(State);

#[derive(Clone, Debug)]
enum State {
    Enforced(system::Support),
    Unconfined(String),
}

impl Sandbox {
    /// Whether a node of this operating system can have one at all.
    pub const IS_POSSIBLE: bool = cfg!(target_os = "linux");

    pub fn detect() -> Sandbox {
        Sandbox(system::Support::detect().map_or_else(State::Unconfined, State::Enforced))
    }

    /// For an operator who has switched confinement off.
    pub fn off() -> Sandbox {
        Sandbox(State::Unconfined("switched off with --no-sandbox".to_owned()))
    }

    pub fn is_enforced(&self) -> bool {
        !matches!(self.0, State::Unconfined(_))
    }

    /// Moves this process, which must have one thread, into new namespaces. It goes on as their first
    /// process, with `scratch` at [`ISOLATED_SCRATCH`].
    pub fn isolate(&self, grants: &Grants, scratch: &Path) -> io::Result<Isolation> {
        match &self.0 {
            State::Enforced(support) => support.isolate(grants, scratch),
            State::Unconfined(why) => Err(io::Error::other(why.clone())),
        }
    }

    /// Prepares `command` for one spawn, which fails if any part of the confinement does.
    /// Call it last: what is added to the command's start-up afterwards runs confined.
    pub fn confine(&self, command: &mut Command, grants: &Grants) -> io::Result<()> {
        match &self.0 {
            State::Enforced(support) => support.confine(command, grants),
            State::Unconfined(_) => Ok(()),
        }
    }
}

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            State::Enforced(support) => support.fmt(f),
            State::Unconfined(why) => write!(f, "unconfined: {why}"),
        }
    }
}

/// Whether commands can be isolated here. The error says what is missing, and how to get it.
pub fn try_isolation(work: &Path) -> Result<(), String> {
    let scratch = Scratch::inside(work).map_err(|error| error.to_string())?;
    let mut trial = process::child(TRIAL_SUBCOMMAND, scratch.path());
    let output = trial.current_dir(scratch.path()).output().map_err(|error| error.to_string())?;
    let failure = || String::from_utf8_lossy(&output.stderr).trim().to_owned();
    output.status.success().then_some(()).ok_or_else(failure)
}

pub fn trial_main() -> ExitCode {
    let grants = Grants { role: Role::Command, gpus: Some(Vec::new()), ..Grants::default() };
    let isolated =
        std::env::current_dir().and_then(|here| Sandbox::detect().isolate(&grants, &here));
    isolated
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}
