//! The thread that serves one device through one backend.
//!
//! It sleeps until the state gives it an assignment and the device, gets the inputs of some tasks, and
//! has them run by an executor or as commands. While they run it looks in on them every [`TICK`].

mod access;
mod blame;
mod capacity;
mod clock;
pub mod command;
mod context;
mod disk_shortage;
mod executor;
mod health;
mod inputs;
mod kernels;
mod pool;
mod precompile;
mod services;
mod threads;
mod timeout;
mod upload;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::device::Lane;
use kernq_jobs::task::TaskSet;
use parking_lot::{Condvar, MutexGuard};

use self::clock::TICK;
use self::context::RunContext;
use self::inputs::Inputs;
use self::pool::Pool;
pub use self::services::Services;
pub use self::threads::Lanes;
pub use self::upload::resend_journal;

/// A lane tidies up after this long with no work.
const LULL: Duration = Duration::from_secs(1);

pub struct LaneThread {
    pub services: Arc<Services>,
    pub lane: Lane,
    pub waker: Arc<Condvar>,
    /// Shared by the lanes of the device.
    pub pool: Arc<Pool>,
}

impl LaneThread {
    /// Returns when the state is closed.
    pub fn serve(&self) {
        let mut prefetched = Inputs::default();
        while let Some((context, waiting)) = self.next_assignment(&mut prefetched) {
            kernq_os::keep_awake(true);
            work(&context, waiting, &mut prefetched);
            self.services.state.lock().deactivate(&self.lane);
            health::await_recovery(self);
        }
        self.pool.clear();
    }

    fn next_assignment(&self, prefetched: &mut Inputs) -> Option<(RunContext<'_>, TaskSet)> {
        let mut state = self.services.state.lock();
        let mut tidy_after = Some(LULL);
        while !state.is_closed() {
            if let Some((device, locator)) = state.locate(&self.lane)
                && let more_devices = state.more_devices(&self.lane)
                && let Some(active) = state.activate(&self.lane)
            {
                let (key, job, is_copy) =
                    (active.work.key, active.work.job.clone(), active.work.is_copy);
                let Self { services, lane, pool, .. } = self;
                let doubts_driver_cache = false.into();
                let context = RunContext {
                    services,
                    lane,
                    pool,
                    device,
                    locator,
                    more_devices,
                    key,
                    job,
                    is_copy,
                    doubts_driver_cache,
                };
                return Some((context, active.work.waiting.clone()));
            }
            if state.has_slowed_work(&self.lane) {
                self.waker.wait_for(&mut state, TICK);
            } else if let Some(after) = tidy_after {
                if self.waker.wait_for(&mut state, after).timed_out() {
                    tidy_after = MutexGuard::unlocked(&mut state, || self.tidy(prefetched));
                }
            } else {
                self.waker.wait(&mut state);
            }
        }
        None
    }

    /// Gives the time until there is more to tidy.
    fn tidy(&self, prefetched: &mut Inputs) -> Option<Duration> {
        kernq_os::keep_awake(false);
        *prefetched = Inputs::default();
        self.services.cache.inputs.trim();
        self.pool.tidy()
    }
}

fn work(context: &RunContext, waiting: TaskSet, prefetched: &mut Inputs) {
    precompile::plan(context, &waiting);
    let Some((tasks, _pinned)) = inputs::obtain(context, waiting, prefetched) else { return };
    let tenancy = context.services.capacity.admit(
        context.lane,
        context.job.job.request.cpus,
        context.device.pci.as_deref(),
    );
    match &context.job.job.command {
        Some(_) => {
            context.pool.make_way_for_command(&context.locator, &context.device);
            if let Err(error) = command::run(context, &tenancy, &tasks) {
                context.on_unprepared(&error);
            }
        }
        None => {
            if context.lane.slot.is_some() {
                context.pool.make_way_for_sharing();
            }
            kernels::run(context, &tenancy, tasks);
        }
    }
}
