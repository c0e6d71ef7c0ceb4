//! Submitting, changing and finding jobs. Those that have not ended are answered from memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kernq_jobs::api::JobState;
use kernq_jobs::digest::Digest;
use kernq_jobs::fault::Fault;
use kernq_jobs::link::Results;
use kernq_jobs::task::{JobId, JobKey, TaskError, TaskSet};
use serde::de::IgnoredAny;

use super::batch::{BLOCK_TASKS, Tally};
use super::damage::{JobRow, SetAside, decode_part, select_jobs};
use super::job::{
    Amendment, Contents, IdempotencyKey, JobRecord, NewJob, Outcome, Progress, Submitted,
    Unfinished, first_tasks,
};
use super::left_out;
use super::write::Write;
use crate::database::Database;
use crate::database::commit::Commit;
use crate::database::record::{Body, decode_record};
use crate::database::sql::{Sql, sql};
use crate::{Error, Result, Store};

/// After this, a delete is answered while its room is still being freed, as a bucket may hang.
const FREEING_PATIENCE: Duration = Duration::from_secs(3);

/// How many jobs one query reads at start-up.
const PAGE_JOBS: usize = 1024;

/// The tasks whose rows one query reads when it works out what remains of a job.
const PAGE_TASKS: u64 = 64 * BLOCK_TASKS as u64;

#[derive(Clone, Debug, Default)]
pub struct JobFilter {
    pub state: Option<JobState>,
    pub user: Option<String>,
    pub queue: Option<String>,
    /// Only jobs with a lower id.
    pub before: Option<JobId>,
    pub limit: u32,
}

impl JobFilter {
    /// The jobs that are set aside have failed, whatever their rows say.
    fn query(&self, set_aside: &[JobId]) -> Sql {
        let mut query = select_jobs().then(sql("id < ?").bind(self.before.unwrap_or(JobId::MAX)));
        if let Some(state) = self.state {
            query = query.then(sql(" AND (state = ?").bind(state.to_string().as_str()));
            if !set_aside.is_empty() {
                let link = if state == JobState::Failed { " OR id IN " } else { " AND id NOT IN " };
                query = query.then(sql(link)).then(Sql::list(set_aside.iter().copied()));
            }
            query = query.then(sql(")"));
        }
        for (test, value) in [(" AND user_name = ?", &self.user), (" AND queue = ?", &self.queue)] {
            if let Some(value) = value {
                query = query.then(sql(test).bind(value.as_str()));
            }
        }
        query.then(sql(" ORDER BY id DESC LIMIT ?").bind(self.limit))
    }
}

impl Store {
    pub fn submit(&self, job: NewJob) -> Commit<Submitted> {
        let (store, now) = (self.clone(), Timestamp::now());
        let record = Progress::submitted(job.id, job.about.clone(), Some(&job.contents), now).job;
        let (key, blobs) = (job.key.clone(), job.contents.blobs.clone());
        let commit = self.enqueue(Write::Submit(Box::new(job), now));
        Commit::new(async move {
            let Err(error) = commit.await else { return Ok(Submitted::New(record)) };
            if let (Error::Conflict(_) | Error::DiskFull, Some(key)) = (&error, key)
                && let Some(first) = store.replay(&record.about.user, &key).await?
            {
                return Ok(Submitted::Replayed(first));
            }
            Err(store.blame_blobs(error, &blobs).await)
        })
    }

    /// The job that this user has already submitted under this key.
    pub async fn replay(&self, user: &str, key: &IdempotencyKey) -> Result<Option<Arc<JobRecord>>> {
        let query = sql("SELECT job, {fingerprint} FROM submissions WHERE key_hash = ?");
        match self.0.database.first::<(i64, Vec<u8>)>(query.bind(key.hash(user))).await? {
            None => Ok(None),
            Some((id, first)) if first == key.fingerprint.0 => self.job(id.cast_unsigned()).await,
            Some(_) => Err(Error::KeyReused),
        }
    }

