//! Turns the writes that share a commit into statements.
//!
//! A group changes copies of the jobs that it touches. Readers see them only once they are on
//! disk, and a group whose commit fails leaves no trace.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use kernq_jobs::fault::Fault;
use kernq_jobs::link::Results;
use kernq_jobs::task::{JobId, JobKey, TaskError, TaskSet};

use super::batch::Tally;
use super::draft::{Draft, Segment};
use super::job::{Amendment, Contents, NewJob, Outcome, Progress};
use super::left_out;
use super::write::Write;
use crate::blobs::WHOLE_JOB;
use crate::database::record::encode_record;
use crate::database::sql::{Sql, Value, row, sql};
use crate::{Error, Result, Store};

pub struct Group<'a> {
    store: &'a Store,
    now: Timestamp,
    /// `None` for a job that is deleted.
    jobs: BTreeMap<JobId, Option<Progress>>,
    /// The jobs whose rows are to be written.
    changed: BTreeSet<JobId>,
    drafts: BTreeMap<JobKey, Draft>,
    submissions: Vec<Vec<Value>>,
    references: Vec<Vec<Value>>,
    statements: Vec<Sql>,
    /// The jobs that unfinished ones wait for; collected at the first delete.
    awaited: Option<HashSet<JobId>>,
}

/// To be carried out in the order of the fields.
pub struct Plan {
    pub segments: Vec<Segment>,
    pub statements: Vec<Sql>,
    pub jobs: BTreeMap<JobId, Option<Progress>>,
}

