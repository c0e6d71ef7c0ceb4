//! Tells a bad kernel from a bad device, and brings a bad device back once it works again.

use backon::{BackoffBuilder, ExponentialBuilder};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernq_backends::drivers::locator::Locator;
use kernq_jobs::task::TaskSet;

use super::LaneThread;
use super::capacity::Allotment;
use super::clock::TICK;
use super::context::RunContext;
use super::executor::{Executor, Fault, Purpose};
use super::services::Services;

const RETESTS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(15))
    .without_max_times();
const SHORTEST_WATCHDOG: Duration = Duration::from_secs(1);

/// A warm executor or a new one, or `None` if the assignment is over.
pub fn ready_executor(context: &RunContext, tasks: &TaskSet) -> Option<Executor> {
    let first = TaskSet::from([tasks.min()?]);
    let warm = context.pool.take(&context.job.owner, &context.locator, context.allotment());
    if let Some(executor) = warm.or_else(|| start(context).ok()) {
        return Some(executor);
    }
    // What follows is slow. A task that could be recalled meanwhile would come back to it for ever.
    let held = context.take(&first, None);
    let second_try = examine(context).then(|| start(context));
    if let Some(Err(fault)) = &second_try {
        context.on_unprepared(&io::Error::other(fault.to_string()));
    }
    context.services.state.lock().end_run(context.lane, &held);
    if second_try.is_none() {
        context.lose_taken();
    }
    second_try?.ok()
}

/// Takes back an executor that has run its tasks to the end.
pub fn release(context: &RunContext, executor: Executor) {
    if context.doubts_driver_cache.take() {
        // The tasks crashed with the drivers' caches, and ran without them.
        executor.builds.condemn_drivers();
    } else if !context.services.state.lock().is_paused() {
        // On a paused node, it would remember a build that failed only because the disk was full.
        context.pool.put(executor, &context.device);
    }
}

/// Loading PoCL's compiler takes over a second. The self-test is compiled along with a user's
/// first program, which pays for that anyway, so that it is quick when a fault calls for it.
fn start(context: &RunContext) -> Result<Executor, Fault> {
    let purpose = if context.doubts_driver_cache.get() { Purpose::Retrial } else { Purpose::Tasks };
    let mut executor = open(context, purpose(&context.job))?;
    if executor.builds.is_first_use_of(context.locator.driver()) {
        executor.self_test(context.services)?;
    }
    Ok(executor)
}

fn open(context: &RunContext, purpose: Purpose) -> Result<Executor, Fault> {
    context.pool.make_way(&context.locator);
    Executor::start(context.services, &context.locator, purpose, context.allotment())
}

/// The self-test runs first in the executor that the job needs next anyway.
pub fn passes_after_fault(context: &RunContext) -> bool {
    let started = open(context, Purpose::Tasks(&context.job));
    let tested = started.and_then(|mut it| it.self_test(context.services).map(|()| it));
    tested.map(|executor| context.pool.put(executor, &context.device)).is_ok() || examine(context)
}

/// Holds the device back if the watchdog may have ended a run that `lasted` so long.
pub fn rest_if_reset(context: &RunContext, lasted: Duration) {
    if context.device.watchdog == Some(true) && lasted >= SHORTEST_WATCHDOG {
        let until = Instant::now() + kernq_os::REST_AFTER_GPU_RESET;
        while Instant::now() < until && !context.services.state.lock().is_closed() {
            std::thread::sleep(TICK);
        }
    }
}

/// Only this can put a device out of order. It runs with the device to itself, and with nothing
/// that a job has touched.
fn examine(context: &RunContext) -> bool {
    context.pool.clear();
    match self_test(context.services, &context.locator) {
        Ok(()) => {
            context
                .services
                .cache
                .builds
                .of(&context.job.owner)
                .iter()
                .for_each(|it| it.condemn_drivers());
            return true;
        }
        Err(Fault::Aborted) => {}
        Err(_) if context.services.cache.is_disk_full() => {
            context.services.pause_for_disk(&io::ErrorKind::StorageFull.into());
        }
        Err(fault) => {
            let reason = format!(
                "its {} self-test fails, and will be repeated: {fault}",
                context.lane.backend
            );
            tracing::warn!("{} takes no work: {reason}", context.lane.device);
            context.services.state.lock().set_fault(context.lane, Some(reason));
            context.services.device_fault.notify_one();
        }
    }
    false
}

/// Returns once the lane's device is in order or gone, or the agent stops.
pub fn await_recovery(thread: &LaneThread) {
    let LaneThread { services, lane, waker, .. } = thread;
    for pause in RETESTS.build().take_while(|_| services.state.lock().has_fault(lane)) {
        kernq_os::keep_awake(false);
        let mut state = services.state.lock();
        let until = Instant::now() + pause;
        while !state.is_closed() && !waker.wait_until(&mut state, until).timed_out() {}
        if state.is_closed() {
            return;
        }
        let located = state.locate(lane);
        drop(state);
        if located.is_none_or(|(_, locator)| self_test(services, &locator).is_ok()) {
            tracing::info!("{} is no longer out of order", lane.device);
            services.state.lock().set_fault(lane, None);
        }
    }
}

fn self_test(services: &Services, locator: &Arc<Locator>) -> Result<(), Fault> {
    Executor::start(services, locator, Purpose::SelfTest, Allotment::default())?.self_test(services)
}
