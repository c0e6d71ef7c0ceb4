//! What goes wrong on a device, by how much is lost.

use std::io;

use kernq_jobs::task::{ErrorKind, TaskError};

use crate::drivers::locator::LocateError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The task fails and the executor goes on.
    #[error(transparent)]
    Task(#[from] TaskError),
    #[error("the disk is full")]
    DiskFull,
    /// Only a new process can go on.
    #[error("{0}")]
    Broken(String),
}

impl Error {
    pub fn task(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Task(TaskError::new(kind, message))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Broken(format!("the executor cannot use its files: {error}")),
        }
    }
}

impl From<LocateError> for Error {
    fn from(error: LocateError) -> Self {
        Self::Broken(error.to_string())
    }
}
