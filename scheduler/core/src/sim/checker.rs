//! Judges the core by what it says and is told, against the truth of the scenario. It reads none
//! of the core's state, and panics at the first broken promise.

use std::collections::{BTreeMap, BTreeSet};

use kernq_jobs::device::{Backend, Condition, Device};
use kernq_jobs::link::{Assignment, Results};
use kernq_jobs::resources::WHOLE;
use kernq_jobs::task::{ErrorKind, JobId, TaskIndex, TaskSet};

use super::scenario::{CPUS, JobPlan, MEMORY, Rules, Scenario, Site, locate};

/// A device that holds a task of this many seconds has all the work that it may have.
const BOOKS_A_DEVICE: f64 = 3.0;

pub struct Checker<'a> {
    /// The programs that the core may rightly take for short, since some of their tasks fail.
    fail_at_once: BTreeSet<usize>,
    scenario: &'a Scenario,
    pub rules: Rules,
    pub drained: BTreeSet<usize>,
    unhealthy: BTreeSet<String>,
    /// For each connected node, the jobs that it has been sent.
    defined: BTreeMap<usize, BTreeSet<JobId>>,
    /// What was handed out on a connection that still stands, and has not been answered for.
    out: Vec<Booking>,
    /// The tasks of each job that have their one result.
    pub ended: Vec<TaskSet>,
    pub failures: Vec<(JobId, TaskIndex, ErrorKind)>,
    /// How many nodes and devices have been lost.
    pub losses: u32,
}

struct Booking {
    work: Assignment,
    recalled: bool,
}

