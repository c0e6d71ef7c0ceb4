//! What a command's tasks leave on the way to their results: attempts and checkpoints.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use kernq_jobs::results::{Output, Record};
use kernq_jobs::task::{JobId, TaskIndex};
use serde::{Deserialize, Serialize};

use super::Store;
use super::batch::Origin;
use super::tasks::Run;
use crate::database::commit::{Commit, WhenFull};
use crate::database::record::{decode_record, encode_record};
use crate::database::sql::sql;
use crate::error::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// From 1, through all retries of the job.
    pub number: u32,
    pub origin: Origin,
    /// Without its log, which is stored apart.
    pub record: Record,
}

impl Store {
    /// Replaces what was known of the attempt.
    pub fn save_attempt(
        &self,
        job: JobId,
        attempt: &Attempt,
        log: &str,
        payload: &Bytes,
    ) -> Commit<()> {
        let save = sql("INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (job, task, number)
                        DO UPDATE SET record = excluded.record, log = excluded.log, payload = excluded.payload");
        let save = save.bind(job).bind(attempt.record.index).bind(attempt.number);
        let values = [encode_record(attempt), encode_record(&log), encode_record(payload)];
        self.write(WhenFull::Wait, [values.into_iter().fold(save, |save, value| save.bind(value))])
    }

    pub fn save_attempt_log(
        &self,
        job: JobId,
        task: TaskIndex,
        number: u32,
        log: &str,
    ) -> Commit<()> {
        let save = sql("UPDATE attempts SET log = ? WHERE job = ? AND task = ? AND number = ?");
        self.write(
            WhenFull::Wait,
            [save.bind(encode_record(&log)).bind(job).bind(task).bind(number)],
        )
    }

    /// The blobs that only the `old` files needed are let go.
    pub fn save_checkpoint(
        &self,
        job: JobId,
        task: TaskIndex,
        old: &[Output],
        new: &[Output],
    ) -> Commit<()> {
        let of_task = |text| sql(text).bind(job).bind(task);
        let mut statements = vec![of_task("DELETE FROM checkpoints WHERE job = ? AND task = ?")];
        if !new.is_empty() {
            statements.push(
                of_task("INSERT INTO checkpoints VALUES (?, ?, ?)").bind(encode_record(&new)),
            );
        }
        let kept = std::collections::HashSet::<_>::from_iter(new.iter().flat_map(Output::blob));
        let release = of_task("DELETE FROM job_blobs WHERE job = ? AND task = ? AND digest = ?");
        let dropped = old.iter().flat_map(Output::blob).filter(|blob| !kept.contains(blob));
        statements.extend(dropped.map(|blob| release.clone().bind(blob)));
        self.write(WhenFull::Wait, statements)
    }

    /// By task, then by number. One that is damaged is left out, and costs nothing else.
    pub async fn attempts(
        &self,
        job: JobId,
        tasks: RangeInclusive<TaskIndex>,
    ) -> Result<Vec<Attempt>> {
        let query = sql(
            "SELECT {record} FROM attempts WHERE job = ? AND task BETWEEN ? AND ? ORDER BY task, number",
        );
        let query = query.bind(job).bind(*tasks.start()).bind(*tasks.end());
        let rows = self.0.database.all::<(Vec<u8>,)>(query).await?;
        Ok(rows.iter().flat_map(|(record,)| decode_record(record)).collect())
    }

    pub async fn checkpoints(
        &self,
        job: JobId,
        tasks: RangeInclusive<TaskIndex>,
    ) -> Result<BTreeMap<TaskIndex, Vec<Output>>> {
        let query = sql(
            "SELECT CAST(task AS BIGINT), {record} FROM checkpoints WHERE job = ? AND task BETWEEN ? AND ?",
        );
        let query = query.bind(job).bind(*tasks.start()).bind(*tasks.end());
        let rows = self.0.database.all::<(i64, Vec<u8>)>(query).await?;
        let read =
            |(task, files): &(i64, Vec<u8>)| Some((*task as TaskIndex, decode_record(files).ok()?));
        Ok(rows.iter().filter_map(read).collect())
    }

    /// The attempt with this number or else the latest, as a [`TaskReader`](super::TaskReader) takes it.
    pub async fn attempt(
        &self,
        job: JobId,
        task: TaskIndex,
        number: Option<u32>,
    ) -> Result<Option<Run>> {
        let query = sql("SELECT {record}, {log}, {payload} FROM attempts
                         WHERE job = ? AND task = ? AND number BETWEEN ? AND ? ORDER BY number DESC LIMIT 1");
        let query =
            query.bind(job).bind(task).bind(number.unwrap_or(0)).bind(number.unwrap_or(u32::MAX));
        let Some((attempt, log, payload)) =
            self.0.database.first::<(Vec<u8>, Vec<u8>, Vec<u8>)>(query).await?
        else {
            return Ok(None);
        };
        let Attempt { number, origin, mut record } = decode_record(&attempt)?;
        (record.attempts, record.log) = (number, decode_record(&log)?);
        Ok(Some(Run::whole(origin, record, &decode_record::<Bytes>(&payload)?)))
    }
}
