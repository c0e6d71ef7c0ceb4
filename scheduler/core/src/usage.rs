//! Counts the time for which tasks hold devices and cores, however they end.

use std::collections::BTreeMap;

use kernq_jobs::resources::WHOLE;

use crate::ids::{AccountId, ClassId, DeviceId};
use crate::{Core, Now};

#[derive(Default)]
pub(super) struct Meter(BTreeMap<(AccountId, ClassId), Held>);

/// What one user's tasks in one queue have held of one model.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub user: String,
    pub queue: String,
    pub model: String,
    pub device_seconds: f64,
    pub cpu_seconds: f64,
    pub tasks: u64,
}

impl Core {
    /// All since the last call, that of the running tasks included.
    pub fn take_usage(&mut self, now: Now) -> Vec<Held> {
        self.clock = now;
        self.devices.ids().into_iter().for_each(|device| self.settle_usage(device));
        let name = |((account, class), held): ((AccountId, ClassId), Held)| {
            let (user, queue) = self.fair_share.names(account);
            let model = self.devices.classes[class].device.model.clone();
            Held { user: user.into(), queue: queue.into(), model, ..held }
        };
        std::mem::take(&mut self.usage.0).into_iter().map(name).collect()
    }

    /// Counts the device's time so far for whoever is paying for it.
    pub(super) fn settle_usage(&mut self, device: DeviceId) {
        let now = self.now();
        let seconds = now - std::mem::replace(&mut self.devices[device].metered_at, now);
        let entry = &self.devices[device];
        let Some(account) = entry.payer else { return };
        let (price, cores) = match &entry.slot {
            Some((_, claim)) => (if claim.is_cores_alone { 0.0 } else { entry.price }, claim.cores),
            None => (1.0, if entry.info.host_cpu { self.devices.host(device).cores() } else { 0 }),
        };
        let held = self.usage.0.entry((account, entry.class)).or_default();
        held.device_seconds += seconds * price;
        held.cpu_seconds += seconds * cores as f64 / WHOLE as f64;
    }

    pub(super) fn count_tasks(&mut self, account: AccountId, device: DeviceId, tasks: u64) {
        self.usage.0.entry((account, self.devices[device].class)).or_default().tasks += tasks;
    }
}
