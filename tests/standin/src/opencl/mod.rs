//! An installable client driver with one platform.

#[cfg(unix)]
mod pocl;

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use serde_json::Value;

use crate::{Out, c_text, description, from_hex, list, number};

const DEVICE_NOT_FOUND: i32 = -1;
const DEVICE_NOT_AVAILABLE: i32 = -2;
const INVALID_VALUE: i32 = -30;
const NO_PLATFORM: i32 = -1001;

/// A platform or a device. The loader finds its functions through its first field.
#[repr(C)]
pub struct Object {
    pub dispatch: &'static [*const c_void; 256],
    index: usize,
}

fn new_object(index: usize) -> [u8; size_of::<usize>()] {
    let mut dispatch = [ptr::null(); 256];
    dispatch[..5].copy_from_slice(&[
        platform_ids as _,
        platform_info as _,
        device_ids as _,
        device_info as _,
        create_context as _,
    ]);
    let object = Object { dispatch: Box::leak(Box::new(dispatch)), index };
    Box::into_raw(Box::new(object)).expose_provenance().to_ne_bytes()
}

#[unsafe(no_mangle)]
extern "C" fn clGetExtensionFunctionAddress(name: &c_char) -> *const c_void {
    // SAFETY: the loader passes a C string.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"clIcdGetPlatformIDsKHR" => platform_ids as _,
        b"clGetPlatformInfo" => platform_info as _,
        _ => ptr::null(),
    }
}

pub extern "C" fn platform_ids(_room: u32, platforms: Out, count: Out) -> i32 {
    let driver = description();
    // Real drivers print too, and not always whole lines.
    let noise = "stand-in driver starting";
    // SAFETY: the text is as long as is said.
    unsafe { libc::write(1, noise.as_ptr().cast(), noise.len() as _) };
    match driver["fault"].as_str() {
        Some("crash") => std::process::abort(),
        Some("exit") => std::process::exit(0),
        Some("hang") => loop {
            std::thread::park();
        },
        Some("no platform") => return NO_PLATFORM,
        _ => {}
    }
    if driver["needs"].as_str().is_some_and(|variable| std::env::var_os(variable).is_none()) {
        return NO_PLATFORM;
    }
    match driver["on_pocl"].as_bool() {
        #[cfg(unix)]
        Some(true) => platforms.put(&pocl::platform().to_ne_bytes()),
        _ => platforms.put(&new_object(0)),
    };
    count.word(1)
}

pub extern "C" fn platform_info(_: usize, query: u32, room: usize, out: Out, size: Out) -> i32 {
    let driver = description();
    let text = match query {
        0x0900 => Some("FULL_PROFILE"),
        0x0901 => Some("OpenCL 3.0"),
        0x0902 | 0x0903 => driver["platform"].as_str(),
        0x0904 => Some("cl_khr_icd"),
        0x0920 => Some("STANDIN"),
        _ => None,
    };
    answer(text.map(c_text), room, &out, &size)
}

extern "C" fn device_ids(_: &Object, types: u64, room: u32, devices: Out, count: Out) -> i32 {
    let driver = description();
    if let Some(code) = driver["error"].as_i64() {
        return code as i32;
    }
    let all = list(&driver["devices"]).iter().enumerate();
    let wanted: Vec<_> = all.filter(|(_, device)| type_bits(device) & types != 0).collect();
    let objects = wanted.iter().take(room as usize).flat_map(|(index, _)| new_object(*index));
    devices.put(&objects.collect::<Vec<_>>());
    count.word(wanted.len() as u64);
    if wanted.is_empty() { DEVICE_NOT_FOUND } else { 0 }
}

extern "C" fn device_info(object: &Object, query: u32, room: usize, out: Out, size: Out) -> i32 {
    let device = &description()["devices"][object.index];
    let details = || details(device, query).filter(|_| device["terse"] != true);
    answer(identity(device, query).or_else(details), room, &out, &size)
}

pub fn identity(device: &Value, query: u32) -> Option<Vec<u8>> {
    basics(device, query).or_else(|| keys(device, query))
}

