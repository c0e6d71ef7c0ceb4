//! Inputs and big outputs, named by their content, streamed and never whole in memory.
//!
//! A blob is synced before the database lists it. A digest is no password: a blob is found only
//! for a user who has sent its content, or for a job that refers to it.

mod batch;
mod collect;
mod read;

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{Stream, StreamExt as _};
use jiff::Timestamp;
use kernq_jobs::api::Blob;
use kernq_jobs::digest::Digest;
use kernq_jobs::task::{JobId, TaskIndex};
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::task::spawn_blocking;

pub use self::batch::Batch;
use crate::database::commit::{Commit, WhenFull};
use crate::database::sql::Value;
use crate::database::sql::{Sql, sql};
use crate::database::{Database, ago};
use crate::folder::Folder;
use crate::objects::Objects;
use crate::objects::spool::Spooled;
use crate::objects::spool::{BUFFER_BYTES, Spool};
use crate::{Error, Result};

/// How long a blob that no job refers to is kept after a user last sent it or asked for it.
pub const GRACE: Duration = Duration::from_secs(3600);

/// Asking for a blob starts its grace period anew once this much has passed, so few lookups write.
const RENEWAL: Duration = Duration::from_secs(300);

/// On whose behalf a blob is kept or looked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    User(String),
    Job(JobId),
    /// As the job, but only until the task has a newer checkpoint.
    Checkpoint(JobId, TaskIndex),
}

/// Keeps a blob that the scheduler has made for a job, until that job refers to it.
#[derive(Clone, Debug)]
pub struct Hold(Arc<Digest>);

impl Hold {
    pub fn digest(&self) -> Digest {
        *self.0
    }
}

/// Stands for the task in a reference that lasts as long as its job.
pub(crate) const WHOLE_JOB: Value = Value::Integer(Some(-1));

#[derive(Clone)]
pub struct Blobs(Arc<Shared>);

/// The store's one writer, as far as blobs need it.
pub(crate) trait Writes: Send + Sync {
    /// Commits these statements, all or none.
    fn write(&self, when_full: WhenFull, statements: Vec<Sql>) -> Commit<()>;
    fn is_full(&self) -> bool;
    /// Whether the job has yet to end.
    fn is_active(&self, job: JobId) -> bool;
}

struct Shared {
    database: Database,
    objects: Objects,
    folder: Folder,
    store_id: String,
    writer: Box<dyn Writes>,
    /// For how long an input outlasts the deletion of its last job, from when it was last asked for.
    afterlife: Duration,
    /// By a digest's first byte: shared to add a blob, exclusive to remove one.
    locks: [RwLock<()>; 256],
    /// The files that were lately found to match their digest, with their time of change.
    verified: Mutex<HashMap<Digest, SystemTime>>,
    held: Mutex<Vec<Weak<Digest>>>,
}

impl Blobs {
    pub(crate) fn new(
        database: Database,
        objects: Objects,
        folder: Folder,
        store_id: String,
        afterlife: Duration,
        writer: impl Writes + 'static,
    ) -> Self {
        let (locks, verified) = (std::array::from_fn(|_| RwLock::default()), Mutex::default());
        Self(Arc::new(Shared {
            database,
            objects,
            folder,
            store_id,
            afterlife,
            writer: Box::new(writer),
            locks,
            verified,
            held: Mutex::default(),
        }))
    }

    fn write(&self, when_full: WhenFull, statements: impl Into<Vec<Sql>>) -> Commit<()> {
        self.0.writer.write(when_full, statements.into())
    }

