//! Compiles a tuning sweep's coming programs on idle cores, into the cache that its executor reads.
//!
//! It looks past the tasks that this node holds, since a guess costs only time that nobody wanted.
//! The compilers work from the far end of a window and the lane from the near one, so that they
//! rarely build the same program.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kernq_jobs::Plan;
use kernq_jobs::device::Backend;
use kernq_jobs::job::Target;
use kernq_jobs::task::{TaskIndex, TaskSet};
use parking_lot::{Condvar, Mutex};

use super::Shift;
use super::child::{Executor, Fault, Purpose, Stop};
use super::watch::Watch;
use crate::agent::Agent;
use crate::discovery::Locator;
use crate::executor::progress::{Phase, Progress};
use crate::executor::protocol::Request;
use crate::held::HeldJob;
use crate::process::Process;

/// How many programs ahead of the lane are compiled.
const WINDOW: usize = 64;

/// How many tasks one turn looks through for them.
const SCAN_TASKS: u32 = 1024;

/// A compiler ends after this long with nothing to do.
const LINGER: Duration = Duration::from_secs(2);

/// OpenCL compiles only in a context. There is one for each so much of a GPU's memory.
const DEVICE_BYTES_PER_CONTEXT: u64 = 4 << 30;

/// A job's backlogs, by device model and backend.
#[derive(Default)]
pub struct Backlogs(Mutex<HashMap<(String, Backend), Arc<Backlog>>>);

#[derive(Default)]
struct Backlog {
    state: Mutex<State>,
    grew: Condvar,
}

#[derive(Default)]
struct State {
    /// The first task that hasn't been looked at.
    frontier: TaskIndex,
    variants: HashSet<u32>,
    /// The first task of each program that lies ahead of the lane.
    window: VecDeque<TaskIndex>,
    /// Those of them that no compiler has taken.
    unclaimed: Vec<TaskIndex>,
    compilers: usize,
}

pub fn plan(shift: &Shift, waiting: &TaskSet) {
    let job = &shift.job.job;
    let varies = job.command.is_none() && job.defines.iter().any(|it| job.axes.contains_key(it));
    // The host's cores are not idle while they are the device that is being measured.
    if !varies || (shift.device.host_cpu && job.measure.is_some()) {
        return;
    }
    let (Ok(plan), Some(current)) = (shift.job.plan(), waiting.min()) else { return };
    let class = (shift.device.model.clone(), shift.lane.backend);
    let backlog = shift.job.backlogs.0.lock().entry(class).or_default().clone();
    let runs_here = |task| {
        let here = |it: &Target| it.backend == shift.lane.backend && it.model == shift.device.model;
        plan.target(task).is_none_or(here) && matches!(plan.task(task), Ok(Some(_)))
    };
    let mut state = backlog.state.lock();
    state.advance(plan, current, runs_here);
    backlog.grew.notify_all();
    while state.compilers < state.unclaimed.len().min(most_compilers(shift))
        && let Ok(core) = shift.agent.spare_cores.clone().try_acquire_owned()
    {
        let (agent, locator) = (shift.agent.clone(), shift.locator.clone());
        let (job, backlog) = (Arc::downgrade(&shift.job), backlog.clone());
        let compiler = std::thread::Builder::new().name("compiler".into()).spawn(move || {
            // The lane meets any error again, and has a task to report it with.
            let _ = compile(&agent, &locator, &job, &backlog);
            backlog.state.lock().compilers -= 1;
            drop(core);
        });
        if compiler.is_err() {
            return;
        }
        state.compilers += 1;
    }
}

fn most_compilers(shift: &Shift) -> usize {
    match shift.lane.backend {
        _ if shift.locator.is_exclusive() => 0,
        Backend::Opencl => (shift.device.memory.unwrap_or(0) / DEVICE_BYTES_PER_CONTEXT) as usize,
        _ => usize::MAX,
    }
}

impl State {
    fn advance(&mut self, plan: &Plan, current: TaskIndex, runs_here: impl Fn(TaskIndex) -> bool) {
        self.window.retain(|task| *task > current);
        self.unclaimed.retain(|task| *task > current);
        self.variants.insert(plan.variant(current));
        self.frontier = self.frontier.max(current);
        let end = self.frontier.saturating_add(SCAN_TASKS).min(plan.task_count());
        while self.frontier < end && self.window.len() < WINDOW {
            let (task, variant) = (self.frontier, plan.variant(self.frontier));
            if !self.variants.contains(&variant) && runs_here(task) {
                self.variants.insert(variant);
                self.window.push_back(task);
                self.unclaimed.push(task);
            }
            self.frontier += 1;
        }
    }
}

impl Backlog {
    fn claim(&self) -> Option<TaskIndex> {
        let mut state = self.state.lock();
        self.grew.wait_while_for(&mut state, |state| state.unclaimed.is_empty(), LINGER);
        state.unclaimed.pop()
    }
}

/// Holds the job weakly, and so learns when it has ended.
fn compile(
    agent: &Agent,
    locator: &Arc<Locator>,
    job: &Weak<HeldJob>,
    backlog: &Backlog,
) -> Result<(), Fault> {
    let held = || job.upgrade().ok_or(Fault::Aborted);
    let mut executor = Executor::start(agent, locator, Purpose::CompileAhead(&*held()?))?;
    while let Some(task) = backlog.claim() {
        let tasks = TaskSet::from([task]);
        let mut requests = executor.introduce(&held()?);
        requests.push(Request::Compile { job: held()?.id, tasks: tasks.clone() });
        let mut watch = Watch::new(Duration::MAX, Instant::now());
        let building = Progress { phase: Phase::Building, in_flight: task..=task };
        let mut look = |process: &Process, _: &Stop| {
            held()?;
            watch.look(&building, &tasks, || process.resident_bytes(), Instant::now())
        };
        executor.send(&requests, &mut look)?;
        executor.receive_ready(&mut look)?;
        agent.builds.on_build();
    }
    Ok(())
}
