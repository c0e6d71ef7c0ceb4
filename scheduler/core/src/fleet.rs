//! The connected nodes and their devices, indexed so that finding one with room is quick.
//!
//! Devices that differ only in their names form a class. Rules and run times are looked at once
//! for each class, which is what keeps a thousand like nodes as cheap as one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::device::{Condition, Device, Lane, Node};
use kernq_jobs::resources::WHOLE;
use lru::LruCache;
use slab::Slab;

use super::device::{Availability, FleetDevice};
use crate::class::Class;
use crate::ids::{ClassId, DeviceId, NodeId};

/// A node is taken to keep this many recent builds and inputs.
const CACHED_ITEMS: usize = 512;

#[derive(Default)]
pub(super) struct Devices {
    pub(super) nodes: Slab<Host>,
    pub(super) classes: Vec<Class>,
    pub(super) entries: Slab<FleetDevice>,
    node_ids: BTreeMap<Arc<str>, NodeId>,
    /// By the names of their queues.
    pub(super) device_ids: HashMap<String, DeviceId>,
    pub(super) slots: BTreeSet<DeviceId>,
    /// By node, then by device or `None` for all of it. They outlast connections.
    drains: BTreeMap<String, BTreeSet<Option<String>>>,
    connections: u64,
    with_room: usize,
    change: Change,
}

/// How far the devices in service have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    #[default]
    None,
    /// Some came or went, but the same classes are present.
    Members,
    Classes,
}

pub(super) struct Host {
    pub(super) name: Arc<str>,
    pub(super) info: Node,
    /// Numbers the connections of all nodes. `None` while the agent is away.
    pub(super) connection: Option<u64>,
    pub(super) last_connection: u64,
    /// When an agent that is away was last heard, in seconds.
    pub(super) heard_at: f64,
    pub(super) leaving: bool,
    /// When its time limit makes it leave.
    pub(super) leaves_at: Option<Duration>,
    pub(super) devices: Vec<DeviceId>,
    pub(super) slots: Vec<DeviceId>,
    /// How many of its devices hold work.
    pub(super) busy: u32,
    pub(super) cache: Cache,
}

impl Host {
    pub(super) fn cores(&self) -> u64 {
        u64::from(self.info.cpus.max(1)) * WHOLE
    }
}

/// A guess at which builds and inputs a node has, from what it was given lately.
pub(super) struct Cache(LruCache<u64, ()>);

impl Default for Cache {
    fn default() -> Self {
        Self(LruCache::unbounded())
    }
}

impl Cache {
    pub(super) fn has(&self, item: u64) -> bool {
        self.0.contains(&item)
    }

    pub(super) fn add(&mut self, item: u64) {
        self.0.put(item, ());
        if self.0.len() > CACHED_ITEMS {
            self.0.pop_lru();
        }
    }
}

impl Devices {
    pub(super) fn ids(&self) -> Vec<DeviceId> {
        self.entries.iter().map(|(id, _)| id).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (DeviceId, &FleetDevice)> {
        self.entries.iter()
    }

    pub(super) fn contains(&self, device: DeviceId) -> bool {
        self.entries.contains(device)
    }

    pub(super) fn find_node(&self, name: &str) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }

    pub(super) fn find(&self, id: &str) -> Option<DeviceId> {
        self.device_ids.get(id).copied()
    }

    /// An agent speaks only for its own devices.
    pub(super) fn find_on(&self, node: &str, lane: &Lane) -> Option<DeviceId> {
        self.find(&lane.queue()).filter(|&device| *self.host(device).name == *node)
    }

    /// How many devices of this model a node has that could serve. `None` if it is not connected.
    pub(super) fn count_alike(&self, node: &str, model: &str) -> Option<usize> {
        let devices =
            self.nodes[self.find_node(node)?].devices.iter().map(|&device| &self[device].info);
        Some(
            devices
                .filter(|it| it.model == model && it.condition != Condition::Unavailable)
                .count(),
        )
    }

    pub(super) fn host(&self, device: DeviceId) -> &Host {
        &self.nodes[self[device].node]
    }

    pub(super) fn class(&self, device: DeviceId) -> &Class {
        &self.classes[self[device].class]
    }

    pub(super) fn any_has_room(&self) -> bool {
        self.with_room > 0
    }

    pub(super) fn take_change(&mut self) -> Change {
        std::mem::take(&mut self.change)
    }

    pub(super) fn connect(&mut self, info: Node) -> NodeId {
        let id = self.find_node(&info.name).unwrap_or_else(|| self.add_node(&info.name));
        self.connections += 1;
        let host = &mut self.nodes[id];
        host.info = info;
        host.connection = Some(self.connections);
        host.last_connection = self.connections;
        host.leaving = false;
        host.leaves_at = None;
        id
    }

    fn add_node(&mut self, name: &str) -> NodeId {
        let name = Arc::<str>::from(name);
        let id = self.nodes.insert(Host {
            name: name.clone(),
            info: Node::default(),
            connection: None,
            last_connection: 0,
            heard_at: 0.0,
            leaving: false,
            leaves_at: None,
            devices: Vec::new(),
            slots: Vec::new(),
            busy: 0,
            cache: Cache::default(),
        });
        self.node_ids.insert(name, id);
        id
    }

    /// Its devices must have been removed.
    pub(super) fn remove_node(&mut self, node: NodeId) {
        let host = self.nodes.remove(node);
        self.node_ids.remove(&host.name);
    }

