//! One driver's report of one device, and what can be told from that report alone.

use std::path::PathBuf;

use kernq_jobs::device::{DeviceKind, Usage};
use serde::{Deserialize, Serialize};

use super::driver::{Api, Driver};
use super::key::{Pci, Uuid};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct View {
    pub driver: Driver,
    pub driver_version: String,
    /// What a confined process must be able to read in order to use the driver.
    pub files: Vec<PathBuf>,
    pub platform: String,
    pub position: Position,
    /// CUDA's number for it in the order of the bus, where NVML can vouch for that.
    pub ordinal: Option<usize>,
    /// The PCI addresses at the other ends of its NVLinks.
    pub nvlinks: Vec<String>,
    /// The memory that each process has on it.
    pub processes: Vec<(u32, u64)>,
    pub name: String,
    /// AMD's code for the chip, such as `gfx1030`.
    pub architecture: String,
    pub vendor: String,
    pub kind: DeviceKind,
    pub nature: Nature,
    pub mig: Option<Mig>,
    pub uuid: Option<Uuid>,
    pub luid: Option<u64>,
    pub pci: Option<Pci>,
    pub memory: Option<u64>,
    pub compute_units: Option<u32>,
    pub clock_mhz: Option<u32>,
    /// How many floats fit one of a CPU's vector registers.
    pub vector_width: Option<u32>,
    pub max_group_size: Option<u64>,
    pub compute_capability: Option<(u32, u32)>,
    pub unified_memory: bool,
    pub display_active: Option<bool>,
    pub watchdog: Option<bool>,
    /// Only one process at a time may have a context on it.
    pub exclusive: bool,
    pub fp64: bool,
    pub fp16: bool,
    pub images: bool,
    pub extensions: Vec<String>,
    pub foreign_load: Option<bool>,
    pub usage: Option<Usage>,
    /// Why the driver lists the device but won't run anything on it.
    pub refusal: Option<String>,
}

/// Where a view stands in its driver's enumeration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub platform: usize,
    pub index: usize,
    /// How many devices the platform lists.
    pub of: usize,
}

/// What is behind a view, from the best way to run jobs to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Nature {
    #[default]
    Hardware,
    /// A graphics driver that computes on the host CPU.
    Software,
    Simulator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mig {
    Parent,
    Instance,
}

impl View {
    pub fn is_host_cpu(&self) -> bool {
        self.kind == DeviceKind::Cpu || self.nature != Nature::Hardware
    }

    /// Whether one platform instance listed both, which makes them two devices.
    pub fn is_beside(&self, other: &View) -> bool {
        self.driver == other.driver && self.position.platform == other.position.platform
    }

    /// Whether Windows' loader only passes on what the `other`'s driver, asked alone, says too.
    pub fn repeats(&self, other: &View) -> bool {
        let through_loader = self.driver.is_loader() && !other.driver.is_loader();
        through_loader && (&self.platform, &self.name) == (&other.platform, &other.name)
    }

    /// Whether the driver is the device's own vendor's.
    pub fn is_first_party(&self) -> bool {
        self.driver.api != Api::Opencl || platform_vendor(&self.platform) == Some(&self.vendor)
    }

    pub fn is_pocl(&self) -> bool {
        self.platform == "Portable Computing Language"
    }

    /// Microsoft's OpenCL, which runs on any adapter through Direct3D 12.
    pub fn is_on_direct3d(&self) -> bool {
        self.platform == "OpenCLOn12"
    }

    /// PoCL's driver that runs kernels in the calling thread, on one core.
    pub fn is_single_threaded(&self) -> bool {
        self.is_pocl() && ["basic-", "cpu-minimal-"].iter().any(|name| self.name.starts_with(name))
    }

    /// The name, less the `pthread-haswell-` that PoCL puts before a CPU's.
    pub fn plain_name(&self) -> &str {
        let brand = self.name.find(|c: char| c.is_ascii_uppercase() || c == ' ');
        match brand.and_then(|brand| self.name[..brand].rfind('-')) {
            Some(hyphen) if self.is_pocl() && self.is_host_cpu() => &self.name[hyphen + 1..],
            _ => &self.name,
        }
    }

    /// Lower is better as the way to run jobs and the source of facts.
    pub fn rank(&self) -> impl Ord + use<> {
        let stack = match () {
            () if self.is_host_cpu() => u8::from(!self.is_pocl()),
            () if self.is_first_party() => 0,
            () if self.platform == "rusticl" => 1,
            () if self.platform == "Clover" || self.is_on_direct3d() => 3,
            () => 2,
        };
        (self.nature, self.is_single_threaded(), self.driver.api, stack)
    }
}

/// The vendor whose own OpenCL platform, or `.icd` file, has this name.
pub fn platform_vendor(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    // Beignet calls itself "Intel Gen OCL Driver", but is not the runtime that Intel maintains.
    let vendors = ["nvidia", "amd", "intel", "apple"].into_iter();
    vendors.filter(|_| !name.contains("gen ocl")).find(|vendor| name.starts_with(vendor))
}

/// The vendor with this PCI id.
pub fn pci_vendor(id: u32) -> Option<&'static str> {
    match id {
        0x10de => Some("nvidia"),
        0x1002 | 0x1022 => Some("amd"),
        0x8086 => Some("intel"),
        0x106b => Some("apple"),
        _ => None,
    }
}

/// The id comes first, since a layered driver gives its own maker as the text.
pub fn vendor(id: Option<u32>, text: &str) -> String {
    let text = text.to_lowercase();
    let word = text.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty());
    let by_text = match word {
        Some("genuineintel") => "intel",
        Some("authenticamd" | "ati") => "amd",
        Some(_) if text.starts_with("advanced micro devices") => "amd",
        Some(word) => word,
        None => "unknown",
    };
    id.and_then(pci_vendor).unwrap_or(by_text).to_owned()
}
