//! What a new policy would change: past jobs are replayed under it and under the current one.

use std::sync::Arc;
use std::time::Duration;

use kernq_config::policy::Policy;
use kernq_jobs::api::{JobChange, PolicyDiff};

use super::Core;
use super::replay::{Fate, replay};
use crate::replay::{Fleet, PastJob};

/// A wait counts as changed beyond both of these: seconds, and a part of itself.
const NOTABLE_WAIT: (f64, f64) = (0.1, 0.1);

impl PastJob {
    /// The timeout that `policy` would give the job, if that is less than it had under `then`.
    pub fn shortened_timeout(&self, policy: &Policy, then: &Policy) -> Option<Duration> {
        self.timeout(policy, then).ok().filter(|timeout| *timeout < self.profile.traits.timeout)
    }

    /// The job's timeout under `policy`, or why it would be refused or killed.
    pub(super) fn admit(&self, policy: &Policy, then: &Policy) -> Result<Duration, String> {
        let timeout = self.timeout(policy, then)?;
        match self.long_task.zip(self.shortened_timeout(policy, then)) {
            Some((took, limit)) if took > limit => Err(format!(
                "a task ran for {:.1} s, and the `max_timeout` of the queue `{}` would kill it \
                 after {}",
                took.as_secs_f64(),
                self.profile.traits.queue,
                humantime::format_duration(limit)
            )),
            _ => Ok(timeout),
        }
    }

    fn timeout(&self, policy: &Policy, then: &Policy) -> Result<Duration, String> {
        let traits = &self.profile.traits;
        // A timeout that is the old queue's default was most likely not the user's own.
        let default = then.admit(&traits.queue, &traits.user, None, self.profile.is_command()).ok();
        let asked = Some(traits.timeout).filter(|&timeout| Some(timeout) != default);
        policy
            .admit(&traits.queue, &traits.user, asked, self.profile.is_command())
            .map_err(|fault| fault.message)
    }
}

impl Core {
    pub fn fleet(&self) -> Fleet {
        let nodes = self.devices.nodes.iter().map(|(_, host)| {
            let entries = host.devices.iter().map(|&device| &self.devices[device]);
            let devices = entries.filter(|entry| entry.in_service).map(|entry| entry.info.clone());
            (host.info.clone(), devices.collect())
        });
        let timezone = self.options.timezone.clone();
        Fleet { nodes: nodes.collect(), learned: self.times.all(), timezone }
    }
}

/// This may compute for a few seconds.
pub fn diff(fleet: &Fleet, jobs: &[PastJob], old: Arc<Policy>, new: Arc<Policy>) -> PolicyDiff {
    let mut jobs: Vec<_> = jobs.iter().filter(|job| job.tasks > 0).collect();
    jobs.sort_by_key(|job| (job.submitted, job.id));
    let (before, after) = (replay(fleet, &jobs, &old, &old), replay(fleet, &jobs, &new, &old));
    let fates = || before.iter().zip(&after);

    let waits: Vec<_> = fates().filter_map(|(old, new)| old.wait().zip(new.wait())).collect();
    let mean = |total: f64| total / waits.len().max(1) as f64;
    let changes = jobs.iter().zip(fates()).filter_map(|(job, (old, new))| change(job, old, new));
    let mut diff = PolicyDiff {
        summary: String::new(),
        jobs: jobs.len() as u64,
        mean_wait_seconds_before: mean(waits.iter().fold(0.0, |total, wait| total + wait.0)),
        mean_wait_seconds_after: mean(waits.iter().fold(0.0, |total, wait| total + wait.1)),
        items: changes.collect(),
    };
    let stuck = fates().filter(|(old, new)| old.wait().or(new.wait()).is_none()).count();
    diff.summary = summarize(&diff, stuck as u64);
    diff
}

fn change(job: &PastJob, old: &Fate, new: &Fate) -> Option<JobChange> {
    let waits_differ = match (old.wait(), new.wait()) {
        (Some(a), Some(b)) => (a - b).abs() > NOTABLE_WAIT.0.max(NOTABLE_WAIT.1 * a),
        (a, b) => a.is_some() != b.is_some(),
    };
    (waits_differ || old.lanes != new.lanes).then(|| JobChange {
        id: job.id,
        name: job.profile.traits.name.clone(),
        user: job.profile.traits.user.clone(),
        lanes_before: old.lanes.iter().cloned().collect(),
        lanes_after: new.lanes.iter().cloned().collect(),
        wait_seconds_before: old.wait(),
        wait_seconds_after: new.wait(),
        blocked: new.blocked.clone().filter(|_| old.blocked.is_none()),
    })
}

/// `stuck` jobs run under neither policy, so the replay shows nothing of them.
fn summarize(diff: &PolicyDiff, stuck: u64) -> String {
    let why = "with today's devices and queues";
    match stuck {
        0 => describe(diff),
        _ if stuck == diff.jobs => {
            format!("nothing to compare: no recent job can run under either policy, {why}")
        }
        _ => format!("{}; {stuck} can run under neither policy, {why}", describe(diff)),
    }
}

fn describe(diff: &PolicyDiff) -> String {
    if diff.jobs == 0 {
        return "there are no recent jobs to replay".to_owned();
    }
    let jobs =
        if diff.jobs == 1 { "1 recent job".into() } else { format!("{} recent jobs", diff.jobs) };
    if diff.items.is_empty() {
        return format!("{jobs} would run as before");
    }
    let count = |test: fn(&JobChange) -> bool| diff.items.iter().filter(|item| test(item)).count();
    let blocked = count(|item| item.blocked.is_some());
    let freed =
        count(|item| item.wait_seconds_before.is_none() && item.wait_seconds_after.is_some());
    let moved = count(|item| {
        let runs_under_both = item.wait_seconds_before.and(item.wait_seconds_after).is_some();
        runs_under_both && item.lanes_before != item.lanes_after
    });
    let freed = if freed > 0 { format!(", {freed} could now run") } else { String::new() };
    format!(
        "of {jobs}, {moved} would move{freed} and {blocked} could no longer run; the mean wait goes \
         from {:.2} s to {:.2} s",
        diff.mean_wait_seconds_before, diff.mean_wait_seconds_after
    )
}
