//! Jobs, nodes and devices as the API shows them: what is stored, with what the core knows.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;
use kernq_core::{Core, Profile};
use kernq_jobs::api::{
    DeviceState, DeviceStatus, Explanation, JobState, JobStatus, NodeState, NodeStatus,
    RunningTask, Span,
};
use kernq_jobs::device::Device;
use kernq_jobs::task::JobId;
use kernq_store::JobRecord;

use super::nodes::KnownNode;
use super::{Cluster, State};

const NODES_NAMED: usize = 3;

impl Cluster {
    /// Leaves `waiting` empty where only [`Self::explain`] can tell, which looks at every lane.
    pub fn status(&self, record: &JobRecord) -> JobStatus {
        let about = record.about.clone();
        let mut status = JobStatus {
            id: record.id,
            name: about.name,
            user: about.user,
            queue: about.queue,
            priority: about.priority,
            labels: about.labels,
            outputs: about.outputs,
            state: record.state,
            held: about.is_held,
            first: about.goes_first,
            position: None,
            tasks: record.tasks,
            error: record.error.clone(),
            warnings: about.warnings,
            waiting: None,
            seconds_left: None,
            devices: Vec::new(),
            submitted_at: record.submitted_at,
            started_at: record.started_at,
            finished_at: record.finished_at,
            elapsed_seconds: record.elapsed(Timestamp::now()).map(|time| time.as_secs_f64()),
        };
        if record.state.has_ended() {
            return status;
        }
        let state = &mut *self.state.lock();
        status.waiting = self.awaited(state, record.id);
        if let Some(progress) = state.core.progress(record.id, self.now()) {
            status.tasks.running = status.tasks.pending.min(progress.running.len() as u64);
            status.tasks.pending -= status.tasks.running;
            status.seconds_left = progress.time_left.map(|left| left.as_secs_f64());
            status.devices =
                BTreeSet::from_iter(progress.running.into_iter().flat_map(|task| task.devices))
                    .into_iter()
                    .collect();
            if progress.started {
                status.state = JobState::Running;
            }
        }
        status
    }

    /// `None` for a job that has ended.
    pub fn explain(&self, id: JobId) -> Option<Explanation> {
        let state = &mut *self.state.lock();
        match self.awaited(state, id) {
            Some(summary) => Some(Explanation { summary, items: Vec::new() }),
            None => {
                Some(state.with_offline_nodes(
                    state.core.explain(id, self.now())?,
                    state.core.profile(id)?,
                ))
            }
        }
    }

    /// For a job that has not been submitted.
    pub fn explain_profile(&self, profile: &Profile) -> Explanation {
        let state = self.state.lock();
        state.with_offline_nodes(state.core.explain_profile(profile, self.now()), profile)
    }

    /// Why no node that is known could ever give a task what it asks for. A pool may bring any node.
    pub fn lacks_resources(&self, profile: &Profile) -> Option<String> {
        let state = self.state.lock();
        let nodes =
            state.nodes.values().map(|known| &known.record).filter(|_| self.pool_labels.is_empty());
        let lacks = nodes.map(|it| {
            let why = state.core.lacks_resources(profile, &it.node, &it.inventory.devices)?;
            Some(format!("{why} ({})", it.node.name))
        });
        let lacks = lacks.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
        Some(lacks[..lacks.len().min(NODES_NAMED)].join("; "))
    }

    fn awaited(&self, state: &State, id: JobId) -> Option<String> {
        let awaits = &state.jobs.get(&id).filter(|live| !live.awaits.is_empty())?.awaits;
        let unfinished = awaits.iter().filter(|id| self.store.active(**id).is_some());
        Some(match &unfinished.map(ToString::to_string).collect::<Vec<_>>()[..] {
            [] => "taking over the results of the jobs that it waited for".into(),
            [one] => format!("waiting for job {one}"),
            several => format!("waiting for jobs {}", several.join(", ")),
        })
    }

    pub fn node(&self, name: &str) -> Option<NodeStatus> {
        let state = self.state.lock();
        state.nodes.get(name).map(|node| node.status(&state.core))
    }

