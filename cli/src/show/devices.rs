//! Devices and nodes, for people.

use bytesize::ByteSize;
use kernq_jobs::api::{DeviceStatus, NodeStatus};
use kernq_jobs::device::{Condition, Device, DeviceView, Usage};

use super::table;
use super::text::{list, or_dash, plain, time};

const FACTS: [&str; 7] = ["NAME", "KIND", "PCI", "MEMORY", "GFLOPS", "BACKENDS", "FLAGS"];

pub fn local(devices: &[Device], verbose: bool) -> String {
    if devices.is_empty() {
        return "no devices found".into();
    }
    let rows = devices.iter().map(|device| {
        let state = match device.condition {
            Condition::Ready => "ready",
            Condition::Unhealthy => "unhealthy",
            Condition::Unavailable => "unavailable",
        };
        [vec![device.id.clone()], facts(device), vec![state.into()]].concat()
    });
    table(&[&["DEVICE"], &FACTS[..], &["STATE"]].concat(), rows) + &details(devices, verbose)
}

pub fn cluster(devices: &[DeviceStatus], verbose: bool) -> String {
    if devices.is_empty() {
        return "no devices: start `kernq agent` on a node, or see `kernq nodes`".into();
    }
    let rows = devices.iter().map(|status| {
        let job = or_dash(status.running.map(|running| running.job));
        let live = vec![status.state.to_string(), job];
        [vec![status.device.id.clone()], facts(&status.device), live].concat()
    });
    let header = [&["DEVICE"], &FACTS[..], &["STATE", "JOB"]].concat();
    table(&header, rows) + &details(devices.iter().map(|status| &status.device), verbose)
}

pub fn nodes(nodes: &[NodeStatus]) -> String {
    let rows = nodes.iter().map(|status| {
        let node = &status.node;
        vec![
            node.name.clone(),
            status.state.to_string(),
            or_dash(status.since.map(time)),
            format!("{} {}", node.os, node.arch),
            status.devices.len().to_string(),
            match (node.sandboxed, &node.isolation_problem) {
                (true, None) => "yes",
                (true, Some(_)) => "partly",
                (false, _) => "no",
            }
            .into(),
            list(node.labels.iter().map(|(key, value)| format!("{key}={value}")), " "),
        ]
    });
    let problems = nodes.iter().flat_map(|status| {
        let node = &status.node.name;
        let unconfined = (!status.node.sandboxed).then(|| status.node.sandbox.clone());
        let unisolated = status
            .node
            .isolation_problem
            .iter()
            .map(|it| format!("many programs fail as commands here: {it}"));
        let drivers = status.problems.iter().map(|it| format!("{}: {}", it.source, it.message));
        unconfined
            .into_iter()
            .chain(unisolated)
            .chain(drivers)
            .map(move |it| plain(&format!("{node}: {it}")))
    });
    let header = ["NODE", "STATE", "SINCE", "SYSTEM", "DEVICES", "SANDBOXED", "LABELS"];
    format!("{}\n\n{}", table(&header, rows), list(problems, "\n"))
}

fn facts(device: &Device) -> Vec<String> {
    let flags = [
        (device.host_cpu, "host-cpu"),
        (device.integrated, "integrated"),
        (device.display == Some(true), "display"),
        (device.watchdog == Some(true), "watchdog"),
        (device.foreign_load == Some(true), "foreign-load"),
        (device.fp64, "fp64"),
        (device.fp16, "fp16"),
        (device.images, "images"),
    ];
    vec![
        device.name.clone(),
        device.kind.to_string(),
        or_dash(device.pci.as_ref()),
        or_dash(device.memory.map(ByteSize)),
        or_dash(device.gflops.map(f64::round)),
        list(&device.backends, ","),
        list(flags.iter().filter(|(set, _)| *set).map(|(_, flag)| flag), ","),
    ]
}

/// Why a device is out of use and, if `verbose`, what each driver says of it.
fn details<'a>(devices: impl IntoIterator<Item = &'a Device>, verbose: bool) -> String {
    let mut text = String::new();
    for device in devices {
        if let Some(reason) = &device.reason {
            text += &format!("\n\n{}: {}", plain(&device.id), plain(reason));
        }
        if verbose {
            let usage = device.usage.as_ref().map(usage).unwrap_or_default();
            text += &format!("\n\n{}{usage}\n{}", plain(&device.id), views(&device.views));
        }
    }
    text
}

fn usage(usage: &Usage) -> String {
    let readings = [
        usage.utilization_percent.map(|percent| format!("{percent}% busy")),
        usage.memory_used.map(|bytes| format!("{} in use", ByteSize(bytes))),
        usage.temperature_celsius.map(|degrees| format!("{degrees} °C")),
        usage.power_watts.map(|watts| format!("{watts:.0} W")),
    ];
    list(readings.iter().flatten().map(|reading| format!(", {reading}")), "")
}

fn views(views: &[DeviceView]) -> String {
    let row = |view: &DeviceView| {
        vec![
            view.api.clone(),
            or_dash(view.platform.as_ref()),
            view.name.clone(),
            view.driver.clone(),
            view.source.clone(),
            view.key.clone(),
            if view.runs_jobs { "yes" } else { "no" }.into(),
        ]
    };
    let header = ["API", "PLATFORM", "NAME", "DRIVER", "SOURCE", "JOINED BY", "RUNS JOBS"];
    table(&header, views.iter().map(row))
}
