//! What a confined process may reach.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where an isolated command finds its scratch folder. It is the same on every node, so a path that
/// one attempt has saved is still good in the next.
pub const ISOLATED_SCRATCH: &str = "/kernq";

/// What one process may reach, beyond the system's programs and libraries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    pub role: Role,
    /// Files and folders to read and run.
    pub read: Vec<PathBuf>,
    /// Files and folders to change as well.
    pub write: Vec<PathBuf>,
    /// Set for an executor that NVIDIA's sanitizer starts: where the two may make named pipes.
    pub sanitizer_pipes: Option<PathBuf>,
    /// What an isolated command doesn't see, even inside a folder that is granted.
    pub hidden: Vec<PathBuf>,
    pub network: bool,
    /// The device files of an isolated command's GPUs. With `None` it gets those of all.
    pub gpus: Option<Vec<PathBuf>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Executor,
    /// Anybody's program, which needs more of an ordinary system than a driver does.
    Command,
    /// A command of the person who runs the agent. It reads whatever they can.
    OwnCommand,
    /// A command that runs under the account of this name, and reaches whatever that can.
    Account(String),
}
