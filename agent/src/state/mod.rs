//! Everything that the agent holds, from the assignment of a task to the `Ack` of its result.
//!
//! The link and the lanes share it under one lock, so a task is in exactly one place at any moment
//! and a `Hello` can't miss one. They meet here once per batch, and each wakes the other directly.

pub mod backlog;
mod devices;
pub mod job;
mod journaled;
mod leaving;
mod outbox;
mod pacing;
mod queue;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use kernq_jobs::device::Lane;
use kernq_jobs::job::Job;
use kernq_jobs::link::{
    self, Assignment, Inventory, Report, Results, Resumption, Return, Underway,
};
use kernq_jobs::results::Batch;
use kernq_jobs::task::{JobId, JobKey, TaskIndex, TaskSet};
use kernq_jobs::trials::Trial;
use parking_lot::Condvar;
use tokio::sync::Notify;

use self::devices::{DeviceState, OLDER_SCHEDULER, QueueState};
use self::job::LoadedJob;
use self::outbox::Outbox;
pub use self::outbox::{Outgoing, UploadId, batch_bytes};
use self::queue::Work;
pub use self::queue::{ActiveAssignment, Gate, Stop};

#[derive(Default)]
pub struct State {
    /// The store that everything here belongs to.
    store: Option<String>,
    jobs: HashMap<JobId, Arc<LoadedJob>>,
    /// By device id. A device that vanishes keeps its entry, for its return.
    devices: BTreeMap<String, DeviceState>,
    /// One for each device and each slot, by [`Lane::queue`].
    queues: BTreeMap<String, QueueState>,
    new_lanes: Vec<(Lane, Arc<Condvar>)>,
    wake_lanes: Arc<Notify>,
    /// As discovery reports it, without what the lanes have found out.
    found: Inventory,
    /// Why the whole node takes no work for now.
    pause: Option<String>,
    /// The scheduler is of an older release, so it gets neither work nor results until upgraded.
    scheduler_is_older: bool,
    stage: Stage,
    outbox: Outbox,
    entries: Vec<journaled::Entry>,
    last_active: Option<Instant>,
    wake_link: Arc<Notify>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Serving,
    Leaving,
    Closed,
}

/// What a `Hello` says of the state.
pub struct Declaration {
    pub store: Option<String>,
    pub inventory: Inventory,
    pub held: Vec<Assignment>,
    pub running: Vec<Underway>,
}

/// What the link does with it.
impl State {
    /// Notified whenever [`Self::outgoing`] may have something.
    pub fn link_waker(&self) -> Arc<Notify> {
        self.wake_link.clone()
    }

    /// Whatever happens from here on is reported after the `Hello`.
    pub fn on_connected(&mut self) -> Declaration {
        self.outbox.on_connected();
        let queued = self.queues.values().flat_map(|entry| entry.queue.held());
        let held: Vec<_> = self.outbox.held().chain(queued).collect();
        self.jobs.retain(|id, _| held.iter().any(|work| work.job.id == *id));
        let running = self.queues.values().filter_map(|it| it.queue.underway()).collect();
        Declaration { store: self.store.clone(), inventory: self.inventory(), held, running }
    }

    pub fn on_welcome(&mut self, version: u32, store: String) {
        if self.store.as_ref().is_some_and(|known| *known != store) {
            tracing::warn!("the scheduler has another store now; dropping the work of the old one");
            self.jobs.clear();
            self.drop_copies();
            self.discard(|_| true);
        }
        self.store = Some(store);
        let is_older = version < link::VERSION;
        if std::mem::replace(&mut self.scheduler_is_older, is_older) != is_older {
            if is_older {
                tracing::warn!("taking no work: {OLDER_SCHEDULER}");
            }
            self.outbox.withhold_results(is_older);
            self.on_fitness_changed();
        }
    }

    /// Tells the link that is up from earlier ones.
    pub fn link(&self) -> Option<u64> {
        self.outbox.link()
    }

    pub fn on_disconnected(&mut self) {
        self.outbox.on_disconnected();
        self.drop_copies();
        self.queues.values_mut().for_each(|entry| entry.queue.forget_recalls());
    }

