//! Turns groups of views into devices: their facts, their ids and their lanes.

use std::collections::BTreeMap;

use kernq_backends::drivers::driver::Api;
use kernq_backends::drivers::key::Pci;
use kernq_backends::drivers::locator::Locator;
use kernq_backends::drivers::view::{Mig, Nature, View};
use kernq_jobs::device::{Backend, Condition, Device, DeviceKind, DeviceView, Lane};
use kernq_os::System;

use super::gflops;
use super::machine::Machine;
use super::merge::{Group, Member};
use super::options::Options;
use super::visibility::Masks;
use crate::host;

struct Context<'a> {
    groups: &'a [Group],
    machine: &'a Machine,
    masks: &'a Masks,
    options: &'a Options,
}

pub fn devices(
    groups: &[Group],
    machine: &Machine,
    masks: &Masks,
    options: &Options,
) -> (Vec<Device>, BTreeMap<Lane, Locator>) {
    let context = Context { groups, machine, masks, options };
    let mut described: Vec<_> = groups.iter().map(|g| (context.facts(g), Some(g))).collect();
    if options.commands && described.iter().all(|(device, _)| !device.host_cpu) {
        described.push((bare_cpu(), None));
    }

    let mut devices: Vec<Device> = Vec::new();
    let mut locators = BTreeMap::new();
    for (mut device, group) in described {
        device.node.clone_from(&options.node);
        device.id = id(&device, group, &devices);
        device.reason = context.refusal(&device, group);
        if device.reason.is_some() {
            device.condition = Condition::Unavailable;
            device.views.iter_mut().for_each(|view| view.runs_jobs = false);
        }
        for locator in context.locators(group).filter(|_| device.reason.is_none()) {
            device.backends.push(locator.backend());
            locators.insert(Lane::whole(device.id.clone(), locator.backend()), locator);
        }
        devices.push(device);
    }
    devices.sort_by(|a, b| (a.kind, &a.id).cmp(&(b.kind, &b.id)));
    (devices, locators)
}

