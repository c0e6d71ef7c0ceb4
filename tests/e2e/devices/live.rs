//! Changes to a running node reach the scheduler, with no restart.

use kernq_tests::{Cluster, eventually, until};
use serde_json::{Value, json};

use super::made_up;

fn node(machine: &Value, args: &[&str]) -> Cluster {
    let mut cluster = Cluster::start(made_up(machine), &[]);
    cluster.add_agent("a", &[&["--sysfs", "sys"], args].concat());
    cluster
}

/// Null once it is gone.
fn device(cluster: &Cluster, pci: &str) -> Value {
    let mut devices = cluster.items("/v1/devices").into_iter();
    devices.find(|device| device["pci"] == pci && device["state"] != "offline").unwrap_or_default()
}

fn radeons(buses: &[u8]) -> Value {
    let card = |bus| json!({ "name": "gfx1030", "vendor": "amd", "amd": [bus, 0, 0] });
    let devices: Vec<_> = buses.iter().map(card).collect();
    json!({ "platform": "AMD Accelerated Parallel Processing", "devices": devices })
}

fn t4(number: u8) -> Value {
    let (pci, uuid) = (format!("0000:0{number}:00.0"), number.to_string().repeat(32));
    json!({ "name": "NVIDIA T4", "pci": pci, "uuid": uuid })
}

#[test]
fn drivers_cards_and_monitors_come_and_go() {
    let monitor = |status| json!([{ "device": "0000:03:00.0", "name": "DP-1", "status": status }]);
    let broken = json!({ "platform": "Late", "fault": "crash" });
    let before =
        json!({ "driver": [radeons(&[3, 7]), broken], "connectors": monitor("disconnected") });
    let cluster = node(&before, &[]);
    assert_eq!(device(&cluster, "0000:03:00.0")["display"], false);
    assert_eq!(device(&cluster, "0000:07:00.0")["id"], "a/0000:07:00.0");

    let mended = radeons(&[9]);
    cluster.set_machine(
        &json!({ "driver": [radeons(&[3]), mended], "connectors": monitor("connected") }),
    );
    until("the monitor shows", || device(&cluster, "0000:03:00.0")["display"] == true);
    until("the card is gone", || device(&cluster, "0000:07:00.0").is_null());
    until("the late driver is up", || !device(&cluster, "0000:09:00.0").is_null());

    cluster.set_machine(&json!({ "driver": [radeons(&[3]), mended, radeons(&[5])] }));
    until("the new driver is found", || !device(&cluster, "0000:05:00.0").is_null());
    assert_eq!(device(&cluster, "0000:03:00.0")["id"], "a/0000:03:00.0");
}

#[test]
fn readings_strangers_and_a_lost_card_show() {
    let mut machine = json!({ "nvidia": { "gpus": [t4(1), t4(2)] } });
    let mut cluster = node(&machine, &[]);
    let agent = cluster.agent("a").pid();
    let maps = std::fs::read_to_string(format!("/proc/{agent}/maps")).unwrap();
    assert!(!maps.contains("standin") && !maps.contains("libOpenCL"), "a driver is in the agent");

    let gpu = &mut machine["nvidia"]["gpus"][0];
    (gpu["processes"], gpu["utilization"], gpu["memory_used"]) =
        (json!([agent]), json!(93), json!(4096));
    cluster.set_machine(&machine);
    let busy = eventually("the readings change", || {
        Some(device(&cluster, "0000:01:00.0")).filter(|gpu| gpu["usage"]["memory_used"] == 4096)
    });
    let usage = json!({
        "memory_used": 4096, "utilization_percent": 93, "temperature_celsius": 41, "power_watts": 75.0,
    });
    assert_eq!((&busy["usage"], &busy["foreign_load"]), (&usage, &json!(false)));

    machine["nvidia"]["gpus"][0]["processes"] = json!([agent, std::process::id()]);
    machine["nvidia"]["gpus"][1]["lost"] = json!(true);
    cluster.set_machine(&machine);
    until("the stranger shows", || device(&cluster, "0000:01:00.0")["foreign_load"] == true);
    until("the lost card is gone", || device(&cluster, "0000:02:00.0").is_null());
}

#[test]
fn a_command_is_shown_its_own_device_alone() {
    let machine = json!({ "driver": [radeons(&[3, 7])], "nvidia": { "gpus": [t4(1), t4(2)] } });
    let mut site = made_up(&machine);
    site.set_env("ROCR_VISIBLE_DEVICES", "4,6");
    let mut cluster = Cluster::start(site, &[]);
    cluster.add_agent("a", &["--sysfs", "sys", "--allow-commands"]);
    let job =
        r#"command = ["sh", "-c", "echo cuda=$CUDA_VISIBLE_DEVICES rocr=$ROCR_VISIBLE_DEVICES."]"#;
    for (device, shown) in [
        ("a/0000:02:00.0", "cuda=1 rocr=-1."),
        ("a/0000:07:00.0", "cuda= rocr=6."),
        ("a/cpu", "cuda= rocr=-1."),
    ] {
        let id = cluster.submit(job, &["--require", &format!("device.id == '{device}'")]);
        assert_eq!(cluster.wait(id)["state"], "succeeded");
        cluster.kernq(&["logs", &id.to_string()]).ok().says(shown);
    }
}
