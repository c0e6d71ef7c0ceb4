//! Placement, as users see it. Following the policy file is tested with the API.

use std::collections::BTreeSet;

use kernq_tests::{Cluster, Site, eventually, until};
use serde_json::Value;

const JOB: &str = r#"
[opencl]
code = "kernel void mark(global int* y, int k) { y[0] = k; }"

[buffers]
y = { dtype = "i32", shape = [1] }

[[steps]]
kernel = "mark"
global = [1]
args = ["y", { i32 = "task" }]
"#;

fn sweep(tasks: u32) -> String {
    format!("[sweep]\nk = {{ start = 0, end = {tasks} }}\n{JOB}")
}

fn rule(name: &str, when: &str, action: &str) -> String {
    format!("[[rules]]\nname = '{name}'\nwhen = \"{when}\"\naction = '{action}'\n")
}

/// Nodes of these names, each with its name as its `room` and only its CPU in use.
fn cluster(nodes: &[&str]) -> Cluster {
    let mut site = Site::new();
    site.set_env("CUDA_VISIBLE_DEVICES", "");
    let mut cluster = Cluster::start(site, &[]);
    for node in nodes {
        cluster.add_agent(node, &["--label", &format!("room={node}")]);
    }
    cluster
}

fn apply(cluster: &Cluster, policy: &str) {
    cluster.write("policy.toml", policy);
    cluster.kernq(&["policy", "apply", "policy.toml"]).ok();
}

/// The nodes on which the job's tasks ran.
fn ran_on(cluster: &Cluster, id: u64) -> String {
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    let tasks = cluster.tasks(id);
    let nodes: BTreeSet<_> = tasks.iter().filter_map(|task| task["node"].as_str()).collect();
    Vec::from_iter(nodes).join(" ")
}

fn count(job: &Value, state: &str) -> u64 {
    job["tasks"][state].as_u64().unwrap()
}

#[test]
fn each_action_steers_work_and_diff_foretells_it() {
    let cluster = cluster(&["lab", "rack"]);
    let run = |job: &str, args| ran_on(&cluster, cluster.submit(job, args));
    let in_lab = "node.labels.room == 'lab'";
    let only_lab = ["--require", in_lab];

    apply(&cluster, &rule("liked", in_lab, "prefer"));
    assert_eq!(run(JOB, &[]), "lab");
    cluster.write("new.toml", rule("shut", in_lab, "deny"));
    let moved = cluster.kernq(&["policy", "diff", "new.toml", "--json"]).ok().items().remove(0);
    assert_eq!(moved["lanes_before"][0], "lab/cpu (opencl)");
    assert_eq!(moved["lanes_after"][0], "rack/cpu (opencl)");

    apply(&cluster, &rule("spare", in_lab, "overflow"));
    assert_eq!(run(JOB, &[]), "rack");
    // Of a size that has not been timed, a device holds one task and is then busy.
    assert_eq!(run(&format!("params = {{ n = 1000 }}\n{}", sweep(2)), &[]), "lab rack");

    apply(&cluster, &rule("spare", in_lab, "avoid"));
    assert_eq!(run(&sweep(50), &[]), "rack");
    assert_eq!(run(JOB, &only_lab), "lab");
    cluster.kernq(&["policy", "diff", "new.toml"]).ok().says("1 could no longer run").says("shut");

    apply(&cluster, &rule("shut", in_lab, "deny"));
    let blocked = cluster.submit(JOB, &only_lab);
    assert_eq!(run(&sweep(50), &[]), "rack");
    assert_eq!(cluster.job(blocked)["state"], "pending");
    apply(&cluster, "strategy = 'pack'");
    assert_eq!(ran_on(&cluster, blocked), "lab");
}

#[test]
fn explain_names_the_rule_for_a_file_and_for_a_queued_job() {
    let cluster = cluster(&["lab", "rack"]);
    let hours = rule("opening hours", "node.name == 'lab' && now.hour >= 0", "deny");
    apply(
        &cluster,
        &(hours + &rule("no tests", "node.name == 'rack' && job.labels.use == 'test'", "deny")),
    );
    let id = cluster.submit(&format!("labels = {{ use = 'test' }}\n{JOB}"), &[]).to_string();
    for subject in ["job.toml", &id] {
        let items = cluster.kernq(&["explain", subject, "--json"]).ok().items();
        for (device, verdict, rule) in
            [("lab/cpu", "not_now", "opening hours"), ("rack/cpu", "never", "no tests")]
        {
            let item = items.iter().find(|item| item["device"] == device).unwrap();
            assert_eq!(item["verdict"], verdict);
            assert!(item["reason"].as_str().unwrap().contains(rule), "{item}");
        }
    }
    cluster.kernq(&["status", &id]).says("opening hours");
}

#[test]
fn a_queue_refuses_holds_and_releases_jobs() {
    let cluster = cluster(&["a"]);
    let queues = "[queues.bots]\nusers = ['bot']\n[queues.held]\nmax_timeout = '1m'\n";
    apply(&cluster, &format!("{queues}max_running = 0"));
    let held = cluster.submit(JOB, &["--queue", "held"]);
    let refused = |queue| cluster.kernq(&["submit", "job.toml", "--queue", queue]).exits(2);
    refused("bots").says("not open to");
    refused("helld").says("`held`");
    cluster.write("job.toml", format!("timeout = '2m'\n{JOB}"));
    refused("held").says("max_timeout");

    assert_eq!(ran_on(&cluster, cluster.submit(JOB, &[])), "a");
    cluster.kernq(&["status", &held.to_string()]).says("max_running");
    let cancelled = cluster.submit(JOB, &["--queue", "held"]).to_string();
    cluster.kernq(&["cancel", &cancelled]).ok();
    apply(&cluster, queues);
    assert_eq!(ran_on(&cluster, held), "a");

    apply(&cluster, &format!("{queues}users = ['bot']"));
    cluster.kernq(&["retry", &cancelled]).exits(2).says("not open to");
}

#[test]
fn an_urgent_job_overtakes_a_sweep_of_a_million_and_a_new_rule_stops_it() {
    let cluster = cluster(&["a"]);
    let bulk = cluster.submit(&sweep(1_000_000), &[]);
    until("the sweep is under way", || count(&cluster.job(bulk), "succeeded") > 100);
    let left = eventually("an estimate", || cluster.job(bulk)["seconds_left"].as_f64());
    assert!(left > 0.0);

    assert_eq!(ran_on(&cluster, cluster.submit(JOB, &["--priority", "1"])), "a");
    apply(&cluster, &rule("no bulk", "job.priority == 0", "deny"));
    until("the sweep's tasks are back", || count(&cluster.job(bulk), "running") == 0);
    let stopped = cluster.job(bulk);
    assert!(count(&stopped, "pending") > 0, "{stopped}");
    cluster.kernq(&["explain", &bulk.to_string()]).says("no bulk");
}

#[test]
fn check_gives_every_fault_its_line() {
    let site = Site::new();
    site.write(
        "p.toml",
        "stratgy = 'pack'\n".to_owned() + &rule("x", "device.vendro == 'amd'", "deny"),
    );
    let outcome = site.kernq(&["policy", "check", "p.toml"]).exits(2);
    outcome.says("p.toml:1").says("`strategy`").says("p.toml:4").says("`device.vendor`");
}
