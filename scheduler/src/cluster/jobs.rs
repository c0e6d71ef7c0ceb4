//! A job's life, from its submission to its end.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kernq_core::{Now, Terms, Workload};
use kernq_jobs::api::JobState;
use kernq_jobs::job::Job;
use kernq_jobs::link::Order;
use kernq_jobs::task::{ErrorKind, JobId, JobKey, TaskError, TaskSet};
use kernq_store::{
    About, Commit, IdempotencyKey, JobRecord, NewJob, Outcome, Store, Submitted, Unfinished,
};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::amend::{terms_of, under};
use super::attempts::Histories;
use super::events::Event;

use super::{Accepted, Cluster, Stage, State, StoredJob, detach};
use crate::limits;

/// A running job is an event at most this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// A job that has not ended.
pub(super) struct LiveJob {
    pub key: JobKey,
    pub user: Arc<str>,
    /// Set once the job is with the core.
    pub job: Option<Arc<Job>>,
    /// The jobs that it still waits for.
    pub awaits: Vec<JobId>,
    pub arrival: Arrival,
    /// The tokens of the agents that it has been assigned to.
    pub agent_tokens: BTreeSet<u64>,
    pub histories: Histories,
    pub terms: Terms,
    /// Rung when results are on disk.
    pub has_advanced: Arc<Notify>,
    /// How many of a search's trials each node has been told of.
    pub trials_told: HashMap<String, usize>,
    arrived_at: Instant,
    announced_at: Instant,
    waiters: Vec<oneshot::Sender<Arc<JobRecord>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arrival {
    Submitted,
    /// From an earlier term, so agents may hold its tasks.
    Restored,
}

/// A submission that is on disk.
pub struct Admitted {
    pub record: Arc<JobRecord>,
    /// Brings the job as it ends, sooner than asking the store would.
    pub ending: oneshot::Receiver<Arc<JobRecord>>,
}

impl Cluster {
    pub fn has_room_for(&self, user: &str) -> bool {
        self.state.lock().jobs_per_user.get(user).is_none_or(|jobs| *jobs < limits::JOBS_PER_USER)
    }

    pub async fn submit(
        self: &Arc<Self>,
        accepted: Accepted,
        idempotency: Option<IdempotencyKey>,
        is_awaited: bool,
    ) -> kernq_store::Result<Admitted> {
        let Accepted { about, contents, stage, awaits } = accepted;
        let key = JobKey { id: self.store.new_id().await?, generation: 0 };
        let (waiter, ending) = oneshot::channel();
        let mut live = LiveJob::new(key, &about, Arrival::Submitted);
        live.waiters.push(waiter);
        live.awaits = awaits;
        let tasks = contents.to_run();

        // If the commit fails, a kernel has cost only time. A command may have done more.
        let is_kernel =
            matches!(&stage, Stage::Ready(job, _) if job.command.is_none() && job.search.is_none());
        let starts_early = is_kernel && live.awaits.is_empty();

        let (commit, held) = self.change(|state, now| {
            if starts_early && is_awaited && contents.tasks == Some(1) {
                self.store.linger();
            }
            let commit =
                self.store.submit(NewJob { id: key.id, about, key: idempotency, contents });
            state.insert(live, now);
            match stage {
                Stage::Ready(job, profile) if starts_early => {
                    state.release(key, job, Workload::new(*profile, tasks), now);
                    (commit, None)
                }
                stage => (commit, Some((stage, tasks))),
            }
        });
        let record = detach(self.clone().follow_submission(key, commit, held)).await?;
        Ok(Admitted { record, ending })
    }

