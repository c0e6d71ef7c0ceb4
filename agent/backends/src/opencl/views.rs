//! Reads the views of the one OpenCL driver that this process can see.
//!
//! Any query may fail, or succeed with nonsense: a fact that is in doubt is left unknown.

use std::error::Error;

use kernq_jobs::device::DeviceKind;
use opencl3::device::*;
use opencl3::error_codes::{self, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::platform::{self, CL_PLATFORM_NAME};
use opencl3::types::cl_device_id;

use crate::drivers::driver::Driver;
use crate::drivers::key::{Pci, Uuid};
use crate::drivers::native;
use crate::drivers::report::{Report, by_system, text};
use crate::drivers::view::{self, Nature, Position, View};

const NO_PLATFORM: i32 = -1001;

const UUID_KHR: u32 = 0x106a;
const LUID_VALID_KHR: u32 = 0x106c;
const LUID_KHR: u32 = 0x106d;
const PCI_BUS_INFO_KHR: u32 = 0x410f;
const CAPABILITY_MAJOR_NV: u32 = 0x4000;
const CAPABILITY_MINOR_NV: u32 = 0x4001;
const WATCHDOG_NV: u32 = 0x4005;
const PCI_BUS_NV: u32 = 0x4008;
const PCI_SLOT_NV: u32 = 0x4009;
const PCI_DOMAIN_NV: u32 = 0x400a;
const TOPOLOGY_AMD: u32 = 0x4037;
const BOARD_NAME_AMD: u32 = 0x4038;

/// The report, and a handle for each of its views.
pub fn enumerate(driver: &Driver) -> (Vec<cl_device_id>, Report) {
    let platforms = match native::platforms(driver) {
        Ok(platforms) if !platforms.is_empty() => platforms,
        Ok(_) => return (Vec::new(), explain_no_platform(driver, NO_PLATFORM)),
        Err(code) => return (Vec::new(), explain_no_platform(driver, code)),
    };
    let (mut handles, mut report) = (Vec::new(), Report::default());
    for (number, id) in platforms.into_iter().enumerate() {
        let name = text(&platform::get_platform_data(id, CL_PLATFORM_NAME).unwrap_or_default());
        let devices = get_device_ids(id, CL_DEVICE_TYPE_ALL).unwrap_or_else(|code| {
            if code != error_codes::CL_DEVICE_NOT_FOUND {
                let advice = by_system(
                    "this user may open the GPU's files in /dev, and that the driver supports the GPU",
                    "the driver supports the GPU",
                );
                report.problems.push(format!(
                    "the platform {name:?} can't list its devices ({}); check that {advice}",
                    ClError(code)
                ));
            }
            Vec::new()
        });
        for (index, &device) in devices.iter().enumerate() {
            let position = Position { platform: number, index, of: devices.len() };
            report.views.push(View {
                driver: driver.clone(),
                position,
                ..Query(device).view(&name)
            });
        }
        handles.extend(devices);
        report.platforms.push(name);
    }
    (handles, report)
}

/// The loader skips in silence a library that it can't load, so this tries for itself.
fn explain_no_platform(driver: &Driver, code: i32) -> Report {
    const REMEDY: &str = "reinstall the driver, or remove what names it if it is left over";
    if driver.library.is_empty() {
        return Report::problem(format!("the file is unreadable or names no library; {REMEDY}"));
    }
    match (native::load_driver(&driver.library).map(std::mem::forget), code) {
        (Err(_), _) if driver.guessed => Report::absent(),
        (Err(error), _) => {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Report::problem(format!("can't load the driver's library ({cause}); {REMEDY}"))
        }
        (Ok(()), NO_PLATFORM) => Report::default(),
        (Ok(()), DLOPEN_RUNTIME_LOAD_FAILED) => {
            let remedy = by_system(
                "install ocl-icd-libopencl1 on Debian and Ubuntu, ocl-icd elsewhere",
                "reinstall the graphics driver, which brings it",
            );
            Report::problem(format!(
                "the driver is installed, but the OpenCL loader is not; {remedy}"
            ))
        }
        (Ok(()), _) => {
            Report::problem(format!("the driver fails with {}; {REMEDY}", ClError(code)))
        }
    }
}

struct Query(cl_device_id);

impl Query {
    fn view(&self, platform: &str) -> View {
        let code_name = self.text(CL_DEVICE_NAME);
        let extensions = self.text(CL_DEVICE_EXTENSIONS);
        let extensions: Vec<_> = extensions.split_whitespace().map(str::to_owned).collect();
        let lists = |name: &str| extensions.iter().any(|extension| extension == name);
        let types = self.number(CL_DEVICE_TYPE).unwrap_or(CL_DEVICE_TYPE_GPU);
        // PoCL can give an AMD processor Intel's id.
        let vendor_id = self.word(CL_DEVICE_VENDOR_ID).filter(|_| kind(types) != DeviceKind::Cpu);
        let mut view = View {
            driver_version: self.text(CL_DRIVER_VERSION),
            platform: platform.to_owned(),
            vendor: view::vendor(vendor_id, &self.text(CL_DEVICE_VENDOR)),
            kind: kind(types),
            nature: nature(types, platform, &code_name),
            name: if code_name.is_empty() { "unnamed device".to_owned() } else { code_name },
            memory: self.positive(CL_DEVICE_GLOBAL_MEM_SIZE),
            compute_units: self.positive(CL_DEVICE_MAX_COMPUTE_UNITS),
            clock_mhz: self.positive(CL_DEVICE_MAX_CLOCK_FREQUENCY),
            vector_width: self.positive(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT),
            max_group_size: self.positive(CL_DEVICE_MAX_WORK_GROUP_SIZE),
            unified_memory: self.flag(CL_DEVICE_HOST_UNIFIED_MEMORY) == Some(true),
            fp64: lists("cl_khr_fp64") || self.flag(CL_DEVICE_DOUBLE_FP_CONFIG) == Some(true),
            fp16: lists("cl_khr_fp16"),
            images: self.flag(CL_DEVICE_IMAGE_SUPPORT) == Some(true),
            refusal: (self.flag(CL_DEVICE_AVAILABLE) == Some(false)).then(|| {
                format!("{platform} lists it as not available; another program may own it")
            }),
            ..View::default()
        };
        // It says of any adapter that it has one unit, at 12 MHz.
        if view.is_on_direct3d() {
            (view.compute_units, view.clock_mhz) = (None, None);
        }
        // Some drivers answer every query, with zeros or worse, so each needs its extension.
        if lists("cl_khr_device_uuid") {
            view.uuid = self.bytes(UUID_KHR).map(Uuid).filter(|uuid| uuid.is_real());
            let valid = self.flag(LUID_VALID_KHR) == Some(true);
            view.luid = valid.then(|| self.number(LUID_KHR)).flatten();
        }
        if lists("cl_khr_pci_bus_info") {
            view.pci = self.standard_address().filter(|pci| pci.is_real());
        }
        match view.vendor.as_str() {
            _ if view.is_host_cpu() => {}
            "nvidia" if lists("cl_nv_device_attribute_query") || view.is_first_party() => {
                self.add_nvidia_facts(&mut view);
            }
            "amd" if lists("cl_amd_device_attribute_query") || view.is_first_party() => {
                self.add_amd_facts(&mut view);
            }
            _ => {}
        }
        View { extensions, ..view }
    }

    fn standard_address(&self) -> Option<Pci> {
        let [domain, bus, device, function]: [u32; 4] =
            bytemuck::cast(self.bytes::<16>(PCI_BUS_INFO_KHR)?);
        Pci::new(Some(domain), bus, device, function)
    }

    fn add_nvidia_facts(&self, view: &mut View) {
        let address = || {
            // The slot is the device's number, unless it is too big for one and so holds the
            // function's as well.
            let slot = self.word(PCI_SLOT_NV)?;
            let (device, function) = if slot < 32 { (slot, 0) } else { (slot >> 3, slot & 7) };
            Pci::new(self.word(PCI_DOMAIN_NV), self.word(PCI_BUS_NV)?, device, function)
        };
        view.pci = view.pci.or_else(address).filter(|pci| pci.is_real());
        view.watchdog = self.flag(WATCHDOG_NV);
        view.compute_capability =
            self.positive(CAPABILITY_MAJOR_NV).zip(self.word(CAPABILITY_MINOR_NV));
    }

    fn add_amd_facts(&self, view: &mut View) {
        const PCIE: [u8; 4] = 1u32.to_ne_bytes();
        let address = || {
            let topology = self.bytes::<24>(TOPOLOGY_AMD).filter(|t| t.starts_with(&PCIE))?;
            Pci::new(None, topology[21].into(), topology[22].into(), topology[23].into())
        };
        view.pci = view.pci.or_else(address).filter(|pci| pci.is_real());
        view.architecture.clone_from(&view.name);
        let board = self.text(BOARD_NAME_AMD);
        if !board.is_empty() {
            view.name = board;
        }
    }

    fn text(&self, query: u32) -> String {
        text(&get_device_data(self.0, query).unwrap_or_default())
    }

    fn bytes<const N: usize>(&self, query: u32) -> Option<[u8; N]> {
        get_device_data(self.0, query).ok()?.first_chunk().copied()
    }

    /// An integer of whichever width the driver gives.
    fn number(&self, query: u32) -> Option<u64> {
        let bytes = get_device_data(self.0, query).ok()?;
        let narrow = || Some(u32::from_ne_bytes(*bytes.first_chunk()?).into());
        bytes.first_chunk().map(|wide| u64::from_ne_bytes(*wide)).or_else(narrow)
    }

    fn word(&self, query: u32) -> Option<u32> {
        self.number(query)?.try_into().ok()
    }

    fn positive<T: TryFrom<u64>>(&self, query: u32) -> Option<T> {
        self.number(query).filter(|&number| number > 0)?.try_into().ok()
    }

    fn flag(&self, query: u32) -> Option<bool> {
        Some(self.number(query)? != 0)
    }
}

fn kind(types: u64) -> DeviceKind {
    match () {
        () if types & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        () if types & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        () => DeviceKind::Accelerator,
    }
}

fn nature(types: u64, platform: &str, name: &str) -> Nature {
    const SIMULATORS: [&str; 3] = ["oclgrind", "emulation", "simulator"];
    const SOFTWARE: [&str; 5] =
        ["llvmpipe", "softpipe", "swiftshader", "microsoft basic render", "software adapter"];
    let words = format!("{platform} {name}").to_lowercase();
    let claims_all = types & CL_DEVICE_TYPE_CPU != 0 && types & CL_DEVICE_TYPE_GPU != 0;
    match () {
        () if claims_all || SIMULATORS.iter().any(|word| words.contains(word)) => Nature::Simulator,
        () if SOFTWARE.iter().any(|word| words.contains(word)) => Nature::Software,
        () => Nature::Hardware,
    }
}
