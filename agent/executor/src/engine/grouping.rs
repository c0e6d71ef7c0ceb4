//! How many tasks share a slot, going by how the job's last one ran.

use std::time::Duration;

use kernq_backends::context::{Limits, SLOTS};

/// Tasks in flight can't be taken back, so together they are expected to take no longer than this.
const AHEAD: Duration = Duration::from_millis(40);

/// Kernels that take less than this cost less than the calls that issue and time them.
const TINY: Duration = Duration::from_micros(20);

/// Each task in flight has blocks of its own, whose guard zones are all inspected.
const MOST_TINY: usize = 128;
const MOST_SIDE_BY_SIDE: usize = 256;

/// After so many tasks with doubtful times, one runs by itself to show its own.
const MOST_DOUBTFUL: usize = 16_384;

/// Of one task.
#[derive(Clone, Copy)]
pub struct Habit {
    /// Its share of its slot's time, less building.
    pub pace: Duration,
    pub kernels: Duration,
    /// Those of its widest launch.
    pub groups: u64,
    pub memory: u64,
    /// How many tasks in a row have shared a slot and had a doubtful time.
    pub doubtful: usize,
}

impl Habit {
    /// For a task whose timer may have run only while the host was issuing. If that time were believed,
    /// tiny tasks that once ran side by side would never look tiny again.
    pub fn doubted(self, last: Self, had_company: bool) -> Self {
        let doubtful = if had_company { last.doubtful + 1 } else { 0 };
        Self { kernels: self.kernels.min(last.kernels), doubtful, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Grouping {
    /// The tasks in one slot, and how many of them run side by side.
    pub tasks: usize,
    pub width: usize,
    /// The slots in flight.
    pub depth: usize,
}

impl Grouping {
    pub const SINGLE: Self = Self { tasks: 1, width: 1, depth: 1 };

    /// One task to a slot.
    pub fn in_turn(habit: Habit) -> Self {
        Self { depth: fitting(habit.pace).clamp(1, SLOTS), ..Self::SINGLE }
    }

    /// Tasks side by side get units of their own, so each takes about as long as it would alone.
    pub fn best(habit: Habit, limits: &Limits, memory: u64) -> Self {
        let with_room = (memory / (2 * SLOTS as u64) / habit.memory.max(1)).max(1) as usize;
        let width =
            ((limits.units / habit.groups.max(1)) as usize).min(limits.width).min(with_room);
        // Handing a launch to the host's threads takes long itself.
        let tiny = if limits.host_threads.is_some() { 50 * TINY } else { TINY };
        if habit.kernels >= tiny && width > 1 && habit.doubtful < MOST_DOUBTFUL {
            let rounds = fitting(habit.kernels);
            let tasks =
                (width * (rounds / 2).max(1)).min(MOST_SIDE_BY_SIDE.min(with_room) / width * width);
            Self { tasks, width, depth: rounds.clamp(1, 2) }
        } else if habit.kernels < tiny && limits.merges_commands && fitting(habit.pace) >= 4 * SLOTS
        {
            Self {
                tasks: (fitting(habit.pace) / 2).min(MOST_TINY).min(with_room),
                width: 1,
                depth: 2,
            }
        } else {
            Self::in_turn(habit)
        }
    }

    /// Its tasks are timed together, since a timer each would cost more than they do.
    pub fn shares_a_timer(self) -> bool {
        self.tasks > 1 && self.width == 1
    }
}

fn fitting(each: Duration) -> usize {
    (AHEAD.as_nanos() / each.as_nanos().max(1)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_share_a_slot_if_they_are_tiny_or_narrow() {
        let gpu = Limits { units: 132, width: 128, merges_commands: true, ..Limits::default() };
        let grouping = |micros, groups, memory| {
            let time = Duration::from_micros(micros);
            let Grouping { tasks, width, depth } = Grouping::best(
                Habit { pace: time, kernels: time, groups, memory, doubtful: 0 },
                &gpu,
                80 << 30,
            );
            (tasks, width, depth)
        };
        assert_eq!(grouping(5, 4, 8192), (128, 1, 2));
        assert_eq!(grouping(1500, 1, 8192), (256, 128, 2));
        assert_eq!(grouping(1_000_000, 40, 8192), (3, 3, 1));
        assert_eq!(grouping(1_000_000, 1, 2 << 30), (5, 5, 1));
        assert_eq!(grouping(1500, 1000, 8192), (1, 1, 4));
    }

    #[test]
    fn the_time_of_issuing_does_not_keep_tiny_tasks_side_by_side() {
        let gpu = Limits { units: 132, width: 128, merges_commands: true, ..Limits::default() };
        let timed = |micros| {
            let kernels = Duration::from_micros(micros);
            Habit { pace: Duration::from_micros(8), kernels, groups: 1, memory: 4, doubtful: 0 }
        };
        let shape = |first, doubted| {
            let habit = (0..doubted).fold(timed(first), |last, _| timed(700).doubted(last, true));
            let Grouping { tasks, width, .. } = Grouping::best(habit, &gpu, 80 << 30);
            (tasks, width)
        };
        assert_eq!(shape(4, MOST_DOUBTFUL), (128, 1));
        assert_eq!(shape(50, 256), (256, 128));
        assert_eq!(shape(50, MOST_DOUBTFUL), (1, 1));
    }
}