    pub fn on_define(&mut self, id: JobId, user: &str, job: Arc<Job>) {
        let timeout = job.timeout();
        *self
            .jobs
            .entry(id)
            .or_insert_with(|| Arc::new(LoadedJob::new(id, user, job)))
            .timeout
            .lock() = timeout;
    }

    pub fn on_run(&mut self, work: Assignment, is_copy: bool) {
        let Some(job) =
            self.jobs.get(&work.job.id).filter(|_| self.takes_work(&work.lane)).cloned()
        else {
            return self.say(Report::Returned { work, why: Return::Declined });
        };
        let Assignment { job: key, lane, tasks } = work;
        if !tasks.is_empty() {
            let entry = self.open_lane(&lane);
            entry.queue.push(Work { key, job, lane, waiting: tasks, is_copy });
            entry.wake_next();
        }
    }

    pub fn knows(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job)
    }

    pub fn on_recall(&mut self, asked: Assignment) {
        let device = asked.lane.queue().into_owned();
        self.queues.entry(device.clone()).or_default().queue.recall(asked);
        self.answer_recalls(&device);
    }

    pub fn on_drop(&mut self, job: JobKey) {
        self.discard(|key| key.id == job.id && key.generation <= job.generation);
        if !self.queues.values().any(|entry| entry.queue.holds(job.id)) {
            self.jobs.remove(&job.id);
        }
    }

    pub fn on_stop(&mut self, job: JobKey, device: &str, tasks: &TaskSet) {
        if let Some(entry) = self.queues.get_mut(device) {
            entry.queue.stop(job, tasks);
            entry.wake_next();
        }
    }

    pub fn on_halt(&mut self, job: JobKey) {
        let unstarted = self.queues.values_mut().flat_map(|entry| entry.queue.halt(job));
        for work in Vec::from_iter(unstarted) {
            self.say(Report::Returned { work, why: Return::Recalled });
        }
        self.queues.values().for_each(QueueState::wake_next);
    }

    pub fn on_preempt(&mut self, asked: Assignment, why: &str) {
        let Some(entry) = self.queues.get_mut(&*asked.lane.queue()) else { return };
        let work = entry.queue.preempt(asked, why);
        entry.wake_next();
        self.say(Report::Returned { work, why: Return::Stopped });
    }

    pub fn on_trials(&mut self, job: JobId, trials: Vec<Trial>) {
        self.jobs.get(&job).and_then(|it| it.job.trials()).inspect(|known| known.add(trials));
    }

    pub fn on_resume(&mut self, job: JobId, task: TaskIndex, from: Resumption) {
        if let Some(job) = self.jobs.get(&job) {
            job.resumptions.lock().insert(task, from);
        }
    }

    pub fn on_ack(&mut self, sequence: u64) {
        self.shrink_outbox(|outbox| outbox.on_ack(sequence));
    }

    /// `None` once the agent is leaving and has nothing more to do or say.
    pub fn outgoing(&mut self) -> Option<Outgoing> {
        let outgoing = self.outbox.take(Instant::now());
        let done = self.is_leaving() && outgoing.is_empty() && !self.is_busy();
        (!done).then_some(outgoing)
    }

    fn discard(&mut self, void: impl Fn(JobKey) -> bool) {
        for entry in self.queues.values_mut() {
            entry.queue.discard(|work| void(work.key) && !work.is_copy);
            entry.wake_next();
        }
        self.shrink_outbox(|outbox| outbox.discard(void));
    }

    fn drop_copies(&mut self) {
        self.queues.values_mut().for_each(|entry| entry.queue.discard(|work| work.is_copy));
    }

    fn shrink_outbox<T>(&mut self, change: impl FnOnce(&mut Outbox) -> T) -> T {
        let outcome = change(&mut self.outbox);
        self.remove_delivered_entries();
        self.queues.values().for_each(QueueState::wake_next);
        self.wake_link.notify_one();
        outcome
    }
}

/// What lanes do with it.
impl State {
    pub fn activate(&mut self, lane: &Lane) -> Option<&ActiveAssignment> {
        if !self.takes_work(lane) || !self.outbox.has_room() {
            return None;
        }
        let entry = self.queues.get_mut(&*lane.queue())?;
        if entry.queue.activate(lane.backend, Instant::now()).is_none() {
            entry.wake_next();
            return None;
        }
        entry.queue.active.as_ref()
    }

