//! Compiles a tuning sweep's coming programs on idle cores, into the cache that its executor reads.
//!
//! It looks past the tasks that this node holds, since a guess costs only time that nobody wanted.
//! The compilers work from the far end of a window and the lane from the near one, so that they
//! rarely build the same program.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kernq_backends::drivers::locator::Locator;
use kernq_executor::progress::{Phase, Progress};
use kernq_executor::protocol::Request;
use kernq_jobs::device::Backend;
use kernq_jobs::job::Target;
use kernq_jobs::task::TaskSet;
use kernq_os::Process;

use super::context::RunContext;
use super::executor::{Executor, Fault, Purpose, Stop};
use super::services::Services;
use super::timeout::TaskTimer;
use crate::state::backlog::Backlog;
use crate::state::job::LoadedJob;

/// OpenCL compiles only in a context. There is one for each so much of a GPU's memory.
const DEVICE_BYTES_PER_CONTEXT: u64 = 4 << 30;

pub fn plan(context: &RunContext, waiting: &TaskSet) {
    let job = &context.job.job;
    // Making a plan is a large part of what a one-task job costs the lane.
    let is_kernel_sweep = job.command.is_none() && !job.axes.is_empty();
    let varies = is_kernel_sweep && context.job.plan().is_ok_and(|plan| plan.has_variants());
    // The host's cores are not idle while they are the device that is being measured.
    if !varies || job.sanitize || (context.device.host_cpu && job.measure.is_some()) {
        return;
    }
    let (Ok(plan), Some(current)) = (context.job.plan(), waiting.min()) else { return };
    let class = (context.device.model.clone(), context.lane.backend);
    let backlog = context.job.backlogs.0.lock().entry(class).or_default().clone();
    let runs_here = |task| {
        let here =
            |it: &Target| it.backend == context.lane.backend && it.model == context.device.model;
        plan.target(task).is_none_or(here) && matches!(plan.task(task), Ok(Some(_)))
    };
    let mut window = backlog.window.lock();
    window.advance(plan, current, runs_here);
    backlog.grew.notify_all();
    while window.compilers < window.unclaimed.len().min(most_compilers(context))
        && let Ok(core) = context.services.spare_cores.clone().try_acquire_owned()
    {
        let (services, locator) = (context.services.clone(), context.locator.clone());
        let (job, backlog) = (Arc::downgrade(&context.job), backlog.clone());
        let compiler = std::thread::Builder::new().name("compiler".into()).spawn(move || {
            // The lane meets any error again, and has a task to report it with.
            let _ = compile(&services, &locator, &job, &backlog);
            backlog.window.lock().compilers -= 1;
            drop(core);
        });
        if compiler.is_err() {
            return;
        }
        window.compilers += 1;
    }
}

fn most_compilers(context: &RunContext) -> usize {
    match context.lane.backend {
        _ if context.locator.is_exclusive() => 0,
        Backend::Opencl => (context.device.memory.unwrap_or(0) / DEVICE_BYTES_PER_CONTEXT) as usize,
        _ => usize::MAX,
    }
}

/// Holds the job weakly, and so learns when it has ended.
fn compile(
    services: &Services,
    locator: &Arc<Locator>,
    job: &Weak<LoadedJob>,
    backlog: &Backlog,
) -> Result<(), Fault> {
    let held = || job.upgrade().ok_or(Fault::Aborted);
    let mut executor =
        Executor::start(services, locator, Purpose::CompileAhead(&*held()?), Default::default())?;
    while let Some(task) = backlog.claim() {
        let tasks = TaskSet::from([task]);
        let mut requests = executor.introduce(&held()?);
        requests.push(Request::Compile { job: held()?.id, tasks: tasks.clone() });
        let mut watch = TaskTimer::new(Duration::MAX, Instant::now());
        let building = Progress {
            phase: Phase::Building,
            in_flight: task..=task,
            step: None,
            is_grouped: false,
        };
        let mut look = |process: &Process, _: &Stop| {
            held()?;
            watch.look(&building, &tasks, || process.resident_bytes(), Instant::now())
        };
        executor.send(&requests, &mut look)?;
        executor.receive_ready(&mut look)?;
        services.cache.builds.on_build();
    }
    Ok(())
}
