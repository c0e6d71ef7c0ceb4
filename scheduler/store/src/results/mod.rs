//! Jobs and their results, and the few other records that a cluster keeps.
//!
//! One task writes ([`writer`]), in the order of the calls and in groups ([`group`]). It knows the
//! unfinished jobs by heart, so a transaction never has to read. Readers have connections of their
//! own, and see a change only once it is on disk. Bulk lies outside the database, in
//! [`crate::blobs`].

mod attempts;
mod batch;
mod cluster;
pub mod copy;
mod damage;
mod draft;
mod group;
mod ids;
mod job;
mod jobs;
mod left_out;
mod node;
mod open;
mod rope;
mod segments;
mod tasks;
mod tokens;
mod trials;
mod upkeep;
mod usage;
mod write;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::attempts::Attempt;
pub use self::batch::Origin;
pub use self::copy::{Copied, backup, migrate};
pub use self::job::{
    About, Amendment, Contents, IdempotencyKey, JobRecord, NewJob, Outcome, Submitted, Unfinished,
};
pub use self::jobs::JobFilter;
pub use self::node::NodeRecord;
pub use self::tasks::{Content, Run, StoredTask, TaskFilter, TaskReader};
use self::write::{Line, Write};
use crate::blobs::{Blobs, Writes};
use crate::database::commit::{Commit, WhenFull};
use crate::database::sql::{Engine, Sql};
use crate::database::{Database, lease};
use crate::folder::{Folder, Lock};
use crate::objects::Objects;

/// A handle on the store. It runs until [`Store::close`].
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

type CommitObserver = Box<dyn Fn(Duration) + Send + Sync>;

pub(crate) struct Shared {
    pub database: Database,
    pub objects: Objects,
    pub blobs: Blobs,
    pub folder: Folder,
    id: String,
    epoch: u64,
    lock: Mutex<Option<Lock>>,
    line: Line,
    set_aside: damage::SetAside,
    ids: tokio::sync::Mutex<ids::Ids>,
    tokens: RwLock<tokens::Tokens>,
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
        self.0.blobs.clone()
    }

    fn enqueue(&self, write: Write) -> Commit<Outcome> {
        self.0.line.enqueue(write)
    }

    /// Commits these statements, all or none.
    pub(crate) fn write(&self, when_full: WhenFull, statements: impl Into<Vec<Sql>>) -> Commit<()> {
        self.0.line.write(when_full, statements.into())
    }

    /// Lets the next submission wait a moment for its own result, so that one commit serves both.
    /// It is for a client who will wait for that result anyway.
    pub fn linger(&self) {
        drop(self.enqueue(Write::Linger));
    }

    /// Whether writes are waiting for room, or being refused for lack of it.
    pub fn is_full(&self) -> bool {
        self.0.line.is_full()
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