impl<'a> Checker<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let is_flawed = |job: &&JobPlan| {
            let fails_on = |node| (0..job.tasks).any(|task| (job.flaw)(node, task).is_some());
            (0..scenario.nodes.len()).any(fails_on)
        };
        Self {
            fail_at_once: scenario.jobs.iter().filter(is_flawed).map(|job| job.program).collect(),
            scenario,
            rules: scenario.policy.clone(),
            drained: BTreeSet::new(),
            unhealthy: BTreeSet::new(),
            defined: BTreeMap::new(),
            out: Vec::new(),
            ended: vec![TaskSet::new(); scenario.jobs.len()],
            failures: Vec::new(),
            losses: 0,
        }
    }

    pub fn connected(&mut self, node: usize, devices: &[Device]) {
        self.disconnected(node);
        self.defined.insert(node, BTreeSet::new());
        self.inventory(devices);
    }

    pub fn disconnected(&mut self, node: usize) {
        self.losses += u32::from(self.defined.remove(&node).is_some());
        self.out.retain(|booking| locate(&booking.work.lane.device).0 != node);
    }

    pub fn inventory(&mut self, devices: &[Device]) {
        for device in devices {
            match device.condition {
                Condition::Ready => drop(self.unhealthy.remove(&device.id)),
                _ => self.losses += u32::from(self.unhealthy.insert(device.id.clone())),
            }
        }
    }

    pub fn define(&mut self, node: usize, job: JobId) {
        let defined = self.defined.get_mut(&node).expect("an order for a node that is away");
        assert!(defined.insert(job), "job {job} was sent twice on one connection");
    }

    pub fn run(&mut self, work: &Assignment, hour: u64) {
        let (job, (node, device)) = (work.job.id, locate(&work.lane.device));
        assert!(self.defined[&node].contains(&job), "the job was not sent first: {work:?}");
        assert!(!self.drained.contains(&node), "placed on a drained node: {work:?}");
        assert!(!self.unhealthy.contains(&work.lane.device), "placed on a bad device: {work:?}");
        assert!(!work.tasks.is_empty(), "an empty assignment: {work:?}");
        assert!(work.tasks.is_disjoint(&self.ended[job as usize]), "has a result: {work:?}");
        for task in &work.tasks {
            let allowed = self.allows(job, task, (node, device), work.lane.backend, hour);
            assert!(allowed, "task {task} may not run there: {work:?}");
        }
        for other in &self.out {
            let twice = other.work.job == work.job && !other.work.tasks.is_disjoint(&work.tasks);
            assert!(!twice, "{work:?} is out already as {:?}", other.work);
            let booked = other.work.lane.queue() == work.lane.queue() && self.books(other);
            assert!(!booked, "{work:?} double-books a device that has {:?}", other.work);
        }
        self.check_max_running(work);
        self.check_room(work);
        self.out.push(Booking { work: work.clone(), recalled: false });
    }

    /// Memory aside, which the core may learn by trying.
    fn allows(
        &self,
        job: JobId,
        task: TaskIndex,
        at: (usize, usize),
        backend: Backend,
        hour: u64,
    ) -> bool {
        let (plan, model) = (&self.scenario.jobs[job as usize], self.scenario.nodes[at.0][at.1]);
        let hardware = &self.scenario.models[model];
        let on_target = plan.target(task).is_none_or(|target| {
            let device = self.scenario.device(at.0, at.1);
            (target.backend, &target.model) == (backend, &device.model)
                && target.device.as_ref().is_none_or(|id| *id == device.id)
        });
        let denied = (self.rules.denies)(plan, &Site { node: at.0, model, backend, hour });
        on_target
            && !denied
            && plan.version <= self.scenario.node(at.0).link_version
            && self.scenario.nodes[at.0].iter().filter(|&&it| it == model).count()
                >= plan.request.devices as usize
            && hardware.backends.contains(&backend)
            && (hardware.fp64 || !plan.fp64)
    }

    fn books(&self, booking: &Booking) -> bool {
        let Assignment { job, lane, .. } = &booking.work;
        let (node, device) = locate(&lane.device);
        let model = self.scenario.nodes[node][device];
        // An old agent can't be told to stop a copy, which then runs on unknown to the core.
        !booking.recalled
            && !self.scenario.old_nodes.contains(&node)
            && !self.fail_at_once.contains(&self.scenario.jobs[job.id as usize].program)
            && self.scenario.program(job.id).mean_seconds(model, lane.backend) >= BOOKS_A_DEVICE
    }

    fn check_max_running(&self, work: &Assignment) {
        let Some((queue, limit)) = self.rules.max_running else { return };
        let in_queue = |work: &&Assignment| self.scenario.jobs[work.job.id as usize].queue == queue;
        let all = self.out.iter().map(|booking| &booking.work).chain([work]);
        let devices: BTreeSet<_> = all.filter(in_queue).map(|work| work.lane.queue()).collect();
        assert!(!in_queue(&work) || devices.len() <= limit, "{work:?} exceeds max_running");
    }

    /// No device, and no node's cores or memory, is booked past what it has, and no user past their limit.
    fn check_room(&self, work: &Assignment) {
        let plan = |work: &Assignment| &self.scenario.jobs[work.job.id as usize];
        let devices = BTreeSet::from_iter(work.lane.devices().map(|id| locate(id)));
        let models = BTreeSet::from_iter(
            devices.iter().map(|&(node, at)| (node, self.scenario.nodes[node][at])),
        );
        assert_eq!(
            (devices.len(), models.len()),
            (plan(work).request.devices as usize, 1),
            "{work:?}"
        );
        let all = self.out.iter().map(|booking| &booking.work).chain([work]);
        let queues = BTreeMap::from_iter(all.clone().map(|it| (it.lane.queue(), it)));
        let sum =
            |amount: &dyn Fn(&Assignment) -> u64| queues.values().map(|it| amount(it)).sum::<u64>();
        for id in work.lane.devices() {
            let share = sum(&|it| {
                if it.lane.devices().any(|other| other == id) { plan(it).request.share } else { 0 }
            });
            assert!(share <= WHOLE, "{work:?} overbooks {id}");
        }
        let here =
            |it: &Assignment| u64::from(locate(&it.lane.device).0 == locate(&work.lane.device).0);
        let cpus = sum(&|it| here(it) * u64::from(plan(it).request.cpus.unwrap_or(0)));
        let memory = sum(&|it| here(it) * plan(it).request.memory.unwrap_or(0));
        assert!(cpus <= CPUS.into() && memory <= MEMORY, "{work:?} overbooks its node");
        if let Some(limit) = self.rules.max_devices_per_user.filter(|_| plan(work).queue != "spare")
        {
            let own =
                all.filter(|it| plan(it).user == plan(work).user && plan(it).queue != "spare");
            let own =
                BTreeMap::from_iter(own.map(|it| (it.lane.queue(), plan(it).request.weight())));
            assert!(
                own.values().sum::<u64>() <= limit * WHOLE,
                "{work:?} exceeds max_devices_per_user"
            );
        }
    }

    pub fn preempt(&self, work: &Assignment) {
        let queue = self.scenario.jobs[work.job.id as usize].queue;
        assert!(
            queue == "spare" || self.rules.text.contains("evict"),
            "{work:?} need not give way"
        );
    }

    pub fn recall(&mut self, work: &Assignment) {
        for booking in self.out.iter_mut().filter(|b| b.work.job == work.job) {
            booking.recalled |=
                booking.work.lane == work.lane && !booking.work.tasks.is_disjoint(&work.tasks);
        }
    }

    /// The device no longer holds these tasks.
    pub fn released(&mut self, job: JobId, device: &str, tasks: &TaskSet) {
        for Booking { work, .. } in &mut self.out {
            if work.job.id == job && work.lane.queue() == device {
                work.tasks -= tasks;
            }
        }
        self.out.retain(|booking| !booking.work.tasks.is_empty());
    }

    pub fn removed(&mut self, job: JobId) {
        self.out.retain(|booking| booking.work.job.id != job);
    }

    /// `is_active` is false once the job has ended or was cancelled.
    pub fn counted(&mut self, results: &Results, counted: &TaskSet, last: bool, is_active: bool) {
        let (job, reported) = (results.job.id, results.batch.tasks());
        self.released(job, &results.lane.queue(), &reported);
        let first = if is_active { reported - &self.ended[job as usize] } else { TaskSet::new() };
        let failed = results.batch.records.iter().filter(|record| record.error.is_some());
        let failed: TaskSet = failed.map(|record| record.index).collect();
        assert_eq!(counted - &failed, first - failed, "of job {job}, the first successes count");
        self.recorded(results, counted, last);
    }

    /// These tasks of the batch are stored as results.
    pub fn recorded(&mut self, results: &Results, tasks: &TaskSet, last: bool) {
        let job = results.job.id;
        assert!(tasks.is_disjoint(&self.ended[job as usize]), "job {job}: a second result");
        let most = self.scenario.jobs[job as usize].retries + 1;
        for record in results.batch.records.iter().filter(|record| tasks.contains(record.index)) {
            assert!(record.attempts <= most, "job {job}: too many attempts: {record:?}");
            if let Some(error) = &record.error {
                assert_eq!(
                    record.attempts, most,
                    "job {job}: failed with retries left: {record:?}"
                );
                self.failures.push((job, record.index, error.kind));
            }
        }
        self.end(job, tasks, last);
    }

    pub fn failed(&mut self, job: JobId, tasks: &TaskSet, kind: ErrorKind, last: bool) {
        assert!(tasks.is_disjoint(&self.ended[job as usize]), "job {job}: failed after a result");
        match kind {
            ErrorKind::Lost => assert!(self.losses >= 3, "job {job}: lost after too few losses"),
            ErrorKind::Unplaceable => {
                let patience = self.scenario.jobs[job as usize].pending_timeout;
                assert!(patience.is_some(), "job {job} was to wait for ever");
            }
            other => panic!("job {job}: the core has no cause to fail a task as {other}"),
        }
        self.failures.extend(tasks.iter().map(|task| (job, task, kind)));
        self.end(job, tasks, last);
    }

    fn end(&mut self, job: JobId, tasks: &TaskSet, last: bool) {
        let ended = &mut self.ended[job as usize];
        *ended |= tasks;
        let complete = ended.len() == u64::from(self.scenario.jobs[job as usize].tasks);
        assert_eq!(last, complete && !tasks.is_empty(), "job {job} ends with its last task");
    }

    /// Once all is healed and quiet, only tasks that no device can run may lack a result, and
    /// only in a job that was to wait for ever.
    pub fn assert_finished(&self, job: JobId, hour: u64) {
        let plan = &self.scenario.jobs[job as usize];
        let fails = |node, task| (plan.flaw)(node, task).is_some();
        let works_somewhere = |task| (0..self.scenario.nodes.len()).any(|node| !fails(node, task));
        // The core may rightly have barred such a node.
        let is_bad = |node| (0..plan.tasks).any(|task| fails(node, task) && works_somewhere(task));
        for task in (0..plan.tasks).filter(|&task| !self.ended[job as usize].contains(task)) {
            assert!(
                plan.pending_timeout.is_none(),
                "task {task} of job {job} outlasted its patience"
            );
            for (node, models) in self.scenario.nodes.iter().enumerate() {
                for (device, &model) in models.iter().enumerate() {
                    let hardware = &self.scenario.models[model];
                    let allowed = |&backend| self.allows(job, task, (node, device), backend, hour);
                    let feasible = self
                        .rules
                        .max_devices_per_user
                        .is_none_or(|it| it >= plan.request.devices.into())
                        && plan.memory(task) <= hardware.memory
                        && hardware.backends.iter().any(allowed)
                        && !is_bad(node);
                    assert!(!feasible, "task {task} of job {job} could run on n{node}/{device}");
                }
            }
        }
    }
}
