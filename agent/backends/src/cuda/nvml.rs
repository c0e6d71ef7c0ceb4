//! Reads NVML's views: every NVIDIA GPU and MIG instance, masked or not, and their readings.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use kernq_jobs::device::Usage;
use kernq_os::{System, processes};
use nvml_wrapper::enum_wrappers::device::{Clock, ComputeMode, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use crate::drivers::driver::Driver;
use crate::drivers::key::{Pci, Uuid};
use crate::drivers::native;
use crate::drivers::report::{Report, text};
use crate::drivers::view::{Mig, Position, View};

#[derive(Default)]
pub struct Session {
    nvml: Option<Nvml>,
}

impl Session {
    pub fn read(&mut self, driver: &Driver) -> Report {
        let report = self.nvml.take().map_or_else(Nvml::init, Ok).and_then(|nvml| {
            let nvml = self.nvml.insert(nvml);
            Ok(read_all(nvml, nvml.device_count()?, driver))
        });
        match report {
            Ok(report) => report,
            Err(NvmlError::LibloadingError(_)) => Report::absent(),
            Err(error) => Report::problem(explain(&error)),
        }
    }
}

fn read_all(nvml: &Nvml, count: u32, driver: &Driver) -> Report {
    let mut report = Report::default();
    for index in 0..count {
        match nvml.device_by_index(index).and_then(|device| read_gpu(&device)) {
            Ok(views) => report.views.extend(views),
            Err(error) => report.problems.push(format!("GPU {index}: {}", explain(&error))),
        }
    }
    let (version, of) = (nvml.sys_driver_version().unwrap_or_default(), report.views.len());
    let counts_as_cuda =
        report.problems.is_empty() && report.views.iter().all(|it| it.mig.is_none());
    for (index, view) in report.views.iter_mut().enumerate() {
        view.driver = driver.clone();
        view.driver_version.clone_from(&version);
        view.position = Position { platform: 0, index, of };
        view.ordinal = counts_as_cuda.then_some(index);
    }
    report
}

/// The GPU's view, then those of its MIG instances.
fn read_gpu(gpu: &Device) -> Result<Vec<View>, NvmlError> {
    // A GPU that has fallen off the bus keeps its handle and its name.
    if let Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) = gpu.memory_info() {
        return Err(error);
    }
    let capability = gpu.cuda_compute_capability().ok();
    let split = gpu.mig_mode().is_ok_and(|mode| mode.current == 1);
    let mode = gpu.compute_mode();
    let common = View {
        platform: "NVML".to_owned(),
        vendor: "nvidia".to_owned(),
        pci: gpu.pci_info().ok().and_then(|info| Pci::parse(&info.bus_id)).filter(|p| p.is_real()),
        clock_mhz: gpu.max_clock_info(Clock::SM).ok(),
        compute_capability: capability.map(|c| (c.major as u32, c.minor as u32)),
        display_active: gpu.is_display_active().ok(),
        nvlinks: nvlinks(gpu),
        exclusive: matches!(mode, Ok(ComputeMode::ExclusiveProcess | ComputeMode::ExclusiveThread)),
        refusal: matches!(mode, Ok(ComputeMode::Prohibited)).then(|| {
            "its compute mode is `prohibited`; `nvidia-smi -c DEFAULT` allows programs".to_owned()
        }),
        ..View::default()
    };
    let mut views =
        vec![View { mig: split.then_some(Mig::Parent), ..read_part(gpu, gpu, &common)? }];
    // The count is the most that the GPU could have, and any of the places may be empty.
    let places = if split { gpu.mig_device_count().unwrap_or(0) } else { 0 };
    for instance in (0..places).filter_map(|place| gpu.mig_device_by_index(place).ok()) {
        views.extend(read_part(&instance, gpu, &common).map(|view| View {
            mig: Some(Mig::Instance),
            compute_units: instance.attributes().ok().map(|has| has.multiprocessor_count),
            ..view
        }));
    }
    Ok(views)
}

