//! What can go wrong in the store, sorted by what the caller should do about it.

use std::io;

use bytesize::ByteSize;
use kernq_jobs::digest::Digest;
use kernq_jobs::task::JobId;
use sqlx::error::{DatabaseError, ErrorKind};
use sqlx::sqlite::SqliteError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the scheduler's disk is full; delete jobs or make room, and work resumes by itself")]
    DiskFull,
    /// The database or the blob location does not answer. A later try may succeed.
    #[error("storage is out of reach for now: {0}")]
    Unavailable(String),
    /// The lease is lost. A write that gets this may or may not have been committed.
    #[error("this scheduler no longer leads; try again, or try another")]
    Deposed,
    #[error("the scheduler is stopping")]
    Closed,
    #[error("there is no job {0}")]
    NoSuchJob(JobId),
    /// The request does not fit the state of what it names.
    #[error("{0}")]
    Conflict(String),
    #[error("this idempotency key came with a different job before; use a new key")]
    KeyReused,
    #[error("the content sent as {expected} has the digest {found}; send it again")]
    WrongDigest { expected: Digest, found: Digest },
    #[error("the scheduler does not hold the blob {0}; upload it again")]
    MissingBlob(Digest),
    #[error("the blob is larger than the limit of {}", ByteSize(*limit))]
    TooLarge { limit: u64 },
    #[error("the upload broke off: {0}")]
    Upload(String),
    /// Stored bytes fail their checksum, or are gone.
    #[error("stored data is damaged: {0}")]
    Corrupt(String),
    /// The operator has to change a setting or a folder.
    #[error("{0}")]
    Setup(String),
    #[error("storage failed: {0}")]
    Internal(String),
}

impl Error {
    /// Whether the same write can succeed later, once an outage ends or an operator steps in.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::DiskFull | Self::Unavailable(_) | Self::Setup(_))
    }

    /// The codes are those of <https://sqlite.org/rescode.html>.
    fn from_sqlite(code: u32, message: String) -> Self {
        const BUSY: u32 = 5;
        const READONLY: u32 = 8;
        const IOERR: u32 = 10;
        const CORRUPT: u32 = 11;
        const FULL: u32 = 13;
        const CANTOPEN: u32 = 14;
        const NOTADB: u32 = 26;
        const IOERR_SHMSIZE: u32 = 4874;
        match (code & 0xff, code) {
            (FULL, _) | (_, IOERR_SHMSIZE) => Self::DiskFull,
            (BUSY | READONLY | IOERR | CANTOPEN, _) => Self::Unavailable(message),
            (CORRUPT | NOTADB, _) => Self::Corrupt(format!("{message}; restore a backup")),
            _ => Self::Internal(message),
        }
    }

    /// The first two characters of an SQLSTATE are its class.
    fn from_postgres(state: &str, message: String) -> Self {
        match (state.get(..2).unwrap_or_default(), state) {
            (_, "KQ001") => Self::Deposed,
            (_, "53100") => Self::DiskFull,
            // Connection, transaction state, rollback, resources, objects in use, operator, system.
            ("08" | "25" | "40" | "53" | "55" | "57" | "58", _) => Self::Unavailable(message),
            // Authorization, the database's name, the schema's name and privileges.
            ("28" | "3D" | "3F", _) | (_, "42501") => Self::Setup(format!("--database: {message}")),
            _ => Self::Internal(message),
        }
    }

    fn from_database(error: &dyn DatabaseError) -> Self {
        let (code, message) = (error.code().unwrap_or_default(), error.message().to_owned());
        if matches!(error.kind(), ErrorKind::UniqueViolation | ErrorKind::ForeignKeyViolation) {
            Self::Conflict(message)
        } else if error.try_downcast_ref::<SqliteError>().is_some() {
            Self::from_sqlite(code.parse().unwrap_or_default(), message)
        } else {
            Self::from_postgres(&code, message)
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{Configuration, Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls};
        match error {
            Database(error) => Self::from_database(&*error),
            Io(_) | Protocol(_) | PoolTimedOut => Self::Unavailable(error.to_string()),
            Configuration(_) | Tls(_) => Self::Setup(format!("--database: {error}")),
            PoolClosed => Self::Closed,
            _ => Self::Internal(error.to_string()),
        }
    }
}

fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if is_out_of_room(&error) { Self::DiskFull } else { Self::Unavailable(error.to_string()) }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let first: &dyn std::error::Error = &error;
        let mut causes = std::iter::successors(Some(first), |cause| cause.source());
        if causes.any(|cause| cause.downcast_ref().is_some_and(is_out_of_room)) {
            return Self::DiskFull;
        }
        match error {
            // Readers look for `NotFound` themselves; from a write it means that the bucket is gone.
            NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. } => {
                Self::Setup(format!("--blobs: {error}"))
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Unavailable("no answer came in time".into())
    }
}
