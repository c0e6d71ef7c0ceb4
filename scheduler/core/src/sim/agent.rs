//! An imagined agent that keeps the promises of the link.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kernq_jobs::device::{Backend, Condition, Device, Lane};
use kernq_jobs::link::{Assignment, Inventory, Order, Report, Results, Return, Underway};
use kernq_jobs::results::Batch;
use kernq_jobs::task::{JobId, JobKey, TaskIndex, TaskSet, TaskState};

use super::scenario::{Flaw, Scenario, locate};
use crate::Holdings;
use crate::replay::success;

/// Results wait for others for at most this many seconds.
const BATCH_SECONDS: f64 = 0.005;

const COLD_TASKS: u32 = 8;

/// How long a flawed task runs.
const FLAW_SECONDS: f64 = 0.001;

pub struct Agent<'a> {
    scenario: &'a Scenario,
    node: usize,
    /// The devices, and then each slot that has been used.
    devices: Vec<Worker>,
    slots: BTreeMap<String, usize>,
    /// What it runs as a copy.
    copies: Vec<Assignment>,
    /// How many tasks have started, by program, model and backend.
    uses: BTreeMap<(usize, usize, Backend), u32>,
    unacknowledged: Vec<Results>,
    last_sent: Option<Results>,
    sequence: u64,
    /// A scheduler has welcomed it.
    has_joined: bool,
    pub reports: Vec<Report>,
    /// Tasks that have just started, for the world to end.
    pub started: Vec<Run>,
}

#[derive(Default)]
struct Worker {
    broken: bool,
    waiting: VecDeque<Assignment>,
    running: Option<Run>,
    unsent: Option<Results>,
}

/// One attempt at a task.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub job: JobKey,
    pub task: TaskIndex,
    pub lane: Lane,
    pub start: f64,
    pub end: f64,
    pub flaw: Option<Flaw>,
    build: f64,
}

impl Run {
    fn assignment(&self) -> Assignment {
        Assignment { job: self.job, lane: self.lane.clone(), tasks: TaskSet::from([self.task]) }
    }
}

fn assignment_of(results: &Results) -> Assignment {
    Assignment { job: results.job, lane: results.lane.clone(), tasks: results.batch.tasks() }
}

impl<'a> Agent<'a> {
    pub fn new(scenario: &'a Scenario, node: usize) -> Self {
        Self {
            scenario,
            node,
            devices: scenario.nodes[node].iter().map(|_| Worker::default()).collect(),
            uses: BTreeMap::new(),
            slots: BTreeMap::new(),
            copies: Vec::new(),
            unacknowledged: Vec::new(),
            last_sent: None,
            sequence: 0,
            has_joined: false,
            reports: Vec::new(),
            started: Vec::new(),
        }
    }

    pub fn inventory(&self) -> Vec<Device> {
        let describe = |(at, worker): (usize, &Worker)| Device {
            condition: if worker.broken { Condition::Unhealthy } else { Condition::Ready },
            ..self.scenario.device(self.node, at)
        };
        self.devices
            .iter()
            .enumerate()
            .take(self.scenario.nodes[self.node].len())
            .map(describe)
            .collect()
    }

    /// Gives what it holds, and sends again the results that were not acknowledged.
    pub fn reconnect(&mut self, now: f64) -> Option<Holdings> {
        for copy in std::mem::take(&mut self.copies) {
            self.remove(copy.job, &copy.lane.queue(), &copy.tasks, now);
        }
        let mut held: Vec<_> = self.unacknowledged.iter().map(assignment_of).collect();
        for worker in &self.devices {
            held.extend(worker.unsent.iter().map(assignment_of));
            held.extend(worker.running.iter().map(Run::assignment));
            held.extend(worker.waiting.iter().cloned());
        }
        self.reports = self.unacknowledged.iter().cloned().map(Report::Results).collect();
        let underway = |run: &Run| Underway {
            device: run.lane.queue().into(),
            job: run.job,
            task: run.task,
            elapsed: Duration::from_secs_f64(now - run.start),
        };
        let running = self.running().map(underway).collect();
        self.has_joined.then_some(Holdings { work: held, running })
    }

