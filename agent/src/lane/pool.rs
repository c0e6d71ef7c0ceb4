//! The warm executors of one device: one for each user and backend, as far as its memory allows.

use std::time::{Duration, Instant};

use kernq_backends::drivers::locator::Locator;
use kernq_jobs::device::Device;
use parking_lot::Mutex;

use super::capacity::Allotment;
use super::executor::Executor;

/// So many stay warm on the smallest device, and beside a command.
const FEWEST: usize = 4;
const MOST: usize = 64;

/// About what a context takes on a large GPU.
const CONTEXT_BYTES: u64 = 512 << 20;

/// Asking the system how large a process is takes longer than a small task.
const WEIGH_EVERY: Duration = Duration::from_secs(1);

const IDLE_TIME: Duration = Duration::from_secs(300);

/// A context on an exclusive GPU keeps out every other program on the machine.
const EXCLUSIVE_IDLE_TIME: Duration = Duration::from_secs(10);

/// The one that was used longest ago comes first.
#[derive(Default)]
pub struct Pool(Mutex<Warm>);

#[derive(Default)]
struct Warm {
    executors: Vec<Idle>,
    /// When they were last found to fit, and how many they were.
    weighed: Option<(Instant, usize)>,
}

struct Idle {
    executor: Executor,
    until: Instant,
}

impl Pool {
    pub(super) fn take(
        &self,
        owner: &str,
        locator: &Locator,
        allotment: Allotment,
    ) -> Option<Executor> {
        let warm = &mut self.0.lock().executors;
        let fits = |it: &Idle| {
            it.executor.owner == owner
                && *it.executor.locator == *locator
                && it.executor.allotment == allotment
        };
        let position = warm.iter().position(fits)?;
        Some(warm.remove(position).executor).filter(|executor| executor.process.is_alive())
    }

    pub(super) fn put(&self, executor: Executor, device: &Device) {
        let stay = if executor.locator.is_exclusive() { EXCLUSIVE_IDLE_TIME } else { IDLE_TIME };
        let mut warm = self.0.lock();
        warm.executors.push(Idle { executor, until: Instant::now() + stay });
        warm.fit(device);
    }

    /// Makes way for a process that is about to open the device.
    pub(super) fn make_way(&self, locator: &Locator) {
        if locator.is_exclusive() {
            self.clear();
        }
    }

    /// A kernel that lacks memory has the pool cleared and runs again, but a command just fails.
    pub(super) fn make_way_for_command(&self, locator: &Locator, device: &Device) {
        self.make_way(locator);
        if !device.host_cpu {
            let warm = &mut self.0.lock().executors;
            warm.retain(|idle| !idle.executor.has_large_inputs);
            warm.drain(..warm.len().saturating_sub(FEWEST));
        }
    }

    /// An executor that has had the whole device may hold more than the shares leave over.
    pub(super) fn make_way_for_sharing(&self) {
        let is_in_the_way = |it: &Executor| it.has_large_inputs && it.allotment.memory.is_none();
        self.0.lock().executors.retain(|idle| !is_in_the_way(&idle.executor));
    }

    /// Tells whether that freed anything.
    pub(super) fn clear(&self) -> bool {
        !std::mem::take(&mut self.0.lock().executors).is_empty()
    }

    /// Ends those that have long been idle, and gives the time until the next is due.
    pub(super) fn tidy(&self) -> Option<Duration> {
        let (warm, now) = (&mut self.0.lock().executors, Instant::now());
        warm.retain_mut(|Idle { executor, until }| {
            now < *until && executor.process.is_alive() && executor.tidy().is_ok()
        });
        warm.iter().map(|idle| idle.until - now).min()
    }
}

impl Warm {
    /// Ends executors until the rest take at most half of the device's memory.
    fn fit(&mut self, device: &Device) {
        let warm = &mut self.executors;
        let is_recent =
            |(at, count): (Instant, _)| warm.len() <= count && at.elapsed() < WEIGH_EVERY;
        if warm.len() <= FEWEST || self.weighed.is_some_and(is_recent) {
            return;
        }
        let weigh = |idle: &Idle| {
            let resident = device.host_cpu.then(|| idle.executor.process.resident_bytes());
            resident.flatten().unwrap_or(CONTEXT_BYTES)
        };
        let mut weights: Vec<_> = warm.iter().map(weigh).collect();
        let room = device.memory.unwrap_or(0) / 2;
        while warm.len() > FEWEST && (warm.len() > MOST || weights.iter().sum::<u64>() > room) {
            // Always ending the oldest would leave users who take turns with none warm.
            let victim = fastrand::usize(..warm.len() / 2);
            warm.remove(victim);
            weights.remove(victim);
        }
        self.weighed = Some((Instant::now(), warm.len()));
    }
}
