//! What each task of a job holds while it runs.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::task::{ErrorKind, TaskError};

/// One device, or one core, in the unit that shares are counted in.
pub const WHOLE: u64 = 1_000_000;

/// Ends the message of a task that passed a limit of its own, and so would fail on any node.
pub const ASKED_FOR: &str = "that it asked for";

/// A job's `[resources]`. The default is one device to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// With 0, a task runs on cores alone.
    pub devices: u32,
    /// Of each device.
    pub share: u64,
    pub device_memory: Option<u64>,
    pub cpus: Option<u32>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    /// It is being timed, so it has all cores if its device is the host CPU.
    pub is_timed: bool,
}

/// The most that a task was seen to use, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Peaks {
    pub memory: Option<u64>,
    /// On one device.
    pub device_memory: Option<u64>,
    pub disk: Option<u64>,
    /// The processor time of all its processes.
    pub cpu_seconds: Option<f64>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            devices: 1,
            share: WHOLE,
            device_memory: None,
            cpus: None,
            memory: None,
            disk: None,
            is_timed: false,
        }
    }
}

impl Request {
    /// Whether a task holds anything but one whole device, and so runs in a slot.
    pub fn takes_a_slot(&self) -> bool {
        *self
            != Self {
                device_memory: self.device_memory,
                is_timed: self.is_timed,
                ..Self::default()
            }
    }

    /// How much of `max_devices_per_user` a task takes.
    pub fn weight(&self) -> u64 {
        u64::from(self.devices) * self.share
    }

    /// The limit on each of a task's devices, if there is one.
    pub fn memory_on(&self, device: &Device) -> Option<u64> {
        let part = |all: u64| (u128::from(all) * u128::from(self.share) / u128::from(WHOLE)) as u64;
        self.device_memory.or(device.memory.filter(|_| self.share < WHOLE).map(part))
    }

    pub fn past_device_memory(&self, used: u64, limit: u64) -> TaskError {
        let whence = if self.device_memory.is_some() {
            ASKED_FOR
        } else {
            "that its share of this device has"
        };
        let message = format!(
            "it took {} of `device_memory`, past the {} {whence}",
            ByteSize(used),
            ByteSize(limit)
        );
        TaskError::new(ErrorKind::Memory, message)
    }

    /// The part of this device that a task holds, from 0 to 1.
    pub fn part_of(&self, device: &Device, cpus: u32) -> f64 {
        let part = if device.host_cpu {
            self.cores_beside(device, cpus) / u64::from(cpus.max(1))
        } else {
            self.share
        };
        part as f64 / WHOLE as f64
    }

    /// The cores that a task holds beside this device, of a node that has `cpus`. The host CPU as a
    /// device is those same cores.
    pub fn cores_beside(&self, device: &Device, cpus: u32) -> u64 {
        match self.cpus.filter(|_| !(self.is_timed && device.host_cpu)) {
            Some(count) => u64::from(count) * WHOLE,
            None if device.host_cpu => self.share * u64::from(cpus.max(1)),
            None => 0,
        }
    }
}
