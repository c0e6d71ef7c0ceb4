//! A scheduler that shares the agent's process, disk and user. Blobs then pass as links to their files.

use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use kernq_jobs::digest::Digest;
use kernq_jobs::task::JobId;

pub trait Neighbour: Send + Sync {
    /// Where a blob would lie.
    fn path(&self, digest: Digest) -> Option<PathBuf>;

    /// Stores a job's output on the agent's word for its digest, and tells whether it could.
    fn adopt<'a>(&'a self, job: JobId, file: &'a Path, digest: Digest) -> BoxFuture<'a, bool>;
}
