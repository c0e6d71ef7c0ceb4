//! What is running where, and how long a job has left.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use kernq_jobs::api::DeviceState;
use kernq_jobs::device::{Backend, Condition};
use kernq_jobs::resources::WHOLE;
use kernq_jobs::task::{JobId, TaskIndex};

use super::jobs::ActiveJob;
use super::vocabulary::Occupation;
use super::{Core, Now, Progress, Running};
use crate::room::Taken;

impl Core {
    pub fn progress(&self, id: JobId, now: Now) -> Option<Progress> {
        let job = self.jobs.get(&id)?;
        let running_on = |&device| {
            let entry = &self.devices[device];
            let head = entry.assignments.front().filter(|head| head.part.0 == id)?;
            let task = head.tasks.min().filter(|&task| job.unfinished.contains(task))?;
            let node = self.devices.host(device).name.clone();
            Some(Running {
                task,
                node,
                devices: self
                    .devices
                    .behind(device)
                    .map(|it| self.devices[it].info.id.clone())
                    .collect(),
                backend: head.backend,
            })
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
            Condition::Ready if self.part_in_use(id) == 0.0 => DeviceState::Idle,
            Condition::Ready => DeviceState::Busy,
        })
    }

    pub fn running_on(&self, id: &str) -> Option<(JobId, TaskIndex, Backend)> {
        let head = self
            .devices
            .queues_on(self.devices.find(id)?)
            .find_map(|it| self.devices[it].assignments.front())?;
        Some((head.part.0, head.tasks.min()?, head.backend))
    }

    /// What each device is busy with.
    pub fn occupations(&self, now: Now) -> Vec<Occupation> {
        let mut all = Vec::new();
        for queue in self.devices.ids() {
            let entry = &self.devices[queue];
            let Some(head) =
                entry.assignments.front().filter(|_| self.devices.host(queue).connection.is_some())
            else {
                continue;
            };
            all.extend(self.devices.behind(queue).map(|device| Occupation {
                device: self.devices[device].info.id.clone(),
                slot: entry.slot.as_ref().map(|(slot, _)| slot.number),
                share: entry.slot.as_ref().map_or(1.0, |(_, claim)| self.devices.part_held(claim)),
                job: head.part.0,
                backend: head.backend,
                so_far: now.elapsed.saturating_sub(Duration::from_secs_f64(entry.since.max(0.0))),
            }));
        }
        all
    }

    /// How many devices and slots a node has.
    pub fn queues_of(&self, node: &str) -> usize {
        self.devices.find_node(node).map_or(0, |node| self.devices.queues_of(node).len())
    }

    /// From 0 to 1. Cores that any task holds count for the host CPU.
    pub fn part_in_use(&self, id: &str) -> f64 {
        let Some(device) = self.devices.find(id) else { return 0.0 };
        let (entry, host) = (&self.devices[device], self.devices.host(device));
        if !entry.is_shared || !entry.assignments.is_empty() {
            return f64::from(u8::from(!entry.assignments.is_empty()));
        }
        let claims = Vec::from_iter(self.occupants(entry.node).into_iter().map(|it| it.claim));
        match entry.info.host_cpu {
            true => claims.iter().map(|it| it.cores).sum::<u64>() as f64 / host.cores() as f64,
            false => Taken::from_iter(&claims).share_of(device) as f64 / WHOLE as f64,
        }
    }

    /// From 1, among the jobs that wait for some of the same devices. Shares change, so it may too.
    pub fn position(&self, id: JobId, now: Now) -> Option<u64> {
        let classes = |job: &ActiveJob| {
            let waiting =
                job.parts.iter().filter(|part| job.is_placeable() && !part.pending.is_empty());
            BTreeSet::from_iter(
                waiting
                    .flat_map(|part| &self.demands.eligible(part.demand).choices)
                    .map(|it| it.class),
            )
        };
        let turn = |job: &ActiveJob| {
            (
                self.fair_share.standing(job.account, now.elapsed.as_secs_f64()),
                Reverse(job.profile.traits.priority),
                job.key.id,
            )
        };
        let job = self.jobs.get(&id)?;
        let (own, own_turn) = (classes(job), turn(job));
        let ahead = self
            .jobs
            .values()
            .filter(|other| turn(other) < own_turn && !classes(other).is_disjoint(&own));
        (!own.is_empty()).then(|| 1 + ahead.count() as u64)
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