    /// The nodes whose names follow `after`.
    pub fn nodes(&self, after: Option<&str>, limit: usize) -> Vec<NodeStatus> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let state = self.state.lock();
        let nodes = state.nodes.range::<str, _>((from, Bound::Unbounded));
        nodes.take(limit).map(|(_, node)| node.status(&state.core)).collect()
    }

    /// Each key and value that a known node has, online or not, or that a pool's nodes will have.
    pub fn node_labels(&self) -> Vec<(String, String)> {
        let state = self.state.lock();
        let of_nodes = state.nodes.values().flat_map(|node| node.record.node.labels.clone());
        of_nodes.chain(self.pool_labels.iter().cloned()).collect()
    }

    /// The devices that follow the one with the id `after`, by node and then by id.
    pub fn devices(&self, after: Option<&str>, limit: usize) -> Vec<DeviceStatus> {
        let after = after.unwrap_or_default();
        let first = after.split_once('/').map_or(after, |(node, _)| node);
        let state = self.state.lock();
        let nodes = state.nodes.range::<str, _>((Bound::Included(first), Bound::Unbounded));
        nodes
            .flat_map(|(_, node)| node.record.inventory.devices.iter().map(move |d| (node, d)))
            .filter(|(_, device)| device.node != first || device.id.as_str() > after)
            .take(limit)
            .map(|(node, device)| {
                let running = state.core.running_on(&device.id);
                DeviceStatus {
                    device: device.clone(),
                    state: state.device_state(node, device),
                    drained: node.record.drained_devices.contains(&device.id),
                    held: state.core.part_in_use(&device.id),
                    running: running.map(|(job, task, backend)| RunningTask { job, task, backend }),
                }
            })
            .collect()
    }

    /// What ran where lately, with its user, after the span with this device and end.
    pub fn timeline(&self, after: (&str, Timestamp), limit: usize) -> Vec<(Span, Arc<str>)> {
        let state = self.state.lock();
        let entries = state.timeline.after(after, Timestamp::now()).take(limit);
        entries.map(|entry| (entry.span.clone(), entry.user.clone())).collect()
    }

    /// For how long finished tasks have held each device.
    pub fn busy_seconds(&self) -> Vec<(String, f64)> {
        self.state.lock().timeline.busy_seconds()
    }

    pub fn device_states(&self) -> Vec<DeviceState> {
        let state = &*self.state.lock();
        let nodes = state.nodes.values();
        nodes
            .flat_map(|node| {
                node.record.inventory.devices.iter().map(|d| state.device_state(node, d))
            })
            .collect()
    }
}

impl State {
    fn with_offline_nodes(&self, mut explanation: Explanation, profile: &Profile) -> Explanation {
        let offline =
            self.nodes.values().filter(|node| node.link.is_none()).map(|node| &node.record);
        let able =
            offline.filter(|it| self.core.could_use(profile, &it.node, &it.inventory.devices));
        let names = Vec::from_iter(able.take(NODES_NAMED).map(|it| it.node.name.as_str()));
        if !names.is_empty() {
            explanation.summary +=
                &format!("; it could run on {}, now offline", names.join(" or "));
        }
        explanation
    }

    fn device_state(&self, node: &KnownNode, device: &Device) -> DeviceState {
        let online = node.link.as_ref().and_then(|_| self.core.device_state(&device.id));
        online.unwrap_or(DeviceState::Offline)
    }
}

impl KnownNode {
    fn status(&self, core: &Core) -> NodeStatus {
        let record = &self.record;
        let devices = record.inventory.devices.iter().map(|device| device.id.clone());
        NodeStatus {
            node: record.node.clone(),
            drained: record.drained,
            state: match self.link {
                None => NodeState::Offline,
                Some(_) if record.drained => NodeState::Drained,
                Some(_) => NodeState::Online,
            },
            busy_devices: devices.clone().filter(|id| core.holds_work(id)).collect(),
            devices: devices.collect(),
            problems: record.inventory.problems.clone(),
            since: Some(record.since),
        }
    }
}