/// What a MIG instance has of its own, as a whole GPU does.
fn read_part(part: &Device, gpu: &Device, common: &View) -> Result<View, NvmlError> {
    let memory = part.memory_info().ok();
    Ok(View {
        name: text(part.name()?.as_bytes()),
        uuid: Uuid::parse(&part.uuid()?).filter(|uuid| uuid.is_real()),
        memory: memory.as_ref().map(|memory| memory.total),
        foreign_load: foreign_load(part, gpu),
        processes: part
            .running_compute_processes()
            .into_iter()
            .flatten()
            .filter_map(|it| match it.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some((it.pid, bytes)),
                UsedGpuMemory::Unavailable => None,
            })
            .collect(),
        usage: Some(Usage {
            memory_used: memory.map(|memory| memory.used),
            utilization_percent: part.utilization_rates().ok().map(|rates| rates.gpu),
            temperature_celsius: gpu.temperature(TemperatureSensor::Gpu).ok(),
            power_watts: gpu.power_usage().ok().map(|mw| (f64::from(mw) / 1000.0).round()),
        }),
        ..common.clone()
    })
}

fn nvlinks(gpu: &Device) -> Vec<String> {
    const MOST_LINKS: u32 = 18;
    let links = (0..MOST_LINKS)
        .map(|link| gpu.link_wrapper_for(link))
        .filter(|link| link.is_active().unwrap_or(false));
    let ends = links.filter_map(|link| Pci::parse(&link.remote_pci_info().ok()?.bus_id));
    BTreeSet::from_iter(ends.map(|pci| pci.to_string())).into_iter().collect()
}

fn foreign_load(part: &Device, gpu: &Device) -> Option<bool> {
    let ids = |processes: Vec<ProcessInfo>| processes.into_iter().map(|process| process.pid);
    let computing = || -> Option<BTreeSet<u32>> {
        let mut computing: BTreeSet<_> = ids(part.running_compute_processes().ok()?).collect();
        // On Windows every program with a window counts as computing too.
        if System::HERE == System::Windows {
            let drawing = ids(part.running_graphics_processes().unwrap_or_default()).collect();
            computing = &computing - &drawing;
        }
        Some(computing)
    };
    let before = computing()?;
    let ours = LazyCell::new(agent_processes);
    if before.iter().all(|pid| ours.contains(pid)) {
        return Some(false);
    }
    let disguised = native::disguised_processes(gpu, ours.difference(&before).copied());
    // An executor that ended during this reading is no stranger.
    let strangers = computing()?.intersection(&before).filter(|pid| !ours.contains(pid)).count();
    Some(strangers > disguised)
}

/// The agent, which is this probe's parent, and what else it has started, directly or not.
fn agent_processes() -> BTreeSet<u32> {
    let mut others = processes();
    let probe = others.extract_if(.., |(pid, _)| *pid == std::process::id());
    let mut next: Vec<_> = probe.map(|(_, agent)| agent).collect();
    let mut found = BTreeSet::new();
    while let Some(elder) = next.pop() {
        found.insert(elder);
        next.extend(others.extract_if(.., |(_, parent)| *parent == elder).map(|(pid, _)| pid));
    }
    found
}

fn explain(error: &NvmlError) -> String {
    match error {
        _ if System::HERE == System::Windows => format!(
            "NVML says: {error}; if `nvidia-smi` fails too, restart Windows or reinstall NVIDIA's \
             driver"
        ),
        NvmlError::DriverNotLoaded => "NVIDIA's kernel driver is not loaded; `modprobe nvidia` \
            loads it, and Secure Boot refuses one that is not signed"
            .to_owned(),
        NvmlError::LibRmVersionMismatch => "driver/library version mismatch, usually after an \
            upgrade; restart the machine, or reload NVIDIA's kernel modules"
            .to_owned(),
        NvmlError::NoPermission | NvmlError::OperatingSystem => "no permission to use it; check \
            that this user may open /dev/nvidia*, and that the container or service allows them"
            .to_owned(),
        NvmlError::GpuLost | NvmlError::Unknown | NvmlError::ResetRequired => "it has stopped \
            answering or fallen off the bus; look for Xid errors in the kernel's log, then reset \
            it or restart the machine"
            .to_owned(),
        other => format!("NVML says: {other}; see whether `nvidia-smi` works"),
    }
}
