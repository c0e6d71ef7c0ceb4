//! Tells a bad kernel from a bad device, and brings a bad device back once it works again.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernq_jobs::task::TaskSet;

use super::child::{Executor, Fault, Purpose};
use super::{LaneThread, Shift, TICK};
use crate::agent::Agent;
use crate::cache::disk;
use crate::discovery::Locator;
use crate::process::os;

const FIRST_RETEST: Duration = Duration::from_millis(500);
const LONGEST_RETEST: Duration = Duration::from_secs(15);
const SHORTEST_WATCHDOG: Duration = Duration::from_secs(1);

/// A warm executor or a new one, or `None` if the turn is over.
pub fn ready_executor(shift: &Shift, tasks: &TaskSet) -> Option<Executor> {
    let first = TaskSet::from([tasks.min()?]);
    let warm = shift.pool.take(&shift.job.owner, &shift.locator);
    if let Some(executor) = warm.or_else(|| start(shift).ok()) {
        return Some(executor);
    }
    if !examine(shift) {
        shift.lose_taken();
        return None;
    }
    let failed = |fault: &Fault| {
        shift.take(&first, None);
        shift.on_unprepared(&io::Error::other(fault.to_string()));
    };
    start(shift).inspect_err(failed).ok()
}

/// Takes back an executor that has run its tasks to the end.
pub fn release(shift: &Shift, executor: Executor) {
    if shift.doubts_driver_cache.take() {
        // The tasks crashed with the drivers' caches, and ran without them.
        executor.builds.condemn_drivers();
    } else if !shift.agent.ledger.lock().is_paused() {
        // On a paused node, it would remember a build that failed only because the disk was full.
        shift.pool.put(executor, &shift.device);
    }
}

/// Loading PoCL's compiler takes over a second. The self-test is compiled along with a user's
/// first program, which pays for that anyway, so that it is quick when a fault calls for it.
fn start(shift: &Shift) -> Result<Executor, Fault> {
    let purpose = if shift.doubts_driver_cache.get() { Purpose::Retrial } else { Purpose::Tasks };
    let mut executor = open(shift, purpose(&shift.job))?;
    if executor.builds.is_first_use_of(shift.locator.driver()) {
        executor.self_test(shift.agent)?;
    }
    Ok(executor)
}

fn open(shift: &Shift, purpose: Purpose) -> Result<Executor, Fault> {
    shift.pool.make_way(&shift.locator);
    Executor::start(shift.agent, &shift.locator, purpose)
}

/// The self-test runs first in the executor that the job needs next anyway.
pub fn passes_after_fault(shift: &Shift) -> bool {
    let started = open(shift, Purpose::Tasks(&shift.job));
    let tested = started.and_then(|mut it| it.self_test(shift.agent).map(|()| it));
    tested.map(|executor| shift.pool.put(executor, &shift.device)).is_ok() || examine(shift)
}

/// Holds the device back if the watchdog may have ended a run that `lasted` so long.
pub fn rest_if_reset(shift: &Shift, lasted: Duration) {
    if shift.device.watchdog == Some(true) && lasted >= SHORTEST_WATCHDOG {
        let until = Instant::now() + os::REST_AFTER_GPU_RESET;
        while Instant::now() < until && !shift.agent.ledger.lock().is_closed() {
            std::thread::sleep(TICK);
        }
    }
}

/// Only this can put a device out of order. It runs with the device to itself, and with nothing
/// that a job has touched.
fn examine(shift: &Shift) -> bool {
    shift.pool.clear();
    match self_test(shift.agent, &shift.locator) {
        Ok(()) => {
            shift.agent.builds.of(&shift.job.owner).iter().for_each(|it| it.condemn_drivers());
            return true;
        }
        Err(Fault::Aborted) => {}
        Err(_) if disk::is_full(shift.agent) => {
            disk::pause(shift.agent, &io::ErrorKind::StorageFull.into(), 0);
        }
        Err(fault) => {
            let reason = format!(
                "its {} self-test fails, and will be repeated: {fault}",
                shift.lane.backend
            );
            tracing::warn!("{} takes no work: {reason}", shift.lane.device);
            shift.agent.ledger.lock().set_fault(shift.lane, Some(reason));
            shift.agent.device_fault.notify_one();
        }
    }
    false
}

/// Returns once the lane's device is in order or gone, or the agent stops.
pub fn await_recovery(thread: &LaneThread) {
    let LaneThread { agent, lane, waker, .. } = thread;
    let mut pause = FIRST_RETEST;
    while agent.ledger.lock().has_fault(lane) {
        os::keep_awake(false);
        let mut ledger = agent.ledger.lock();
        let until = Instant::now() + pause;
        while !ledger.is_closed() && !waker.wait_until(&mut ledger, until).timed_out() {}
        if ledger.is_closed() {
            return;
        }
        let located = ledger.locate(lane);
        drop(ledger);
        if located.is_none_or(|(_, locator)| self_test(agent, &locator).is_ok()) {
            tracing::info!("{} is no longer out of order", lane.device);
            agent.ledger.lock().set_fault(lane, None);
        }
        pause = (pause * 2).min(LONGEST_RETEST);
    }
}

fn self_test(agent: &Agent, locator: &Arc<Locator>) -> Result<(), Fault> {
    Executor::start(agent, locator, Purpose::SelfTest)?.self_test(agent)
}
