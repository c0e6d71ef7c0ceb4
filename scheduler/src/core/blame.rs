//! Whose fault a failure may be, as far as its error tells.

use kernq_jobs::task::{ErrorKind, TaskError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
    /// It would fail in the same way anywhere.
    Task,
    /// Most often the task's, but a node that lacks a library or a file fails like this too.
    Either(ErrorKind),
    /// Most often the node's, for this reason.
    Node(&'static str),
}

impl Blame {
    pub(super) fn of(error: &TaskError) -> Self {
        use ErrorKind::{Build, Crash, Disk, Exit, Limit, Lost, Memory};
        let TaskError { kind, message } = error;
        // A shell ends with 126 or 127 if it can't run a program, and with 137 if that is killed.
        let has_status = |status| message.ends_with(&format!("exit status: {status}"));
        match kind {
            Memory => Self::Node("too little memory"),
            Disk => Self::Node("too little room on its disk"),
            Exit if message.starts_with("can't start") || has_status(126) || has_status(127) => {
                Self::Node("a program that is missing or can't be started")
            }
            Exit | Crash | Build if message.contains("SIGKILL") || has_status(137) => {
                Self::Node("a process that was killed, as for lack of memory")
            }
            Exit | Crash | Build | Limit | Lost => Self::Either(*kind),
            _ => Self::Task,
        }
    }

    /// It quotes nothing of the job, since viewers can read it.
    pub(super) fn cause(self) -> String {
        match self {
            Self::Task => "its own fault".to_owned(),
            Self::Either(kind) => format!("errors of the kind `{kind}`"),
            Self::Node(cause) => cause.to_owned(),
        }
    }
}
