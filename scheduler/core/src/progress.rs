//! What is running where, and how long a job has left.

use std::time::Duration;

use kernq_jobs::api::DeviceState;
use kernq_jobs::device::{Backend, Condition};
use kernq_jobs::task::{JobId, TaskIndex};

use super::jobs::ActiveJob;
use super::{Core, Now, Progress, Running};

impl Core {
    pub fn progress(&self, id: JobId, now: Now) -> Option<Progress> {
        let job = self.jobs.get(&id)?;
        let running_on = |&device| {
            let entry = &self.devices[device];
            let head = entry.assignments.front().filter(|head| head.part.0 == id)?;
            let task = head.tasks.min().filter(|&task| job.unfinished.contains(task))?;
            let node = self.devices.host(device).name.clone();
            Some(Running { task, node, device: entry.info.id.clone(), backend: head.backend })
        };
        Some(Progress {
            started: job.started,
            unfinished: job.unfinished.len(),
            running: job.holders.keys().filter_map(running_on).collect(),
            time_left: self.time_left(job, now.elapsed.as_secs_f64()),
        })
    }

    /// `None` for a device that no agent reports.
    pub fn device_state(&self, id: &str) -> Option<DeviceState> {
        let device = self.devices.find(id)?;
        let (entry, host) = (&self.devices[device], self.devices.host(device));
        Some(match entry.info.condition {
            _ if host.connection.is_none() => DeviceState::Offline,
            Condition::Unavailable => DeviceState::Unavailable,
            Condition::Unhealthy => DeviceState::Unhealthy,
            Condition::Ready if !entry.in_service => DeviceState::Drained,
            Condition::Ready if entry.assignments.is_empty() => DeviceState::Idle,
            Condition::Ready => DeviceState::Busy,
        })
    }

    pub fn running_on(&self, id: &str) -> Option<(JobId, TaskIndex, Backend)> {
        let head = self.devices[self.devices.find(id)?].assignments.front()?;
        Some((head.part.0, head.tasks.min()?, head.backend))
    }

    /// Supposes that the job keeps the devices that it has now.
    pub(super) fn time_left(&self, job: &ActiveJob, now: f64) -> Option<Duration> {
        let (mut rate, mut done, mut longest) = (0.0, 0.0, 0.0_f64);
        for &device in job.holders.keys() {
            let entry = &self.devices[device];
            let position =
                entry.assignments.iter().position(|assignment| assignment.part.0 == job.key.id)?;
            let assignment = &entry.assignments[position];
            let estimate = self.times.estimate(
                assignment.kind,
                self.devices.class(device),
                assignment.backend,
            );
            if !estimate.grounded {
                return None;
            }
            let elapsed =
                if position == 0 { (now - entry.since).clamp(0.0, estimate.pace) } else { 0.0 };
            rate += 1.0 / estimate.pace;
            done += elapsed / estimate.pace;
            longest = longest.max(estimate.pace - elapsed);
        }
        let seconds = ((job.unfinished.len() as f64 - done) / rate).max(longest);
        Duration::try_from_secs_f64(seconds).ok().filter(|_| rate > 0.0)
    }
}
