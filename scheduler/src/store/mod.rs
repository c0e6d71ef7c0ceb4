//! Everything that outlasts the scheduler's process, in SQLite or PostgreSQL.
//!
//! One task writes ([`writer`]), in the order of the calls and in groups ([`group`]). It knows the
//! unfinished jobs by heart, so a transaction never has to read. Readers have connections of their
//! own, and see a change only once it is on disk. Bulk lies outside the database, in
//! [`crate::blobs`].

mod batch;
mod cluster;
mod copy;
mod damage;
mod database;
mod draft;
mod error;
mod folder;
mod group;
mod ids;
mod job;
mod jobs;
mod lease;
mod open;
mod postgres;
mod reserve;
mod seal;
mod segments;
pub(crate) mod sql;
mod tasks;
#[cfg(test)]
mod tests;
mod tokens;
mod transaction;
mod upkeep;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kernq_jobs::task::JobId;
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::cluster::NodeRecord;
pub use self::copy::{Copied, backup, migrate};
use self::database::{Database, Engine};
pub use self::error::{Error, Result};
use self::folder::{Folder, Lock};
use self::job::Progress;
pub use self::job::{
    About, Contents, IdempotencyKey, JobRecord, NewJob, Outcome, Submitted, Unfinished,
};
pub use self::jobs::JobFilter;
pub use self::seal::Body;
pub use self::tasks::{Content, Run, StoredTask, TaskFilter, TaskReader};
pub(crate) use self::upkeep::ago;
pub use self::writer::Commit;
pub(crate) use self::writer::WhenFull;
use crate::blobs::{self, Blobs, Objects};

/// A handle on the store. It runs until [`Store::close`].
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

type CommitObserver = Box<dyn Fn(Duration) + Send + Sync>;

pub(crate) struct Shared {
    pub database: Database,
    pub objects: Objects,
    pub blobs: blobs::Shared,
    pub folder: Folder,
    id: String,
    epoch: u64,
    lock: Mutex<Option<Lock>>,
    line: mpsc::UnboundedSender<writer::Request>,
    /// The jobs that have not ended. Only the writer changes this.
    active: RwLock<BTreeMap<JobId, Progress>>,
    set_aside: damage::SetAside,
    ids: tokio::sync::Mutex<ids::Ids>,
    tokens: RwLock<tokens::Tokens>,
    full: AtomicBool,
    on_commit: RwLock<Option<CommitObserver>>,
    deposed: CancellationToken,
    /// Stops the lease's renewal and the upkeep, before `closing` stops the writer.
    resigning: CancellationToken,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Store {
    /// Tells this store from every other, and from its own backups.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Rises each time that a scheduler begins to lead.
    pub fn epoch(&self) -> u64 {
        self.0.epoch
    }

    pub fn blobs(&self) -> Blobs {
        Blobs::new(self.clone())
    }

    /// Whether writes are waiting for room, or being refused for lack of it.
    pub fn is_full(&self) -> bool {
        self.0.full.load(Ordering::Relaxed)
    }

    /// Has `observe` called with the time that each commit takes.
    pub fn on_commit(&self, observe: impl Fn(Duration) + Send + Sync + 'static) {
        *self.0.on_commit.write() = Some(Box::new(observe));
    }

    /// Returns when the lease is lost, which it never is on SQLite. Nothing can be written after
    /// that: close this store and open another.
    pub async fn deposed(&self) {
        self.0.deposed.cancelled().await;
    }

    /// Commits what is in line, then lets go of the lease and the data folder.
    pub async fn close(&self) {
        // The ids stay locked, so that no more are set aside behind these last statements.
        let mut ids = self.0.ids.lock().await;
        let mut last = vec![ids.give_back()];
        if self.0.database.engine == Engine::Postgres {
            last.push(lease::release());
        }
        self.0.resigning.cancel();
        let last = self.write(WhenFull::UseReserve, last);
        self.0.closing.cancel();
        if tokio::time::timeout(lease::TERM, last).await.is_err() {
            // With no lease to run out, the writer would wait for the database for ever.
            self.0.deposed.cancel();
        }
        self.0.tasks.wait().await;
        self.0.lock.lock().take();
    }
}
