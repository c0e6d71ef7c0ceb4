//! The rules of `[resources]`.

use crate::expr::Value;
use crate::fault::Fault;
use crate::resources::{Request, WHOLE};
use crate::spec::{JobSpec, Resources, Size};

/// The keys that flags can set, under the same names.
pub const KEYS: [&str; 5] = ["devices", "device_memory", "cpus", "memory", "disk"];

const SMALLEST_SHARE: f64 = 0.01;
const MOST_DEVICES: f64 = 64.0;

pub(super) fn set(resources: &mut Resources, key: &str, text: &str) -> Result<(), String> {
    let size = || Size::try_from(Value::from(text)).map(Some);
    match key {
        "devices" => {
            resources.devices =
                Some(text.trim().parse().map_err(|_| format!("`{text}` is not a number"))?)
        }
        "cpus" => {
            resources.cpus =
                Some(text.trim().parse().map_err(|_| format!("`{text}` is not a whole number"))?)
        }
        "device_memory" => resources.device_memory = size()?,
        "memory" => resources.memory = size()?,
        _ => resources.disk = size()?,
    }
    Ok(())
}

pub(super) fn request(spec: &JobSpec, faults: &mut Vec<Fault>) -> Request {
    let Resources { devices, device_memory, cpus, memory, disk } = spec.resources;
    let (devices, is_command, is_timed) =
        (devices.unwrap_or(1.0), spec.command.is_some(), spec.measure.is_some());
    let is_share = (SMALLEST_SHARE..1.0).contains(&devices);
    let is_count = devices.fract() == 0.0 && (0.0..=MOST_DEVICES).contains(&devices);
    let rules = [
        (
            "devices",
            !is_share && !is_count,
            "this is a whole number up to 64, or a share from 0.01 to 1",
        ),
        (
            "devices",
            is_count && devices != 1.0 && !is_command,
            "a kernel runs on one device, or on a share of one",
        ),
        ("devices", devices > 1.0 && spec.each.is_some(), "a task of `each` runs on one device"),
        (
            "device_memory",
            devices == 0.0 && device_memory.is_some(),
            "the task has no device; `memory` is the node's",
        ),
        ("cpus", cpus == Some(0), "the least is 1"),
        ("disk", disk.is_some() && !is_command, "only a command has a folder"),
    ];
    let broken = rules.into_iter().filter(|(_, is_broken, _)| *is_broken);
    faults.extend(broken.map(|(key, _, message)| Fault::new(format!("resources.{key}"), message)));
    let bytes = |size: Option<Size>| size.map(|it| it.0);
    Request {
        devices: if is_count { devices as u32 } else { 1 },
        share: if is_share && !is_timed { (devices * WHOLE as f64 + 1e-3) as u64 } else { WHOLE },
        device_memory: bytes(device_memory),
        cpus: cpus.or((devices == 0.0).then_some(1)),
        memory: bytes(memory),
        disk: bytes(disk),
        is_timed,
    }
}
