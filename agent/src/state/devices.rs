//! Which devices there are, and which of them take work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use kernq_backends::drivers::locator::Locator;
use kernq_jobs::device::{Backend, Condition, Device, Lane};
use kernq_jobs::link::{Inventory, Report, Return};
use parking_lot::Condvar;
use tokio::sync::Notify;

use super::State;
use super::queue::{Queue, Work};

pub const OLDER_SCHEDULER: &str =
    "the scheduler is of an older release than this agent; upgrade kernq on the scheduler";

#[derive(Default)]
pub struct QueueState {
    pub queue: Queue,
    /// One for each backend that has a thread.
    wakers: BTreeMap<Backend, Arc<Condvar>>,
}

#[derive(Default)]
pub struct DeviceState {
    pub device: Arc<Device>,
    /// One for each backend that is usable now.
    locators: BTreeMap<Backend, Arc<Locator>>,
    /// Why the device failed its self-test.
    fault: Option<String>,
}

impl QueueState {
    /// Wakes the lane whose turn it is or, if all work is slowed, one that will watch the time.
    pub fn wake_next(&self) {
        if self.queue.active.is_none()
            && let Some(work) = self.queue.next(Instant::now()).or(self.queue.first())
            && let Some(waker) = self.wakers.get(&work.lane.backend)
        {
            waker.notify_one();
        }
    }

    pub fn wake_all(&self) {
        for waker in self.wakers.values() {
            waker.notify_one();
        }
    }
}

impl State {
    pub fn on_found(&mut self, found: Inventory, locators: BTreeMap<Lane, Locator>) {
        self.devices.values_mut().for_each(|entry| entry.locators.clear());
        for device in &found.devices {
            self.devices.entry(device.id.clone()).or_default().device = Arc::new(device.clone());
        }

        for (lane, locator) in locators {
            let entry = self.devices.entry(lane.device.clone()).or_default();
            entry.locators.insert(lane.backend, Arc::new(locator));
            self.open_lane(&lane);
        }
        self.found = found;
        self.on_fitness_changed();
    }

    /// Asks for a thread for the lane, unless it has one.
    pub(super) fn open_lane(&mut self, lane: &Lane) -> &mut QueueState {
        let entry = self.queues.entry(lane.queue().into()).or_default();
        entry.wakers.entry(lane.backend).or_insert_with(|| {
            let waker = Arc::new(Condvar::new());
            self.new_lanes.push((lane.clone(), waker.clone()));
            self.wake_lanes.notify_one();
            waker
        });
        entry
    }

    /// Each with what its thread should wait on.
    pub fn take_new_lanes(&mut self) -> Vec<(Lane, Arc<Condvar>)> {
        std::mem::take(&mut self.new_lanes)
    }

    /// Notified whenever there are new lanes.
    pub fn lane_waker(&self) -> Arc<Notify> {
        self.wake_lanes.clone()
    }

    pub fn more_devices(&self, lane: &Lane) -> Vec<(Arc<Device>, Arc<Locator>)> {
        lane.devices()
            .skip(1)
            .filter_map(|id| self.locate(&Lane::whole(id, lane.backend)))
            .collect()
    }

    /// `None` while discovery doesn't see the lane.
    pub fn locate(&self, lane: &Lane) -> Option<(Arc<Device>, Arc<Locator>)> {
        let entry = self.devices.get(&lane.device)?;
        Some((entry.device.clone(), entry.locators.get(&lane.backend)?.clone()))
    }

    pub fn has_fault(&self, lane: &Lane) -> bool {
        self.devices.get(&lane.device).is_some_and(|entry| entry.fault.is_some())
    }

    pub fn set_fault(&mut self, lane: &Lane, fault: Option<String>) {
        self.devices.entry(lane.device.clone()).or_default().fault = fault;
        self.on_fitness_changed();
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn set_pause(&mut self, reason: Option<String>) {
        self.pause = reason;
        self.on_fitness_changed();
    }

    pub(super) fn inventory(&self) -> Inventory {
        let mut inventory = self.found.clone();
        for device in inventory.devices.iter_mut().filter(|it| it.condition == Condition::Ready) {
            let fault = self.devices.get(&device.id).and_then(|entry| entry.fault.as_ref());
            if self.scheduler_is_older {
                device.condition = Condition::Unavailable;
                device.reason = Some(OLDER_SCHEDULER.into());
            } else if let Some(reason) = self.pause.as_ref().or(fault) {
                device.condition = Condition::Unhealthy;
                device.reason = Some(reason.clone());
            }
        }
        inventory
    }

    pub(super) fn takes_work(&self, lane: &Lane) -> bool {
        !self.is_barred() && is_fit(&self.devices, lane)
    }

    fn is_barred(&self) -> bool {
        self.is_leaving() || self.is_paused() || self.scheduler_is_older
    }

    /// Hands back the unstarted work of every lane that takes none.
    pub(super) fn decline_unservable(&mut self) {
        let barred = self.is_barred();
        let mut declined = Vec::new();
        for entry in self.queues.values_mut() {
            let stranded = |work: &Work| barred || !is_fit(&self.devices, &work.lane);
            declined.extend(entry.queue.withdraw(stranded));
            entry.wake_next();
        }
        for work in declined {
            self.say(Report::Returned { work, why: Return::Declined });
        }
    }

    /// The inventory goes first, so that the scheduler doesn't send declined tasks straight back.
    pub(super) fn on_fitness_changed(&mut self) {
        self.say(Report::Inventory(self.inventory()));
        self.decline_unservable();
    }
}

fn is_fit(devices: &BTreeMap<String, DeviceState>, lane: &Lane) -> bool {
    let fit = |it: &DeviceState| it.fault.is_none() && it.locators.contains_key(&lane.backend);
    lane.devices().all(|id| devices.get(id).is_some_and(fit))
}
