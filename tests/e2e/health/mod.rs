//! Devices and disks that go bad, and return.

mod caches;
mod driver_caches;
mod large_inputs;
pub mod users;

use std::fs;

use kernq_tests::{Cluster, Site, Target, eventually, until};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::Value;

use crate::faults::{assert_works, errors, submit_to, unruly_job};

fn cpu_once_it_is(cluster: &Cluster, state: &str) -> Value {
    eventually(&format!("the device is {state}"), || {
        let mut devices = cluster.items("/v1/devices").into_iter();
        devices.find(|device| device["id"] == "a/cpu" && device["state"] == state)
    })
}

/// PoCL still lists its device when it may write only tiny files, but can compile nothing.
fn limit_file_size(cluster: &Cluster, bytes: Option<u64>) {
    let limit = Rlimit { current: bytes, ..getrlimit(Resource::Fsize) };
    prlimit(Pid::from_raw(cluster.agents["a"].pid() as i32), Resource::Fsize, limit).unwrap();
}

#[test]
fn a_bad_device_gets_no_work_and_returns_by_itself() {
    let cluster = Cluster::with_agent(&[]);
    limit_file_size(&cluster, Some(8 << 10));
    let id = submit_to(&cluster, Target::Cpu, &unruly_job(Target::Cpu, 3, -1, -1, ""));
    let device = cpu_once_it_is(&cluster, "unhealthy");
    assert!(device["reason"].as_str().unwrap().contains("self-test"), "{device}");
    until("its tasks wait again", || cluster.job(id)["tasks"]["pending"] == 3);

    limit_file_size(&cluster, None);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    assert!(cluster.tasks(id).iter().all(|task| task["attempts"] == 1));
}

#[test]
fn a_job_that_always_crashes_leaves_the_device_in_service() {
    let cluster = Cluster::with_agent(&[]);
    let job = unruly_job(Target::Cpu, 6, 0, -1, "").replace("k == crash", "k >= crash");
    let id = submit_to(&cluster, Target::Cpu, &job);
    cluster.wait(id);
    assert!(errors(&cluster.tasks(id)).into_iter().eq((0..6).map(|task| (task, "crash"))));
    assert!(!cluster.agents["a"].log().contains("self-test"));
    assert_works(&cluster, Target::Cpu);
}

#[test]
#[ignore = "needs user namespaces, to mount a small disk"]
fn a_full_disk_pauses_the_node_until_there_is_room() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let mut agent = cluster.program("unshare");
    let script = "mkdir small && mount -t tmpfs -o size=64m none small && exec \"$0\" agent \
                  --name a --data small/a --token-file scheduler/agent.token";
    agent.args(["-rm", "sh", "-c", script]).arg(kernq_tests::built("kernq"));
    cluster.spawn_agent("a", &mut agent);
    assert_works(&cluster, Target::Cpu);

    let filler = format!("/proc/{}/cwd/small/filler", cluster.agent("a").pid());
    assert!(fs::write(&filler, vec![1; 64 << 20]).is_err());
    let big_output =
        unruly_job(Target::Cpu, 2, -1, -1, "").replace("shape = [1]", "shape = [1000000]");
    let id = submit_to(&cluster, Target::Cpu, &big_output);
    let device = cpu_once_it_is(&cluster, "unhealthy");
    assert!(device["reason"].as_str().unwrap().contains("can't write"), "{device}");

    fs::remove_file(filler).unwrap();
    assert_eq!(cluster.wait(id)["tasks"]["succeeded"], 2);
}
