//! Times the task that an executor is on, by the lane's own clock.
//!
//! The executor says which task that is, but can only move on through the tasks that it was sent.
//! So whatever it claims, each gets no more than its timeout and one build.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use kernq_executor::progress::{Phase, Progress};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex, TaskSet};

use super::executor::Fault;

/// For everything that a task needs but running, which is above all its build.
pub const BUILD_TIME: Duration = Duration::from_secs(600);

/// How much an executor may grow during one build.
const BUILD_BYTES: u64 = 8 << 30;

pub struct TaskTimer {
    pub timeout: Duration,
    task: Option<TaskIndex>,
    running: Duration,
    preparing: Duration,
    bytes_before_build: Option<u64>,
    last_look: Instant,
}

impl TaskTimer {
    pub fn new(timeout: Duration, now: Instant) -> Self {
        let (running, preparing) = (Duration::ZERO, Duration::ZERO);
        Self { timeout, task: None, running, preparing, bytes_before_build: None, last_look: now }
    }

    /// The task that was last seen on the device.
    pub fn task(&self) -> Option<TaskIndex> {
        self.task
    }

    pub fn look(
        &mut self,
        progress: &Progress,
        sent: &TaskSet,
        resident_bytes: impl FnOnce() -> Option<u64>,
        now: Instant,
    ) -> Result<(), Fault> {
        let passed = now - std::mem::replace(&mut self.last_look, now);
        let first = *progress.in_flight.start();
        if progress.phase != Phase::Idle && Some(first) > self.task && sent.contains(first) {
            *self = Self { task: Some(first), ..Self::new(self.timeout, now) };
            return Ok(());
        }
        match progress.phase {
            Phase::Running => self.running += passed,
            Phase::Building | Phase::Launching | Phase::Idle => self.preparing += passed,
        }
        if self.running > self.timeout {
            return Err(Fault::Timeout);
        }
        if self.preparing > BUILD_TIME {
            return Err(overreach(humantime::format_duration(BUILD_TIME)));
        }
        if matches!(progress.phase, Phase::Building | Phase::Launching)
            && let Some(bytes) = resident_bytes()
            && bytes > *self.bytes_before_build.get_or_insert(bytes) + BUILD_BYTES
        {
            return Err(overreach(format!("{} of memory", ByteSize(BUILD_BYTES))));
        }
        Ok(())
    }
}

fn overreach(limit: impl std::fmt::Display) -> Fault {
    let message = format!("compiling passed its limit of {limit}; unroll or inline less");
    Fault::Overreach(TaskError::new(ErrorKind::Build, message))
}

#[cfg(test)]
mod tests {
    use Phase::{Building, Running};

    use super::*;

    /// Shows a watch with a timeout of 10 s each phase and task for some seconds, growing by
    /// `growth` bytes in each, and gives its verdict.
    fn check(stretches: &[(Phase, TaskIndex, u64)], growth: u64) -> Result<(), String> {
        let (mut now, mut bytes) = (Instant::now(), 0);
        let mut watch = TaskTimer::new(Duration::from_secs(10), now);
        for &(phase, task, seconds) in stretches {
            for _ in 0..seconds {
                (now, bytes) = (now + Duration::from_secs(1), bytes + growth);
                let progress =
                    Progress { phase, in_flight: task..=task, step: None, is_grouped: false };
                let verdict = watch.look(&progress, &(0..5).collect(), || Some(bytes), now);
                verdict.map_err(|fault| format!("{:?}: {fault}", watch.task()))?;
            }
        }
        Ok(())
    }

    #[test]
    fn each_task_has_its_own_timeout_and_compiling_is_no_part_of_it() {
        let stretches = [(Running, 0, 9), (Running, 1, 5), (Building, 1, 500), (Running, 1, 5)];
        assert_eq!(check(&stretches, 0), Ok(()));
        let late = check(&[(Running, 1, 6), (Building, 1, 5), (Running, 1, 6)], 0);
        assert_eq!(late.unwrap_err(), "Some(1): the device did not answer in time");
    }

    #[test]
    fn compiling_has_limits_of_its_own() {
        assert!(check(&[(Building, 0, 602)], 0).unwrap_err().contains("limit of 10m"));
        assert!(check(&[(Building, 0, 11)], 1 << 30).unwrap_err().contains("8.0 GiB of memory"));
    }

    #[test]
    fn going_back_or_naming_other_tasks_gains_no_time() {
        assert!(check(&[(Running, 3, 6), (Running, 2, 6)], 0).is_err());
        assert!(check(&[(Running, 3, 6), (Running, 70, 6)], 0).is_err());
    }
}
