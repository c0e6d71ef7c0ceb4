//! Frees room: expires jobs, removes the results of deleted ones, and collects blobs.
//!
//! Each step is small and can be repeated, so other writes go between them and a crash only
//! postpones the rest.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use kernq_jobs::task::JobId;
use tokio::time::{Instant, sleep};

use super::batch::BLOCK_TASKS;
use super::write::Write;
use crate::database::ago;
use crate::database::commit::WhenFull;
use crate::database::sql::{Engine, Sql, sql};
use crate::{Error, Result, Store};

const ROUND_PAUSE: Duration = Duration::from_secs(60);

/// Collecting reads the whole table of blobs, and finding strays lists every file.
const COLLECTION_PAUSE: Duration = Duration::from_secs(10 * 60);
const STRAY_PAUSE: Duration = Duration::from_secs(24 * 3600);

const LEARNED_TERM: Duration = Duration::from_secs(90 * 24 * 3600);

const STEP_JOBS: u32 = 64;
const STEP_TASKS: u64 = 32 * BLOCK_TASKS as u64;

/// A chore that is due at once, and then after each pause.
struct Chore(Instant);

impl Chore {
    fn is_due(&mut self, pause: Duration) -> bool {
        let due = self.0 <= Instant::now();
        if due {
            self.0 = Instant::now() + pause;
        }
        due
    }
}

fn report(chore: &str, result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("{chore} is put off: {error}");
    }
}

impl Store {
    pub(super) async fn upkeep(&self, keep: Option<Duration>) {
        let pause = keep.map_or(ROUND_PAUSE, |keep| keep / 4);
        let (mut collection, mut strays) = (Chore(Instant::now()), Chore(Instant::now()));
        loop {
            if let Some(keep) = keep {
                report("deleting old jobs", self.expire(ago(keep)).await);
            }
            report("freeing the room of deleted jobs", self.free_leftovers().await);
            if collection.is_due(COLLECTION_PAUSE) {
                report("collecting blobs", self.blobs().collect().await);
                report("forgetting old run times", self.forget_learned().await);
            }
            if strays.is_due(STRAY_PAUSE) {
                report("removing stray blobs", self.blobs().remove_strays().await);
                report("checking damaged blobs", self.blobs().recheck_damaged().await);
            }
            sleep(pause.clamp(Duration::from_millis(500), ROUND_PAUSE)).await;
        }
    }

    /// Deletes the jobs that ended before `cutoff`, but for those that others still depend on.
    pub async fn expire(&self, cutoff: Timestamp) -> Result<()> {
        let mut spared: u32 = 0;
        loop {
            let query = sql("SELECT id FROM jobs WHERE finished_us < ?
                             ORDER BY finished_us, id LIMIT ? OFFSET ?");
            let ids = self.ids_of(query.bind(cutoff).bind(STEP_JOBS).bind(spared)).await?;
            if ids.is_empty() {
                return Ok(());
            }
            for result in join_all(ids.iter().map(|id| self.enqueue(Write::Delete(*id)))).await {
                match result {
                    Err(Error::Conflict(_)) => spared += 1,
                    result => drop(result?),
                }
            }
        }
    }

    pub async fn free_leftovers(&self) -> Result<()> {
        loop {
            // A damaged row here must not cost a job that exists its results.
            let query = sql("SELECT id FROM deleted_jobs
                             WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = deleted_jobs.id)
                             ORDER BY id LIMIT ?");
            let ids = self.ids_of(query.bind(STEP_JOBS)).await?;
            if ids.is_empty() || !self.free_room(&ids).await? {
                return Ok(());
            }
        }
    }

    /// Removes what deleted jobs have left. Does nothing, and says so, during a backup.
    pub(super) async fn free_room(&self, deleted: &[JobId]) -> Result<bool> {
        let Some(_permit) = self.0.folder.permit_removal()? else { return Ok(false) };
        try_join_all(deleted.iter().map(|id| self.remove_results(*id))).await?;
        self.shrink().await?;
        Ok(true)
    }

    /// Files go first, since removing them takes no room.
    async fn remove_results(&self, id: JobId) -> Result<()> {
        self.0.objects.remove_segments(id).await?;
        self.blobs().release(id).await?;
        let lowest =
            sql("SELECT first_task FROM batches WHERE job = ? ORDER BY 1 LIMIT 1").bind(id);
        while let Some((first,)) = self.0.database.first::<(i64,)>(lowest.clone()).await? {
            let delete = sql("DELETE FROM batches WHERE job = ? AND first_task < ?").bind(id);
            let delete = delete.bind(first.cast_unsigned() + STEP_TASKS);
            self.write(WhenFull::UseReserve, [delete]).await?;
        }
        let done = sql("DELETE FROM deleted_jobs WHERE id = ?").bind(id);
        let rest = [
            "DELETE FROM attempts",
            "DELETE FROM checkpoints",
            "DELETE FROM trials",
            "DELETE FROM left_out",
        ];
        let rest = rest.map(|text| sql(text).then(sql(" WHERE job = ?").bind(id)));
        self.write(WhenFull::UseReserve, [&rest[..], &[done]].concat()).await
    }

    /// Gives SQLite's free pages back to the disk, a megabyte at a time. PostgreSQL sees to its own.
    async fn shrink(&self) -> Result<()> {
        const STEP_PAGES: i64 = 256;
        if self.0.database.engine != Engine::Sqlite {
            return Ok(());
        }
        let (free,) = self.0.database.one::<(i64,)>(sql("PRAGMA freelist_count")).await?;
        let steps = free / STEP_PAGES;
        for _ in 0..steps {
            self.write(WhenFull::UseReserve, [sql("PRAGMA incremental_vacuum(256)")]).await?;
            if self.is_full() {
                self.enqueue(Write::Checkpoint).await?;
            }
        }
        if steps > 0 || self.is_full() {
            self.enqueue(Write::Checkpoint).await?;
        }
        Ok(())
    }

    async fn forget_learned(&self) -> Result<()> {
        let old = sql(" FROM learned WHERE saved_us < ?").bind(ago(LEARNED_TERM));
        let any = sql("SELECT saved_us").then(old.clone()).then(sql(" LIMIT 1"));
        if self.0.database.exists(any).await? {
            self.write(WhenFull::Refuse, [sql("DELETE").then(old)]).await?;
        }
        Ok(())
    }

    async fn ids_of(&self, query: Sql) -> Result<Vec<JobId>> {
        let rows = self.0.database.all::<(i64,)>(query).await?;
        Ok(rows.into_iter().map(|(id,)| id.cast_unsigned()).collect())
    }
}
