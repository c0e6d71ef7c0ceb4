//! Devices that differ only in their names. Rules and run times are looked at once for each class.

use std::collections::BTreeSet;

use kernq_jobs::device::{Device, DeviceKind, Node};

use crate::ids::DeviceId;

pub(super) struct Class {
    /// The facts that its members share.
    pub(super) device: Device,
    pub(super) node: Node,
    /// Those in service.
    pub(super) members: BTreeSet<DeviceId>,
    /// Ordered by how many devices of the same node are busy.
    pub(super) idle: BTreeSet<(u32, DeviceId)>,
    pub(super) low: BTreeSet<DeviceId>,
}

impl Class {
    /// The peak speed, with a modest guess where the driver gives none.
    pub(super) fn gflops(&self) -> f64 {
        let guess = if self.device.kind == DeviceKind::Cpu { 100.0 } else { 1000.0 };
        self.device.gflops.filter(|gflops| (1e-3..1e9).contains(gflops)).unwrap_or(guess)
    }
}