    pub fn obey(&mut self, order: Order, now: f64) {
        match order {
            Order::Run(work) => {
                let device = self.worker(&work.lane.queue());
                self.devices[device].waiting.push_back(work);
                self.advance(device, now);
            }
            Order::Copy(work) => {
                self.copies.push(work.clone());
                self.obey(Order::Run(work), now);
            }
            Order::Preempt { mut work, .. } => {
                work.tasks = self.remove(work.job, &work.lane.queue(), &work.tasks, now);
                self.reports.push(Report::Returned { work, why: Return::Stopped });
            }
            Order::Recall(mut work) => {
                let device = self.worker(&work.lane.queue());
                let waiting = &mut self.devices[device].waiting;
                let asked = std::mem::take(&mut work.tasks);
                for held in
                    waiting.iter_mut().filter(|h| (h.job, &h.lane) == (work.job, &work.lane))
                {
                    work.tasks |= &held.tasks & &asked;
                    held.tasks -= &asked;
                }
                waiting.retain(|held| !held.tasks.is_empty());
                self.reports.push(Report::Returned { work, why: Return::Recalled });
            }
            Order::Drop { job } => self.drop_job(job.id, now),
            Order::Halt { .. } => unreachable!("only the hub asks the core to halt"),
            Order::Stop { job, device, tasks } => {
                assert!(!self.scenario.old_nodes.contains(&self.node), "it can't read a stop");
                self.copies
                    .retain(|it| (it.job, &it.lane.device, &it.tasks) != (job, &device, &tasks));
                self.remove(job, &device, &tasks, now);
            }
            Order::Welcome { .. } => self.has_joined = true,
            Order::Ack { sequence } => self.unacknowledged.retain(|sent| sent.sequence > sequence),
            _ => {}
        }
    }

    fn worker(&mut self, queue: &str) -> usize {
        if !queue.contains('\n') {
            return locate(queue).1;
        }
        *self.slots.entry(queue.into()).or_insert_with(|| {
            self.devices.push(Worker::default());
            self.devices.len() - 1
        })
    }

    /// Gives those of the tasks that were running or waiting there.
    fn remove(&mut self, job: JobKey, queue: &str, tasks: &TaskSet, now: f64) -> TaskSet {
        let device = self.worker(queue);
        let Worker { waiting, running, .. } = &mut self.devices[device];
        let mut removed = TaskSet::from_iter(
            running.take_if(|run| run.job == job && tasks.contains(run.task)).map(|run| run.task),
        );
        for held in waiting.iter_mut().filter(|it| it.job == job) {
            removed |= &held.tasks & tasks;
            held.tasks -= tasks;
        }
        waiting.retain(|held| !held.tasks.is_empty());
        self.advance(device, now);
        removed
    }

    fn hand_back(&mut self, work: Assignment, why: Return) {
        let was_copy = self.copies.extract_if(.., |copy| *copy == work).count() > 0;
        self.reports
            .push(Report::Returned { work, why: if was_copy { Return::Stopped } else { why } });
    }

    fn drop_job(&mut self, job: JobId, now: f64) {
        for device in 0..self.devices.len() {
            let worker = &mut self.devices[device];
            worker.waiting.retain(|work| work.job.id != job || self.copies.contains(work));
            worker
                .running
                .take_if(|run| run.job.id == job && !self.copies.contains(&run.assignment()));
            worker.unsent.take_if(|results| results.job.id == job);
            self.advance(device, now);
        }
    }

