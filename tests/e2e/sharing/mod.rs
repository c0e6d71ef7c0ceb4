//! Several people on the same machines: requests, limits, and giving way.

mod giving_way;
mod limits;
mod requests;

use kernq_tests::{Cluster, Site, until};
use serde_json::{Value, json};

/// A node with so many made-up GPUs, whose commands run until the file `go` exists.
fn lab(gpus: u8, scheduler_args: &[&str]) -> Cluster {
    let gpu = |n: u8| {
        let uuid = n.to_string().repeat(32);
        json!({ "name": "Tesla T4", "pci": format!("0000:0{n}:00.0"), "uuid": uuid })
    };
    let mut site = Site::new();
    site.use_made_up_machine();
    site.set_machine(&json!({ "nvidia": { "gpus": Vec::from_iter((1..=gpus).map(gpu)) } }));
    site.write("flags/readme", "");
    let mut cluster = Cluster::start(site, scheduler_args);
    cluster.add_agent(
        "a",
        &["--sysfs", "sys", "--allow-commands", "--command-read", "flags", "--cpus", "4"],
    );
    cluster
}

fn submit(cluster: &Cluster, flags: &[&str], script: &str) -> u64 {
    let words = [&["submit"], flags, &["--", "sh", "-c", script]].concat();
    cluster.kernq(&words).ok().stdout.trim().parse().unwrap()
}

/// A command that ends once [`let_go`] is called.
fn occupy(cluster: &Cluster, flags: &[&str]) -> u64 {
    let go = cluster.path("flags/go").display().to_string();
    submit(cluster, flags, &format!("echo began; until [ -e {go} ]; do sleep 0.05; done"))
}

fn let_go(cluster: &Cluster) {
    cluster.write("flags/go", "");
}

fn running(cluster: &Cluster, id: u64) -> Vec<Value> {
    cluster.items(&format!("/v1/jobs/{id}/tasks?state=running"))
}

#[track_caller]
fn until_running(cluster: &Cluster, id: u64, tasks: usize) {
    let has_begun = |task: &Value| {
        cluster
            .kernq(&["logs", &id.to_string(), &task["index"].to_string()])
            .stdout
            .contains("began")
    };
    until("they run", || {
        running(cluster, id).iter().filter(|task| has_begun(task)).count() == tasks
    });
}
