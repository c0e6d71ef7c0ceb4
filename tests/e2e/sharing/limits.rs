//! The task that passes a limit is the one that fails.

use std::fs;

use kernq_tests::{Cluster, Site, until};
use serde_json::Value;

use super::submit;

/// Takes so many MiB, and then forks workers that share them.
const TAKE: &str = "exec /usr/bin/python3 -c \"import os, time; b = b'x' * ({mib} << 20); os.fork(); os.fork(); time.sleep(1.5)\"";

fn ended(cluster: &Cluster, flags: &[&str], script: &str) -> Vec<Value> {
    let id = submit(cluster, flags, script);
    cluster.wait(id);
    cluster.tasks(id)
}

#[track_caller]
fn assert_fails(task: &Value, kind: &str, words: &str) {
    assert!(task["error"]["kind"] == kind && task["error"].to_string().contains(words), "{task}");
}

fn memory_holds(cluster: &Cluster) {
    let tasks =
        ended(cluster, &["--devices", "0", "--memory", "150MiB", "--sweep", "mib=60,400"], TAKE);
    assert_eq!(tasks[0]["state"], "succeeded", "{}", tasks[0]);
    assert!(
        (60..120).contains(&(tasks[0]["usage"]["memory"].as_u64().unwrap() >> 20)),
        "{}",
        tasks[0]
    );
    assert_fails(&tasks[1], "memory", "150.0 MiB that it asked for");
}

#[test]
fn memory_is_counted_once_and_held_to_its_limit() {
    memory_holds(&Cluster::with_agent(&["--allow-commands"]));
}

#[test]
#[ignore = "needs root, and the memory controller of cgroup v2"]
fn a_delegated_cgroup_holds_memory_to_its_limit() {
    let group = format!("/sys/fs/cgroup/kernq-test-{}", std::process::id());
    fs::create_dir(&group).unwrap();
    let mut cluster = Cluster::start(Site::new(), &[]);
    let agent = cluster.agent_command("a", &["--allow-commands"]);
    let mut command = cluster.program("sh");
    command.args(["-ec", &format!("echo $$ > {group}/cgroup.procs; exec \"$@\""), "-"]);
    cluster.spawn_agent("a", command.arg(agent.get_program()).args(agent.get_args()));
    until("it joins", || !cluster.items("/v1/devices").is_empty());
    memory_holds(&cluster);
    assert_fails(&cluster.tasks(1)[1], "memory", "it needed more");
    drop(cluster);
    until("the groups are empty", || fs::remove_dir(format!("{group}/agent")).is_ok());
    fs::remove_dir(group).unwrap();
}

#[test]
fn a_task_that_asked_for_nothing_goes_before_its_neighbour() {
    let cluster = Cluster::with_agent(&["--allow-commands", "--memory", "400MiB"]);
    let modest = submit(
        &cluster,
        &["--devices", "0", "--memory", "300MiB"],
        &TAKE.replace("{mib}", "200").replace("1.5", "3"),
    );
    let greedy = ended(&cluster, &["--devices", "0"], &TAKE.replace("{mib}", "200"));
    assert_fails(&greedy[0], "memory", "`resources.memory` reserves");
    assert_eq!(cluster.wait(modest)["state"], "succeeded");
}

#[test]
fn the_disk_shared_memory_and_processes_are_bounded() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    let cpu = ["--devices", "0"];
    let tasks = ended(
        &cluster,
        &[&cpu[..], &["--disk", "5MiB", "--sweep", "mib=1,9"]].concat(),
        "head -c {mib}M /dev/zero > /tmp/big",
    );
    assert!(
        tasks[0]["state"] == "succeeded" && tasks[0]["usage"]["disk"].as_u64() >= Some(1 << 20)
    );
    assert_fails(&tasks[1], "disk", "MiB of `disk`, past the 5.0 MiB");
    let tasks = ended(
        &cluster,
        &[&cpu[..], &["--memory", "50MiB"]].concat(),
        "head -c 80M /dev/zero > /dev/shm/big; sleep 60",
    );
    assert_fails(&tasks[0], "memory", "50.0 MiB");
    assert_fails(
        &ended(&cluster, &cpu, "for i in $(seq 5000); do sleep 60 & done; wait")[0],
        "limit",
        "4096 processes",
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_alone_four_shares_run_at_once_and_the_greedy_one_fails() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    let script = "exec python3 -c \"import torch, time; x = torch.ones({gib} << 28, device='cuda'); time.sleep(8)\"";
    let tasks = ended(
        &cluster,
        &["--devices", "0.25", "--device-memory", "4GiB", "--sweep", "gib=1,2,6,1"],
        script,
    );
    assert_fails(&tasks[2], "memory", "of `device_memory`, past the 4.0 GiB that it asked for");
    let first_end = tasks.iter().map(|task| task["finished_at"].as_str().unwrap()).min().unwrap();
    for task in [0, 1, 3].map(|index| &tasks[index]) {
        assert!(
            task["state"] == "succeeded" && task["started_at"].as_str().unwrap() < first_end,
            "{task}"
        );
        assert!(
            task["device"] == tasks[2]["device"]
                && task["usage"]["device_memory"].as_u64() > Some(1 << 30),
            "{task}"
        );
    }
}
