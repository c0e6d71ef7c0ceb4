//! The lanes that a demand may use, worked out once and kept until the fleet, the hour or the
//! policy changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kernq_config::policy::Policy;
use kernq_jobs::device::{Backend, Device, Node};
use kernq_jobs::expr::placement;
use slab::Slab;

use super::fleet::{Change, Devices};
use super::verdict::{Case, Demand, Judge};
use super::{Core, local_time};
use crate::ids::{ClassId, DemandId, DeviceId, PartId};

/// Demands that no job has any more are kept, up to this many: the next job is often alike.
const MAX_UNUSED: usize = 256;

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EligibleLanes {
    /// Sorted, so those of one class are neighbours.
    pub(super) choices: Vec<Choice>,
    /// Some lane in service could run the tasks, now or later.
    pub(super) possible: bool,
}

/// Lanes that are alike in every way that matters to a demand.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Choice {
    pub(super) class: ClassId,
    pub(super) backend: Backend,
    pub(super) tier: Tier,
    /// Sorted. `None` stands for the whole class.
    pub(super) only: Option<Vec<DeviceId>>,
}

/// What rules and the job's `prefer` make of a lane. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tier {
    pub(super) overflow: bool,
    rank: usize,
}

impl Choice {
    pub(super) fn includes(&self, device: DeviceId) -> bool {
        self.only.as_ref().is_none_or(|only| only.binary_search(&device).is_ok())
    }

    pub(super) fn size(&self, devices: &Devices) -> usize {
        self.only.as_ref().map_or(devices.classes[self.class].members.len(), Vec::len)
    }

    pub(super) fn members<'a>(&'a self, devices: &'a Devices) -> impl Iterator<Item = DeviceId> {
        let all = self.only.is_none().then(|| &devices.classes[self.class].members);
        all.into_iter().flatten().chain(self.only.iter().flatten()).copied()
    }
}

impl EligibleLanes {
    pub(super) fn allows(&self, devices: &Devices, device: DeviceId, backend: Backend) -> bool {
        let entry = &devices[device];
        let covers =
            |c: &Choice| c.class == entry.class && c.backend == backend && c.includes(device);
        entry.in_service && self.choices.iter().any(covers)
    }

    /// Whether rules or the job's `prefer` set some of its lanes above others.
    pub(super) fn is_ranked(&self) -> bool {
        self.choices.windows(2).any(|pair| pair[0].tier != pair[1].tier)
    }
}

/// Everything outside a job that bears on the lanes that it may use.
#[derive(Clone, Copy)]
pub(super) struct Survey<'a> {
    pub(super) policy: &'a Policy,
    pub(super) now: placement::Now,
    pub(super) devices: &'a Devices,
}

/// A lane, or all like lanes of a class, that the job may use now.
struct Open {
    class: ClassId,
    device: Option<DeviceId>,
    backend: Backend,
    in_doubt: bool,
    avoided: bool,
    overflow: bool,
    rating: (f64, f64),
}

impl<'a> Survey<'a> {
    pub(super) fn case(self, node: &'a Node, device: &'a Device, backend: Backend) -> Case<'a> {
        Case { policy: self.policy, now: self.now, node, device, backend, fleet: self.devices }
    }

    pub(super) fn eligible(self, judge: &Judge) -> EligibleLanes {
        let (mut open, mut open_later) = (Vec::new(), false);
        for (class, device, node, facts) in self.subjects(judge) {
            for &backend in &facts.backends {
                match judge.judge(self.case(node, facts, backend)) {
                    Ok(rating) => open.push(Open {
                        class,
                        device,
                        backend,
                        in_doubt: judge.demand.shunned.contains_key(&*node.name),
                        avoided: rating.avoid.is_some(),
                        overflow: rating.overflow.is_some(),
                        rating: (rating.weight(), rating.preference),
                    }),
                    Err(refusal) => open_later |= refusal.is_for_now(),
                }
            }
        }
        let possible = open_later || !open.is_empty();
        if open.iter().any(|lane| !lane.in_doubt) {
            open.retain(|lane| !lane.in_doubt);
        }
        if open.iter().any(|lane| !lane.avoided) || (open_later && self.better_opens_later(judge)) {
            open.retain(|lane| !lane.avoided);
        }
        EligibleLanes { choices: self.group(&open), possible }
    }

    /// Whether a lane that is closed only for now is one that no rule says to avoid.
    fn better_opens_later(self, judge: &Judge) -> bool {
        self.subjects(judge).into_iter().any(|(_, _, node, facts)| {
            facts.backends.iter().any(|&backend| {
                let case = self.case(node, facts, backend);
                judge.judge(case).is_err_and(|refusal| refusal.is_for_now()) && !judge.avoids(case)
            })
        })
    }

    /// What must be judged: each class, or each device if the demand tells them apart.
    fn subjects(self, judge: &Judge) -> Vec<(ClassId, Option<DeviceId>, &'a Node, &'a Device)> {
        let devices = self.devices;
        let single = |device: DeviceId| {
            let entry = &devices[device];
            entry
                .in_service
                .then(|| (entry.class, Some(device), &devices.host(device).info, &entry.info))
        };
        if let Some(id) = judge.demand.target.as_ref().and_then(|target| target.device.as_ref()) {
            devices.find(id).and_then(single).into_iter().collect()
        } else if tells_devices_apart(judge, self.policy) {
            devices.iter().filter_map(|(device, _)| single(device)).collect()
        } else {
            let present = devices.classes.iter().enumerate().filter(|(_, c)| !c.members.is_empty());
            present.map(|(id, class)| (id, None, &class.node, &class.device)).collect()
        }
    }

    fn group(self, open: &[Open]) -> Vec<Choice> {
        // Ranks in place of ratings let jobs with different `prefer` values share their eligible lanes.
        let mut ratings: Vec<_> = open.iter().map(|lane| lane.rating).collect();
        ratings.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let mut groups = BTreeMap::<_, Vec<DeviceId>>::new();
        ratings.dedup();
        for lane in open {
            let rank = ratings.partition_point(|rating| *rating > lane.rating);
            let tier = Tier { overflow: lane.overflow, rank };
            groups.entry((lane.class, lane.backend, tier)).or_default().extend(lane.device);
        }
        let choice = |((class, backend, tier), listed): ((ClassId, _, _), Vec<_>)| {
            let whole = [0, self.devices.classes[class].members.len()].contains(&listed.len());
            Choice { class, backend, tier, only: (!whole).then_some(listed) }
        };
        groups.into_iter().map(choice).collect()
    }
}