    /// Whether work waits that no event will announce, because its job is being slowed.
    pub fn has_slowed_work(&self, lane: &Lane) -> bool {
        let queue = self.queues.get(&*lane.queue()).map(|entry| &entry.queue);
        queue.is_some_and(|queue| queue.active.is_none() && queue.has_waiting())
            && self.outbox.has_room()
    }

    /// Only for a lane that has been activated.
    pub fn active(&mut self, lane: &Lane) -> &mut ActiveAssignment {
        let active = self.queues.get_mut(&*lane.queue()).and_then(|it| it.queue.active.as_mut());
        active.expect("an assignment is active until its lane ends it")
    }

    /// The work that follows the active assignment on this lane's device.
    pub fn upcoming(&self, lane: &Lane) -> Option<(Arc<LoadedJob>, TaskSet)> {
        let work = self.queues.get(&*lane.queue())?.queue.next(Instant::now())?;
        Some((work.job.clone(), work.waiting.clone()))
    }

    pub fn end_run(&mut self, lane: &Lane, unstarted: &TaskSet) {
        self.active(lane).end_run(unstarted);
        self.answer_recalls(&lane.queue());
    }

    pub fn deactivate(&mut self, lane: &Lane) {
        self.end_run(lane, &TaskSet::new());
        if let Some(entry) = self.queues.get_mut(&*lane.queue()) {
            entry.queue.deactivate();
            entry.wake_next();
        }
        self.last_active = Some(Instant::now());
        self.decline_unservable();
        if self.is_leaving() {
            self.wake_link.notify_one();
        }
    }

    pub fn hand_back(&mut self, lane: &Lane, tasks: TaskSet, why: Return) {
        let active = self.active(lane);
        let tasks = tasks & (&active.taken | &active.work.waiting);
        active.remove(&tasks);
        if !tasks.is_empty() {
            let (work, why) = (
                active.work.assignment(tasks),
                if active.work.is_copy { Return::Stopped } else { why },
            );
            self.say(Report::Returned { work, why });
        }
    }

    pub fn deliver(&mut self, lane: &Lane, batch: Batch) {
        let Some(results) = self.close_tasks(lane, batch) else { return };
        let patience = pacing::patience(&self.queues[&*lane.queue()].queue, &results);
        if self.outbox.keep(results, patience.map(|patience| Instant::now() + patience)) {
            self.wake_link.notify_one();
        }
    }

    /// For a batch whose blobs must go up first. The caller brings it to [`Self::end_upload`].
    pub fn begin_upload(
        &mut self,
        lane: &Lane,
        batch: Batch,
        disk_bytes: u64,
    ) -> Option<(UploadId, Results)> {
        let results = self.close_tasks(lane, batch)?;
        Some((self.outbox.begin_upload(&results, disk_bytes), results))
    }

    pub fn is_uploading(&self, id: UploadId) -> bool {
        self.outbox.is_uploading(id)
    }

    /// With no results, the tasks go back to the scheduler.
    pub fn end_upload(&mut self, id: UploadId, results: Option<Results>) {
        let disowned = self.shrink_outbox(|outbox| {
            let work = outbox.end_upload(id)?;
            results.map(|results| outbox.keep(results, None)).is_none().then_some(work)
        });
        if let Some(work) = disowned {
            self.say(Report::Returned { work, why: Return::DeviceLost });
        }
    }

    /// For a report that may be lost with the connection.
    pub fn say(&mut self, report: Report) {
        self.outbox.say(report);
        self.wake_link.notify_one();
    }

    fn close_tasks(&mut self, lane: &Lane, batch: Batch) -> Option<Results> {
        let model = self.devices.get(&lane.device)?.device.model.clone();
        let has_room = self.outbox.has_room();
        let active = self.active(lane);
        if active.aborted {
            return None;
        }
        active.remove(&batch.tasks());
        if !has_room {
            active.close_gate();
        }
        Some(Results { sequence: 0, job: active.work.key, lane: lane.clone(), model, batch })
    }

    fn answer_recalls(&mut self, device: &str) {
        let Some(entry) = self.queues.get_mut(device) else { return };
        let answers = entry.queue.answer_recalls();
        entry.wake_next();
        for work in answers {
            self.say(Report::Returned { work, why: Return::Recalled });
        }
    }
}