    /// Adds a device, or takes in new facts about it.
    pub(super) fn describe(&mut self, node: NodeId, info: Device) {
        let info = Device { usage: None, views: Vec::new(), ..info };
        let class = self.class_of(&info, node);
        let device = self.find(&info.id).unwrap_or_else(|| {
            let device = self.entries.insert(FleetDevice::new(info.clone(), node, class));
            self.device_ids.insert(info.id.clone(), device);
            self.nodes[node].devices.push(device);
            device
        });
        if self[device].node != node {
            return;
        }
        if self[device].class != class || self[device].info != info {
            self.set_service(device, false);
            self[device].info = info;
            self[device].class = class;
        }
        self.review_service(device);
    }

    /// It must hold nothing.
    pub(super) fn remove(&mut self, device: DeviceId) {
        self.set_service(device, false);
        let entry = self.entries.remove(device);
        self.device_ids.remove(&*entry.queue());
        self.nodes[entry.node].devices.retain(|&other| other != device);
        if self.slots.remove(&device) {
            self.nodes[entry.node].slots.retain(|&other| other != device);
            self.mark_shared(entry.node);
        }
    }

    fn class_of(&mut self, info: &Device, node: NodeId) -> ClassId {
        let device = Device {
            id: String::new(),
            node: String::new(),
            pci: None,
            uuid: None,
            bridges: Vec::new(),
            nvlinks: Vec::new(),
            reason: None,
            ..info.clone()
        };
        let node = Node { name: String::new(), ..self.nodes[node].info.clone() };
        let known = self.classes.iter().position(|c| c.node == node && c.device == device);
        known.unwrap_or_else(|| {
            let (members, idle, low) = Default::default();
            self.classes.push(Class { device, node, members, idle, low });
            self.classes.len() - 1
        })
    }

    /// A node and each of its devices are drained and resumed apart.
    pub(super) fn set_drained(&mut self, node: &str, device: Option<&str>, drained: bool) {
        let drains = self.drains.entry(node.to_owned()).or_default();
        match (device.map(str::to_owned), drained) {
            (what, true) => drop(drains.insert(what)),

            (device, false) => drop(drains.remove(&device)),
        }
        if drains.is_empty() {
            self.drains.remove(node);
        }
        if let Some(node) = self.find_node(node) {
            self.review_node(node);
        }
    }

    pub(super) fn forget_drains(&mut self, node: &str) {
        self.drains.remove(node);
    }

    pub(super) fn is_drained(&self, device: DeviceId) -> bool {
        let covers =
            |what: &Option<String>| what.as_ref().is_none_or(|id| *id == self[device].info.id);
        self.drains.get(&*self.host(device).name).is_some_and(|drains| drains.iter().any(covers))
    }

    /// To be called when a node's connection, drain or leaving has changed.
    pub(super) fn review_node(&mut self, node: NodeId) {
        for device in self.nodes[node].devices.clone() {
            self.review_service(device);
        }
    }

    fn review_service(&mut self, device: DeviceId) {
        let ready = self[device].info.condition == Condition::Ready;
        self.set_service(device, ready && !self.host(device).leaving && !self.is_drained(device));
    }

    fn set_service(&mut self, device: DeviceId, in_service: bool) {
        let entry = &mut self.entries[device];
        if entry.in_service != in_service {
            entry.in_service = in_service;
            let members = &mut self.classes[entry.class].members;
            let was_empty = members.is_empty();
            if in_service {
                members.insert(device)
            } else {
                members.remove(&device)
            };
            let whole_class = was_empty || members.is_empty();
            self.change =
                self.change.max(if whole_class { Change::Classes } else { Change::Members });
        }
        self.relist(device);
    }

    /// Lists the device by the room that it has now.
    pub(super) fn relist(&mut self, device: DeviceId) {
        let entry = &mut self.entries[device];
        let host = &self.nodes[entry.node];
        let room = if host.connection.is_some() {
            entry.measure_availability()
        } else {
            Availability::Full
        };
        let class = &mut self.classes[entry.class];
        match std::mem::replace(&mut entry.availability, room) {
            old if old == room => return,
            Availability::Idle => {
                self.with_room -= usize::from(class.idle.remove(&(host.busy, device)))
            }
            Availability::Low => self.with_room -= usize::from(class.low.remove(&device)),
            Availability::Full => {}
        }
        self.with_room += usize::from(match room {
            Availability::Idle => class.idle.insert((host.busy, device)),
            Availability::Low => class.low.insert(device),
            Availability::Full => false,
        });
    }

    /// Notes that one of the node's devices has started or stopped working.
    pub(super) fn count_busy(&mut self, node: NodeId, started: bool) {
        let host = &mut self.nodes[node];
        let before = host.busy;
        host.busy = if started { before + 1 } else { before - 1 };
        for &device in &host.devices {
            let idle = &mut self.classes[self.entries[device].class].idle;
            if idle.remove(&(before, device)) {
                idle.insert((host.busy, device));
            }
        }
    }
}

impl Index<DeviceId> for Devices {
    type Output = FleetDevice;

    fn index(&self, device: DeviceId) -> &FleetDevice {
        &self.entries[device]
    }
}

impl IndexMut<DeviceId> for Devices {
    fn index_mut(&mut self, device: DeviceId) -> &mut FleetDevice {
        &mut self.entries[device]
    }
}
