//! Removes the blobs that no job refers to and that nobody has asked for lately.
//!
//! The row goes before the file, in a statement that checks both conditions again. A job's
//! references are foreign keys, so it either commits first and keeps the blob, or is refused.

use futures_util::TryStreamExt as _;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use kernq_jobs::digest::Digest;
use kernq_jobs::task::JobId;

use super::{Blobs, GRACE};
use crate::database::ago;
use crate::database::commit::WhenFull;
use crate::database::sql::{Sql, sql};
use crate::{Error, Result};

const STEP_BLOBS: u32 = 64;

fn unwanted_since(cutoff: Timestamp) -> Sql {
    sql(" FROM blobs WHERE wanted_us < ?
         AND NOT EXISTS (SELECT 1 FROM job_blobs WHERE job_blobs.digest = blobs.digest)")
    .bind(cutoff)
}

impl Blobs {
    pub(crate) async fn collect(&self) -> Result<()> {
        // A file can rot without its time of change moving, so trust in it runs out.
        *self.0.verified.lock() = Default::default();
        self.collect_before(ago(GRACE)).await
    }

    pub(crate) async fn collect_before(&self, cutoff: Timestamp) -> Result<()> {
        self.check_references().await?;
        let mut after = Vec::new();
        loop {
            let page = sql(" AND digest > ? ORDER BY digest LIMIT ?").bind(after).bind(STEP_BLOBS);
            let query = sql("SELECT {digest}").then(unwanted_since(cutoff)).then(page);
            let digests = self.digests(query).await?;
            let Some(last) = digests.last() else { return Ok(()) };
            let Some(_permit) = self.0.folder.permit_removal()? else { return Ok(()) };
            after = last.0.to_vec();
            try_join_all(digests.iter().map(|digest| self.remove(*digest, cutoff))).await?;
        }
    }

    /// Drops a deleted job's references, and the blobs that only it kept. The caller holds the
    /// folder's permit.
    pub(crate) async fn release(&self, job: JobId) -> Result<()> {
        loop {
            let query = sql("SELECT {digest} FROM job_blobs WHERE job = ? ORDER BY digest LIMIT ?");
            let rows = self.0.database.all(query.bind(job).bind(STEP_BLOBS)).await?;
            let Some((last,)): Option<(Vec<u8>,)> = rows.last().cloned() else { return Ok(()) };
            let delete = sql("DELETE FROM job_blobs WHERE job = ? AND digest <= ?");
            self.write(WhenFull::UseReserve, [delete.bind(job).bind(last)]).await?;
            let digests = well_formed(rows);
            try_join_all(digests.iter().map(|digest| self.remove(*digest, ago(self.0.afterlife))))
                .await?;
        }
    }

    /// Removes the files that a crash or a failed commit left without a row.
    pub(crate) async fn remove_strays(&self) -> Result<()> {
        self.check_references().await?;
        let mut files = self.0.objects.list_blobs();
        while let Some(digest) = files.try_next().await? {
            if !self.is_listed(digest).await? {
                let Some(_permit) = self.0.folder.permit_removal()? else { break };
                self.remove_unless_listed(digest, sql("UPDATE store SET marked = 1")).await?;
            }
        }
        Ok(())
    }

    /// A reference that leads nowhere is damaged, or its blob's row is. Either way some blob that a
    /// job needs would pass for one that none does.
    async fn check_references(&self) -> Result<()> {
        let query = sql("SELECT CAST(job AS BIGINT) FROM job_blobs WHERE NOT EXISTS
                         (SELECT 1 FROM blobs WHERE blobs.digest = job_blobs.digest) LIMIT 1");
        match self.0.database.first::<(i64,)>(query).await? {
            None => Ok(()),
            Some((job,)) => Err(Error::Corrupt(format!(
                "job {job} refers to a blob that the database lacks; remove it with `kernq delete \
                 {job}`, or restore a backup"
            ))),
        }
    }

    async fn remove(&self, digest: Digest, cutoff: Timestamp) -> Result<()> {
        let unwanted = unwanted_since(cutoff).then(sql(" AND digest = ?").bind(digest));
        if self.0.database.exists(sql("SELECT bytes").then(unwanted.clone())).await? {
            self.remove_unless_listed(digest, sql("DELETE").then(unwanted)).await?;
        }
        Ok(())
    }

    /// Committing `first` also proves that this scheduler still leads: another's upload would look
    /// like a stray from here.
    async fn remove_unless_listed(&self, digest: Digest, first: Sql) -> Result<()> {
        let _removing = self.lock(digest).write().await;
        if self.is_held(digest) {
            return Ok(());
        }
        self.write(WhenFull::UseReserve, [first]).await?;
        if !self.is_listed(digest).await? {
            self.0.objects.remove_blob(digest).await?;
        }
        Ok(())
    }

    pub(super) async fn digests(&self, query: Sql) -> Result<Vec<Digest>> {
        Ok(well_formed(self.0.database.all(query).await?))
    }
}

fn well_formed(rows: Vec<(Vec<u8>,)>) -> Vec<Digest> {
    rows.into_iter().filter_map(|(digest,)| digest.try_into().ok().map(Digest)).collect()
}
