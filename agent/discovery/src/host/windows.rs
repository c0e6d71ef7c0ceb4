//! Asks Windows for its display adapters and their outputs.

#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::{process, ptr};

use kernq_backends::drivers::native::{LIBRARIES, system_folder};
use kernq_os::device_manager;
use windows_registry::LOCAL_MACHINE;
use windows_sys::Win32::Devices::DeviceAndDriverInstallation::GUID_DEVCLASS_DISPLAY;
use windows_sys::Win32::Devices::Display::{
    DISPLAYCONFIG_MODE_INFO, DISPLAYCONFIG_PATH_INFO, GetDisplayConfigBufferSizes,
    QDC_ONLY_ACTIVE_PATHS, QueryDisplayConfig,
};
use windows_sys::Win32::Devices::Properties::{DEVPKEY_Device_Address, DEVPKEY_Device_BusNumber};
use windows_sys::Win32::Foundation::{DEVPROPKEY, ERROR_SUCCESS, LUID};
use windows_sys::Win32::System::RemoteDesktop::{
    ProcessIdToSessionId, WTSGetActiveConsoleSessionId,
};
use windows_sys::core::GUID;

use super::adapters::{Adapter, Desktop};
use crate::machine::Machine;

/// Windows' headers leave this property out.
const GPU_LUID: DEVPROPKEY =
    DEVPROPKEY { fmtid: GUID::from_u128(0x60b193cb_5276_4d0f_96fc_f173abad3ec6), pid: 2 };

fn read() -> Desktop {
    let settings = LOCAL_MACHINE.open(r"SYSTEM\CurrentControlSet\Control\GraphicsDrivers");
    Desktop {
        adapters: device_manager::each(GUID_DEVCLASS_DISPLAY, |device| Adapter {
            instance: device.instance(),
            bus: device.number(&DEVPKEY_Device_BusNumber),
            address: device.number(&DEVPKEY_Device_Address),
            luid: device.number(&GPU_LUID),
            problem: device.problem(),
        }),
        outputs: is_at_console().then(outputs).flatten(),
        tdr_level: settings.and_then(|key| key.get_u32("TdrLevel")).ok(),
    }
}

/// Any other session, a service's or a remote one, is shown monitors that aren't there, or none.
fn is_at_console() -> bool {
    let mut session = 0;
    // SAFETY: the first call writes one integer, and the second has no preconditions.
    unsafe {
        ProcessIdToSessionId(process::id(), &raw mut session);
        session != 0 && session == WTSGetActiveConsoleSessionId()
    }
}

/// Unlike DXGI, this names the adapter that a monitor is wired to, also on a laptop with two.
fn outputs() -> Option<Vec<u64>> {
    let (mut path_count, mut mode_count) = (0, 0);
    // SAFETY: the call writes two integers.
    let sized = unsafe {
        GetDisplayConfigBufferSizes(QDC_ONLY_ACTIVE_PATHS, &raw mut path_count, &raw mut mode_count)
    };
    if sized != ERROR_SUCCESS || path_count == 0 {
        return (sized == ERROR_SUCCESS).then(Vec::new);
    }
    let mut paths = vec![DISPLAYCONFIG_PATH_INFO::default(); path_count as usize];
    let mut modes = vec![DISPLAYCONFIG_MODE_INFO::default(); mode_count as usize];
    // SAFETY: each array has the room that its count states.
    let read = unsafe {
        QueryDisplayConfig(
            QDC_ONLY_ACTIVE_PATHS,
            &raw mut path_count,
            paths.as_mut_ptr(),
            &raw mut mode_count,
            modes.as_mut_ptr(),
            ptr::null_mut(),
        )
    };
    let active = paths.iter().take(path_count as usize);
    (read == ERROR_SUCCESS).then(|| active.map(|path| number(path.targetInfo.adapterId)).collect())
}

fn number(luid: LUID) -> u64 {
    u64::from(luid.HighPart as u32) << 32 | u64::from(luid.LowPart)
}

pub fn machine(_sysfs: &Path) -> Machine {
    read().machine()
}

/// The libraries that a graphics driver adds to the system's.
pub fn driver_traces() -> Vec<PathBuf> {
    LIBRARIES.map(|(_, library)| system_folder().join(library)).into()
}
