//! Chooses between PoCL's two drivers for the host CPU.
//!
//! The threaded one uses every core, but hands each launch to other threads at a cost of tens of
//! microseconds. The in-thread one has one core and no such cost, and needs a build of its own.
//! So tasks start on the first, and move once enough like them have proved short.

use std::time::Duration;

use kernq_jobs::digest::Digest;
use kernq_jobs::job::Job;

/// A launch shorter than this, on average, is better off in the calling thread.
const SHORT_NS: f64 = 100e3;

/// A move takes this many short tasks of a sweep that is large enough to repay the second build,
/// or else as many as such a sweep has.
const PROOF: f64 = 256.0;
const LARGE_SWEEP: u32 = 4096;

/// The in-thread driver compiles inside a launch, where it would count against a tight timeout.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Tasks that are expected to take about as long as each other.
#[derive(Clone, Copy, PartialEq)]
pub struct Likeness {
    pub program: Digest,
    pub variant: u32,
    pub memory: u64,
}

/// Tasks that have ended, added up.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub tasks: u64,
    pub launches: u64,
    pub kernel_ns: u64,
}

#[derive(Default)]
pub struct Router {
    likeness: Option<Likeness>,
    /// Rises by up to 1 for a short task, and falls for a long one in proportion to its length.
    credit: f64,
    in_thread: bool,
}

impl Router {
    /// Timings that are to be compared with each other must all come from one driver.
    pub fn may_move(job: &Job) -> bool {
        job.measure.is_none()
            && job.each.is_none()
            && job.search.is_none()
            && job.timeout() >= SHORTEST_TIMEOUT
    }

    pub fn observe(&mut self, ended: Tally) {
        let launch_ns = ended.kernel_ns as f64 / ended.launches.max(1) as f64;
        let most = if self.in_thread { PROOF } else { LARGE_SWEEP.into() };
        let earned = ended.tasks as f64 * (1.0 - launch_ns / SHORT_NS);
        self.credit = (self.credit.min(most) + earned).clamp(0.0, most);
    }

    /// Whether the next task belongs on the in-thread driver.
    pub fn route(&mut self, next: Likeness, job_tasks: u32) -> bool {
        if self.likeness != Some(next) {
            *self = Self { likeness: Some(next), ..Self::default() };
        }
        let needed = if job_tasks >= LARGE_SWEEP { PROOF } else { LARGE_SWEEP.into() };
        self.in_thread = if self.in_thread { self.credit > 0.0 } else { self.credit >= needed };
        self.in_thread
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the task goes that follows `count` tasks of `kernel_us` each.
    fn after(router: &mut Router, count: u32, kernel_us: u64, memory: u64, job_tasks: u32) -> bool {
        let likeness = Likeness { program: Digest([0; 32]), variant: 0, memory };
        let ended = Tally { tasks: 1, launches: 1, kernel_ns: kernel_us * 1000 };
        (0..count).fold(false, |_, _| {
            router.observe(ended);
            router.route(likeness, job_tasks)
        })
    }

    #[test]
    fn short_tasks_move_and_long_ones_come_back() {
        let router = &mut Router::default();
        assert!(!after(router, 10_000, 500, 1, 100_000));
        assert!(after(router, 400, 10, 1, 100_000));
        assert!(after(router, 1, 2_000, 1, 100_000), "one hiccup is no reason to leave");
        assert!(!after(router, 1, 50_000, 1, 100_000));
        assert!(after(router, 400, 10, 1, 100_000));
        assert!(!after(router, 1, 10, 2, 100_000), "a task of another size may be long");
    }

    #[test]
    fn small_jobs_move_only_when_they_keep_coming() {
        let router = &mut Router::default();
        assert!(!after(router, 1_000, 10, 1, 1));
        assert!(after(router, 5_000, 10, 1, 1));
    }
}
