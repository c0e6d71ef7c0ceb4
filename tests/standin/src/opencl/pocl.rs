//! Dresses PoCL's device up as the described one, so that a made-up GPU runs kernels.
//!
//! The loader reaches a driver through the table that each object begins with. PoCL's platform and
//! device get a copy of theirs, in which the calls that tell who they are lead here.

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::mem::transmute;
use std::sync::OnceLock;

use crate::{Out, description, description_file};

const DEVICE_NOT_AVAILABLE: i32 = -2;
const ALL_DEVICES: u64 = 0xffff_ffff;

// Places in the table.
const PLATFORM_INFO: usize = 1;
const DEVICE_IDS: usize = 2;
const DEVICE_INFO: usize = 3;
const CREATE_CONTEXT: usize = 4;

/// Those of OpenCL 3.0.
const TABLE_CALLS: usize = 149;

type Find = extern "C" fn(*const c_char) -> *const c_void;
type ListPlatforms = extern "C" fn(u32, &mut usize, usize) -> i32;
type ListDevices = extern "C" fn(usize, u64, u32, &mut usize, usize) -> i32;
type Info = extern "C" fn(usize, u32, usize, Out, Out) -> i32;
type Create = extern "C" fn(usize, u32, usize, usize, usize, Out) -> usize;

struct Pocl {
    platform: usize,
    calls: [usize; TABLE_CALLS],
}

static POCL: OnceLock<Pocl> = OnceLock::new();

pub fn platform() -> usize {
    POCL.get_or_init(|| load(c"libpocl.so.2")).platform
}

fn load(library: &CStr) -> Pocl {
    // SAFETY: OpenCL gives the calls these types, and begins each object with its table.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        let find = libc::dlsym(library, c"clGetExtensionFunctionAddress".as_ptr());
        let list = transmute::<*mut c_void, Find>(find)(c"clIcdGetPlatformIDsKHR".as_ptr());
        let (mut platform, mut device) = (0, 0);
        transmute::<*const c_void, ListPlatforms>(list)(1, &mut platform, 0);
        let table = |object: usize| object as *mut *const [usize; TABLE_CALLS];
        let calls = **table(platform);
        transmute::<usize, ListDevices>(calls[DEVICE_IDS])(
            platform,
            ALL_DEVICES,
            1,
            &mut device,
            0,
        );

        let ours = Box::leak(Box::new(calls));
        ours[PLATFORM_INFO] = super::platform_info as *const () as usize;
        ours[DEVICE_INFO] = device_info as *const () as usize;
        ours[CREATE_CONTEXT] = create_context as *const () as usize;
        (*table(platform), *table(device)) = (&raw const *ours, &raw const *ours);
        Pocl { platform, calls }
    }
}

extern "C" fn device_info(device: usize, query: u32, room: usize, out: Out, size: Out) -> i32 {
    if let Some(bytes) = super::identity(&description()["devices"][0], query) {
        return super::answer(Some(bytes), room, &out, &size);
    }
    // SAFETY: that place of the table holds this very call.
    let call = unsafe { transmute::<usize, Info>(POCL.wait().calls[DEVICE_INFO]) };
    call(device, query, room, out, size)
}

/// An `exclusive` device's one context is a lock on the description, held until the process ends.
extern "C" fn create_context(
    properties: usize,
    count: u32,
    devices: usize,
    notify: usize,
    data: usize,
    error: Out,
) -> usize {
    static HAS_DEVICE: OnceLock<Option<File>> = OnceLock::new();
    let claim = || File::open(description_file()).ok().filter(|file| file.try_lock().is_ok());
    if description()["exclusive"] == true && HAS_DEVICE.get_or_init(claim).is_none() {
        error.put(&DEVICE_NOT_AVAILABLE.to_ne_bytes());
        return 0;
    }
    // SAFETY: that place of the table holds this very call.
    let call = unsafe { transmute::<usize, Create>(POCL.wait().calls[CREATE_CONTEXT]) };
    call(properties, count, devices, notify, data, error)
}
