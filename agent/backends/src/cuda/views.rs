//! Reads CUDA's views, without making a context.
#![allow(unsafe_code)]

use cudarc::driver::sys::{self, CUdevice, CUresult};
use kernq_os::System;
use sys::CUdevice_attribute::*;

use crate::drivers::driver::Driver;
use crate::drivers::key::{Pci, Uuid};
use crate::drivers::report::{Report, text};
use crate::drivers::view::{Mig, Position, View};

/// The report, and a handle for each of its views.
pub fn enumerate(driver: &Driver) -> (Vec<CUdevice>, Report) {
    // SAFETY: this runs the library's initialisers, in a process that exists to take that risk.
    if !unsafe { sys::is_culib_present() } {
        return (Vec::new(), Report::absent());
    }
    let (mut count, mut version) = (0, 0);
    // SAFETY: the library is present, and each call writes one integer.
    let started = unsafe {
        sys::cuDriverGetVersion(&raw mut version);
        check(sys::cuInit(0)).and_then(|()| check(sys::cuDeviceGetCount(&raw mut count)))
    };
    match started {
        Ok(()) => {}
        Err(CUresult::CUDA_ERROR_NO_DEVICE) => return (Vec::new(), Report::default()),
        Err(error) => return (Vec::new(), Report::problem(explain(error))),
    }

    let (mut handles, mut report) = (Vec::new(), Report::default());
    for ordinal in 0..count {
        match read(ordinal) {
            Ok((handle, view)) => {
                handles.push(handle);
                report.views.push(View {
                    driver: driver.clone(),
                    driver_version: format!("{}.{}", version / 1000, version % 1000 / 10),
                    position: Position { platform: 0, index: ordinal as usize, of: count as usize },
                    ..view
                });
            }
            Err(error) => report.problems.push(format!("device {ordinal}: {}", explain(error))),
        }
    }
    (handles, report)
}

fn read(ordinal: i32) -> Result<(CUdevice, View), CUresult> {
    let (mut device, mut memory) = (0, 0);
    let (mut name, mut address) = ([0u8; 256], [0u8; 32]);
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // SAFETY: CUDA is initialised, and each call gets a buffer of the size that it is told.
    unsafe {
        check(sys::cuDeviceGet(&raw mut device, ordinal))?;
        check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        sys::cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), address.len() as i32, device);
        sys::cuDeviceGetUuid_v2(&raw mut uuid, device);
        sys::cuDeviceTotalMem_v2(&raw mut memory, device);
    }
    let attribute = |which| {
        let mut value = 0;
        // SAFETY: the device is valid, and the call writes one integer.
        check(unsafe { sys::cuDeviceGetAttribute(&raw mut value, which, device) }).ok()?;
        u32::try_from(value).ok()
    };
    let capability = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        .zip(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    let name = text(&name);
    let view = View {
        platform: "CUDA".to_owned(),
        vendor: "nvidia".to_owned(),
        mig: name.contains(" MIG ").then_some(Mig::Instance),
        name,
        uuid: Some(Uuid(bytemuck::cast(uuid.bytes))).filter(|uuid| uuid.is_real()),
        luid: luid(device),
        pci: Pci::parse(&text(&address)).filter(|pci| pci.is_real()),
        memory: (memory > 0).then_some(memory as u64),
        compute_units: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        clock_mhz: attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE).map(|khz| khz / 1000),
        max_group_size: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK).map(u64::from),
        compute_capability: capability,
        unified_memory: attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) == Some(1),
        watchdog: attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT).map(|flag| flag != 0),
        exclusive: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)
            == Some(sys::CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as u32),
        fp64: true,
        fp16: capability >= Some((5, 3)),
        ..View::default()
    };
    Ok((device, view))
}

/// Only Windows has them, and not for a card in TCC mode.
fn luid(device: CUdevice) -> Option<u64> {
    if System::HERE != System::Windows {
        return None;
    }
    let (mut luid, mut nodes) = (0u64, 0);
    // SAFETY: the device is valid, and the call writes eight bytes and one integer.
    check(unsafe { sys::cuDeviceGetLuid((&raw mut luid).cast(), &raw mut nodes, device) }).ok()?;
    (luid != 0).then_some(luid)
}

fn check(result: CUresult) -> Result<(), CUresult> {
    if result == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(result) }
}

fn explain(error: CUresult) -> String {
    let advice = match error as u32 {
        101 => "CUDA_VISIBLE_DEVICES names a GPU twice, or one that is not valid; correct it",
        _ if System::HERE == System::Windows => {
            "check that `nvidia-smi` works; if not, restart Windows or reinstall NVIDIA's driver"
        }
        34 => {
            "the toolkit's stub library was loaded in place of the driver's; take its `stubs` \
             folder out of LD_LIBRARY_PATH"
        }
        304 => {
            "the system refused the driver something; check that this user may open \
             /dev/nvidia*, and that no sandbox hides them"
        }
        802 => {
            "the system is not ready; on a machine with NVSwitch, start nvidia-fabricmanager, of \
             the driver's own version"
        }
        803 => {
            "driver/library version mismatch, usually after an upgrade; restart the machine, or \
             reload NVIDIA's kernel modules"
        }
        804 => {
            "this GPU can't use CUDA's forward compatibility; remove the cuda-compat library, or \
             upgrade the driver"
        }
        _ => {
            "check that `nvidia-smi` works and that the nvidia-uvm module is loaded; after a \
             suspend, reload that module"
        }
    };
    format!("CUDA fails with error {}: {advice}", error as u32)
}
