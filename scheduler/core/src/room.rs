//! What fits on a node, beside what it holds now or will hold later.

use std::collections::BTreeMap;

use kernq_jobs::device::Device;
use kernq_jobs::job::NO_TIMEOUT;
use kernq_jobs::resources::{Request, WHOLE};

use crate::Core;
use crate::device::Claim;
use crate::fleet::Devices;
use crate::ids::{DeviceId, NodeId};

/// The sum of some claims on one node.
#[derive(Clone, Default)]
pub(super) struct Taken {
    /// The share and the memory of each device.
    devices: BTreeMap<DeviceId, (u64, u64)>,
    cores: u64,
    memory: u64,
    disk: u64,
}

/// A queue that has work.
pub(super) struct Occupant {
    pub(super) queue: DeviceId,
    pub(super) claim: Claim,
    pub(super) since: f64,
    /// By learned times, or else by its limit.
    pub(super) ends_at: f64,
    /// It is past its learned time, so it may also end at any moment.
    pub(super) is_overdue: bool,
}

impl<'a> FromIterator<&'a Claim> for Taken {
    fn from_iter<I: IntoIterator<Item = &'a Claim>>(claims: I) -> Self {
        let mut taken = Self::default();
        for claim in claims {
            for &device in &claim.devices {
                let (share, memory) = taken.devices.entry(device).or_default();
                (*share, *memory) = (*share + claim.share, *memory + claim.device_memory);
            }
            taken.cores += claim.cores;
            taken.memory += claim.memory;
            taken.disk += claim.disk;
        }
        taken
    }
}

impl Taken {
    pub(super) fn share_of(&self, device: DeviceId) -> u64 {
        self.devices.get(&device).map_or(0, |&(share, _)| share)
    }

    pub(super) fn has_room_for(&self, claim: &Claim, fleet: &Devices) -> bool {
        let fits =
            |asked: u64, taken: u64, all: u64| asked == 0 || taken.saturating_add(asked) <= all;
        let on_device = |device: &DeviceId| {
            let (share, memory) = self.devices.get(device).copied().unwrap_or_default();
            fits(claim.share, share, WHOLE)
                && fits(claim.device_memory, memory, fleet[*device].info.memory.unwrap_or(u64::MAX))
        };
        let host = fleet.host(claim.devices[0]);
        claim.devices.iter().all(on_device)
            && fits(claim.cores, self.cores, host.cores())
            && fits(claim.memory, self.memory, host.info.memory)
            && fits(claim.disk, self.disk, host.info.disk)
    }

    /// The best claim among these like devices that `is_open` too: the fullest device that will do,
    /// or the best connected set.
    pub(super) fn best_claim(
        &self,
        among: &[DeviceId],
        request: &Request,
        fleet: &Devices,
        is_open: impl Fn(&Claim) -> bool,
    ) -> Option<Claim> {
        let alone = among.iter().map(|&device| fleet.claim(vec![device], request));
        let fitting = alone.filter(|claim| self.has_room_for(claim, fleet) && is_open(claim));
        if request.devices <= 1 {
            return fitting.min_by_key(|claim| WHOLE - self.share_of(claim.devices[0]).min(WHOLE));
        }
        let free = Vec::from_iter(fitting.map(|claim| claim.devices[0]));
        let sets =
            free.iter().filter_map(|&seed| grow_set(seed, &free, request.devices as usize, fleet));
        let (_, devices) = sets.min_by_key(|(closeness, _)| std::cmp::Reverse(*closeness))?;
        Some(fleet.claim(devices, request))
    }
}

/// Adds the closest device until there are `count`. Gives them with the sum of their closenesses.
fn grow_set(
    seed: DeviceId,
    free: &[DeviceId],
    count: usize,
    fleet: &Devices,
) -> Option<(usize, Vec<DeviceId>)> {
    let (mut total, mut set) = (0, vec![seed]);
    while set.len() < count {
        let to_set = |other: DeviceId| {
            set.iter().map(|&it| closeness(&fleet[it].info, &fleet[other].info)).sum::<usize>()
        };
        let next = free
            .iter()
            .rev()
            .copied()
            .filter(|it| !set.contains(it))
            .max_by_key(|&it| to_set(it))?;
        total += to_set(next);
        set.push(next);
    }
    set.sort_by_key(|&device| &fleet[device].info.id);
    Some((total, set))
}

/// An NVLink, direct or through a switch, counts for more than any number of common bridges.
fn closeness(a: &Device, b: &Device) -> usize {
    let is_direct = a.nvlinks.iter().any(|end| b.pci.as_ref() == Some(end));
    let shares_a_switch = a.nvlinks.iter().any(|end| b.nvlinks.contains(end));
    let bridges = a.bridges.iter().zip(&b.bridges).take_while(|(a, b)| a == b);
    1000 * usize::from(is_direct) + 100 * usize::from(shares_a_switch) + bridges.count()
}

impl Core {
    pub(super) fn occupants(&self, node: NodeId) -> Vec<Occupant> {
        let busy = self
            .devices
            .queues_of(node)
            .into_iter()
            .filter(|&it| !self.devices[it].assignments.is_empty());
        let occupant = |queue| {
            let entry = &self.devices[queue];
            let since = entry.adopted.map_or(entry.since, |(.., began)| began.min(entry.since));
            Occupant {
                queue,
                claim: self.devices.claim_of(queue),
                since,
                ends_at: self.expected_end(queue, since),
                is_overdue: self.is_overdue(queue),
            }
        };
        busy.map(occupant).collect()
    }

    fn is_overdue(&self, queue: DeviceId) -> bool {
        let entry = &self.devices[queue];
        entry.assignments.front().is_some_and(|head| {
            let estimate = self.times.estimate(head.kind, self.devices.class(queue), head.backend);
            estimate.grounded && self.now() - entry.since > head.setup + estimate.pace
        })
    }

    fn expected_end(&self, queue: DeviceId, since: f64) -> f64 {
        let (entry, class) = (&self.devices[queue], self.devices.class(queue));
        let limit = |job| self.jobs[&job].profile.traits.timeout.min(NO_TIMEOUT).as_secs_f64();
        let by_limits = since
            + entry
                .assignments
                .iter()
                .map(|it| limit(it.part.0) * it.tasks.len() as f64)
                .sum::<f64>();
        let is_timed = entry
            .assignments
            .iter()
            .all(|it| self.times.estimate(it.kind, class, it.backend).grounded);
        if is_timed { by_limits.min(self.now() + self.busy_for(queue)) } else { by_limits }
            .max(self.now())
    }
}
