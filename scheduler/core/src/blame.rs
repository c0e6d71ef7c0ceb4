//! Whose fault a failure may be, as far as its error tells.

use kernq_jobs::results::Record;
use kernq_jobs::task::{ErrorKind, TaskError};

/// A program that lacks something often ends with status 1, and names the lack in its last lines.
const LAST_LINES: usize = 4;
const NO_SOFTWARE: [&str; 4] =
    ["ModuleNotFoundError", "ImportError", "command not found", ": not found"];
const NO_MEMORY: [&str; 4] = ["MemoryError", "out of memory", "Out of memory", "std::bad_alloc"];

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
    pub(super) fn of(record: &Record) -> Self {
        use ErrorKind::{Build, Crash, Disk, Exit, Limit, Lost, Memory};
        let Some(TaskError { kind, message }) = &record.error else { return Self::Task };
        let ends_saying = |words: [&str; 4]| {
            let mut lines = record.log.lines().rev().take(LAST_LINES);
            lines.any(|line| words.iter().any(|word| line.contains(word)))
        };
        // A shell ends with 126 or 127 if it can't run a program, and with 137 if that is killed.
        let has_status =
            |status| format!("{message};").contains(&format!("exit status: {status};"));
        match kind {
            Memory | Disk if message.ends_with(kernq_jobs::resources::ASKED_FOR) => Self::Task,
            Memory => Self::Node("too little memory"),
            Exit if ends_saying(NO_MEMORY) => Self::Node("too little memory"),
            Disk => Self::Node("too little room on its disk"),
            Exit if message.starts_with("can't start") || has_status(126) || has_status(127) => {
                Self::Node("a program that is missing or can't be started")
            }
            Exit if ends_saying(NO_SOFTWARE) => Self::Node("a program or a module that is missing"),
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

#[cfg(test)]
mod tests {
    use kernq_jobs::task::TaskState;

    use super::*;

    #[test]
    fn a_commands_last_lines_tell_what_its_node_lacks() {
        let blame = |log: &str| {
            let error = Some(TaskError::new(ErrorKind::Exit, "it ended with exit status: 1"));
            let (index, attempts, started_us, timing, outputs) = Default::default();
            let (state, log) = (TaskState::Failed, log.into());
            Blame::of(&Record {
                index,
                state,
                attempts,
                started_us,
                timing,
                outputs,
                error,
                log,
                extra: None,
            })
        };
        assert!(matches!(blame("ModuleNotFoundError: No module named 'torch'\n"), Blame::Node(_)));
        assert_eq!(blame("torch.OutOfMemoryError: CUDA\n"), Blame::Node("too little memory"));
        assert_eq!(blame("out of memory\n1\n2\n3\nValueError\n"), Blame::Either(ErrorKind::Exit));
    }
}
