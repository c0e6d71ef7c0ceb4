//! The warm executors of one device. They are few, since a context holds much of its memory.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::child::Executor;
use crate::discovery::Locator;

const MOST: usize = 4;
const IDLE_TIME: Duration = Duration::from_secs(300);

/// Each with the time of its last use, the oldest first.
#[derive(Default)]
pub struct Pool(Mutex<Vec<(Executor, Instant)>>);

impl Pool {
    pub(super) fn take(&self, owner: &str, locator: &Locator) -> Option<Executor> {
        let mut warm = self.0.lock();
        let position = warm.iter().position(|(it, _)| it.owner == owner && *it.locator == *locator);
        Some(warm.remove(position?).0).filter(|executor| executor.process.is_alive())
    }

    pub(super) fn put(&self, executor: Executor) {
        let mut warm = self.0.lock();
        if warm.len() == MOST {
            warm.remove(0);
        }
        warm.push((executor, Instant::now()));
    }

    /// Tells whether that freed anything.
    pub(super) fn clear(&self) -> bool {
        !std::mem::take(&mut *self.0.lock()).is_empty()
    }

    /// Ends those that have long been idle, and gives the time until the next is due.
    pub(super) fn tidy(&self) -> Option<Duration> {
        let mut warm = self.0.lock();
        warm.retain_mut(|(it, used)| {
            used.elapsed() < IDLE_TIME && it.process.is_alive() && it.tidy().is_ok()
        });
        warm.first().map(|(_, used)| IDLE_TIME.saturating_sub(used.elapsed()))
    }
}
