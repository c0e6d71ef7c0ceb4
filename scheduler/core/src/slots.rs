//! Slots: queues that hold a part of a node, and come and go with their work.
//!
//! To the rest of the core a slot is a device like any other, so results, recalls and losses need no
//! second way. It is in no class, and so is never offered more work.

use kernq_jobs::device::{Lane, Slot};
use kernq_jobs::resources::{Request, WHOLE};

use crate::device::{Claim, FleetDevice};
use crate::fleet::Devices;
use crate::ids::{DeviceId, NodeId};

impl Devices {
    /// The whole devices behind a slot, or the device itself.
    pub(super) fn behind(&self, device: DeviceId) -> impl Iterator<Item = DeviceId> {
        let claimed = self[device].slot.iter().flat_map(|(_, claim)| claim.devices.iter().copied());
        claimed.chain(self[device].slot.is_none().then_some(device))
    }

    /// A whole device, and the slots that hold some of it.
    pub(super) fn queues_on(&self, device: DeviceId) -> impl Iterator<Item = DeviceId> {
        let slots = self.host(device).slots.iter().copied();
        [device]
            .into_iter()
            .chain(slots.filter(move |&slot| self.behind(slot).any(|it| it == device)))
    }

    /// Slots first, since they refer to the devices.
    pub(super) fn queues_of(&self, node: NodeId) -> Vec<DeviceId> {
        [&self.nodes[node].slots[..], &self.nodes[node].devices].concat()
    }

    pub(super) fn claim(&self, devices: Vec<DeviceId>, request: &Request) -> Claim {
        let (first, host) = (&self[devices[0]].info, self.host(devices[0]));
        let device_memory = request.memory_on(first).unwrap_or(0);
        let memory = request.memory.unwrap_or(0);
        let (cores, disk) =
            (request.cores_beside(first, host.info.cpus), request.disk.unwrap_or(0));
        let (share, device_memory) =
            if first.host_cpu { (0, 0) } else { (request.share, device_memory) };
        Claim {
            devices,
            share,
            device_memory,
            cores,
            memory,
            disk,
            is_cores_alone: request.devices == 0,
        }
    }

    /// What a queue holds while it has work.
    pub(super) fn claim_of(&self, device: DeviceId) -> Claim {
        match &self[device].slot {
            Some((_, claim)) => claim.clone(),
            None => self.claim(vec![device], &Request::default()),
        }
    }

    /// The lowest number is used again, which keeps the agent's threads few.
    pub(super) fn open_slot(&mut self, claim: Claim) -> DeviceId {
        let (first, rest) = (&self[claim.devices[0]].info.id, &claim.devices[1..]);
        let mut slot = Slot {
            number: 0,
            more_devices: rest.iter().map(|&it| self[it].info.id.clone()).collect(),
        };
        while self.find(&Slot::queue(Some(&slot), first)).is_some() {
            slot.number += 1;
        }
        self.add_slot(slot, claim)
    }

    /// The queue of a lane that an agent has brought back, unless one of its devices has gone.
    pub(super) fn adopt_queue(
        &mut self,
        node: &str,
        lane: &Lane,
        request: &Request,
    ) -> Option<DeviceId> {
        let Some(slot) = &lane.slot else { return self.find_on(node, lane) };
        let devices = lane.devices().map(|id| self.find_on(node, &Lane::whole(id, lane.backend)));
        let claim = self.claim(devices.collect::<Option<_>>()?, request);
        let Some(known) = self.find_on(node, lane) else {
            return Some(self.add_slot(slot.clone(), claim));
        };
        // What runs there comes after the results of what ran before.
        self[known].slot = Some((slot.clone(), claim));
        self.mark_shared(self[known].node);
        Some(known)
    }

    fn add_slot(&mut self, slot: Slot, claim: Claim) -> DeviceId {
        let FleetDevice { info, node, class, .. } = &self[claim.devices[0]];
        let (node, mut entry) = (*node, FleetDevice::new(info.clone(), *node, *class));
        entry.price = self.part_held(&claim) * claim.devices.len() as f64;
        entry.slot = Some((slot, claim));
        let name = entry.queue().into_owned();
        let id = self.entries.insert(entry);
        self.device_ids.insert(name, id);
        self.slots.insert(id);
        self.nodes[node].slots.push(id);
        self.mark_shared(node);
        id
    }

    /// Of each of its devices, from 0 to 1.
    pub(super) fn part_held(&self, claim: &Claim) -> f64 {
        match self[claim.devices[0]].info.host_cpu {
            true => claim.cores as f64 / self.host(claim.devices[0]).cores() as f64,
            false => claim.share as f64 / WHOLE as f64,
        }
    }

    pub(super) fn close_empty_slots(&mut self) {
        let empty = self.slots.iter().copied().filter(|&slot| self[slot].assignments.is_empty());
        Vec::from_iter(empty).into_iter().for_each(|slot| self.remove(slot));
    }

    pub(super) fn mark_shared(&mut self, node: NodeId) {
        for device in self.nodes[node].devices.clone() {
            let mut claims =
                self.nodes[node].slots.iter().filter_map(|&slot| self[slot].slot.as_ref());
            self[device].is_shared = claims.any(|(_, claim)| {
                claim.devices.contains(&device) || (self[device].info.host_cpu && claim.cores > 0)
            });
            self.relist(device);
        }
    }
}
