//! The calls of CUDA's driver API that list devices.

use serde_json::Value;

use crate::{Out, c_text, description, from_hex, list, number};

const NO_DEVICE: u64 = 100;

/// Of a GPU in MIG mode, CUDA shows the first instance.
fn visible() -> Vec<Value> {
    let machine = description();
    let shown = list(&machine["gpus"]).iter().filter(|g| g["masked"] != true && g["lost"] != true);
    let as_seen = |gpu: &Value| {
        let mut seen = gpu.clone();
        if gpu["mig"].is_array() {
            seen["uuid"] = gpu["mig"].get(0)?.clone();
            seen["name"] = format!("{} MIG 3g.20gb", gpu["name"].as_str()?).into();
        }
        Some(seen)
    };
    shown.filter_map(as_seen).collect()
}

fn text(device: i32, key: &str) -> String {
    visible()[device as usize][key].as_str().unwrap().to_owned()
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> i32 {
    number(&description()["cuda_error"], if visible().is_empty() { NO_DEVICE } else { 0 }) as i32
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out) -> i32 {
    version.word(13_000)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out) -> i32 {
    count.word(visible().len() as u64)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out, ordinal: i32) -> i32 {
    device.word(ordinal as u64)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: Out, _room: i32, device: i32) -> i32 {
    name.put(&c_text(&text(device, "name")))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetPCIBusId(address: Out, _room: i32, device: i32) -> i32 {
    address.put(&c_text(&text(device, "pci").to_uppercase()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out, device: i32) -> i32 {
    uuid.put(&from_hex(&text(device, "uuid")))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetLuid(luid: Out, _nodes: Out, device: i32) -> i32 {
    luid.put(&number(&visible()[device as usize]["luid"], 0).to_ne_bytes())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out, _device: i32) -> i32 {
    bytes.put(&(16usize << 30).to_ne_bytes())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out, attribute: u32, device: i32) -> i32 {
    let gpu = &visible()[device as usize];
    value.word(match attribute {
        1 => 1024,
        13 => 1_980_000,
        16 => 132,
        17 => (gpu["watchdog"] == true).into(),
        18 => (gpu["integrated"] == true).into(),
        20 => number(&gpu["compute_mode"], 0),
        75 => 9,
        _ => 0,
    })
}
