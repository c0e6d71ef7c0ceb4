//! Reads the devices that Device Manager shows. A service sees them as a user does.

use std::ptr;

use windows_registry::Key;
use windows_sys::Win32::Devices::DeviceAndDriverInstallation::{
    DICS_FLAG_GLOBAL, DIGCF_PRESENT, DIREG_DRV, DN_NEED_RESTART, HDEVINFO, MAX_DEVICE_ID_LEN,
    SP_DEVINFO_DATA, SetupDiDestroyDeviceInfoList, SetupDiEnumDeviceInfo, SetupDiGetClassDevsW,
    SetupDiGetDeviceInstanceIdW, SetupDiGetDevicePropertyW, SetupDiOpenDevRegKey,
};
use windows_sys::Win32::Devices::Properties::{
    DEVPKEY_Device_DevNodeStatus, DEVPKEY_Device_ProblemCode,
};
use windows_sys::Win32::Foundation::{DEVPROPKEY, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Registry::KEY_QUERY_VALUE;
use windows_sys::core::GUID;

use crate::NEEDS_RESTART;

/// A device in a list that is open for as long as [`each`] lends it.
pub struct Device {
    list: HDEVINFO,
    entry: SP_DEVINFO_DATA,
}

/// What `read` makes of each device of this class that is present.
pub fn each<T>(class: GUID, read: impl Fn(&Device) -> T) -> Vec<T> {
    // SAFETY: the class is read during the call, and the other pointers may be null.
    let list = unsafe {
        SetupDiGetClassDevsW(&raw const class, ptr::null(), ptr::null_mut(), DIGCF_PRESENT)
    };
    if list == INVALID_HANDLE_VALUE as HDEVINFO {
        return Vec::new();
    }
    let at = |index| {
        let size = size_of::<SP_DEVINFO_DATA>() as u32;
        let mut entry = SP_DEVINFO_DATA { cbSize: size, ..Default::default() };
        // SAFETY: the list is open, and the entry states its size.
        let found = unsafe { SetupDiEnumDeviceInfo(list, index, &raw mut entry) } != 0;
        found.then(|| read(&Device { list, entry }))
    };
    let all = (0..).map_while(at).collect();
    // SAFETY: no device of the list is left.
    unsafe { SetupDiDestroyDeviceInfoList(list) };
    all
}

impl Device {
    pub fn instance(&self) -> String {
        let mut text = [0; MAX_DEVICE_ID_LEN as usize];
        let (entry, room) = (&raw const self.entry, text.len() as u32);
        // SAFETY: the list is open, and the text has the room that is stated.
        unsafe { SetupDiGetDeviceInstanceIdW(self.list, entry, text.as_mut_ptr(), room, &mut 0) };
        String::from_utf16_lossy(text.split(|&unit| unit == 0).next().unwrap_or_default())
    }

    /// An integer property of up to 64 bits.
    pub fn number<T: TryFrom<u64>>(&self, key: &DEVPROPKEY) -> Option<T> {
        let mut bytes = [0; 8];
        let (entry, value) = (&raw const self.entry, bytes.as_mut_ptr());
        // SAFETY: the list is open, and the value has the room that is stated.
        let found = unsafe {
            SetupDiGetDevicePropertyW(self.list, entry, key, &mut 0, value, 8, &mut 0, 0)
        };
        u64::from_le_bytes(bytes).try_into().ok().filter(|_| found != 0)
    }

    /// Device Manager's code, or 0. A device that still runs its former driver has none of its own.
    pub fn problem(&self) -> u32 {
        let status: u32 = self.number(&DEVPKEY_Device_DevNodeStatus).unwrap_or(0);
        match self.number(&DEVPKEY_Device_ProblemCode).unwrap_or(0) {
            0 if status & DN_NEED_RESTART != 0 => NEEDS_RESTART,
            code => code,
        }
    }

    /// Where its driver keeps its settings.
    pub fn driver_key(&self) -> Option<Key> {
        let (entry, scope) = (&raw const self.entry, DICS_FLAG_GLOBAL);
        // SAFETY: the list is open, and a valid key that the call gives is ours to close.
        unsafe {
            let key = SetupDiOpenDevRegKey(self.list, entry, scope, 0, DIREG_DRV, KEY_QUERY_VALUE);
            (key != INVALID_HANDLE_VALUE).then(|| Key::from_raw(key))
        }
    }
}