fn tells_devices_apart(judge: &Judge, policy: &Policy) -> bool {
    !judge.demand.shunned.is_empty()
        || judge.demand.needs.request.devices > 1
        || judge.reads(policy, |reads| reads.identity)
}

/// The demands of all parts, each with its eligible lanes.
#[derive(Default)]
pub(super) struct Demands {
    entries: Slab<KnownDemand>,
    ids: BTreeMap<Demand, DemandId>,
    unused: BTreeSet<DemandId>,
    /// Those whose lanes depend on single devices, and those whose lanes depend on the time.
    particular: BTreeSet<DemandId>,
    timed: BTreeSet<DemandId>,
}

struct KnownDemand {
    judge: Judge,
    eligible: Arc<EligibleLanes>,
    parts: BTreeSet<PartId>,
}

impl Demands {
    pub(super) fn judge(&self, id: DemandId) -> &Judge {
        &self.entries[id].judge
    }

    pub(super) fn eligible(&self, id: DemandId) -> &Arc<EligibleLanes> {
        &self.entries[id].eligible
    }

    pub(super) fn read_the_time(&self) -> bool {
        !self.timed.is_empty()
    }

    pub(super) fn shunning(&self, node: &str) -> Vec<PartId> {
        let entries = self.particular.iter().map(|&id| &self.entries[id]);
        let shunning = entries.filter(|entry| entry.judge.demand.shunned.contains_key(node));
        shunning.flat_map(|entry| &entry.parts).copied().collect()
    }

    pub(super) fn join(&mut self, demand: Demand, part: PartId, survey: Survey) -> DemandId {
        let id = self.ids.get(&demand).copied().unwrap_or_else(|| self.add(demand, survey));
        self.entries[id].parts.insert(part);
        self.unused.remove(&id);
        id
    }

    fn add(&mut self, demand: Demand, survey: Survey) -> DemandId {
        let id = self.entries.vacant_key();
        self.ids.insert(demand.clone(), id);
        let judge = Judge::new(demand);
        let aimed = judge.demand.target.as_ref().is_some_and(|target| target.device.is_some());
        if aimed || tells_devices_apart(&judge, survey.policy) {
            self.particular.insert(id);
        }
        if judge.reads(survey.policy, |reads| reads.now) {
            self.timed.insert(id);
        }
        let eligible = Arc::new(survey.eligible(&judge));
        self.entries.insert(KnownDemand { judge, eligible, parts: BTreeSet::new() })
    }

    pub(super) fn leave(&mut self, id: DemandId, part: PartId) {
        let parts = &mut self.entries[id].parts;
        parts.remove(&part);
        if parts.is_empty() {
            if self.unused.len() >= MAX_UNUSED {
                self.drop_unused();
            }
            self.unused.insert(id);
        }
    }

    fn drop_unused(&mut self) {
        for id in std::mem::take(&mut self.unused) {
            self.ids.remove(&self.entries.remove(id).judge.demand);
            self.particular.remove(&id);
            self.timed.remove(&id);
        }
    }

    /// Works out anew the lanes that a change may affect, and gives the parts whose lanes changed.
    fn refresh(&mut self, change: Change, new_hour: bool, survey: Survey) -> Vec<PartId> {
        self.drop_unused();
        let mut stale = match change {
            Change::Classes => self.ids.values().copied().collect(),
            Change::Members => self.particular.clone(),
            Change::None => BTreeSet::new(),
        };
        if new_hour {
            stale.extend(&self.timed);
        }
        let mut moved = Vec::new();
        for id in stale {
            let entry = &mut self.entries[id];
            let eligible = survey.eligible(&entry.judge);
            if eligible != *entry.eligible {
                entry.eligible = Arc::new(eligible);
                moved.extend(&entry.parts);
            }
        }
        moved
    }
}

impl Core {
    pub(super) fn refresh_eligibility(&mut self) {
        let now = local_time(&self.policy, &self.options, self.clock);
        let new_hour = std::mem::replace(&mut self.local_time, now) != now;
        let change = self.devices.take_change();
        if change == Change::None && !new_hour {
            return;
        }
        let survey = Survey { policy: &self.policy, now, devices: &self.devices };
        for part in self.demands.refresh(change, new_hour, survey) {
            self.file(part);
        }
        self.assignments_in_doubt = true;
    }

    pub(super) fn join_demand(&mut self, demand: Demand, part: PartId) -> DemandId {
        let survey = Survey { policy: &self.policy, now: self.local_time, devices: &self.devices };
        self.demands.join(demand, part, survey)
    }
}
