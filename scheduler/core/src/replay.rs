//! Runs past jobs through a new core, on imagined devices that take just the learned times.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use kernq_config::policy::Policy;
use kernq_jobs::device::{Device, Node};
use kernq_jobs::link::{Assignment, Order, Results, Return};
use kernq_jobs::results::{Batch, Record, Timing};
use kernq_jobs::task::{JobId, JobKey, TaskSet, TaskState};

use super::times::Times;
use super::{Core, Effect, Now, Options, Workload};
use crate::profile::Profile;
use crate::times::Learned;

/// Large sweeps are replayed as fewer, longer tasks, so that all jobs have about this many.
const TASK_BUDGET: u64 = 50_000;

/// By then, every hour of the week has been tried.
const PATIENCE: Duration = Duration::from_secs(8 * 24 * 3600);

/// The core's timers are honoured no more finely than this, or a day would take a million passes.
const COARSEST_TICK: Duration = Duration::from_secs(30);

/// What became of one job.
#[derive(Default)]
pub(super) struct Fate {
    /// Each as `DEVICE (BACKEND)`.
    pub(super) lanes: BTreeSet<String>,
    /// Why some or all of it could not run.
    pub(super) blocked: Option<String>,
    waited: Option<f64>,
}

impl Fate {
    /// Seconds until its first task started, if it could run.
    pub(super) fn wait(&self) -> Option<f64> {
        self.waited.filter(|_| self.blocked.is_none())
    }
}

struct Replay<'a> {
    core: Core,
    /// A job's position here is its id in the core.
    jobs: &'a [&'a PastJob],
    fates: Vec<Fate>,
    /// The core's own times drift as it learns from the replay.
    times: Times,
    start: Timestamp,
    elapsed: Duration,
    devices: BTreeMap<String, Imagined>,
    /// When each running task ends, and where.
    ends: BTreeSet<(Duration, String)>,
}

#[derive(Default)]
struct Imagined {
    node: Arc<str>,
    waiting: VecDeque<Assignment>,
    running: Option<Results>,
}

/// `jobs` come in the order of their submission, which was under the policy `then`.
pub(super) fn replay(
    fleet: &Fleet,
    jobs: &[&PastJob],
    policy: &Arc<Policy>,
    then: &Policy,
) -> Vec<Fate> {
    let Some(first) = jobs.first() else { return Vec::new() };
    let mut replay = Replay::new(fleet, jobs, policy, first.submitted);
    let (mut submitted, mut last_event) = (0, Duration::ZERO);
    loop {
        let arrival = jobs.get(submitted).map(|job| replay.offset(job));
        let event = arrival.into_iter().chain(replay.ends.first().map(|end| end.0)).min();
        let wake = replay.core.wake_at().map(|wake| wake.max(replay.elapsed + COARSEST_TICK));
        let wake = wake.filter(|&wake| wake < last_event + PATIENCE);
        let Some(next) = event.into_iter().chain(wake).min() else { return replay.finish() };
        replay.elapsed = next;
        if event == Some(next) {
            last_event = next;
        }
        if arrival == Some(next) {
            replay.submit(submitted, then);
            submitted += 1;
        }
        replay.end_tasks();
        replay.run_passes();
    }
}

