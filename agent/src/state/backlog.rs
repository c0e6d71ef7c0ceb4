//! The programs of a tuning sweep that lie ahead of a lane, for idle cores to compile.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::Plan;
use kernq_jobs::device::Backend;
use kernq_jobs::task::TaskIndex;
use parking_lot::{Condvar, Mutex};

/// How many programs ahead of the lane are compiled.
const WINDOW: usize = 64;

/// How many tasks are looked through at once for them.
const SCAN_TASKS: u32 = 1024;

/// A compiler ends after this long with nothing to do.
const LINGER: Duration = Duration::from_secs(2);

/// A job's backlogs, by device model and backend.
#[derive(Default)]
pub struct Backlogs(pub Mutex<HashMap<(String, Backend), Arc<Backlog>>>);

#[derive(Default)]
pub struct Backlog {
    pub window: Mutex<Window>,
    pub grew: Condvar,
}

#[derive(Default)]
pub struct Window {
    /// The first task that hasn't been looked at.
    frontier: TaskIndex,
    variants: HashSet<u32>,
    /// The first task of each program that lies ahead of the lane.
    programs: VecDeque<TaskIndex>,
    /// Those of them that no compiler has taken.
    pub unclaimed: Vec<TaskIndex>,
    pub compilers: usize,
}

impl Window {
    pub fn advance(
        &mut self,
        plan: &Plan,
        current: TaskIndex,
        runs_here: impl Fn(TaskIndex) -> bool,
    ) {
        self.programs.retain(|task| *task > current);
        self.unclaimed.retain(|task| *task > current);
        self.variants.insert(plan.variant(current));
        self.frontier = self.frontier.max(current);
        let end = self.frontier.saturating_add(SCAN_TASKS).min(plan.task_count());
        while self.frontier < end
            && self.programs.len() < WINDOW
            && (plan.knows(self.frontier) || plan.target(self.frontier) != plan.target(current))
        {
            let (task, variant) = (self.frontier, plan.variant(self.frontier));
            if !self.variants.contains(&variant) && runs_here(task) {
                self.variants.insert(variant);
                self.programs.push_back(task);
                self.unclaimed.push(task);
            }
            self.frontier += 1;
        }
    }
}

impl Backlog {
    pub fn claim(&self) -> Option<TaskIndex> {
        let mut window = self.window.lock();
        self.grew.wait_while_for(&mut window, |window| window.unclaimed.is_empty(), LINGER);
        window.unclaimed.pop()
    }
}
