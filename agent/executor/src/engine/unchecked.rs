//! Results that wait for an inspection, and the choice of when one is worth its cost.
//!
//! Damage stays where it is, so one inspection can vouch for many tasks.

use std::cell::Cell;
use std::time::{Duration, Instant};

use kernq_jobs::results::Record;

use super::outputs::Collected;

/// Tasks run this many times as long as the inspection that follows them.
const WORK_PER_INSPECTION: u32 = 20;

/// An inspection that has to empty the pipeline waits for this many results.
const WORTH_A_PAUSE: usize = 16;

/// A job's first tasks are inspected one by one, so that none can undo another's write. There are
/// more of them if an inspection is `QUICK`.
const FEWEST_FIRST_TASKS: u64 = 4;
const FIRST_TASKS: u64 = 32;
const QUICK: Duration = Duration::from_millis(1);

/// Results wait in groups of at most this many for each task that has passed. That bounds the work
/// that damage wastes, and narrows a search down to the task that did it.
const RISKED_PER_PASSED: u64 = 8;

const MOST_BYTES: usize = 16 << 20;

/// What a job's inspections have shown.
#[derive(Default)]
pub struct History {
    /// The tasks that have passed since the last damage.
    passed: Cell<u64>,
    /// Its tasks have done damage, or they share an input, where one could undo another's.
    pub calls_for_care: Cell<bool>,
    /// How long the last inspection took.
    cost: Cell<Duration>,
    /// Its kernels write to inputs that they declare as read-only, so each task needs a copy.
    pub writes_to_inputs: Cell<bool>,
}

pub struct Unchecked {
    results: Vec<(Record, Collected)>,
    bytes: usize,
    since: Instant,
}

impl History {
    pub fn on_passed(&self, tasks: usize, cost: Duration) {
        self.passed.set(self.passed.get() + tasks as u64);
        self.cost.set(cost);
    }

    pub fn on_damage(&self) {
        self.passed.set(0);
        self.calls_for_care.set(true);
    }
}

impl Unchecked {
    pub fn new() -> Self {
        Self { results: Vec::new(), bytes: 0, since: Instant::now() }
    }

    pub fn push(&mut self, record: Record, collected: Collected) {
        self.bytes += collected.payload.len() + record.log.len();
        self.results.push((record, collected));
    }

    pub fn take(&mut self) -> Vec<(Record, Collected)> {
        std::mem::replace(self, Self::new()).results
    }

    /// An inspection would first have to wait for `in_the_way` tasks. Tasks that run `side_by_side` have
    /// blocks of their own, and that many of them waste no more time than one does.
    pub fn is_due(&self, history: &History, in_the_way: usize, side_by_side: usize) -> bool {
        let (passed, cost) = (history.passed.get(), history.cost.get());
        let first_tasks =
            if cost < QUICK && side_by_side == 1 { FIRST_TASKS } else { FEWEST_FIRST_TASKS };
        let risked = if passed < first_tasks { 0 } else { passed * RISKED_PER_PASSED };
        let risked = risked.max(if history.calls_for_care.get() { 0 } else { side_by_side as u64 });
        let is_worth_it = || {
            (in_the_way == 0 || self.results.len() >= WORTH_A_PAUSE)
                && self.since.elapsed() >= cost * WORK_PER_INSPECTION
        };
        let tasks = self.results.len() + in_the_way;
        tasks > 0 && (tasks as u64 >= risked || self.bytes >= MOST_BYTES || is_worth_it())
    }
}