impl<'a> Replay<'a> {
    fn new(fleet: &Fleet, jobs: &'a [&'a PastJob], policy: &Arc<Policy>, start: Timestamp) -> Self {
        let now = Now { elapsed: Duration::ZERO, wall: start };
        let options =
            Options { fail_unplaceable: false, copies: false, timezone: fleet.timezone.clone() };
        let (mut core, mut times) = (Core::new(policy.clone(), options, now), Times::default());
        core.restore_learned(fleet.learned.clone());
        times.restore(fleet.learned.clone());
        for (node, devices) in &fleet.nodes {
            core.on_connected(node.clone(), devices.clone(), None, now);
        }
        let fates = jobs.iter().map(|_| Fate::default()).collect();
        let (devices, ends) = Default::default();
        Self { core, jobs, fates, times, start, elapsed: Duration::ZERO, devices, ends }
    }

    fn now(&self) -> Now {
        let wall = self.start.checked_add(self.elapsed).unwrap_or(Timestamp::MAX);
        Now { elapsed: self.elapsed, wall }
    }

    fn offset(&self, job: &PastJob) -> Duration {
        job.submitted.duration_since(self.start).unsigned_abs()
    }

    /// How many tasks stand for the job's.
    fn tasks(&self, job: &PastJob) -> u32 {
        let most =
            (TASK_BUDGET / self.jobs.len() as u64).max(64).max(job.profile.targets.len() as u64);
        u32::try_from(job.tasks.min(most)).unwrap_or(u32::MAX)
    }

    fn submit(&mut self, position: usize, then: &Policy) {
        let job = self.jobs[position];
        let mut profile = job.profile.clone();
        match job.admit(&self.core.policy, then) {
            Ok(timeout) => profile.traits.timeout = timeout,
            Err(why) => return self.fates[position].blocked = Some(why),
        }
        let mut tasks = TaskSet::new();
        tasks.insert_range(0..self.tasks(job));
        // Tasks that stand for several are of another size than those that were timed.
        profile.kind.size ^= job.tasks - tasks.len();
        let key = JobKey { id: position as u64, generation: 0 };
        self.core.on_submitted(key, Workload::new(profile, tasks), self.now());
    }

    fn end_tasks(&mut self) {
        while self.ends.first().is_some_and(|end| end.0 <= self.elapsed)
            && let Some((_, id)) = self.ends.pop_first()
        {
            let (now, device) = (self.now(), self.devices.entry(id.clone()).or_default());
            if let Some(mut results) = device.running.take()
                && self.core.on_results(&device.node, &mut results, now).last
            {
                self.core.on_removed(results.job.id, now);
            }
            self.start_next(&id);
        }
    }

    /// Passes until the core has nothing more to say.
    fn run_passes(&mut self) {
        loop {
            let effects = self.core.pass(self.now());
            if effects.is_empty() {
                return;
            }
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send { node, order: Order::Run(work) } => {
                let id = work.lane.queue().into_owned();
                let device = self.devices.entry(id.clone()).or_default();
                device.node = node;
                device.waiting.push_back(work);
                self.start_next(&id);
            }
            Effect::Send { node, order: Order::Recall(mut work) } => {
                let waiting =
                    &mut self.devices.entry(work.lane.queue().into()).or_default().waiting;
                let asked = std::mem::take(&mut work.tasks);
                for held in waiting.iter_mut().filter(|held| held.job == work.job) {
                    work.tasks |= &held.tasks & &asked;
                    held.tasks -= &asked;
                }
                waiting.retain(|held| !held.tasks.is_empty());
                self.core.on_returned(&node, work, Return::Recalled, self.now());
            }
            Effect::Send { node, order: Order::Preempt { work, .. } } => self.preempt(&node, work),
            Effect::Fail { job, error, last, .. } => {
                self.fates[job.id as usize].blocked = Some(error.message);
                if last {
                    self.core.on_removed(job.id, self.now());
                }
            }
            _ => {}
        }
    }

    fn preempt(&mut self, node: &str, work: Assignment) {
        let id = work.lane.queue().into_owned();
        let device = self.devices.entry(id.clone()).or_default();
        device.waiting.retain(|held| held.job != work.job || held.tasks.is_disjoint(&work.tasks));
        if device
            .running
            .take_if(|it| it.job == work.job && it.batch.tasks().is_subset(&work.tasks))
            .is_some()
        {
            self.ends.retain(|(_, on)| *on != id);
        }
        self.core.on_returned(node, work, Return::Stopped, self.now());
        self.start_next(&id);
    }

    fn start_next(&mut self, id: &str) {
        let idle = self.devices.get_mut(id).filter(|device| device.running.is_none());
        let Some(waiting) = idle.map(|device| &mut device.waiting) else { return };
        let Some(work) = waiting.front_mut() else { return };
        let (job, lane, index) = (work.job, work.lane.clone(), work.tasks.min().unwrap_or(0));
        work.tasks.remove(index);
        waiting.pop_front_if(|work| work.tasks.is_empty());

        let past = self.jobs[job.id as usize];
        let Some(class) = self.core.devices.find(&lane.device).map(|d| self.core.devices.class(d))
        else {
            return;
        };
        let estimate = self.times.estimate(past.profile.kind, class, lane.backend);
        let each =
            if estimate.grounded { estimate.seconds } else { past.task_seconds.unwrap_or(0.0) };
        let seconds = each * past.tasks as f64 / f64::from(self.tasks(past));
        let takes = Duration::try_from_secs_f64(seconds).unwrap_or_default().min(PATIENCE);

        let waited = self.elapsed.saturating_sub(self.offset(past)).as_secs_f64();
        let fate = &mut self.fates[job.id as usize];
        fate.waited.get_or_insert(waited);
        fate.lanes.extend(lane.devices().map(|device| format!("{device} ({})", lane.backend)));
        let batch = Batch { records: vec![success(index, takes)], ..Batch::default() };
        let results = Results { sequence: 0, job, lane, model: String::new(), batch };
        self.devices.entry(id.to_owned()).or_default().running = Some(results);
        self.ends.insert((self.elapsed + takes, id.to_owned()));
    }

    /// The jobs that are still in the core could not run.
    fn finish(mut self) -> Vec<Fate> {
        for &id in self.core.jobs.keys() {
            let explanation = self.core.explain(id, self.now());
            self.fates[id as usize].blocked = explanation.map(|explanation| explanation.summary);
        }
        self.fates
    }
}

/// The record of an imagined task.
pub(super) fn success(index: u32, takes: Duration) -> Record {
    Record {
        index,
        state: TaskState::Succeeded,
        attempts: 1,
        started_us: 0,
        timing: Timing { total_ns: takes.as_nanos() as u64, ..Timing::default() },
        outputs: Vec::new(),
        error: None,
        log: String::new(),
        extra: None,
    }
}

#[derive(Clone, Debug)]
pub struct PastJob {
    pub id: JobId,
    pub profile: Profile,
    pub submitted: Timestamp,
    pub tasks: u64,
    /// The mean, for a kind of task whose time on each device is not known.
    pub task_seconds: Option<f64>,
    /// The time of a task that outlasted [`Self::shortened_timeout`].
    pub long_task: Option<Duration>,
}

/// The devices in service and the run times known, apart from the core that they came from.
#[derive(Clone, Debug)]
pub struct Fleet {
    pub(super) nodes: Vec<(Node, Vec<Device>)>,
    pub(super) learned: Vec<Learned>,
    pub(super) timezone: TimeZone,
}