    /// Gives its tasks to a job that was waiting for another's outputs.
    pub fn resolve(&self, id: JobId, contents: Contents, warnings: Vec<Fault>) -> Commit<Outcome> {
        let (store, blobs) = (self.clone(), contents.blobs.clone());
        let commit = self.enqueue(Write::Resolve { id, contents, warnings });
        Commit::new(async move {
            match commit.await {
                Err(error) => Err(store.blame_blobs(error, &blobs).await),
                resolved => resolved,
            }
        })
    }

    /// Shows the job as running, without a commit.
    pub fn mark_running(&self, id: JobId) {
        self.enqueue(Write::Start(id));
    }

    /// Stores the results of the `counted` tasks that have none yet, and ends the job with its
    /// last. A full disk or an outage delays this, but does not fail it.
    pub fn record(&self, results: Results, counted: TaskSet, node: Arc<str>) -> Commit<Outcome> {
        self.enqueue(Write::Record { results, counted, node })
    }

    /// Fails tasks that did not run; with `None`, all that remain.
    pub fn fail(&self, job: JobKey, tasks: Option<TaskSet>, error: TaskError) -> Commit<Outcome> {
        self.enqueue(Write::Fail { job, tasks, error })
    }

    pub fn cancel(&self, id: JobId) -> Commit<Outcome> {
        self.enqueue(Write::Cancel(id))
    }

    pub fn amend(&self, id: JobId, amendment: Amendment) -> Commit<Outcome> {
        self.enqueue(Write::Amend(id, amendment))
    }

    /// Starts the next generation of a job that has ended, with its failed and cancelled tasks.
    pub async fn retry(&self, id: JobId) -> Result<Unfinished> {
        let ended = self.job(id).await?.ok_or(Error::NoSuchJob(id))?;
        if let Some(error) = self.0.set_aside.get(id).and_then(|job| job.error.clone()) {
            return Err(Error::Conflict(error.message));
        }
        if !ended.state.has_ended() {
            return Err(Error::Conflict(format!("job {id} has not ended; wait, or cancel it")));
        }
        let remaining = without_result(&self.0.database, &ended, ended.generation + 1).await?;
        if ended.resolved && remaining.is_empty() {
            return Err(Error::Conflict(format!("job {id} has no failed or cancelled task")));
        }
        let (next, body) = (Progress::retried(&ended, remaining.clone()), self.body(id).await?);
        let trials = self.trials(id).await?;
        let job = next.job.clone();
        self.enqueue(Write::Retry(next)).await?;
        Ok(Unfinished { job, body, remaining, trials })
    }

    /// Deletes a job that has ended, and frees its room.
    pub async fn delete(&self, id: JobId) -> Result<()> {
        self.job(id).await?.ok_or(Error::NoSuchJob(id))?;
        self.enqueue(Write::Delete(id)).await?;
        let store = self.clone();
        let freeing = tokio::spawn(async move {
            if let Err(error) = store.free_room(&[id]).await {
                tracing::warn!(job = id, "its room will be freed later: {error}");
            }
        });
        drop(tokio::time::timeout(FREEING_PATIENCE, freeing).await);
        Ok(())
    }

    /// A job that has not ended.
    pub fn active(&self, id: JobId) -> Option<Arc<JobRecord>> {
        self.0.line.active.read().get(&id).map(|progress| progress.job.clone())
    }

    /// Oldest first.
    pub fn active_jobs(&self) -> Vec<Arc<JobRecord>> {
        self.0.line.active.read().values().map(|progress| progress.job.clone()).collect()
    }

    pub async fn job(&self, id: JobId) -> Result<Option<Arc<JobRecord>>> {
        if let Some(job) = self.active(id) {
            return Ok(Some(job));
        }
        let row = self.0.database.first(select_jobs().then(sql("id = ?").bind(id))).await?;
        Ok(row.map(|row| self.0.set_aside.read(row)))
    }