    async fn follow_submission(
        self: Arc<Self>,
        key: JobKey,
        commit: Commit<Submitted>,
        held: Option<(Stage, TaskSet)>,
    ) -> kernq_store::Result<Arc<JobRecord>> {
        let submitted = commit.await;
        if let Ok(Submitted::New(record)) = &submitted {
            self.metrics.jobs_submitted.inc();
            self.metrics.tasks_skipped.inc_by(record.tasks.skipped);
            // As a job with no tasks has.
            if record.state.has_ended() {
                self.ended(record.clone());
            }
            self.announce(&mut self.state.lock(), key);
            if let Some((stage, tasks)) = held {
                self.release_when_free(key, stage, tasks);
            }
        } else {
            self.change(|state, now| state.remove(key, now));
        }
        submitted.map(|(Submitted::New(record) | Submitted::Replayed(record))| record)
    }

    pub async fn retry(self: &Arc<Self>, id: JobId) -> kernq_store::Result<Arc<JobRecord>> {
        let cluster = self.clone();
        detach(async move {
            let awaits = unmet(&cluster.store, &*cluster.record(id).await?).await?;
            let histories = Histories::load(&cluster.store, id).await?;
            let unfinished = cluster.store.retry(id).await?;
            let record = unfinished.job.clone();
            tokio::task::spawn_blocking(move || {
                cluster.reopen(unfinished, awaits, histories, Arrival::Submitted)
            })
            .await?;
            Ok(record)
        })
        .await
    }

    pub async fn delete(self: &Arc<Self>, record: Arc<JobRecord>) -> kernq_store::Result<()> {
        let cluster = self.clone();
        detach(async move {
            cluster.store.delete(record.id).await?;
            cluster.events.publish(Event::JobDeleted(record));
            Ok(())
        })
        .await
    }

    /// Takes up a stored job again. One that this release can't read fails alone.
    pub(super) fn reopen(
        self: &Arc<Self>,
        unfinished: Unfinished,
        awaits: Vec<JobId>,
        histories: Histories,
        arrival: Arrival,
    ) {
        let Unfinished { job: record, body, remaining, trials } = unfinished;
        let key = record.key();
        let stage = body.decode::<StoredJob>().map_err(|error| error.to_string());
        let stage = stage.and_then(|stored| stored.into_stage(&record.about.user));
        if let Ok(Stage::Ready(job, _)) = &stage
            && let Some(known) = job.trials()
        {
            known.add(trials);
        }
        let mut live = LiveJob::new(key, &record.about, arrival);
        (live.awaits, live.histories) = (awaits, histories);
        let is_current = self.change(|state, now| {
            // A cancel may have overtaken a retry.
            let is_current = self.store.active(key.id).is_some_and(|active| active.key() == key);
            if is_current {
                state.insert(live, now);
                self.announce(state, key);
            }
            is_current
        });
        match stage {
            _ if !is_current => {}
            Ok(stage) => self.release_when_free(key, stage, remaining),
            Err(why) => {
                self.fail(key, ErrorKind::Lost, format!("the stored job is unusable: {why}"))
            }
        }
    }

    /// Fails all that remains of a job.
    pub(super) fn fail(self: &Arc<Self>, key: JobKey, kind: ErrorKind, message: String) {
        drop(self.follow_commit(key, self.store.fail(key, None, TaskError::new(kind, message))));
    }

    /// Acts on the outcome of a write to a job, whether or not the caller waits for that.
    pub(super) fn follow_commit(
        self: &Arc<Self>,
        key: JobKey,
        commit: Commit<Outcome>,
    ) -> impl Future<Output = kernq_store::Result<()>> + use<> {
        let cluster = self.clone();
        detach(async move { commit.await.map(|outcome| cluster.apply(key, outcome)) })
    }

    /// As [`Self::settle`], for results.
    pub(super) fn follow_results(
        self: &Arc<Self>,
        commits: Vec<(JobKey, Commit<Outcome>)>,
    ) -> impl Future<Output = kernq_store::Result<()>> + use<> {
        let cluster = self.clone();
        detach(async move {
            let mut settled = Ok(());
            for (key, commit) in commits {
                let outcome = match commit.await {
                    Err(error) => Box::pin(cluster.give_up(key, error)).await,
                    outcome => outcome,
                };
                settled = settled.and(outcome.map(|outcome| cluster.apply(key, outcome)));
            }
            settled
        })
    }

