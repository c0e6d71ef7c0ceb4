//! The tasks of a part that wait for a device.
//!
//! Targets vary fastest in the numbering of tasks, so one target's tasks are every n-th, which no
//! set compresses. They are kept by their points, which lie side by side.

use kernq_jobs::task::{TaskIndex, TaskSet};

use super::Profile;

/// A job as the core takes it in. Making one costs a step for each gap among its tasks, of which a
/// job that is half done may have millions, so it is made before the core is locked.
pub struct Workload {
    pub(super) profile: Profile,
    pub(super) unfinished: TaskSet,
    /// One for each target, or one in all.
    pub(super) shares: Vec<Pending>,
}

impl Workload {
    /// `unfinished` are the tasks to run.
    pub fn new(profile: Profile, unfinished: TaskSet) -> Self {
        let shares = match profile.targets.len() as u32 {
            0 | 1 => vec![Pending { targets: 1, target: 0, points: unfinished.clone() }],
            targets => deal(&unfinished, targets),
        };
        Self { profile, unfinished, shares }
    }
}

fn deal(tasks: &TaskSet, targets: u32) -> Vec<Pending> {
    let empty = |target| Pending { targets, target, points: TaskSet::new() };
    let mut shares: Vec<_> = (0..targets).map(empty).collect();
    let mut tasks = tasks.iter();
    while let Some(run) = tasks.next_range() {
        let last = *run.end();
        for first in run.take(targets as usize) {
            let points = first / targets..=first / targets + (last - first) / targets;
            shares[(first % targets) as usize].points.insert_range(points);
        }
    }
    shares
}

/// Its methods take and give tasks, at a cost that follows those and not the ones that stay.
pub(super) struct Pending {
    targets: u32,
    target: u32,
    points: TaskSet,
}

impl Pending {
    /// An empty one for the same target.
    pub(super) fn sibling(&self) -> Self {
        Self { points: TaskSet::new(), ..*self }
    }

    pub(super) fn len(&self) -> u64 {
        self.points.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub(super) fn first(&self) -> Option<TaskIndex> {
        self.points.min().map(|point| self.task_at(point))
    }

    pub(super) fn clear(&mut self) {
        self.points.clear();
    }

    pub(super) fn insert(&mut self, tasks: &TaskSet) {
        let points = self.points_of(tasks);
        self.points |= points;
    }

    /// Splits off those of `tasks` that are here.
    pub(super) fn take(&mut self, tasks: &TaskSet) -> TaskSet {
        let points = self.points_of(tasks) & &self.points;
        self.points -= &points;
        self.tasks_at(points)
    }

    /// Splits off the lowest `count` tasks.
    pub(super) fn take_first(&mut self, count: u64) -> TaskSet {
        let end = u32::try_from(count).ok().and_then(|count| self.points.select(count));
        let Some((start, end)) = self.points.min().zip(end) else {
            let all = std::mem::take(&mut self.points);
            return self.tasks_at(all);
        };
        let mut first = TaskSet::new();
        first.insert_range(start..end);
        first &= &self.points;
        self.points.remove_range(start..end);
        self.tasks_at(first)
    }

    fn task_at(&self, point: u32) -> TaskIndex {
        point * self.targets + self.target
    }

    fn tasks_at(&self, points: TaskSet) -> TaskSet {
        match self.targets {
            1 => points,
            _ => points.iter().map(|point| self.task_at(point)).collect(),
        }
    }

    fn points_of(&self, tasks: &TaskSet) -> TaskSet {
        let own = tasks.iter().filter(|task| task % self.targets == self.target);
        match self.targets {
            1 => tasks.clone(),
            targets => own.map(|task| task / targets).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_gets_every_nth_task_of_any_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for targets in 2..9 {
            let mut tasks: TaskSet = (0..300).filter(|_| random.bool()).collect();
            tasks.insert_range(65_000..66_000);
            for (target, mut share) in (0..).zip(deal(&tasks, targets)) {
                let own: TaskSet = tasks.iter().filter(|task| task % targets == target).collect();
                let first = share.take_first(5);
                assert_eq!(first, own.iter().take(5).collect());
                assert_eq!(share.take(&(0..200).collect()), own.range(..200).skip(5).collect());
                share.insert(&own.range(..200).collect());
                assert_eq!(share.take_first(u64::MAX), own);
            }
        }
    }

    #[test]
    fn a_billion_tasks_are_dealt_as_runs() {
        let mut tasks = TaskSet::new();
        tasks.insert_range(0..1_000_000_000);
        let shares = deal(&tasks, 8);
        assert!(shares.iter().all(|share| share.len() == 125_000_000));
        let bytes: usize = shares.iter().map(|share| share.points.serialized_size()).sum();
        assert!(bytes < 1 << 20, "{bytes}");
    }
}
