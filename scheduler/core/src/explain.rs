//! Says for each lane whether a job may go there, and why.

use std::collections::BTreeSet;

use kernq_jobs::api::{Explanation, LaneVerdict, Verdict};
use kernq_jobs::device::{Backend, Condition, Device, Node};
use kernq_jobs::job::Target;
use kernq_jobs::spec::Each;
use kernq_jobs::task::JobId;

use super::times::Kind;
use super::verdict::{Demand, Judge, Memory, Rating, Shunned};
use super::{Core, Now, Profile, local_time};
use crate::eligibility::{EligibleLanes, Survey};
use crate::ids::{DeviceId, PartId};
use crate::verdict::{Refusal, check_request};

/// A summary names at most this many reasons.
const REASONS_IN_SUMMARY: usize = 3;

impl Core {
    /// For the job's tasks that are still to be placed, or for all if none is.
    pub fn explain(&self, id: JobId, now: Now) -> Option<Explanation> {
        let job = self.jobs.get(&id)?;
        let any_pending = job.parts.iter().any(|part| !part.pending.is_empty());
        let parts = job.parts.iter().filter(|part| !any_pending || !part.pending.is_empty());
        let judges: Vec<_> = parts.map(|part| self.demands.judge(part.demand)).collect();
        let mut explanation = self.explain_all(&judges, &job.profile, any_pending, now);
        let held_back: u64 = job.parts.iter().map(|part| part.doubts.held_back()).sum();
        if job.profile.needs.request.takes_a_slot()
            && any_pending
            && self.reservations.all.iter().any(|it| it.part.0 == id)
        {
            explanation.summary += "; room is being kept for its next task";
        }
        if held_back > 0 {
            explanation.summary += &format!(
                "; {held_back} of its tasks failed, and wait for others to show whether their node \
                 is at fault"
            );
        }
        if job.profile.is_held {
            explanation.summary = format!("it is held; `kernq release {id}` lets it go on");
        }
        if job.dormant {
            explanation.summary = "waiting for agents to reconnect after a restart".to_owned();
        }
        Some(explanation)
    }

    /// For a job that has not been submitted.
    pub fn explain_profile(&self, profile: &Profile, now: Now) -> Explanation {
        self.explain_shunning(profile, &Shunned::new(), now)
    }

    /// For a job that has ended, as if it ran on.
    pub fn explain_ended(&self, id: JobId, profile: &Profile, now: Now) -> Explanation {
        self.explain_shunning(profile, self.past_bars.get(&id).unwrap_or(&Shunned::new()), now)
    }

    fn explain_shunning(&self, profile: &Profile, shunned: &Shunned, now: Now) -> Explanation {
        let targets = profile.targets.iter().cloned().map(Some);
        let targets = targets.chain(profile.targets.is_empty().then_some(None));
        let mut judges: Vec<_> = targets.map(|target| self.judge_of(profile, target)).collect();
        judges.iter_mut().for_each(|judge| judge.demand.shunned.clone_from(shunned));
        self.explain_all(&judges.iter().collect::<Vec<_>>(), profile, true, now)
    }

    /// The targets of an `each` job: from the lanes in service that nothing refuses, sorted.
    pub fn targets(&self, profile: &Profile, each: Each) -> Vec<Target> {
        let (judge, survey) = (self.judge_of(profile, None), self.survey(self.clock));
        let mut targets = BTreeSet::new();
        for (id, entry) in self.devices.iter().filter(|(_, entry)| entry.in_service) {
            let (host, device) = (self.devices.host(id), &entry.info);
            for &backend in device.backends.iter().filter(|_| host.connection.is_some()) {
                if judge.judge(survey.case(&host.info, device, backend)).is_ok() {
                    let id = (each == Each::Device).then(|| device.id.clone());
                    targets.insert(Target { model: device.model.clone(), device: id, backend });
                }
            }
        }
        targets.into_iter().collect()
    }

    /// The one of [`Self::targets`] that is likely to serve a job best.
    pub fn best_target(&self, profile: &Profile) -> Option<Target> {
        let (judge, survey) = (self.judge_of(profile, None), self.survey(self.clock));
        let online = self
            .devices
            .iter()
            .filter(|(id, it)| it.in_service && self.devices.host(*id).connection.is_some());
        let lanes = online.flat_map(|(id, it)| {
            it.info.backends.iter().map(move |backend| (id, &it.info, *backend))
        });
        let rated = lanes.filter_map(|(id, device, backend)| {
            let rating =
                judge.judge(survey.case(&self.devices.host(id).info, device, backend)).ok()?;
            let is_welcome = rating.avoid.is_none() && rating.overflow.is_none();
            let speed = self.devices.class(id).gflops();
            Some((
                (is_welcome, rating.preference, rating.weight(), speed, backend == Backend::Cuda),
                device,
                backend,
            ))
        });
        let (_, device, backend) =
            rated.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
        Some(Target { model: device.model.clone(), device: None, backend })
    }