impl Context<'_> {
    fn facts(&self, group: &Group) -> Device {
        let best = group.best();
        let host_cpu = best.is_host_cpu();
        let kind = if host_cpu { DeviceKind::Cpu } else { best.kind };
        let runners: Vec<&View> =
            kernq_backends::APIS.iter().filter_map(|(_, api)| self.runner(group, *api)).collect();
        // A simulator's figures say nothing of the CPU that it runs on.
        let views = || group.views().filter(|view| view.nature == best.nature);
        let memory = views().find_map(|view| view.memory);
        let pci = self.address(group);
        let display = self.display(group, pci);
        let opencl = self.runner(group, Api::Opencl);
        Device {
            name: best.plain_name().to_owned(),
            model: model(best, memory),
            vendor: best.vendor.clone(),
            kind,
            pci: pci.map(|pci| pci.to_string()),
            uuid: group.uuid().map(|uuid| uuid.to_string()),
            bridges: pci.map(|pci| host::bridges(&self.options.sysfs, pci)).unwrap_or_default(),
            nvlinks: views().flat_map(|view| view.nvlinks.clone()).collect(),
            memory,
            compute_units: views().find_map(|view| view.compute_units),
            max_group_size: runners.iter().filter_map(|view| view.max_group_size).min(),
            gflops: views().find_map(gflops::estimate),
            host_cpu,
            integrated: kind == DeviceKind::Gpu && best.unified_memory,
            display,
            display_known: display.is_some(),
            watchdog: views().find_map(|view| view.watchdog).or(match kind {
                DeviceKind::Gpu => self.machine.watchdog,
                _ => host_cpu.then_some(false),
            }),
            fp64: runners.iter().any(|view| view.fp64),
            fp16: runners.iter().any(|view| view.fp16),
            images: opencl.is_some_and(|view| view.images),
            compute_capability: views()
                .find_map(|view| view.compute_capability)
                .and_then(|(major, minor)| format!("{major}.{minor}").parse().ok()),
            extensions: opencl.map(|view| view.extensions.clone()).unwrap_or_default(),
            foreign_load: views().find_map(|view| view.foreign_load),
            usage: views().find_map(|view| view.usage.clone()),
            views: group.members.iter().map(|member| reported(member, &runners)).collect(),
            ..Device::default()
        }
    }

    fn address(&self, group: &Group) -> Option<Pci> {
        match (group.mig(), group.address()) {
            (Some(Mig::Instance), _) => group.views().find_map(|view| view.pci),
            (_, Some(pci)) => self.machine.complete(pci, group.vendor()),
            (_, None) => self.machine.only_card(group.vendor()).filter(|_| self.is_only_gpu(group)),
        }
    }

    fn is_only_gpu(&self, group: &Group) -> bool {
        let is_gpu = |of: &Group| of.best().kind == DeviceKind::Gpu && !of.best().is_host_cpu();
        let alike = self.groups.iter().filter(|g| is_gpu(g) && g.vendor() == group.vendor());
        is_gpu(group) && alike.count() == 1
    }

    fn display(&self, group: &Group, pci: Option<Pci>) -> Option<bool> {
        if group.best().is_host_cpu() || group.mig().is_some() {
            return Some(false);
        }
        if let Some(stated) = &self.options.display {
            return Some(pci.is_some_and(|pci| stated.iter().any(|stated| stated.fits(pci))));
        }
        let nvml = group.views().find_map(|view| view.display_active);
        let system = match pci {
            Some(pci) => self.machine.drives_display(pci),
            None => self.all_displays_are_elsewhere(group).then_some(false),
        };
        // Where Windows hides the monitors from this process, it may hide them from NVML too.
        let hidden = self.machine.system == System::Windows && system.is_none();
        nvml.filter(|&active| active || !hidden).max(system)
    }

    /// Whether every monitor hangs on a card that can't be this one, which has no address.
    fn all_displays_are_elsewhere(&self, group: &Group) -> bool {
        let is_elsewhere = |lit: &Pci| {
            let card = self.machine.cards.iter().find(|card| card.pci == *lit);
            card.and_then(|card| card.vendor).is_some_and(|vendor| vendor != group.vendor())
                || self.groups.iter().any(|other| self.address(other) == Some(*lit))
        };
        self.machine.displays.as_ref().is_some_and(|lit| lit.iter().all(is_elsewhere))
    }

    /// The view whose driver runs this device's jobs.
    fn runner<'a>(&'a self, group: &'a Group, api: Api) -> Option<&'a View> {
        // A probe is shown few of the MIG instances. A driver that serves one serves them all.
        let family = self.groups.iter().filter(|other| other.mig().is_some());
        let family = family.filter(|_| group.mig() == Some(Mig::Instance));
        let mut members = [group].into_iter().chain(family).filter_map(|group| usable(group, api));
        let view = &members.next()?.view;
        // A job with both programs would fail to build on CUDA, when OpenCL could run it.
        let gives_way = api == Api::Cuda
            && !*self.options.has_nvrtc
            && self.runner(group, Api::Opencl).is_some();
        (!gives_way).then_some(view)
    }

    /// Why nothing may run on the device, if so.
    fn refusal(&self, device: &Device, group: Option<&Group>) -> Option<String> {
        if let Some(selector) = self.options.exclude.iter().find(|s| s.matches(device)) {
            return Some(format!("excluded by --exclude {}", selector.text));
        }
        let group = group?;
        if group.mig() == Some(Mig::Parent) {
            let advice = "jobs run on its instances, which `nvidia-smi mig` creates";
            return Some(format!("in MIG mode: {advice}"));
        }
        if let Some(mask) = self.masks.hiding(group) {
            return Some(format!("hidden by {mask}; unset or widen that variable to use it"));
        }
        let runs = kernq_backends::APIS.iter().any(|(_, api)| self.runner(group, *api).is_some());
        // NVML speaks for the hardware, a compute driver only for itself.
        let mut refusing = group.views().filter(|view| !runs || view.driver.api == Api::Nvml);
        refusing.find_map(|view| view.refusal.clone()).or_else(|| {
            let advice = "check that the driver's compute libraries are installed and work";
            (!runs).then(|| format!("only NVML lists it, not CUDA or OpenCL; {advice}"))
        })
    }

    fn locators(&self, group: Option<&Group>) -> impl Iterator<Item = Locator> {
        let kernels = kernq_backends::APIS.into_iter().filter_map(move |(backend, api)| {
            let group = group?;
            let (view, variables) = (self.runner(group, api)?, self.masks.for_executor(group));
            Some(match group.mig() {
                Some(_) => Locator::only(backend, Some(view), variables),
                None => usable(group, api)?.locator(backend, variables),
            })
        });
        let command = self.options.commands.then(|| {
            let opencl = group.and_then(|group| self.runner(group, Api::Opencl));
            Locator::only(Backend::Command, opencl, self.machine.masks.for_command(group))
        });
        let exclusive = group.is_some_and(is_exclusive);
        kernels.chain(command).map(move |locator| locator.exclusive_if(exclusive))
    }
}