impl<'a> Group<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            now: Timestamp::now(),
            jobs: BTreeMap::new(),
            changed: BTreeSet::new(),
            drafts: BTreeMap::new(),
            submissions: Vec::new(),
            references: Vec::new(),
            statements: Vec::new(),
            awaited: None,
        }
    }

    /// An error here is the write's own, and the group goes on without it.
    pub async fn add(&mut self, write: &Write) -> Result<Outcome> {
        let outcome = match write {
            Write::Submit(job, at) => Some(self.submit(job, *at)),
            Write::Resolve { id, contents, warnings } => self.resolve(*id, contents, warnings),
            Write::Start(id) => self.start(*id),
            Write::Record { results, counted, node } => self.record(results, counted, node),
            Write::Fail { job, tasks, error } => self.fail(*job, tasks.as_ref(), error),
            Write::Cancel(id) => self.cancel(*id),
            Write::CloseSearch(job, unused) => self.close_search(*job, unused),
            Write::Amend(id, amendment) => self.amend(*id, amendment),
            Write::Retry(next) => Some(self.retry(next).await?),
            Write::Delete(id) => Some(self.delete(*id)?),
            Write::Statements(statements, _) => {
                self.statements.extend_from_slice(statements);
                Some(Outcome::Progress)
            }
            Write::Checkpoint | Write::Linger => None,
        };
        Ok(outcome.unwrap_or(Outcome::Void))
    }

    /// No other commit may have the same `name`.
    pub fn plan(self, name: &str) -> Plan {
        let (mut segments, mut batches) = (Vec::new(), Vec::new());
        for (job, draft) in self.drafts {
            let packed = draft.pack(job, name);
            batches.extend(packed.rows);
            segments.extend(packed.segments);
        }
        let jobs = self.changed.iter().filter_map(|id| self.jobs[id].as_ref()).map(job_row);
        let update =
            "ON CONFLICT (id) DO UPDATE SET state = excluded.state, queue = excluded.queue,
                     
            finished_us = excluded.finished_us, record = excluded.record,
            remaining = excluded.remaining";
        // Bulk goes first: a leader that freezes while sending it holds no job's row yet.
        let mut statements = Sql::insert("batches", batches, "");
        statements.extend(Sql::insert("submissions", self.submissions, ""));
        statements.extend(Sql::insert("jobs", jobs.collect(), update));
        statements.extend(Sql::insert("job_blobs", self.references, "ON CONFLICT DO NOTHING"));
        statements.extend(self.statements);
        Plan { segments, statements, jobs: self.jobs }
    }

    fn submit(&mut self, new: &NewJob, at: Timestamp) -> Outcome {
        let NewJob { id, about, key, contents } = new;
        self.submissions.push(row![
            *id,
            key.as_ref().map(|key| key.hash(&about.user)),
            key.as_ref().map(|key| key.fingerprint),
            contents.body.0.to_vec(),
        ]);
        self.add_contents(*id, contents);
        self.awaited = None;
        self.put(Progress::submitted(*id, about.clone(), Some(contents), at))
    }

    fn resolve(&mut self, id: JobId, contents: &Contents, warnings: &[Fault]) -> Option<Outcome> {
        let now = self.now;
        let progress = self.unfinished(id).filter(|progress| !progress.job.resolved)?;
        progress.job_mut().about.warnings = warnings.to_vec();
        progress.resolve(contents, now)?;
        let update = sql("UPDATE submissions SET body = ? WHERE job = ?");
        self.statements.push(update.bind(contents.body.0.to_vec()).bind(id));
        self.add_contents(id, contents);
        self.save(id)
    }

    /// It goes to the disk at once, since the first result may come after a restart.
    fn start(&mut self, id: JobId) -> Option<Outcome> {
        let now = self.now;
        if self.unfinished(id)?.start(now) {
            self.changed.insert(id);
        }
        Some(Outcome::Progress)
    }

    fn record(&mut self, results: &Results, counted: &TaskSet, node: &str) -> Option<Outcome> {
        let (now, job) = (self.now, results.job);
        let wanted = counted & &*self.current(job)?.remaining;
        let added = self.drafts.entry(job).or_default().add(results, node, wanted);
        if added.tally.by_state().iter().all(|(_, tasks)| tasks.is_empty()) {
            return None;
        }
        let progress = self.current(job)?;
        // These tasks ran one after another, even if a crash has lost the job's start.
        progress.start(now.checked_sub(Duration::from_nanos(added.busy_ns)).unwrap_or(now));
        progress.job_mut().busy_ns = progress.job.busy_ns.saturating_add(added.busy_ns);
        progress.count(&added.tally, added.first_error, now);
        self.save(job.id)
    }

    fn fail(&mut self, job: JobKey, tasks: Option<&TaskSet>, error: &TaskError) -> Option<Outcome> {
        let now = self.now;
        let progress = self.current(job)?;
        match tasks.map(|tasks| tasks & &*progress.remaining) {
            Some(failed) if failed.is_empty() => return None,
            Some(failed)
                if failed.len() < progress.remaining.len() || progress.job.about.is_search =>
            {
                let tally = Tally { failed, ..Tally::default() };
                progress.count(&tally, Some(error.clone()), now);
                self.drafts.entry(job).or_default().add_failed(&tally.failed, error);
            }
            _ => progress.abandon(error.clone(), now),
        }
        self.save(job.id)
    }

    fn close_search(&mut self, job: JobKey, unused: &TaskSet) -> Option<Outcome> {
        let now = self.now;
        let skipped = self.current(job)?.close_search(unused, now);
        self.statements.extend(left_out::insertion(job.id, &skipped));
        self.save(job.id)
    }

    fn amend(&mut self, id: JobId, amendment: &Amendment) -> Option<Outcome> {
        amendment.apply(&mut self.unfinished(id)?.job_mut().about);
        self.save(id)
    }

    fn cancel(&mut self, id: JobId) -> Option<Outcome> {
        let now = self.now;
        self.unfinished(id)?.cancel(now);
        self.save(id)
    }

    /// `next` was worked out beforehand, so the job may have moved on since.
    async fn retry(&mut self, next: &Progress) -> Result<Outcome> {
        let id = next.job.id;
        let stored = match self.jobs.get(&id) {
            Some(staged) => staged.as_ref().map(|progress| progress.job.clone()),
            None => self.store.job(id).await?,
        };
        if stored.ok_or(Error::NoSuchJob(id))?.generation >= next.job.generation {
            return Err(Error::Conflict(format!("job {id} is already being retried")));
        }
        self.awaited = None;
        Ok(self.put(next.clone()))
    }

    /// Only makes the job vanish. Its results are removed afterwards, in small steps.
    fn delete(&mut self, id: JobId) -> Result<Outcome> {
        if self.unfinished(id).is_some() {
            return Err(Error::Conflict(format!("job {id} has not ended; cancel it first")));
        }
        if self.awaited().contains(&id) {
            return Err(Error::Conflict(format!(
                "a job that has not ended depends on job {id}; wait for that one or cancel it"
            )));
        }
        self.jobs.insert(id, None);
        self.statements.extend([
            sql("DELETE FROM jobs WHERE id = ?").bind(id),
            sql("DELETE FROM submissions WHERE job = ?").bind(id),
            sql("INSERT INTO deleted_jobs VALUES (?) ON CONFLICT DO NOTHING").bind(id),
        ]);
        Ok(Outcome::Progress)
    }

    fn awaited(&mut self) -> &HashSet<JobId> {
        self.awaited.get_or_insert_with(|| {
            let active = self.store.0.line.active.read();
            let untouched = active.values().filter(|it| !self.jobs.contains_key(&it.job.id));
            let jobs = untouched.chain(self.jobs.values().flatten()).map(|it| &it.job);
            let unfinished = jobs.filter(|job| !job.state.has_ended());
            unfinished.flat_map(|job| job.about.after.iter().copied()).collect()
        })
    }

    fn add_contents(&mut self, job: JobId, contents: &Contents) {
        self.references.extend(contents.blobs.iter().map(|digest| row![job, *digest, WHOLE_JOB]));
        self.statements.extend(left_out::insertion(job, &contents.left_out));
    }

    /// This group's copy of a job that has not ended.
    fn unfinished(&mut self, id: JobId) -> Option<&mut Progress> {
        if !self.jobs.contains_key(&id) {
            let copy = self.store.0.line.active.read().get(&id)?.clone();
            self.jobs.insert(id, Some(copy));
        }
        self.jobs.get_mut(&id)?.as_mut().filter(|progress| !progress.job.state.has_ended())
    }

    fn current(&mut self, job: JobKey) -> Option<&mut Progress> {
        self.unfinished(job.id).filter(|progress| progress.job.generation == job.generation)
    }

    fn put(&mut self, progress: Progress) -> Outcome {
        let (id, outcome) = (progress.job.id, progress.outcome());
        self.jobs.insert(id, Some(progress));
        self.changed.insert(id);
        outcome
    }

    fn save(&mut self, id: JobId) -> Option<Outcome> {
        self.changed.insert(id);
        self.jobs.get(&id)?.as_ref().map(Progress::outcome)
    }
}

fn job_row(Progress { job, remaining }: &Progress) -> Vec<Value> {
    row![
        job.id,
        job.about.user.as_str(),
        job.about.queue.as_str(),
        job.state.to_string().as_str(),
        job.finished_at,
        encode_record(job),
        (job.state.has_ended() && !remaining.is_empty()).then(|| encode_record(remaining)),
    ]
}
