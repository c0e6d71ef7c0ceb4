//! Says what is wrong with the machine's drivers or missing from them, and what to do.

use kernq_backends::drivers::driver::{Api, Driver};
use kernq_backends::drivers::report::Report;
use kernq_backends::drivers::view::View;
use kernq_jobs::device::{Condition, Device, DriverProblem};
use kernq_os::System;

use super::Found;
use super::machine::{Card, Machine};
use super::options::{Options, is_at};

const NO_NVRTC: &str = "CUDA's run-time compiler is missing, so NVIDIA GPUs run OpenCL where they \
    have it, and otherwise only PTX and cubin. Install the CUDA Toolkit, or `pip install \
    nvidia-cuda-nvrtc-cu12`, or set CUDA_HOME; then start kernq again";

pub fn add(
    found: &mut Found,
    reports: &[(&Driver, &Report)],
    unresolved: &[View],
    machine: &Machine,
    options: &Options,
) {
    for (driver, report) in reports {
        found.problems.extend(report.problems.iter().map(|message| say(&driver.source, message)));
        if driver.api == Api::Cuda && !report.views.is_empty() && !*options.has_nvrtc {
            found.problems.push(say("NVRTC", NO_NVRTC));
        }
        let empty = !report.absent && report.views.is_empty() && report.problems.is_empty();
        if empty && !driver.is_loader() {
            found.notes.push(say(&driver.source, "the driver works, but finds no device"));
        }
    }
    found.notes.extend(unresolved.iter().map(unresolved_note));
    found.problems.extend(permissions(machine));
    found.problems.extend(machine.cards.iter().filter_map(fault));
    found.problems.extend(hidden_displays(&found.devices, machine));
    let undriven = undriven_cards(found, machine);
    // Who picks the drivers by hand leaves the others out on purpose.
    if machine.drivers_chosen { &mut found.notes } else { &mut found.problems }.extend(undriven);
    if reports.iter().all(|(_, report)| report.views.is_empty()) && found.problems.is_empty() {
        found.problems.push(no_driver(machine));
    }
    unmatched_options(found, options);
}

fn say(source: &str, message: impl ToString) -> DriverProblem {
    DriverProblem { source: source.to_owned(), message: message.to_string() }
}

fn unresolved_note(view: &View) -> DriverProblem {
    let message = format!(
        "unresolved: {} on {} is one of the {} devices listed, but no key says which, so jobs \
         don't use this view",
        view.name, view.platform, view.vendor
    );
    say(&view.driver.source, message)
}

fn permissions(machine: &Machine) -> Option<DriverProblem> {
    let first = machine.denied.first()?.display().to_string();
    let files: Vec<_> = machine.denied.iter().map(|file| file.display().to_string()).collect();
    let message = format!(
        "no permission to open {}; add this user to the group that `ls -l {first}` shows, usually \
         `render` or `video`, then log in again or restart the service",
        files.join(", ")
    );
    Some(say(&first, message))
}

fn fault(card: &Card) -> Option<DriverProblem> {
    Some(say(&card.pci.to_string(), card.fault.as_ref()?))
}

/// A GPU that the policy spares for want of a flag would otherwise idle unexplained.
fn hidden_displays(devices: &[Device], machine: &Machine) -> Option<DriverProblem> {
    const ADVICE: &str = "Windows doesn't say which GPU drives the display, as it never does to a \
        service or a remote session, so the default policy spares each that might. Give the agent \
        `--display` with that GPU's PCI address, or `--display none`";
    let in_doubt = |device: &Device| !device.display_known && device.condition == Condition::Ready;
    let matters = machine.system == System::Windows && devices.iter().any(in_doubt);
    matters.then(|| say("display", ADVICE))
}

/// The cards on the bus from a vendor of which no driver lists anything.
fn undriven_cards(found: &Found, machine: &Machine) -> Vec<DriverProblem> {
    let advise = |card: &Card| {
        let vendor = card.vendor.filter(|_| card.fault.is_none())?;
        if found.devices.iter().any(|device| device.vendor == vendor && !device.host_cpu) {
            return None;
        }
        let remedy = match (vendor, card.driver.as_deref()) {
            _ if machine.system == System::Windows => "install its vendor's full graphics driver",
            (_, Some("vfio-pci")) => return None,
            ("nvidia", Some("nvidia")) => {
                "install the compute libraries of NVIDIA's driver (libcuda); in a container, start \
                 it with the GPU and the `compute` capability"
            }
            ("nvidia", _) => "install NVIDIA's driver",
            ("amd", _) => "install ROCm's OpenCL runtime, or Mesa's (mesa-opencl-icd)",
            ("intel", _) => "install Intel's compute runtime (intel-opencl-icd)",
            _ => return None,
        };
        let message = format!("no compute driver lists this {vendor} GPU; {remedy}");
        Some(say(&card.pci.to_string(), message))
    };
    machine.cards.iter().filter_map(advise).collect()
}

fn no_driver(machine: &Machine) -> DriverProblem {
    let remedy = match machine.system {
        System::Linux => {
            "To run on the CPU, install PoCL: `apt install pocl-opencl-icd` on Debian and Ubuntu, \
             `dnf install pocl` on Fedora, `pacman -S pocl` on Arch. For a GPU, install its \
             vendor's driver"
        }
        System::Macos => "Apple's OpenCL needs a GPU, which a virtual machine may lack",
        System::Windows => {
            "For a GPU, install its vendor's graphics driver. To run on the CPU, install Intel's \
             CPU Runtime for OpenCL, or PoCL"
        }
    };
    let mut message = format!("no OpenCL or CUDA driver lists a device. {remedy}");
    if machine.drivers_chosen {
        message.push_str(". OCL_ICD_VENDORS is set, which hides the system's OpenCL drivers");
    }
    for (name, value) in &machine.masks.0 {
        message.push_str(&format!(". {name}={value:?} may be hiding a GPU"));
    }
    say("drivers", message)
}

/// A mistyped address would otherwise leave a device open to jobs, in silence.
fn unmatched_options(found: &mut Found, options: &Options) {
    const REMEDY: &str = "matches no device; `kernq devices --local` lists them";
    for selector in options.exclude.iter().filter(|selector| !selector.is_class()) {
        if !found.devices.iter().any(|device| selector.matches(device)) {
            found.problems.push(say("--exclude", format!("{} {REMEDY}", selector.text)));
        }
    }
    for address in options.display.iter().flatten() {
        if !found.devices.iter().any(|device| is_at(device, *address)) {
            found.problems.push(say("--display", format!("{address} {REMEDY}")));
        }
    }
}
