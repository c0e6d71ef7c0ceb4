//! Tasks that are skipped in one go, at a cost that doesn't grow with their number.

use kernq_jobs::task::{JobId, TaskSet};

use super::damage::decode_part;
use super::job::JobRecord;
use crate::database::Database;
use crate::database::record::encode_record;
use crate::database::sql::{Sql, sql};
use crate::error::Result;

/// `None` for an empty set.
pub fn insertion(job: JobId, tasks: &TaskSet) -> Option<Sql> {
    let insert = sql("INSERT INTO left_out VALUES (?, ?, ?)").bind(job).bind(tasks.min()?);
    Some(insert.bind(encode_record(tasks)))
}

pub async fn of(database: &Database, job: &JobRecord) -> Result<TaskSet> {
    let mut all = TaskSet::new();
    if job.tasks.skipped > 0 {
        let query = sql("SELECT {tasks} FROM left_out WHERE job = ?").bind(job.id);
        for (tasks,) in database.all::<(Vec<u8>,)>(query).await? {
            all |= decode_part::<TaskSet>(job.id, &tasks)?;
        }
    }
    Ok(all)
}
