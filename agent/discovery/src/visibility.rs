//! The vendors' variables that hide GPUs from a process: obeying the operator's, and setting
//! our own.

use std::env;
use std::path::Path;

use kernq_backends::drivers::driver::{Api, Driver};
use kernq_backends::drivers::environment::Variables;
use kernq_backends::drivers::key::Uuid;
use kernq_backends::drivers::report::Report;
use kernq_backends::drivers::view::{Mig, platform_vendor};
use kernq_os::System;

use super::merge::Group;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const AMD_ORDINAL: &str = "GPU_DEVICE_ORDINAL";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const LEVEL_ZERO: &str = "ZE_AFFINITY_MASK";

const VENDORS: [(&str, &str); 4] =
    [(CUDA, "nvidia"), (ROCR, "amd"), (AMD_ORDINAL, "amd"), (LEVEL_ZERO, "intel")];

/// The masks that the operator has set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Masks(pub Variables);

impl Masks {
    pub fn from_environment() -> Masks {
        let set = VENDORS.iter().filter_map(|(name, _)| Some((*name, env::var(name).ok()?)));
        // Only for NVIDIA does an empty list hide anything.
        let set = set.filter(|(name, value)| *name == CUDA || !value.trim().is_empty());
        Masks(set.map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// Those that a driver here obeys. Batch systems set every vendor's at once.
    pub fn in_effect(&self, reports: &[(&Driver, &Report)]) -> Masks {
        let is_installed = |vendor: &str| {
            reports.iter().filter(|(_, report)| !report.absent).any(|(driver, report)| {
                let file = Path::new(&driver.source).file_name().unwrap_or_default();
                let file = file.to_str().unwrap_or_default();
                let mut names = report.platforms.iter().map(String::as_str).chain([file]);
                match driver.api {
                    Api::Cuda | Api::Nvml => vendor == "nvidia",
                    Api::Opencl => names.any(|name| platform_vendor(name) == Some(vendor)),
                }
            })
        };
        let mut masks = self.0.clone();
        masks.retain(|name, _| VENDORS.iter().any(|(n, vendor)| n == name && is_installed(vendor)));
        Masks(masks)
    }

    /// The setting that hides this device from its vendor's drivers, though another lists it.
    pub fn hiding(&self, group: &Group) -> Option<String> {
        let obeyed = group.views().any(|v| v.driver.api != Api::Nvml && v.is_first_party());
        if obeyed || group.best().is_host_cpu() || self.names_instance(group) {
            return None;
        }
        let ours = VENDORS.iter().filter(|(_, vendor)| *vendor == group.vendor());
        ours.filter_map(|(name, _)| Some(format!("{name}={:?}", self.0.get(*name)?))).next()
    }

    /// CUDA shows a process few MIG instances, however many the mask names.
    fn names_instance(&self, group: &Group) -> bool {
        let Some(name) = nvidia_name(group).filter(|_| group.mig() == Some(Mig::Instance)) else {
            return false;
        };
        let mut entries = self.0.get(CUDA).into_iter().flat_map(|mask| mask.split(','));
        entries.any(|entry| entry.trim().len() > "MIG-".len() && name.starts_with(entry.trim()))
    }

    /// For an executor, which finds its device by key. NVIDIA's drivers start faster on one GPU,
    /// and reach a MIG instance in no other way.
    pub fn for_executor(&self, group: &Group) -> Variables {
        let mut variables = self.0.clone();
        variables.extend(nvidia_name(group).map(|name| (CUDA.to_owned(), name)));
        variables
    }

    /// For a command: this device shows, as number 0, and no other GPU does.
    pub fn for_command(&self, group: Option<&Group>) -> Variables {
        // To a program on Windows, an empty variable is one that is not set.
        let no_gpu = if System::HERE == System::Windows { "-1" } else { "" };
        let hidden = [(CUDA, no_gpu), (ROCR, "-1"), (HIP, "-1"), (AMD_ORDINAL, "-1")];
        let mut variables: Variables = hidden.map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        // Level Zero has no word for none, but skips a number past the last device.
        variables.insert(LEVEL_ZERO.to_owned(), "999".to_owned());
        let Some(group) = group.filter(|group| !group.best().is_host_cpu()) else {
            return variables;
        };
        let index = group.best().position.index.to_string();
        let shown = match group.vendor() {
            // Some programs take no UUID.
            "nvidia" => match group.views().find_map(|view| view.ordinal) {
                Some(ordinal) => {
                    vec![(CUDA, ordinal.to_string()), (CUDA_ORDER, "PCI_BUS_ID".into())]
                }
                None => vec![(CUDA, nvidia_name(group).unwrap_or_else(|| self.entry(CUDA, index)))],
            },
            // ROCR's mask applies first, and the other two count within it.
            "amd" => {
                let entry = self.entry(ROCR, self.entry(AMD_ORDINAL, index));
                vec![(ROCR, entry), (HIP, "0".into()), (AMD_ORDINAL, "0".into())]
            }
            "intel" => vec![(LEVEL_ZERO, self.entry(LEVEL_ZERO, index))],
            _ => Vec::new(),
        };
        variables.extend(shown.into_iter().map(|(name, value)| (name.to_owned(), value)));
        variables
    }

    /// What a device is called without this mask, given its number under it.
    fn entry(&self, mask: &str, number: String) -> String {
        let entry = || self.0.get(mask)?.split(',').nth(number.parse().ok()?);
        entry().map_or(number.clone(), |entry| entry.trim().to_owned())
    }
}

/// What a variable must be for a command that has several GPUs, from its value for each alone.
pub fn joined(name: &str, values: &[String]) -> Option<String> {
    let is_shown = |value: &String| !["", "-1", "999"].contains(&value.as_str());
    match name {
        _ if !values.iter().all(is_shown) => None,
        CUDA | ROCR | LEVEL_ZERO => Some(values.join(",")),
        HIP | AMD_ORDINAL => {
            numbered_from_zero("amd", values.len()).next().map(|(_, numbers)| numbers)
        }
        _ => None,
    }
}

/// For a command that has the device files of just these `count` GPUs of a vendor, which its driver
/// then numbers from 0.
pub fn numbered_from_zero(
    vendor: &str,
    count: usize,
) -> impl Iterator<Item = (&'static str, String)> {
    let numbers = Vec::from_iter((0..count).map(|number| number.to_string())).join(",");
    let masks = VENDORS.into_iter().chain([(HIP, "amd")]).filter(move |(_, of)| *of == vendor);
    masks.map(move |(name, _)| (name, numbers.clone()))
}

/// What `CUDA_VISIBLE_DEVICES` calls this device.
fn nvidia_name(group: &Group) -> Option<String> {
    let own = group.members.iter().filter(|member| member.view.is_first_party());
    let uuid: Uuid = own.filter(|_| group.vendor() == "nvidia").find_map(|member| member.uuid)?;
    let prefix = if group.mig() == Some(Mig::Instance) { "MIG" } else { "GPU" };
    Some(format!("{prefix}-{uuid}"))
}