    /// The blob, if `owner` may have it and it is not known to be damaged.
    pub async fn find(&self, owner: &Owner, digest: Digest) -> Result<Option<Blob>> {
        let query = sql("SELECT bytes, wanted_us FROM blobs JOIN ").then(match owner {
            Owner::User(user) => sql("user_blobs USING (digest) WHERE user_name = ?").bind(&**user),
            Owner::Job(job) | Owner::Checkpoint(job, _) => {
                sql("job_blobs USING (digest) WHERE job = ?").bind(*job)
            }
        });
        let query = query.then(sql(" AND digest = ? AND damaged = 0").bind(digest));
        let database = &self.0.database;
        let mut row = database.first::<(i64, i64)>(query.clone()).await?;
        let stale = row.is_some_and(|(_, wanted_us)| wanted_us < ago(RENEWAL).as_microsecond());
        if stale && matches!(owner, Owner::User(_)) {
            let renew = sql("UPDATE blobs SET wanted_us = ? WHERE digest = ?");
            self.write(WhenFull::Refuse, [renew.bind(Timestamp::now()).bind(digest)]).await?;
            // It may have been collected just before that.
            row = database.first(query).await?;
        }
        Ok(row.map(|(bytes, _)| Blob { digest, bytes: bytes.cast_unsigned() }))
    }

