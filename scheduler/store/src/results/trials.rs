//! The points that searches have proposed.

use kernq_jobs::task::{JobId, JobKey, TaskSet};
use kernq_jobs::trials::Trial;

use super::damage::decode_part;
use super::write::Write;
use super::{Outcome, Store};
use crate::database::commit::{Commit, WhenFull};
use crate::database::record::encode_record;
use crate::database::sql::{Sql, row, sql};
use crate::error::Result;

impl Store {
    pub fn add_trials(&self, job: JobId, trials: &[Trial]) -> Commit<()> {
        let rows = trials.iter().map(|trial| row![job, trial.task, encode_record(trial)]);
        let replace = "ON CONFLICT (job, task) DO UPDATE SET record = excluded.record";
        self.write(WhenFull::Wait, Vec::from_iter(Sql::insert("trials", rows.collect(), replace)))
    }

    pub async fn trials(&self, job: JobId) -> Result<Vec<Trial>> {
        let query = sql("SELECT {record} FROM trials WHERE job = ? ORDER BY task").bind(job);
        let rows = self.0.database.all::<(Vec<u8>,)>(query).await?;
        rows.iter().map(|(record,)| decode_part(job, record)).collect()
    }

    /// Ends a search, whose `unused` tasks will get no point. Those at its end cease to exist, and
    /// the others are skipped.
    pub fn close_search(&self, job: JobKey, unused: TaskSet) -> Commit<Outcome> {
        self.enqueue(Write::CloseSearch(job, unused))
    }
}