    /// Says whether the run was still going.
    pub fn end(&mut self, run: &Run) -> bool {
        let device = self.worker(&run.lane.queue());
        let worker = &mut self.devices[device];
        if worker.running.take_if(|running| running == run).is_none() {
            return false;
        }
        if run.flaw.is_some() && self.copies.contains(&run.assignment()) {
            self.hand_back(run.assignment(), Return::Stopped);
            self.advance(device, run.end);
            return true;
        }
        self.copies.retain(|copy| *copy != run.assignment());
        let worker = &mut self.devices[device];
        let mut record = success(run.task, Duration::from_secs_f64(run.end - run.start));
        record.timing.build_ns = (run.build * 1e9) as u64;
        record.started_us = (run.start * 1e6) as i64;
        if let Some(flaw) = run.flaw {
            (record.state, record.error) = (TaskState::Failed, Some(flaw.error()));
        }
        let (job, lane, model) = (run.job, run.lane.clone(), String::new());
        let empty = || Results { sequence: 0, job, lane, model, batch: Batch::default() };
        worker.unsent.get_or_insert_with(empty).batch.records.push(record);
        self.advance(device, run.end);
        true
    }

    pub fn set_broken(&mut self, device: usize, broken: bool, now: f64) {
        self.devices[device].broken = broken;
        if let Some(run) = self.devices[device].running.take_if(|_| broken) {
            self.hand_back(run.assignment(), Return::DeviceLost);
        }
        self.advance(device, now);
        let inventory = Inventory { devices: self.inventory(), problems: Vec::new() };
        self.reports.push(Report::Inventory(inventory));
    }

    pub fn running(&self) -> impl Iterator<Item = &Run> {
        self.devices.iter().filter_map(|worker| worker.running.as_ref())
    }

    pub fn repeat(&mut self) {
        self.reports.extend(self.last_sent.clone().map(Report::Results));
    }

    /// Starts the next task that can run, and sends the results that should wait no longer.
    fn advance(&mut self, device: usize, now: f64) {
        while self.devices[device].running.is_none()
            && let Some(mut work) = self.devices[device].waiting.pop_front()
        {
            if work.lane.devices().any(|id| self.devices[locate(id).1].broken) {
                self.hand_back(work, Return::Declined);
                continue;
            }
            let task = work.tasks.min().unwrap();
            work.tasks.remove(task);
            self.start(device, &work, task, now);
            if !work.tasks.is_empty() {
                self.devices[device].waiting.push_front(work);
            }
        }
        let Worker { running, unsent, .. } = &mut self.devices[device];
        let may_wait = |results: &Results| {
            let so_far: u64 = results.batch.records.iter().map(|r| r.timing.total_ns).sum();
            running.as_ref().is_some_and(|run| {
                (run.job, &run.lane) == (results.job, &results.lane)
                    && so_far as f64 / 1e9 + run.end - run.start < BATCH_SECONDS
            })
        };
        if let Some(mut results) = unsent.take_if(|results| !may_wait(results)) {
            self.sequence += 1;
            results.sequence = self.sequence;
            self.unacknowledged.push(results.clone());
            self.last_sent = Some(results.clone());
            self.reports.push(Report::Results(results));
        }
    }

    fn start(&mut self, device: usize, work: &Assignment, task: TaskIndex, now: f64) {
        let (scenario, job, lane) = (self.scenario, work.job, work.lane.clone());
        let (model, plan) =
            (scenario.nodes[self.node][locate(&lane.device).1], &scenario.jobs[job.id as usize]);
        let bytes = plan.memory(task);
        if bytes > scenario.models[model].memory {
            let work = Assignment { job, lane, tasks: TaskSet::from([task]) };
            return self.hand_back(work, Return::TooBig { bytes });
        }
        let program = scenario.program(job.id);
        let uses = self.uses.entry((plan.program, model, lane.backend)).or_default();
        *uses += 1;
        let build = if *uses == 1 { program.build_seconds } else { 0.0 };
        let seconds = program.mean_seconds(model, lane.backend) * scenario.weight(job.id, task)
            + if *uses <= COLD_TASKS { program.cold_seconds } else { 0.0 };
        let flaw = (plan.flaw)(self.node, task);
        let seconds = if flaw.is_some() { FLAW_SECONDS } else { seconds };
        let run = Run { job, task, lane, start: now, end: now + build + seconds, flaw, build };
        self.devices[device].running = Some(run.clone());
        self.started.push(run);
    }
}
