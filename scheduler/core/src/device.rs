//! One device: the work that it holds, and whether it has room for more.

use std::borrow::Cow;
use std::collections::VecDeque;

use kernq_jobs::device::{Backend, Device, Slot};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet};

use super::times::{Estimate, Kind};
use crate::ids::{AccountId, ClassId, DeviceId, NodeId, PartId};

/// A device is given this many seconds of short tasks, and more once half are left.
pub(super) const HORIZON: f64 = 0.2;

/// Nothing is held behind a task of this many seconds. The round trip for the next one costs a
/// thousandth, and by then more is known about where it should go.
const LONG_TASK: f64 = 1.0;

/// Tasks that each need a build are held this far ahead, so that the agent can compile for them.
pub(super) const BUILDS_AHEAD: u64 = 16;

/// Bounds the work of walking a device's assignments when every job has one task.
const MAX_ASSIGNMENTS: usize = 256;

/// What one task holds of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Claim {
    /// The first is that of its lane.
    pub(super) devices: Vec<DeviceId>,
    /// Of each device, and of each one's memory. The host CPU is held through `cores` alone.
    pub(super) share: u64,
    pub(super) device_memory: u64,
    pub(super) cores: u64,
    pub(super) memory: u64,
    pub(super) disk: u64,
    /// It asked for no device.
    pub(super) is_cores_alone: bool,
}

/// A whole device, or a slot: what runs one task at a time. A slot lasts only while it holds work.
pub(super) struct FleetDevice {
    pub(super) slot: Option<(Slot, Claim)>,
    /// Some slot holds a part of this device.
    pub(super) is_shared: bool,
    /// What a second here counts as, in devices.
    pub(super) price: f64,
    /// Up to when its time has been counted as usage.
    pub(super) metered_at: f64,
    pub(super) info: Device,
    pub(super) node: NodeId,
    pub(super) class: ClassId,
    /// Healthy, not drained, and on a node that is not leaving.
    pub(super) in_service: bool,
    /// In running order.
    pub(super) assignments: VecDeque<Assignment>,
    /// When the first task of the first assignment started, as far as reports tell.
    pub(super) since: f64,
    /// The task that it was running when its agent last connected, and when that began.
    pub(super) adopted: Option<(JobId, TaskIndex, f64)>,
    /// Who is being charged for the device's time.
    pub(super) payer: Option<AccountId>,
    /// It turned work down a moment ago.
    pub(super) resting: bool,
    /// Its task is taking far longer than expected, so nothing should wait behind it.
    pub(super) stalled: bool,
    /// It takes nothing until it is idle, for the sake of a task that must run alone.
    pub(super) emptying: bool,
    /// How the device is listed in its class.
    pub(super) availability: Availability,
}

/// Tasks of one part that were handed to a device together, and have no result yet.
pub(super) struct Assignment {
    pub(super) part: PartId,
    pub(super) account: AccountId,
    pub(super) kind: Kind,
    pub(super) backend: Backend,
    pub(super) tasks: TaskSet,
    pub(super) estimate: Estimate,
    /// Seconds to compile and fetch inputs before the first task.
    pub(super) setup: f64,
    /// What the account has been charged in advance.
    pub(super) charged: f64,
    /// A `Recall` awaits its answer.
    pub(super) recalled: bool,
    /// A `Preempt` does.
    pub(super) stopping: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Availability {
    Idle,
    /// Busy, but about to run out of work.
    Low,
    Full,
}

/// The work that a device is expected to keep.
#[derive(Default)]
pub(super) struct Load {
    pub(super) tasks: u64,
    pub(super) seconds: f64,
    /// Reaches 1 when the device holds as many tasks as their estimates can be trusted for.
    trust_used: f64,
}

impl FleetDevice {
    pub(super) fn new(info: Device, node: NodeId, class: ClassId) -> Self {
        Self {
            slot: None,
            is_shared: false,
            price: 1.0,
            metered_at: 0.0,
            info,
            node,
            class,
            in_service: false,
            assignments: VecDeque::new(),
            since: 0.0,
            adopted: None,
            payer: None,
            resting: false,
            stalled: false,
            emptying: false,
            availability: Availability::Full,
        }
    }

    pub(super) fn queue(&self) -> Cow<'_, str> {
        Slot::queue(self.slot.as_ref().map(|(slot, _)| slot), &self.info.id)
    }

    pub(super) fn load(&self) -> Load {
        let mut load = Load::default();
        for (position, assignment) in self.assignments.iter().enumerate() {
            // Of recalled work, only the running task stays.
            let tasks =
                if assignment.recalled { u64::from(position == 0) } else { assignment.tasks.len() };
            load.tasks += tasks;
            load.seconds += tasks as f64 * assignment.estimate.pace;
            load.trust_used += tasks as f64 / assignment.estimate.trusted_tasks() as f64;
        }
        load
    }

    pub(super) fn measure_availability(&self) -> Availability {
        if !self.in_service || self.resting || self.emptying || self.is_shared {
            return Availability::Full;
        }
        let Some(last) = self.assignments.back() else { return Availability::Idle };
        let load = self.load();
        let low = load.seconds < HORIZON / 2.0
            || (load.tasks == 1 && load.seconds < LONG_TASK)
            || load.tasks <= last.estimate.width
            || (last.kind.many_builds && load.tasks <= BUILDS_AHEAD / 2);
        let safe =
            !self.stalled && load.trust_used <= 0.5 && self.assignments.len() < MAX_ASSIGNMENTS;
        if low && safe { Availability::Low } else { Availability::Full }
    }

    /// How many tasks of this kind fill the device up.
    pub(super) fn batch_size(&self, kind: Kind, estimate: &Estimate) -> u64 {
        Self::batch_size_after(&self.load(), kind, estimate)
    }

    pub(super) fn first_batch_size(kind: Kind, estimate: &Estimate) -> u64 {
        Self::batch_size_after(&Load::default(), kind, estimate)
    }

    fn batch_size_after(load: &Load, kind: Kind, estimate: &Estimate) -> u64 {
        let by_time = ((HORIZON - load.seconds) / estimate.pace) as u64;
        let by_builds = if kind.many_builds { BUILDS_AHEAD.saturating_sub(load.tasks) } else { 0 };
        let by_trust = ((1.0 - load.trust_used) * estimate.trusted_tasks() as f64) as u64;
        by_time
            .max(by_builds)
            .max((2 * estimate.width).saturating_sub(load.tasks))
            .min(by_trust)
            .max(1)
    }

    /// When a task began here, if it has.
    pub(super) fn began(&self, job: JobId, task: TaskIndex) -> Option<f64> {
        let adopted = self.adopted.filter(|it| (it.0, it.1) == (job, task)).map(|it| it.2);
        let is_first = |head: &Assignment| head.part.0 == job && head.tasks.min() == Some(task);
        adopted.or(self.assignments.front().is_some_and(is_first).then_some(self.since))
    }

    /// Whether the assignment at this position has tasks other than the one that is running.
    pub(super) fn has_waiting(&self, position: usize) -> bool {
        self.assignments
            .get(position)
            .is_some_and(|assignment| position > 0 || assignment.tasks.len() > 1)
    }
}
