//! Many small blobs at once. One by one, each would cost a lookup, two syncs and a commit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use jiff::Timestamp;
use kernq_jobs::digest::Digest;

use super::{Blobs, Owner, RENEWAL};
use crate::database::ago;
use crate::database::commit::WhenFull;
use crate::database::sql::{Sql, row, sql};
use crate::objects::Spool;
use crate::objects::spool::Spooled;
use crate::{Error, Result};

const FULL_BLOBS: usize = 4096;
const FULL_BYTES: usize = 8 << 20;

const DIGESTS_PER_STATEMENT: usize = 256;

/// Small contents on their way to [`Blobs::keep_all`].
#[derive(Default)]
pub struct Batch {
    contents: BTreeMap<Digest, Bytes>,
    bytes: usize,
}

impl Batch {
    pub fn add(&mut self, content: Bytes) -> Digest {
        let digest = Digest::of(&content);
        self.bytes += content.len();
        self.contents.insert(digest, content);
        digest
    }

    pub fn take(&mut self, digest: Digest) -> Option<Bytes> {
        self.contents.remove(&digest).inspect(|content| self.bytes -= content.len())
    }

    pub fn is_full(&self) -> bool {
        self.contents.len() >= FULL_BLOBS || self.bytes >= FULL_BYTES
    }
}

impl Blobs {
    /// As [`Self::find`] for each digest. Gives the sizes of those that the user has.
    pub async fn find_all(&self, user: &str, digests: &[Digest]) -> Result<HashMap<Digest, u64>> {
        let mut found = self.look_up(user, digests).await?;
        let limit_us = ago(RENEWAL).as_microsecond();
        let stale = found.iter().filter(|(.., wanted_us)| *wanted_us < limit_us);
        let stale: Vec<_> = stale.map(|(digest, ..)| *digest).collect();
        if !stale.is_empty() {
            let renew = sql("UPDATE blobs SET wanted_us = ? WHERE").bind(Timestamp::now());
            self.write(WhenFull::Refuse, among(&renew, &stale)).await?;
            // Some may have been collected just before that.
            found = self.look_up(user, digests).await?;
        }
        Ok(found.into_iter().map(|(digest, bytes, _)| (digest, bytes.cast_unsigned())).collect())
    }

    /// As [`Self::keep`], but a small blob only joins `batch`, which the caller must keep later.
    pub async fn keep_with(&self, batch: &mut Batch, user: &str, spool: Spool) -> Result<Digest> {
        if !spool.is_in_memory() {
            return Ok(self.keep(&Owner::User(user.into()), spool).await?.digest);
        }
        let Spooled::Memory(content) = spool.finish()? else {
            return Err(Error::Internal("a small spool has a file".into()));
        };
        let digest = batch.add(content.into());
        if batch.is_full() {
            self.keep_all(user, std::mem::take(batch)).await?;
        }
        Ok(digest)
    }

    /// Stores for `user` those of the batch that they don't have, in one commit.
    pub async fn keep_all(&self, user: &str, batch: Batch) -> Result<()> {
        let mut new = batch.contents;
        for digest in self.find_all(user, &Vec::from_iter(new.keys().copied())).await?.keys() {
            if self.seems_sound(*digest).await {
                new.remove(digest);
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        if self.0.writer.is_full() {
            return Err(Error::DiskFull);
        }
        // A task of its own keeps the locks until the commit, even if the client hangs up.
        let (blobs, listing) = (self.clone(), listing(user, &new));
        let added = tokio::spawn(async move {
            let digests: Vec<_> = new.keys().copied().collect();
            // Each lock once and in order, so that two batches can't wait for each other.
            let mut adding = Vec::new();
            for first_byte in BTreeSet::from_iter(digests.iter().map(|digest| digest.0[0])) {
                adding.push(blobs.0.locks[usize::from(first_byte)].read().await);
            }
            blobs.0.objects.put_blobs(new).await?;
            digests.into_iter().for_each(|digest| blobs.note_written(digest));
            blobs.write(WhenFull::Refuse, listing).await
        });
        added.await?
    }

    /// Each with its size, and when it was last wanted.
    async fn look_up(&self, user: &str, digests: &[Digest]) -> Result<Vec<(Digest, i64, i64)>> {
        let select =
            sql("SELECT digest, bytes, wanted_us FROM blobs JOIN user_blobs USING (digest)
            WHERE user_name = ? AND damaged = 0 AND");
        let mut found = Vec::new();
        for query in among(&select.bind(user), digests) {
            let rows = self.0.database.all::<(Vec<u8>, i64, i64)>(query).await?;
            found.extend(rows.into_iter().filter_map(|(digest, bytes, wanted_us)| {
                Some((Digest(digest.try_into().ok()?), bytes, wanted_us))
            }));
        }
        Ok(found)
    }
}

/// `{start} digest IN (…)`, as often as it takes. The lists are made up to a power of two, so that
/// few distinct statements are prepared.
fn among(start: &Sql, digests: &[Digest]) -> Vec<Sql> {
    let statement = |digests: &[Digest]| {
        let rest = digests.iter().cycle().take(digests.len().next_power_of_two()).skip(1);
        let first = start.clone().then(sql(" digest IN (?").bind(digests[0]));
        rest.fold(first, |list, digest| list.then(sql(",?")).bind(*digest)).then(sql(")"))
    };
    digests.chunks(DIGESTS_PER_STATEMENT).map(statement).collect()
}

fn listing(user: &str, contents: &BTreeMap<Digest, Bytes>) -> Vec<Sql> {
    let now = Timestamp::now();
    let blobs = contents.iter().map(|(digest, it)| row![*digest, it.len() as u64, now, 0_u32]);
    let renew = "ON CONFLICT (digest) DO UPDATE SET damaged = 0, wanted_us = excluded.wanted_us";
    let owned = contents.keys().map(|digest| row![*digest, user]);
    let mut statements = Sql::insert("blobs", blobs.collect(), renew);
    statements.extend(Sql::insert("user_blobs", owned.collect(), "ON CONFLICT DO NOTHING"));
    statements
}
