//! Nodes that last only so long, and the work that waits for more of them.

use std::collections::BTreeMap;
use std::time::Duration;

use kernq_jobs::device::{Device, Node};

use super::jobs::ActiveJob;
use super::times::Estimate;
use super::{Core, Now, local_time};
use crate::eligibility::Survey;
use crate::ids::{DemandId, DeviceId};

/// A job with less than this to go ends before a batch system could bring help.
const TOO_LATE_TO_HELP: Duration = Duration::from_secs(30);

impl Core {
    /// A node that has just connected takes work for only this much longer.
    pub fn on_time_limit(&mut self, node: &str, left: Duration, now: Now) {
        if let Some(node) = self.devices.find_node(node) {
            self.devices.nodes[node].leaves_at = Some(now.elapsed.saturating_add(left));
        }
    }

    /// Whether a connected node holds work.
    pub fn is_working(&self, node: &str) -> Option<bool> {
        let host = &self.devices.nodes[self.devices.find_node(node)?];
        host.connection.map(|_| host.busy > 0)
    }

    /// How many pending tasks could go to a node like this, if it came and stayed for `lifetime`.
    pub fn waiting_for(
        &self,
        node: &Node,
        devices: &[Device],
        lifetime: Duration,
        now: Now,
    ) -> u64 {
        let local = local_time(&self.policy, &self.options, now);
        let survey = Survey { policy: &self.policy, now: local, devices: &self.devices };
        let mut verdicts = BTreeMap::new();
        let mut tasks = 0;
        for job in self.jobs.values().filter(|job| self.wants_more_devices(job, now)) {
            if self.is_too_long_for(job, node, lifetime) {
                continue;
            }
            for part in job.parts.iter().filter(|part| !part.pending.is_empty()) {
                let fits = || self.would_use(part.demand, survey, node, devices);
                if *verdicts.entry(part.demand).or_insert_with(fits) {
                    tasks += part.pending.len();
                }
            }
        }
        tasks
    }

    /// Whether a task handed out now would still run when the device's node leaves. One that was
    /// never timed may try: there is no other way to learn.
    pub(super) fn would_outlast(&self, device: DeviceId, estimate: &Estimate) -> bool {
        self.devices.host(device).leaves_at.is_some_and(|leaves_at| {
            let end = self.now() + self.busy_for(device) + estimate.seconds;
            estimate.grounded && end > leaves_at.as_secs_f64()
        })
    }

    fn wants_more_devices(&self, job: &ActiveJob, now: Now) -> bool {
        let left = self.time_left(job, now.elapsed.as_secs_f64());
        job.is_placeable()
            && left.is_none_or(|left| left >= TOO_LATE_TO_HELP)
            && self.fair_share.limit_reached(&job.profile, &self.policy).is_none()
    }

    fn would_use(&self, demand: DemandId, survey: Survey, node: &Node, devices: &[Device]) -> bool {
        let has_no_other = !self.demands.eligible(demand).possible;
        let judge = self.demands.judge(demand);
        devices.iter().any(|device| {
            device.backends.iter().any(|&backend| {
                let rating = judge.judge(survey.case(node, device, backend));
                rating.is_ok_and(|rating| rating.avoid.is_none() || has_no_other)
            })
        })
    }

    /// A description tells no speed, so this goes by the real nodes that have had these labels.
    fn is_too_long_for(&self, job: &ActiveJob, node: &Node, lifetime: Duration) -> bool {
        let seen = self.devices.classes.iter().filter(|class| class.node.labels == node.labels);
        let estimates = seen.flat_map(|class| {
            let backends = job.profile.needs.backends.iter();
            let usable = backends.filter(move |backend| class.device.backends.contains(backend));
            usable.map(move |&backend| self.times.estimate(job.profile.kind, class, backend))
        });
        let seconds = estimates.filter(|it| it.grounded).map(|it| it.seconds);
        seconds.min_by(f64::total_cmp).is_some_and(|least| least > lifetime.as_secs_f64())
    }
}
