//! Nodes as they join, leave, and are drained and forgotten.

use std::sync::Arc;
use std::time::Duration;

use kernq_core::{Holdings, Now};
use kernq_jobs::digest::Digest;
use kernq_jobs::link::{self, Hello, Order};
use kernq_store::{Commit, NodeRecord};
use tokio::sync::mpsc;

use super::events::Event;
use super::jobs::Arrival;
use super::logs::LiveLogs;
use super::{Cluster, State};

pub(super) struct KnownNode {
    pub record: NodeRecord,
    pub link: Option<Link>,
}

/// The cluster's end of an agent's connection. Dropping it closes that.
pub(super) struct Link {
    /// The id of the token that opened it.
    pub token: u64,
    pub version: u32,
    pub logs: LiveLogs,
    /// Unbounded, but the core hands out only so much ahead, and a stalled link is closed.
    orders: mpsc::UnboundedSender<Order>,
}

impl Link {
    pub fn send(&self, order: Order) {
        // If the connection has just ended, its session is about to say so.
        let _ = self.orders.send(order);
    }
}

/// The connection's end. The node goes offline when this is dropped.
pub struct Session {
    pub(super) cluster: Arc<Cluster>,
    pub(super) node: Arc<str>,
    /// For how long the agent had said nothing when the connection ended.
    pub silence: Duration,
    orders: mpsc::WeakUnboundedSender<Order>,
}

impl Session {
    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn send(&self, order: Order) {
        if let Some(orders) = self.orders.upgrade() {
            let _ = orders.send(order);
        }
    }

    /// False once a later connection of the same agent has replaced this one.
    pub(super) fn is_current(&self, state: &State) -> bool {
        let link = state.nodes.get(&self.node).and_then(|node| node.link.as_ref());
        link.zip(self.orders.upgrade()).is_some_and(|(link, ours)| link.orders.same_channel(&ours))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.cluster.change(|state, now| {
            // At the end of a term it is the scheduler that leaves, not the node.
            if !self.is_current(state) || self.cluster.stop.is_cancelled() {
                return;
            }
            state.core.on_disconnected(&self.node, self.silence, now);
            if let Some(node) = state.nodes.get_mut(&self.node) {
                for (job, task, log) in node.link.take().iter().flat_map(|link| link.logs.all()) {
                    if let Some(live) = state.jobs.get(&job) {
                        live.histories.save_log(&self.cluster.store, job, task, log);
                    }
                }
                node.record.online = false;
                node.record.since = now.wall;
                drop(self.cluster.save_node(&node.record));
            }
        });
    }
}

impl Cluster {
    /// Lets an agent in, or says why not. Its first order is its `Welcome`.
    pub fn connect(
        self: &Arc<Self>,
        hello: Hello,
        token: u64,
    ) -> Result<(Session, mpsc::UnboundedReceiver<Order>), String> {
        let name: Arc<str> = hello.node.name.as_str().into();
        let (orders, receiver) = mpsc::unbounded_channel();
        let weak = orders.downgrade();
        let link = Link { token, version: hello.version, logs: LiveLogs::default(), orders };
        link.send(Order::Welcome {
            version: hello.version.min(link::VERSION),
            store: self.store.id().into(),
            epoch: self.store.epoch(),
        });
        self.change(|state, now| self.register_node(state, &name, hello, link, now))?;
        self.has_fleet.send_replace(true);
        let (cluster, silence) = (self.clone(), Duration::ZERO);
        Ok((Session { cluster, node: name, silence, orders: weak }, receiver))
    }

    fn register_node(
        &self,
        state: &mut State,
        name: &Arc<str>,
        hello: Hello,
        link: Link,
        now: Now,
    ) -> Result<(), String> {
        let secret = Digest::of(hello.secret.as_bytes());
        let known = state.nodes.get(name);
        if known.is_some_and(|known| known.link.is_some()) {
            if known.is_some_and(|known| known.record.secret != secret) {
                return Err(format!(
                    "a node named `{name}` is online: give this one another --name"
                ));
            }
            state.core.on_disconnected(name, Duration::ZERO, now);
        }
        let record = NodeRecord {
            node: hello.node.clone(),
            secret,
            inventory: hello.inventory.clone(),
            drained: known.is_some_and(|known| known.record.drained),
            drained_devices: known.map(|k| k.record.drained_devices.clone()).unwrap_or_default(),
            online: true,
            since: now.wall,
        };
        drop(self.save_node(&record));

        let holdings = (hello.store.as_deref() == Some(self.store.id()))
            .then_some(Holdings { work: hello.held, running: hello.running });
        // Assignments aren't stored, so for a job of an earlier term the agent's word must do.
        for work in holdings.iter().flat_map(|holdings| &holdings.work) {
            if let Some(live) = state.live(work.job).filter(|job| job.arrival == Arrival::Restored)
            {
                live.agent_tokens.insert(link.token);
            }
        }
        state.nodes.insert(name.clone(), KnownNode { record, link: Some(link) });
        state.core.on_connected(hello.node, hello.inventory.devices, holdings, now);
        if let Some(left) = hello.time_left {
            state.core.on_time_limit(name, left, now);
        }
        Ok(())
    }

    /// The names of the nodes with this label, online or not.
    pub fn nodes_labelled(&self, key: &str, value: &str) -> Vec<Arc<str>> {
        let has_it =
            |node: &KnownNode| node.record.node.labels.get(key).is_some_and(|v| v == value);
        let state = self.state.lock();
        state.nodes.iter().filter(|(_, node)| has_it(node)).map(|(name, _)| name.clone()).collect()
    }

    /// Drains or resumes a node, or one device of it. `None` if there is no such thing.
    ///
    /// The change holds from now on, and across a restart once the commit has succeeded.
    pub fn drain(&self, name: &str, device: Option<&str>, drained: bool) -> Option<Commit<()>> {
        self.change(|state, now| {
            let record = &mut state.nodes.get_mut(name)?.record;
            let id = match device {
                Some(device) => Some(device_id(record, device)?),
                None => None,
            };
            state.core.on_drain(name, id.as_deref(), drained, now);
            match id {
                Some(id) if drained => _ = record.drained_devices.insert(id),
                Some(id) => _ = record.drained_devices.remove(&id),
                None => record.drained = drained,
            }
            Some(self.save_node(record))
        })
    }

    pub fn empty_drained(&self, name: &str) {
        self.change(|state, _| state.core.empty_drained(name));
    }

    /// Forgets a node. `None` unless it is known and offline.
    pub fn forget(&self, name: &str) -> Option<Commit<()>> {
        self.change(|state, now| {
            state.nodes.get(name).filter(|node| node.link.is_none())?;
            let (name, node) = state.nodes.remove_entry(name)?;
            state.core.on_forgotten(&name, now);
            for device in node.record.inventory.devices {
                state.timeline.forget(&device.id);
            }
            let commit = self.store.forget_node(&name);
            self.events.publish(Event::Node(name));
            Some(commit)
        })
    }

    pub(super) fn save_node(&self, record: &NodeRecord) -> Commit<()> {
        self.events.publish(Event::Node(record.node.name.as_str().into()));
        self.store.save_node(record)
    }
}

/// The id of a device that is named in full, or by what follows its node's name.
fn device_id(record: &NodeRecord, named: &str) -> Option<String> {
    let in_full = format!("{}/{named}", record.node.name);
    let present = record.inventory.devices.iter().map(|device| &device.id);
    present.chain(&record.drained_devices).find(|id| **id == named || **id == in_full).cloned()
}
