//! Discovery with the drivers that are really installed.

use std::process::Command;

use kernq_tests::{Cluster, Outcome, Site, eventually, until};
use serde_json::{Value, json};

use super::{list, local_devices, made_up};

#[test]
fn pocl_and_oclgrind_are_one_host_cpu_that_runs_on_pocl() {
    let site = made_up(&json!({}));
    site.write("vendors/oclgrind.icd", "/usr/lib/oclgrind/liboclgrind-rt-icd.so\n");
    site.write("vendors/pocl.icd", std::fs::read("/etc/OpenCL/vendors/pocl.icd").unwrap());
    let found = local_devices(&site, &["--sysfs", "sys"]);
    let [cpu] = list(&found["items"]) else { panic!("{found:#}") };
    assert!(cpu["id"].as_str().unwrap().ends_with("/cpu"));
    assert_eq!((&cpu["host_cpu"], &cpu["display"]), (&json!(true), &json!(false)));
    assert!(cpu["gflops"].as_f64().unwrap() > 1.0);
    let views = list(&cpu["views"]).iter().map(|view| json!([view["platform"], view["runs_jobs"]]));
    let expected = [json!(["Portable Computing Language", true]), json!(["Oclgrind", false])];
    assert_eq!(views.collect::<Vec<_>>(), expected, "is Oclgrind installed?");
}

fn nvidia_gpus(devices: &[Value]) -> Vec<Value> {
    devices.iter().filter(|device| device["vendor"] == "nvidia").cloned().collect()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_nvidia_card_is_one_device_with_three_views() {
    let query = ["--query-gpu=pci.bus_id,uuid,display_active", "--format=csv,noheader"];
    let cards = Outcome::of(Command::new("nvidia-smi").args(query)).ok().stdout.to_lowercase();
    let found = local_devices(&Site::new(), &[]);
    let gpus = nvidia_gpus(list(&found["items"]));
    assert_eq!(gpus.len(), cards.lines().count(), "{found:#}");
    assert_eq!(found["problems"], json!([]));
    for gpu in gpus {
        let display = if gpu["display"].as_bool().unwrap() { "enabled" } else { "disabled" };
        let (pci, uuid) = (gpu["pci"].as_str().unwrap(), gpu["uuid"].as_str().unwrap());
        assert!(cards.contains(&format!("{pci}, gpu-{uuid}, {display}")), "{cards}{gpu:#}");
        let apis: Vec<_> = list(&gpu["views"]).iter().map(|view| &view["api"]).collect();
        assert_eq!(apis, ["cuda", "opencl", "nvml"]);
        assert_eq!(gpu["backends"], json!(["cuda", "opencl"]));
        assert!(gpu["usage"]["temperature_celsius"].is_u64(), "{gpu:#}");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_empty_mask_makes_an_nvidia_card_unavailable() {
    let mut site = Site::new();
    site.set_env("CUDA_VISIBLE_DEVICES", "");
    let gpu = &nvidia_gpus(list(&local_devices(&site, &[])["items"]))[0];
    assert_eq!(gpu["state"], "unavailable");
    assert!(gpu["reason"].as_str().unwrap().contains("CUDA_VISIBLE_DEVICES"), "{gpu:#}");
}

/// To one agent, the executor of another on the same machine is a stranger.
#[test]
#[ignore = "needs an NVIDIA GPU to itself"]
fn only_strangers_are_foreign_load_on_nvidia_alone() {
    let mut cluster = Cluster::with_agent(&[]);
    cluster.add_agent("b", &[]);
    let gpu = |node: &str| {
        let gpus = nvidia_gpus(&cluster.items("/v1/devices"));
        gpus.into_iter().find(|gpu| gpu["node"] == node).unwrap()
    };
    let used = |gpu: &Value| gpu["usage"]["memory_used"].as_u64().unwrap();
    let idle = used(&gpu("a"));
    assert_eq!(gpu("a")["foreign_load"], false, "this test needs the GPU to itself");

    cluster.copy_example("saxpy");
    let on_a = format!("device.id == {} && backend == 'cuda'", gpu("a")["id"]);
    let job = cluster.submit_file("job.toml", &["--require", &on_a]);
    assert_eq!(cluster.wait(job)["state"], "succeeded");
    until("b sees a's executor", || gpu("b")["foreign_load"] == true);
    let own = eventually("a reads its GPU again", || Some(gpu("a")).filter(|gpu| used(gpu) > idle));
    assert_eq!(own["foreign_load"], false);
}
