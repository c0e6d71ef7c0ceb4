//! What an agent reports of its node and devices.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Cuda,
    Opencl,
    Command,
}

/// How a backend's kernel language differs from the others'.
pub struct Dialect {
    /// A vector of three takes the room of four.
    pub pads_vectors: bool,
    /// Local memory is a parameter of the kernel, and not asked for beside them.
    pub local_is_param: bool,
    /// The driver picks a group size where a launch gives none.
    pub picks_groups: bool,
    /// The compiler is told which kernels to build, so that it can instantiate templates.
    pub builds_by_name: bool,
}

impl Backend {
    /// Those that run kernels.
    pub const FOR_KERNELS: [Self; 2] = [Self::Opencl, Self::Cuda];

    pub fn dialect(self) -> Dialect {
        match self {
            Self::Cuda => Dialect {
                pads_vectors: false,
                local_is_param: false,
                picks_groups: false,
                builds_by_name: true,
            },
            Self::Opencl | Self::Command => Dialect {
                pads_vectors: true,
                local_is_param: true,
                picks_groups: true,
                builds_by_name: false,
            },
        }
    }
}

/// One way to run work on one device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lane {
    /// The device's id.
    pub device: String,
    pub backend: Backend,
    /// Set where the work holds anything but one whole device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<Slot>,
}

/// A place for one task at a time, beside others on the same devices.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot {
    /// Tells it from the others that start with the same device.
    pub number: u32,
    /// The ids of its devices after the first.
    pub more_devices: Vec<String>,
}

impl Lane {
    pub fn whole(device: impl Into<String>, backend: Backend) -> Self {
        Self { device: device.into(), backend, slot: None }
    }

    pub fn devices(&self) -> impl Iterator<Item = &String> {
        [&self.device].into_iter().chain(self.slot.iter().flat_map(|slot| &slot.more_devices))
    }

    /// Lanes with the same queue take turns. That of a whole device has the device's id.
    pub fn queue(&self) -> Cow<'_, str> {
        Slot::queue(self.slot.as_ref(), &self.device)
    }
}

impl Slot {
    pub fn queue<'a>(slot: Option<&Self>, device: &'a str) -> Cow<'a, str> {
        // No id holds a line break.
        slot.map_or(device.into(), |it| {
            format!("{device}\n{}\n{}", it.number, it.more_devices.join("\n")).into()
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub os: String,
    pub arch: String,
    pub labels: BTreeMap<String, String>,
    /// Whether executors, compilers and commands are confined.
    pub sandboxed: bool,
    /// What confines them, or why nothing does.
    pub sandbox: String,
    /// Why commands get no namespaces of their own here, and how to mend that.
    pub isolation_problem: Option<String>,
    /// Commands run under their submitters' accounts.
    pub as_submitter: bool,
    /// Set where the node is unconfined and its operator has not opened it to all users.
    pub admins_only: bool,
    pub nvcc: bool,
    /// The backends for which it has a sanitizer.
    pub sanitizers: Vec<Backend>,
    /// The cores, memory and disk that tasks can hold, in all.
    pub cpus: u32,
    pub memory: u64,
    pub disk: u64,
    pub version: String,
    /// Rises with the releases that change what agents do. An agent gets only the jobs that its
    /// version runs in full.
    pub link_version: u32,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    #[default]
    Gpu,
    Cpu,
    Accelerator,
}

/// Whether a device can take work, as far as its agent knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    #[default]
    Ready,
    /// It fails its self-test, and returns when it passes.
    Unhealthy,
    /// It is there, but no backend may use it.
    Unavailable,
}

/// A piece of hardware, merged from the views that drivers have of it. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Device {
    /// `NODE/PCI-ADDRESS` where there is an address, `NODE/cpu` for the host CPU.
    pub id: String,
    pub node: String,
    pub name: String,
    /// Vendor, name and memory: devices of one model are interchangeable.
    pub model: String,
    pub vendor: String,
    pub kind: DeviceKind,
    pub pci: Option<String>,
    pub uuid: Option<String>,
    /// The bridges on the way to it, from the root of the PCI tree.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bridges: Vec<String>,
    /// The PCI addresses at the other ends of its NVLinks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nvlinks: Vec<String>,
    /// In bytes.
    pub memory: Option<u64>,
    pub compute_units: Option<u32>,
    pub max_group_size: Option<u64>,
    /// The estimated peak in single precision.
    pub gflops: Option<f64>,
    pub host_cpu: bool,
    pub integrated: bool,
    pub display: Option<bool>,
    pub display_known: bool,
    pub watchdog: Option<bool>,
    pub fp64: bool,
    pub fp16: bool,
    pub images: bool,
    pub compute_capability: Option<f64>,
    pub extensions: Vec<String>,
    /// The device has one lane for each.
    pub backends: Vec<Backend>,
    /// Another program is computing on it.
    pub foreign_load: Option<bool>,
    pub usage: Option<Usage>,
    pub condition: Condition,
    /// Why the condition is not `ready`, and what to do about it.
    pub reason: Option<String>,
    pub views: Vec<DeviceView>,
}

/// Readings that change from moment to moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    pub memory_used: Option<u64>,
    pub utilization_percent: Option<u32>,
    pub temperature_celsius: Option<u32>,
    pub power_watts: Option<f64>,
}

/// What one driver says of a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct DeviceView {
    /// `opencl`, `cuda` or `nvml`.
    pub api: String,
    /// The driver's library or `.icd` file.
    pub source: String,
    pub platform: Option<String>,
    pub name: String,
    pub driver: String,
    pub pci: Option<String>,
    pub uuid: Option<String>,
    /// The key that joined this view to the device.
    pub key: String,
    /// Whether jobs run through this view.
    pub runs_jobs: bool,
}

/// A driver that is missing or misbehaves, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct DriverProblem {
    pub source: String,
    pub message: String,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