    /// Stores `content`, unless it is longer than `max_bytes` or not what was `expected`.
    pub async fn put(
        &self,
        owner: &Owner,
        expected: Option<Digest>,
        max_bytes: u64,
        content: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<Blob> {
        let mut content = std::pin::pin!(content.fuse());
        let mut spool = self.spool();
        let mut pieces = next_pieces(&mut content, 0, max_bytes).await?;
        while !pieces.is_empty() {
            let received = spool.bytes() + pieces.iter().map(|it| it.len() as u64).sum::<u64>();
            let write =
                move || pieces.iter().try_for_each(|it| spool.write_all(it)).map(|()| spool);
            if received <= BUFFER_BYTES as u64 {
                spool = write()?;
                pieces = next_pieces(&mut content, received, max_bytes).await?;
            } else if self.0.writer.is_full() {
                return Err(Error::DiskFull);
            } else {
                // The next pieces arrive while these are hashed and written.
                let written = spawn_blocking(write);
                let next = next_pieces(&mut content, received, max_bytes).await;
                (spool, pieces) = (written.await??, next?);
            }
        }
        match (expected, spool.digest()) {
            (Some(expected), found) if expected != found => {
                Err(Error::WrongDigest { expected, found })
            }
            _ => self.keep(owner, spool).await,
        }
    }

    /// For content that the scheduler makes itself. [`Blobs::keep`] turns it into a blob.
    pub fn spool(&self) -> Spool {
        self.0.objects.spool()
    }

    pub async fn keep(&self, owner: &Owner, spool: Spool) -> Result<Blob> {
        let blob = Blob { digest: spool.digest(), bytes: spool.bytes() };
        // The same small files come with job after job.
        if spool.is_in_memory()
            && matches!(owner, Owner::User(_))
            && self.find(owner, blob.digest).await?.is_some()
            && self.seems_sound(blob.digest).await
        {
            return Ok(blob);
        }
        self.add(Some(owner), blob, || spool.finish()).await
    }

    /// Makes a blob that no user can ask for, so it needs no grace and goes with its jobs.
    pub async fn hold(&self, spool: Spool) -> Result<Hold> {
        let blob = Blob { digest: spool.digest(), bytes: spool.bytes() };
        let hold = Hold(Arc::new(blob.digest));
        self.0.held.lock().retain(|held| held.strong_count() > 0);
        self.0.held.lock().push(Arc::downgrade(&hold.0));
        self.add(None, blob, || spool.finish()).await.map(|_| hold)
    }

    fn is_held(&self, digest: Digest) -> bool {
        self.0.held.lock().iter().filter_map(Weak::upgrade).any(|held| *held == digest)
    }

    /// Where a blob would lie, unless that is in a bucket.
    pub fn path(&self, digest: Digest) -> Option<PathBuf> {
        self.0.objects.blob_path(digest)
    }

    /// Links to a file on the same disk, which must have this digest and never change.
    pub async fn adopt(&self, owner: &Owner, file: &Path, digest: Digest) -> Result<Blob> {
        let link = |to: &Path| fs::hard_link(file, to).and_then(|()| fs::File::open(to));
        let linked = tempfile::Builder::new().make_in(self.0.objects.spools(), link)?;
        let bytes = linked.as_file().metadata()?.len();
        self.add(Some(owner), Blob { digest, bytes }, || Ok(Spooled::File(linked))).await
    }

    async fn add(
        &self,
        owner: Option<&Owner>,
        blob: Blob,
        finish: impl FnOnce() -> io::Result<Spooled> + Send + 'static,
    ) -> Result<Blob> {
        if self.0.writer.is_full() {
            return Err(Error::DiskFull);
        }
        // A task of its own keeps the lock until the commit, even if the client hangs up.
        let (blobs, listing) = (self.clone(), self.listing(owner, &blob));
        let added = tokio::spawn(async move {
            let content = spawn_blocking(finish).await??;
            let _adding = blobs.lock(blob.digest).read().await;
            blobs.0.objects.put_blob(blob.digest, content).await?;
            blobs.note_written(blob.digest);
            blobs.write(WhenFull::Refuse, listing).await
        });
        added.await??;
        if matches!(owner, Some(Owner::Job(_) | Owner::Checkpoint(..))) {
            self.0.objects.evict_blob(blob.digest, blob.bytes);
        }
        Ok(blob)
    }

    /// Whether the database has a row for it, whoever owns it.
    pub(crate) async fn is_listed(&self, digest: Digest) -> Result<bool> {
        self.0.database.exists(sql("SELECT bytes FROM blobs WHERE digest = ?").bind(digest)).await
    }

    fn listing(&self, owner: Option<&Owner>, blob: &Blob) -> Vec<Sql> {
        // An output is referred to from the start, so it needs no grace and goes with its job.
        let wanted = match owner {
            Some(Owner::Job(job) | Owner::Checkpoint(job, _)) if self.0.writer.is_active(*job) => {
                Timestamp::UNIX_EPOCH
            }
            None => Timestamp::UNIX_EPOCH,
            _ => Timestamp::now(),
        };
        let list = sql("INSERT INTO blobs VALUES (?, ?, ?, 0) ON CONFLICT (digest) DO UPDATE
            SET damaged = 0, wanted_us = CASE WHEN blobs.wanted_us < excluded.wanted_us
                THEN excluded.wanted_us ELSE blobs.wanted_us END");
        // A blob that has two uses in a job stays as long as the job.
        let refer = |job: JobId, task: Value| {
            sql("INSERT INTO job_blobs SELECT id, ?, ? FROM jobs WHERE id = ?
                 ON CONFLICT (job, digest) DO UPDATE SET task = -1 WHERE job_blobs.task <> excluded.task")
                .bind(blob.digest)
                .bind(task)
                .bind(job)
        };
        let own = owner.map(|owner| match owner {
            Owner::User(user) => sql("INSERT INTO user_blobs VALUES (?, ?) ON CONFLICT DO NOTHING")
                .bind(blob.digest)
                .bind(&**user),
            Owner::Job(job) => refer(*job, WHOLE_JOB),
            Owner::Checkpoint(job, task) => refer(*job, (*task).into()),
        });
        let list = list.bind(blob.digest).bind(blob.bytes).bind(wanted);
        [list].into_iter().chain(own).collect()
    }

    fn lock(&self, digest: Digest) -> &RwLock<()> {
        &self.0.locks[usize::from(digest.0[0])]
    }
}

/// About a buffer's worth of what follows the first `received` bytes; nothing at the end.
async fn next_pieces(
    content: &mut (impl Stream<Item = io::Result<Bytes>> + Unpin),
    received: u64,
    limit: u64,
) -> Result<Vec<Bytes>> {
    let (mut pieces, mut bytes) = (Vec::new(), 0);
    while bytes < BUFFER_BYTES {
        let Some(piece) = content.next().await else { break };
        let piece = piece.map_err(|error| Error::Upload(error.to_string()))?;
        bytes += piece.len();
        if received + bytes as u64 > limit {
            return Err(Error::TooLarge { limit });
        }
        pieces.push(piece);
    }
    Ok(pieces)
}