    /// The core has counted these results and won't run them again, so if the store rejects them
    /// for good, the job would never end. It fails, and can be retried.
    async fn give_up(
        &self,
        key: JobKey,
        error: kernq_store::Error,
    ) -> kernq_store::Result<Outcome> {
        if matches!(error, kernq_store::Error::Deposed | kernq_store::Error::Closed) {
            return Err(error);
        }
        tracing::error!(job = key.id, %error, "results could not be stored");
        let message = format!("results could not be stored: {error}");
        self.store.fail(key, None, TaskError::new(ErrorKind::Lost, message)).await
    }

    fn apply(&self, key: JobKey, outcome: Outcome) {
        match outcome {
            Outcome::Void => {}
            Outcome::Progress => self.advanced(key),
            Outcome::Ended(record) => self.ended(record),
        }
    }

    pub(super) fn started(&self, state: &mut State, key: JobKey) {
        self.store.mark_running(key.id);
        if let Some(live) = state.live(key).filter(|live| live.arrival == Arrival::Submitted) {
            let waits =
                self.metrics.wait_seconds.get_or_create(&[("queue", live.terms.queue.clone())]);
            waits.observe(live.arrived_at.elapsed().as_secs_f64());
        }
        self.announce(state, key);
    }

    fn advanced(&self, key: JobKey) {
        let state = &mut *self.state.lock();
        let Some(live) = state.live(key) else { return };
        live.has_advanced.notify_one();
        if live.announced_at.elapsed() >= PROGRESS_EVERY {
            self.announce(state, key);
        }
    }

    /// The lock is held so that this event can't follow the one that ends the job.
    pub(super) fn announce(&self, state: &mut State, key: JobKey) {
        if let (Some(live), Some(record)) = (state.live(key), self.store.active(key.id)) {
            live.announced_at = Instant::now();
            self.events.publish(Event::Job(record));
        }
    }

    fn ended(&self, record: Arc<JobRecord>) {
        let labels = [("queue", record.about.queue.clone()), ("state", record.state.to_string())];
        self.metrics.jobs_ended.get_or_create(&labels).inc();
        let live = self.change(|state, now| {
            self.events.publish(Event::Job(record.clone()));
            state.remove(record.key(), now)
        });
        for waiter in live.into_iter().flat_map(|live| live.waiters) {
            // A waiter that has given up is no concern.
            let _ = waiter.send(record.clone());
        }
    }