    /// Why a node that need not be connected could never give a task what it asks for.
    pub fn lacks_resources(
        &self,
        profile: &Profile,
        node: &Node,
        devices: &[Device],
    ) -> Option<String> {
        let (request, survey) = (&profile.needs.request, self.survey(self.clock));
        let lack = |device: &Device| {
            let alike = devices
                .iter()
                .filter(|it| it.model == device.model && it.condition != Condition::Unavailable)
                .count();
            let refusal = check_request(request, survey.case(node, device, Backend::Command)).err();
            let too_few = (alike < request.devices as usize).then(|| {
                format!(
                    "a task asks for {} devices of one model, and there are {alike} on the node",
                    request.devices
                )
            });
            refusal
                .map(|it| (matches!(it, Refusal::WrongKind(_)), it.to_string()))
                .or(too_few.map(|it| (false, it)))
        };
        let lacks = devices.iter().map(lack).collect::<Option<Vec<_>>>()?;
        lacks.into_iter().min().map(|(_, why)| why)
    }

    /// Whether the job could use a node that is not connected.
    pub fn could_use(&self, profile: &Profile, node: &Node, devices: &[Device]) -> bool {
        let (judge, survey) = (self.judge_of(profile, None), self.survey(self.clock));
        let admits = |device: &Device| {
            device.backends.iter().any(|&it| judge.judge(survey.case(node, device, it)).is_ok())
        };
        devices.iter().any(admits) && self.lacks_resources(profile, node, devices).is_none()
    }

    pub fn profile(&self, id: JobId) -> Option<&Profile> {
        self.jobs.get(&id).map(|job| &job.profile)
    }

    pub(super) fn explain_part(&self, part: PartId) -> Explanation {
        let judge = self.demands.judge(self.part(part).demand);
        self.explain_all(&[judge], &self.jobs[&part.0].profile, true, self.clock)
    }

    fn judge_of(&self, profile: &Profile, target: Option<Target>) -> Judge {
        Judge::new(Demand::new(
            profile,
            target,
            Memory::Expected(profile.least_memory),
            &self.policy,
        ))
    }

    pub(super) fn survey(&self, now: Now) -> Survey<'_> {
        let now = local_time(&self.policy, &self.options, now);
        Survey { policy: &self.policy, now, devices: &self.devices }
    }

    fn explain_all(
        &self,
        judges: &[&Judge],
        profile: &Profile,
        waits: bool,
        now: Now,
    ) -> Explanation {
        let survey = self.survey(now);
        let waiting = waits.then_some(profile.kind);
        let reaches: Vec<_> = judges.iter().map(|judge| survey.eligible(judge)).collect();
        let (mut items, mut idle) = (Vec::new(), 0);
        for (id, entry) in self.devices.iter().filter(|(_, entry)| entry.slot.is_none()) {
            let item = |backend, (verdict, reason)| LaneVerdict {
                device: entry.info.id.clone(),
                backend,
                verdict,
                reason,
            };
            if entry.info.backends.is_empty() {
                let reason = self.out_of_service(id).unwrap_or("it has no backend".to_owned());
                items.push(item(None, (Verdict::Never, reason)));
            }
            for &backend in &entry.info.backends {
                let aimed = |&at: &usize| judges[at].demand.is_aimed_at(&entry.info, backend);
                let verdict = |at: usize| {
                    self.verdict(survey, waiting, judges[at], &reaches[at], id, backend)
                };
                let best = (0..judges.len()).filter(aimed).map(verdict).min_by_key(|(v, _)| *v);
                let best = best.unwrap_or_else(|| verdict(0));
                idle += usize::from(
                    best.0 == Verdict::Eligible && self.part_in_use(&entry.info.id) == 0.0,
                );
                items.push(item(Some(backend), best));
            }
        }
        items.sort_by(|a, b| (&a.device, a.backend).cmp(&(&b.device, b.backend)));
        let mut summary = summarize(&items, idle, &profile.needs.backends);
        if let Some(limit) = self.fair_share.limit_reached(profile, &self.policy) {
            summary += &format!("; {limit}");
        }
        Explanation { summary, items }
    }

    fn verdict(
        &self,
        survey: Survey,
        waiting: Option<Kind>,
        judge: &Judge,
        eligible: &EligibleLanes,
        device: DeviceId,
        backend: Backend,
    ) -> (Verdict, String) {
        let case =
            survey.case(&self.devices.host(device).info, &self.devices[device].info, backend);
        let rating = match judge.judge(case) {
            Ok(rating) => rating,
            Err(refusal) if refusal.is_for_now() => return (Verdict::NotNow, refusal.to_string()),
            Err(refusal) => return (Verdict::Never, refusal.to_string()),
        };
        if let Some(reason) = self.out_of_service(device) {
            return (Verdict::NotNow, reason);
        }
        let is_passed_over = !eligible.allows(&self.devices, device, backend);
        if let Some(shun) = judge.demand.shunned.get(&*case.node.name).filter(|_| is_passed_over) {
            let reason = format!(
                "tasks failed on this node through {}, so other nodes are tried first",
                shun.cause
            );
            return (Verdict::NotNow, reason);
        }
        if let Some(rule) = rating.avoid.filter(|_| is_passed_over) {
            let reason =
                format!("avoided by rule \"{}\" while another lane could run it", rule.name);
            return (Verdict::NotNow, reason);
        }
        let estimate = |kind| self.times.estimate(kind, self.devices.class(device), backend);
        if waiting.is_some_and(|kind| self.would_outlast(device, &estimate(kind))) {
            return (Verdict::NotNow, "a task would run past its agent's time limit".to_owned());
        }
        let mut state = match self.part_in_use(&case.device.id) {
            0.0 => "idle".to_owned(),
            part if part < 0.995 => format!("{:.0}% of it is held", 100.0 * part),
            _ => "busy".to_owned(),
        };
        if self
            .reservations
            .claims_on(self.devices[device].node)
            .any(|claim| claim.devices.contains(&device))
        {
            state += "; reserved for a task that waits";
        }
        let notes: Vec<_> = std::iter::once(state).chain(remarks(&rating)).collect();
        (Verdict::Eligible, notes.join("; "))
    }

    fn out_of_service(&self, device: DeviceId) -> Option<String> {
        let (info, host) = (&self.devices[device].info, self.devices.host(device));
        let why = info.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        match info.condition {
            Condition::Unhealthy => Some(format!("the device is unhealthy{why}")),
            Condition::Unavailable => Some(format!("the device is unavailable{why}")),
            _ if self.devices.is_drained(device) => Some("the device is drained".to_owned()),
            _ if host.leaving => Some("its agent is stopping".to_owned()),
            _ if host.connection.is_none() => Some("its agent is out of reach".to_owned()),
            Condition::Ready => None,
        }
    }
}

