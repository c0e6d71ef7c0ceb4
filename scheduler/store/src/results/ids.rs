//! Job ids, which never repeat.
//!
//! An id is handed out before its job is committed, so that the job can start meanwhile. Ids are
//! therefore set aside on disk in runs, and a crash skips the rest of a run.

use std::ops::Range;

use kernq_jobs::task::JobId;

use crate::database::Database;
use crate::database::commit::WhenFull;
use crate::database::sql::{Sql, sql};
use crate::{Result, Store};

/// Runs double between these lengths: a quiet store skips few ids, and a busy one commits rarely.
const RUN_LENGTHS: Range<u64> = 16..4096;

pub struct Ids {
    unused: Range<JobId>,
    next_length: u64,
}

impl Ids {
    pub fn starting_at(next: JobId) -> Self {
        Self { unused: next..next, next_length: RUN_LENGTHS.start }
    }

    /// Gives back the unused ids, so that an orderly restart skips none.
    pub fn give_back(&mut self) -> Sql {
        self.unused.end = self.unused.start;
        set_next(self.unused.start)
    }
}

/// Looks at the jobs too, so that a damaged counter can't give out the id of one.
pub async fn load_next(database: &Database) -> Result<JobId> {
    let query = sql("SELECT CAST(next_job AS BIGINT), (SELECT COALESCE(MAX(id), 0) FROM jobs),
                     (SELECT COALESCE(MAX(id), 0) FROM deleted_jobs) FROM store");
    let (next, last, last_deleted) = database.one::<(i64, i64, i64)>(query).await?;
    Ok(next.max(last.max(last_deleted).saturating_add(1)).cast_unsigned())
}

fn set_next(id: JobId) -> Sql {
    sql("UPDATE store SET next_job = ?").bind(id)
}

impl Store {
    pub async fn new_id(&self) -> Result<JobId> {
        let mut ids = self.0.ids.lock().await;
        loop {
            if let Some(id) = ids.unused.next() {
                return Ok(id);
            }
            let end = ids.unused.end + ids.next_length;
            self.write(WhenFull::Refuse, [set_next(end)]).await?;
            ids.unused.end = end;
            ids.next_length = RUN_LENGTHS.end.min(ids.next_length * 2);
        }
    }
}