    /// The job, once it has ended.
    pub async fn ending(&self, id: JobId) -> kernq_store::Result<Arc<JobRecord>> {
        loop {
            let ending = self.state.lock().jobs.get_mut(&id).map(LiveJob::ending);
            if let Some(ending) = ending
                && let Ok(record) = ending.await
            {
                return Ok(record);
            }
            let record = self.record(id).await?;
            if record.state.has_ended() {
                return Ok(record);
            }
            // A retry is on disk and not yet here.
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub async fn record(&self, id: JobId) -> kernq_store::Result<Arc<JobRecord>> {
        self.store.job(id).await?.ok_or(kernq_store::Error::NoSuchJob(id))
    }

    /// The job's definition, unless it still waits for another's outputs.
    pub async fn definition(&self, id: JobId) -> kernq_store::Result<Option<Arc<Job>>> {
        let live = self.state.lock().jobs.get(&id).and_then(|live| live.job.clone());
        match live {
            Some(job) => Ok(Some(job)),
            None => {
                let job = self.store.body(id).await?.decode::<StoredJob>()?.into_job();
                if let Some(trials) = job.as_ref().and_then(|job| job.trials()) {
                    trials.add(self.store.trials(id).await?);
                }
                Ok(job)
            }
        }
    }

    /// Whether the job has been assigned to an agent that holds this token.
    ///
    /// An agent can be quicker than the job's commit. The answer then waits for that, so that the
    /// store knows the job's blobs.
    pub async fn is_assigned(&self, id: JobId, token: u64) -> bool {
        while self.state.lock().jobs.get(&id).is_some_and(|it| it.agent_tokens.contains(&token)) {
            if self.store.active(id).is_some() {
                return true;
            }
            sleep(Duration::from_millis(1)).await;
        }
        false
    }
}

impl LiveJob {
    fn new(key: JobKey, about: &About, arrival: Arrival) -> Self {
        let now = Instant::now();
        Self {
            key,
            user: about.user.as_str().into(),
            job: None,
            awaits: Vec::new(),
            arrival,
            agent_tokens: BTreeSet::new(),
            histories: Histories::default(),
            terms: terms_of(about),
            has_advanced: Arc::default(),
            trials_told: HashMap::new(),
            arrived_at: now,
            announced_at: now,
            waiters: Vec::new(),
        }
    }

    /// The trials that `node` has not been told of. They count as told from here on.
    pub fn new_trials_for(&mut self, node: &str) -> Option<Order> {
        let known = self.job.as_ref()?.trials()?;
        let trials = known.news(self.trials_told.entry(node.into()).or_default());
        (!trials.is_empty()).then_some(Order::Trials { job: self.key.id, trials })
    }

    pub fn ending(&mut self) -> oneshot::Receiver<Arc<JobRecord>> {
        // Sweeping only when the list is full keeps the cost of a waiter constant.
        if self.waiters.len() == self.waiters.capacity() {
            self.waiters.retain(|waiter| !waiter.is_closed());
        }
        let (waiter, ending) = oneshot::channel();
        self.waiters.push(waiter);
        ending
    }
}

impl State {
    pub(super) fn live(&mut self, key: JobKey) -> Option<&mut LiveJob> {
        self.jobs.get_mut(&key.id).filter(|live| live.key == key)
    }

    fn insert(&mut self, live: LiveJob, now: Now) {
        // A retry can get here before the end of the run that it repeats.
        if let Some(earlier) = self.jobs.get(&live.key.id) {
            self.remove(earlier.key, now);
        }
        *self.jobs_per_user.entry(live.user.clone()).or_default() += 1;
        self.jobs.insert(live.key.id, live);
    }

    /// Hands a job to the core, unless it has ended meanwhile.
    pub(super) fn release(&mut self, key: JobKey, job: Arc<Job>, mut workload: Workload, now: Now) {
        let Some(live) = self.live(key) else { return };
        live.job = Some(under(&live.terms, job));
        workload.amend(&live.terms);
        // One that has waited for other jobs has never run, so no agent can hold its tasks.
        let has_waited = !std::mem::take(&mut live.awaits).is_empty();
        match live.arrival {
            Arrival::Restored if !has_waited => self.core.on_restored(key, workload, now),
            _ => self.core.on_submitted(key, workload, now),
        }
    }

    fn remove(&mut self, key: JobKey, now: Now) -> Option<LiveJob> {
        self.live(key)?;
        let live = self.jobs.remove(&key.id)?;
        if let Some(jobs) = self.jobs_per_user.get_mut(&live.user) {
            *jobs -= 1;
        }
        self.core.on_removed(key.id, now);
        Some(live)
    }
}

/// What a stored job has to wait for when it is taken up again.
pub(super) async fn unmet(store: &Store, job: &JobRecord) -> kernq_store::Result<Vec<JobId>> {
    // One that has run once had what it needs, though that may have been deleted before a retry.
    if job.has_ever_started() {
        return Ok(Vec::new());
    }
    let mut unmet = Vec::new();
    for id in &job.about.after {
        if !store.job(*id).await?.is_some_and(|it| it.state == JobState::Succeeded) {
            unmet.push(*id);
        }
    }
    Ok(unmet)
}