extern "C" fn create_context(_: usize, _: u32, _: usize, _: usize, _: usize, error: Out) -> usize {
    error.put(&DEVICE_NOT_AVAILABLE.to_ne_bytes());
    0
}

pub fn answer(bytes: Option<Vec<u8>>, room: usize, out: &Out, size: &Out) -> i32 {
    let Some(bytes) = bytes.filter(|bytes| out.0.is_null() || bytes.len() <= room) else {
        return INVALID_VALUE;
    };
    size.put(&bytes.len().to_ne_bytes());
    out.put(&bytes)
}

fn word(value: u64) -> Vec<u8> {
    (value as u32).to_ne_bytes().into()
}

fn type_bits(device: &Value) -> u64 {
    let kinds = ["default", "cpu", "gpu", "accelerator"];
    let bit = |name: &Value| 1 << kinds.iter().position(|kind| name == kind).unwrap();
    if device["type"].is_null() { 4 } else { list(&device["type"]).iter().map(bit).sum() }
}

fn vendor(device: &Value) -> (u64, &str) {
    match device["vendor"].as_str().unwrap() {
        "nvidia" => (0x10de, "NVIDIA Corporation"),
        "amd" => (0x1002, "Advanced Micro Devices, Inc."),
        "intel" => (0x8086, "Intel(R) Corporation"),
        "altera" => (0x1172, "Intel(R) Corporation"),
        other => (0, other),
    }
}

/// What even the tersest driver answers.
fn basics(device: &Value, query: u32) -> Option<Vec<u8>> {
    let extensions = [
        ("pci", "cl_khr_pci_bus_info "),
        ("uuid", "cl_khr_device_uuid "),
        ("luid", "cl_khr_device_uuid "),
        ("nv", "cl_nv_device_attribute_query "),
        ("amd", "cl_amd_device_attribute_query "),
    ];
    let listed = |key: &str| !device[key].is_null() && device["unlisted"] != true;
    Some(match query {
        0x1000 => type_bits(device).to_ne_bytes().into(),
        0x102b => c_text(device["name"].as_str()?),
        0x102c => c_text(device["vendor_text"].as_str().unwrap_or(vendor(device).1)),
        0x1030 => {
            let listed = extensions.iter().filter(|(key, _)| listed(key));
            c_text(&listed.map(|(_, name)| *name).collect::<String>())
        }
        _ => return None,
    })
}

fn keys(device: &Value, query: u32) -> Option<Vec<u8>> {
    Some(match query {
        0x106a => from_hex(device["uuid"].as_str()?),
        0x106c => word(device["luid"].is_u64().into()),
        0x106d => device["luid"].as_u64()?.to_ne_bytes().into(),
        0x410f => {
            let parts = device["pci"].as_str()?.split([':', '.']);
            parts.flat_map(|part| word(u64::from_str_radix(part, 16).unwrap())).collect()
        }
        0x4008..=0x400a => word(device["nv"][query as usize - 0x4008].as_u64()?),
        0x4037 => {
            let address = device["amd"].as_array()?.iter().map(|part| number(part, 0) as u8);
            let kind = word(number(&device["topology"], 1));
            kind.into_iter().chain([0; 17]).chain(address).collect()
        }
        _ => return None,
    })
}

fn details(device: &Value, query: u32) -> Option<Vec<u8>> {
    Some(match query {
        0x1001 => word(vendor(device).0),
        0x1002 => word(number(&device["units"], 16)),
        0x1004 => 256usize.to_ne_bytes().into(),
        0x100c => word(number(&device["mhz"], 1500)),
        0x101f => (8u64 << 30).to_ne_bytes().into(),
        0x1027 => word((device["available"] != false).into()),
        0x102d => c_text("1.0"),
        0x1035 => word((device["unified"] == true).into()),
        0x4005 => word(device["watchdog"].as_bool()?.into()),
        0x4038 => c_text(device["board"].as_str()?),
        _ => return None,
    })
}
