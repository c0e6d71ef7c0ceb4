//! The thread that serves one device through one backend.
//!
//! It sleeps until the ledger gives it a turn on the device, gets the inputs of some tasks, and
//! has them run by an executor or as commands. While they run it looks in on them every [`TICK`].

mod ahead;
mod blame;
mod child;
mod health;
mod inputs;
mod kernels;
mod pool;
mod room;
mod shift;
mod vet;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::device::Lane;
use kernq_jobs::task::TaskSet;
use parking_lot::{Condvar, MutexGuard};

pub use self::ahead::Backlogs;
use self::inputs::Inputs;
pub use self::pool::Pool;
pub use self::room::Misfit;
pub use self::shift::{Began, Shift, timed_out};
use crate::agent::Agent;
use crate::command;
use crate::process::os;

/// How late a lane may be to notice a timeout or a cancel.
pub const TICK: Duration = Duration::from_millis(20);

/// A lane tidies up after this long with no work.
const LULL: Duration = Duration::from_secs(1);

pub struct LaneThread {
    pub agent: Arc<Agent>,
    pub lane: Lane,
    pub waker: Arc<Condvar>,
    /// Shared by the lanes of the device.
    pub pool: Arc<Pool>,
}

impl LaneThread {
    /// Returns when the ledger is closed.
    pub fn serve(&self) {
        let mut prefetched = Inputs::default();
        while let Some((shift, waiting)) = self.next_turn(&mut prefetched) {
            os::keep_awake(true);
            work(&shift, waiting, &mut prefetched);
            self.agent.ledger.lock().end_turn(&self.lane);
            health::await_recovery(self);
        }
        self.pool.clear();
    }

    fn next_turn(&self, prefetched: &mut Inputs) -> Option<(Shift<'_>, TaskSet)> {
        let mut ledger = self.agent.ledger.lock();
        let mut tidy_after = Some(LULL);
        while !ledger.is_closed() {
            if let Some((device, locator)) = ledger.locate(&self.lane)
                && let Some(turn) = ledger.begin_turn(&self.lane)
            {
                let (key, job) = (turn.work.key, turn.work.job.clone());
                let Self { agent, lane, pool, .. } = self;
                let doubts_driver_cache = false.into();
                let shift =
                    Shift { agent, lane, pool, device, locator, key, job, doubts_driver_cache };
                return Some((shift, turn.work.waiting.clone()));
            }
            if ledger.has_slowed_work(&self.lane) {
                self.waker.wait_for(&mut ledger, TICK);
            } else if let Some(after) = tidy_after {
                if self.waker.wait_for(&mut ledger, after).timed_out() {
                    tidy_after = MutexGuard::unlocked(&mut ledger, || self.tidy(prefetched));
                }
            } else {
                self.waker.wait(&mut ledger);
            }
        }
        None
    }

    /// Gives the time until there is more to tidy.
    fn tidy(&self, prefetched: &mut Inputs) -> Option<Duration> {
        os::keep_awake(false);
        *prefetched = Inputs::default();
        self.agent.inputs.trim();
        self.pool.tidy()
    }
}

fn work(shift: &Shift, waiting: TaskSet, prefetched: &mut Inputs) {
    ahead::plan(shift, &waiting);
    let Some((tasks, _pinned)) = inputs::obtain(shift, waiting, prefetched) else { return };
    match &shift.job.job.command {
        Some(command) => {
            shift.pool.make_way_for_command(&shift.locator, &shift.device);
            if let Err(error) = command::run(shift, command, &tasks) {
                shift.on_unprepared(&error);
            }
        }
        None => kernels::run(shift, tasks),
    }
}
