//! Confines executors and commands, and the compilers that they start.
//!
//! A kernel on the host CPU is native code, and any compiler reads what `#include` names. So a
//! confined process reaches only the system's programs and drivers and what it is granted, has
//! no network, and can't signal, trace or read a process outside.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "absent.rs")]
mod system;

use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::process::Command;
use std::{fmt, io};

/// What this machine can enforce. Its `Display` says so in words.
#[derive(Clone, Debug)]
pub struct Sandbox(State);

#[derive(Clone, Debug)]
enum State {
    Enforced(system::Support),
    Unconfined(String),
}

/// What one process may reach, beyond the system's programs, libraries and GPUs.
#[derive(Clone, Debug)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub struct Grants {
    pub role: Role,
    /// Files and folders to read and run.
    pub read: Vec<PathBuf>,
    /// Files and folders to change as well.
    pub write: Vec<PathBuf>,
    pub network: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Executor,
    /// Anybody's program, which needs more of an ordinary system than a driver does.
    Command,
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

/// What a command may reach beyond the system.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
}
