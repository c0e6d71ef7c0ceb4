//! Finds the OpenCL drivers that are registered with Windows, and loads one without the others.
//!
//! No variable narrows Windows' loader: `OCL_ICD_FILENAMES` only adds drivers, and not for an
//! elevated process or a service. But the loader loads nothing until it is asked for platforms, and
//! passes every other call to the driver that made the object. So the driver is asked for its own.

use std::ffi::{CStr, OsString, c_char, c_void};
use std::mem::{self, ManuallyDrop};
use std::path::Path;
use std::{io, ptr};

use kernq_os::device_manager::{self, Device};
use libloading::Library;
use libloading::os::windows::{self, LOAD_WITH_ALTERED_SEARCH_PATH};
use opencl3::error_codes::{CL_INVALID_PLATFORM, CL_SUCCESS};
use opencl3::platform::platform::{self, CL_PLATFORM_NAME};
use opencl3::types::cl_platform_id;
use windows_registry::{LOCAL_MACHINE, Type};
use windows_sys::Win32::Devices::DeviceAndDriverInstallation::{
    GUID_DEVCLASS_DISPLAY, GUID_DEVCLASS_SOFTWARECOMPONENT,
};

use crate::drivers::driver::Driver;

type FindFunction = unsafe extern "system" fn(*const c_char) -> *const c_void;
type ListPlatforms = unsafe extern "system" fn(u32, *mut cl_platform_id, *mut u32) -> i32;

pub fn opencl_drivers(named: Vec<Driver>) -> Vec<Driver> {
    let classes = [GUID_DEVCLASS_DISPLAY, GUID_DEVCLASS_SOFTWARECOMPONENT];
    let by_devices =
        classes.into_iter().flat_map(|class| device_manager::each(class, library_of)).flatten();
    let libraries = by_devices.chain(in_khronos_key()).filter(|library| !library.is_empty());
    let mut drivers: Vec<_> = libraries.map(|library| Driver::named(Path::new(&library))).collect();
    drivers.extend(named);
    drivers.sort_by_cached_key(|driver| driver.library.to_ascii_lowercase());
    drivers.dedup_by(|a, b| a.library.eq_ignore_ascii_case(&b.library));
    drivers
}

/// While a restart is due, the library may not fit the kernel's part of the driver.
fn library_of(device: &Device) -> Option<String> {
    let key = device.driver_key().filter(|_| device.problem() == 0)?;
    key.get_multi_string("OpenCLDriverName").ok()?.into_iter().next()
}

/// A value's name is a library, which any number but 0 switches off.
fn in_khronos_key() -> Vec<String> {
    let Ok(key) = LOCAL_MACHINE.open(r"SOFTWARE\Khronos\OpenCL\Vendors") else { return Vec::new() };
    let values = key.values().into_iter().flatten();
    let enabled = values.filter(|(_, value)| value.ty() == Type::U32 && **value == [0; 4]);
    enabled.map(|(library, _)| library).collect()
}

/// Shows a driver that is registered nowhere to whatever does ask the loader, as a command does.
pub fn isolate(driver: &Driver, _folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
    let named =
        (!driver.is_loader()).then(|| ("OCL_ICD_FILENAMES".into(), (&driver.library).into()));
    Ok(named.into_iter().collect())
}

pub fn load_driver(library: &str) -> Result<Library, libloading::Error> {
    // A driver's other libraries lie beside it.
    let flags = if Path::new(library).is_absolute() { LOAD_WITH_ALTERED_SEARCH_PATH } else { 0 };
    // SAFETY: this runs the library's initialisers, in a process that exists to take that risk.
    unsafe { windows::Library::load_with_flags(library, flags) }.map(Library::from)
}

pub fn platforms(driver: &Driver) -> Result<Vec<cl_platform_id>, i32> {
    if driver.is_loader() {
        return platform::get_platform_ids();
    }
    let library = ManuallyDrop::new(load_driver(&driver.library).map_err(|_| CL_INVALID_PLATFORM)?);
    let list = extension(&library, c"clIcdGetPlatformIDsKHR").ok_or(CL_INVALID_PLATFORM)?;
    let check = |code| if code == CL_SUCCESS { Ok(()) } else { Err(code) };
    // SAFETY: `cl_khr_icd` gives the function this type, and the array has the room that is stated.
    let platforms = unsafe {
        let (list, mut count) = (mem::transmute::<*const c_void, ListPlatforms>(list), 0);
        check(list(0, ptr::null_mut(), &raw mut count))?;
        let mut platforms = vec![ptr::null_mut(); count as usize];
        if count > 0 {
            check(list(count, platforms.as_mut_ptr(), ptr::null_mut()))?;
        }
        platforms
    };
    // With version 2 of that extension, calls reach the driver only once the loader has listed it.
    if extension(&library, c"clIcdSetPlatformDispatchDataKHR").is_some() {
        let _ = platform::get_platform_ids();
    }
    // This fails if there is no loader to pass calls on.
    platforms.first().map(|&id| platform::get_platform_data(id, CL_PLATFORM_NAME)).transpose()?;
    Ok(platforms)
}

fn extension(library: &Library, name: &CStr) -> Option<*const c_void> {
    // SAFETY: OpenCL gives the function this type, and the name is a C string.
    let function = unsafe {
        library.get::<FindFunction>("clGetExtensionFunctionAddress").ok()?(name.as_ptr())
    };
    (!function.is_null()).then_some(function)
}