fn usable(group: &Group, api: Api) -> Option<&Member> {
    // OpenCL may call an exclusive device unavailable only because a job is running on it.
    let is_willing = |view: &View| view.refusal.is_none() || is_exclusive(group);
    group.members.iter().find(|m| m.view.driver.api == api && is_willing(&m.view))
}

fn is_exclusive(group: &Group) -> bool {
    group.views().any(|view| view.exclusive)
}

/// From the best key that no `earlier` device has taken. Only twins without keys are numbered.
fn id(device: &Device, group: Option<&Group>, earlier: &[Device]) -> String {
    let instance = group.is_some_and(|group| group.mig() == Some(Mig::Instance));
    let prefix = if instance { "mig".to_owned() } else { device.kind.to_string() };
    let keyed = [
        device.host_cpu.then(|| "cpu".to_owned()),
        device.pci.clone().filter(|_| !instance),
        device.uuid.as_ref().map(|uuid| format!("{prefix}-{uuid}")),
    ];
    let name = device.name.to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug = words.take(8).collect::<Vec<_>>().join("-");
    let numbered = (0..).map(|number| format!("{slug}-{number}"));
    let mut ids =
        keyed.into_iter().flatten().chain(numbered).map(|s| format!("{}/{s}", device.node));
    ids.find(|id| earlier.iter().all(|other| other.id != *id)).expect("the numbers never end")
}

/// Memory is rounded, since drivers keep back a little of it, and not always as much.
fn model(view: &View, memory: Option<u64>) -> String {
    let name = view.plain_name();
    let named = name.to_lowercase().contains(&view.vendor) || view.nature != Nature::Hardware;
    let name = if named { name.to_owned() } else { format!("{} {name}", view.vendor) };
    match memory {
        Some(bytes) => {
            format!("{name} ({} GiB)", (bytes as f64 / f64::from(1 << 30)).round().max(1.0))
        }
        None => name,
    }
}

fn reported(member: &Member, runners: &[&View]) -> DeviceView {
    let view = &member.view;
    DeviceView {
        api: view.driver.api.name().to_owned(),
        source: view.driver.source.clone(),
        platform: (view.driver.api == Api::Opencl).then(|| view.platform.clone()),
        name: view.name.clone(),
        driver: view.driver_version.clone(),
        pci: view.pci.map(|pci| pci.to_string()),
        uuid: view.uuid.map(|uuid| uuid.to_string()),
        key: member.key.to_owned(),
        runs_jobs: runners.iter().any(|runner| std::ptr::eq(*runner, view)),
    }
}

/// The host CPU where no driver lists it: commands need none.
fn bare_cpu() -> Device {
    let name = format!("{} CPU", std::env::consts::ARCH);
    Device {
        model: name.clone(),
        name,
        vendor: "unknown".to_owned(),
        kind: DeviceKind::Cpu,
        compute_units: std::thread::available_parallelism().ok().map(|cores| cores.get() as u32),
        host_cpu: true,
        display: Some(false),
        display_known: true,
        ..Device::default()
    }
}