    /// Newest first.
    pub async fn jobs(&self, filter: &JobFilter) -> Result<Vec<Arc<JobRecord>>> {
        let before = filter.before.unwrap_or(JobId::MAX);
        if let Some(state) = filter.state.filter(|state| !state.has_ended()) {
            let active = self.0.line.active.read();
            let jobs = active.range(..before).rev().map(|(_, progress)| &progress.job);
            let wanted = jobs.filter(|job| {
                job.state == state
                    && filter.user.as_ref().is_none_or(|user| *user == job.about.user)
                    && filter.queue.as_ref().is_none_or(|queue| *queue == job.about.queue)
            });
            return Ok(wanted.take(filter.limit as usize).cloned().collect());
        }
        loop {
            let set_aside = self.0.set_aside.ids();
            let rows = self.0.database.all(filter.query(&set_aside)).await?;
            let jobs = rows.into_iter().map(|row| self.freshen(self.0.set_aside.read(row)));
            let jobs = Vec::from_iter(jobs);
            // A job that has just turned out to be damaged may have left the wanted state.
            if filter.state.is_none() || self.0.set_aside.ids() == set_aside {
                return Ok(jobs);
            }
        }
    }

    pub async fn body(&self, id: JobId) -> Result<Body> {
        let query = sql("SELECT {body} FROM submissions WHERE job = ?").bind(id);
        let body = self.0.database.first::<(Vec<u8>,)>(query).await?.map(|(it,)| Body(it.into()));
        if body.is_none() && self.job(id).await?.is_none() {
            return Err(Error::NoSuchJob(id));
        }
        let body = body.unwrap_or_default();
        decode_part::<IgnoredAny>(id, &body.0).map(|_| body)
    }

    /// What a scheduler that has just started has to take up, oldest first.
    pub async fn unfinished(&self) -> Result<Vec<Unfinished>> {
        let active = Vec::from_iter(self.0.line.active.read().values().cloned());
        let mut unfinished = Vec::with_capacity(active.len());
        for page in active.chunks(PAGE_JOBS) {
            let mut bodies = self.bodies(page.iter().map(|it| it.job.id).collect()).await?;
            for Progress { job, remaining } in page {
                let mut body = bodies.remove(&job.id).unwrap_or_default();
                let trials = match job.about.is_search {
                    true => self.trials(job.id).await,
                    false => Ok(Vec::new()),
                };
                let trials = match trials {
                    // Without its body the job fails alone, as a damaged one should.
                    Err(Error::Corrupt(_)) => {
                        body = Body::default();
                        Vec::new()
                    }
                    trials => trials?,
                };
                unfinished.push(Unfinished {
                    job: job.clone(),
                    body,
                    remaining: TaskSet::clone(remaining),
                    trials,
                });
            }
        }
        Ok(unfinished)
    }

    /// The latest jobs with what they run, newest first.
    pub async fn recent(&self, limit: u32) -> Result<Vec<(Arc<JobRecord>, Body)>> {
        let jobs = self.jobs(&JobFilter { limit, ..JobFilter::default() }).await?;
        let mut bodies = self.bodies(jobs.iter().map(|job| job.id).collect()).await?;
        Ok(jobs.into_iter().filter_map(|job| bodies.remove(&job.id).map(|it| (job, it))).collect())
    }

    async fn bodies(&self, ids: Vec<JobId>) -> Result<BTreeMap<JobId, Body>> {
        let query = sql("SELECT job, {body} FROM submissions WHERE job IN ").then(Sql::list(ids));
        let rows = self.0.database.all::<(i64, Vec<u8>)>(query).await?;
        Ok(rows.into_iter().map(|(id, body)| (id.cast_unsigned(), Body(body.into()))).collect())
    }