fn remarks(rating: &Rating) -> impl Iterator<Item = String> {
    let avoid = (rating.avoid)
        .map(|rule| format!("avoided by rule \"{}\", but no other lane could run it", rule.name));
    let overflow = (rating.overflow)
        .map(|rule| format!("only while the other lanes are busy, by rule \"{}\"", rule.name));
    let weights = (rating.preferred_by.iter())
        .map(|rule| format!("weight {:+} by rule \"{}\"", rule.weight, rule.name));
    let own =
        (rating.preference != 0.0).then(|| format!("the job's prefer is {}", rating.preference));
    avoid.into_iter().chain(overflow).chain(weights).chain(own)
}

fn summarize(items: &[LaneVerdict], idle: usize, backends: &[Backend]) -> String {
    let reasons = |items, verdict| reasons(items, verdict, backends);
    let count = |verdict| items.iter().filter(|item| item.verdict == verdict).count();
    let eligible = count(Verdict::Eligible);
    let share = format!("eligible on {eligible} of {} lanes", items.len());
    match (items.len(), eligible, count(Verdict::NotNow)) {
        (0, ..) => "no device is online; start `kernq agent` on a machine that has one".to_owned(),
        (_, 0, 0) => format!("no device can run it: {}", reasons(items, Verdict::Never)),
        (_, 0, _) => format!("no device can run it now: {}", reasons(items, Verdict::NotNow)),
        _ if idle == 0 => format!("{share}, all busy"),
        _ => format!("{share}, {idle} idle"),
    }
}

/// The most common reasons for a verdict.
fn reasons(items: &[LaneVerdict], verdict: Verdict, backends: &[Backend]) -> String {
    let mut all: Vec<_> = items.iter().filter(|item| item.verdict == verdict).collect();
    // That the job has no program for a backend is news only if nothing else is wrong.
    let has_program = |item: &&LaneVerdict| item.backend.is_none_or(|b| backends.contains(&b));
    if all.iter().any(has_program) {
        all.retain(has_program);
    }
    all.sort_by_key(|item| &item.reason);
    let mut groups: Vec<_> = all.chunk_by(|a, b| a.reason == b.reason).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let describe = |group: &&[&LaneVerdict]| match group {
        [one] => format!("{} ({})", one.reason, one.device),
        _ => format!("{} ({} lanes)", group[0].reason, group.len()),
    };
    let mut named: Vec<_> = groups.iter().take(REASONS_IN_SUMMARY).map(describe).collect();
    if groups.len() > REASONS_IN_SUMMARY {
        named.push("and more that `kernq explain` lists".to_owned());
    }
    named.join("; ")
}