    /// A job and its tasks that have no result, as of one commit.
    pub(crate) async fn progress(&self, id: JobId) -> Result<Progress> {
        if let Some(progress) = self.0.line.active.read().get(&id) {
            return Ok(progress.clone());
        }
        let query =
            sql("SELECT [user_name], [queue], {record}, {remaining} FROM jobs WHERE id = ?");
        let row = self.0.database.first::<(_, _, _, Option<Vec<u8>>)>(query.bind(id)).await?;
        let (user, queue, record, remaining) = row.ok_or(Error::NoSuchJob(id))?;
        let job = self.0.set_aside.read((id.cast_signed(), user, queue, record));
        let remaining = match remaining {
            Some(remaining) if job.resolved => decode_part(id, &remaining)?,
            _ if job.state.has_ended() => TaskSet::new(),
            // It was submitted or retried a moment ago, and is not yet in memory.
            _ => without_result(&self.0.database, &job, job.generation).await?,
        };
        Ok(Progress { job, remaining: Arc::new(remaining) })
    }

    /// Shows readers what a commit did.
    pub(super) fn publish(&self, jobs: BTreeMap<JobId, Option<Progress>>) {
        let mut active = self.0.line.active.write();
        for (id, progress) in jobs {
            if progress.is_none() {
                self.0.set_aside.forget(id);
            }
            match progress.filter(|progress| !progress.job.state.has_ended()) {
                Some(progress) => active.insert(id, progress),
                None => active.remove(&id),
            };
        }
    }

    /// Only memory knows that a job without results has started.
    fn freshen(&self, stored: Arc<JobRecord>) -> Arc<JobRecord> {
        let pending = stored.state == JobState::Pending;
        pending.then(|| self.active(stored.id)).flatten().unwrap_or(stored)
    }

    /// Names the missing blob behind a broken constraint, if that is what `error` is.
    async fn blame_blobs(&self, error: Error, blobs: &[Digest]) -> Error {
        for digest in blobs.iter().filter(|_| matches!(error, Error::Conflict(_))) {
            if self.blobs().is_listed(*digest).await == Ok(false) {
                return Error::MissingBlob(*digest);
            }
        }
        error
    }
}

/// The jobs that have not ended, read at start-up.
pub async fn load_active(
    database: &Database,
    set_aside: &SetAside,
) -> Result<BTreeMap<JobId, Progress>> {
    // Where the column is damaged, the record decides.
    let query = sql("SELECT id FROM jobs WHERE state NOT IN ('succeeded', 'failed', 'cancelled')");
    let mut active = BTreeMap::new();
    for page in database.all::<(i64,)>(query).await?.chunks(PAGE_JOBS) {
        let ids = Sql::list(page.iter().map(|(id,)| id.cast_unsigned()));
        for row in database.all::<JobRow>(select_jobs().then(sql("id IN ")).then(ids)).await? {
            let job = set_aside.read(row);
            if job.state.has_ended() {
                continue;
            }
            match remaining_of(database, &job).await {
                Ok(remaining) => drop(active.insert(job.id, Progress { job, remaining })),
                Err(why @ Error::Corrupt(_)) => {
                    set_aside.add(job.id, job.about.clone(), job.submitted_at, &why);
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(active)
}

async fn remaining_of(database: &Database, job: &JobRecord) -> Result<Arc<TaskSet>> {
    let remaining = without_result(database, job, job.generation).await?;
    if remaining.len() != job.tasks.pending {
        return Err(Error::Corrupt("rows of its results are missing from the database".into()));
    }
    Ok(Arc::new(remaining))
}

/// The tasks for which no row counts in `generation`.
async fn without_result(database: &Database, job: &JobRecord, generation: u32) -> Result<TaskSet> {
    let mut remaining = first_tasks(job.tasks.total);
    if job.tasks.ended() == 0 {
        return Ok(remaining);
    }
    remaining -= left_out::of(database, job).await?;
    for from in (0..job.tasks.total).step_by(PAGE_TASKS as usize) {
        let query = sql("SELECT CAST(generation AS BIGINT), {tasks} FROM batches
                         WHERE job = ? AND first_task >= ? AND first_task < ?");
        let query = query.bind(job.id).bind(from).bind(from + PAGE_TASKS);
        for (row_generation, tally) in database.all::<(i64, Vec<u8>)>(query).await? {
            remaining -=
                decode_record::<Tally>(&tally)?.counted_in(generation, row_generation).all();
        }
    }
    remaining.optimize();
    Ok(remaining)
}
