//! Draining, resuming and forgetting nodes.

use kernq_tests::{Cluster, until};
use serde_json::json;

use super::{Ask, Client, column, sweep};

const ON_THE_CPU: &str = "require = 'device.host_cpu'\n";

fn cpu_state(cluster: &Cluster) -> serde_json::Value {
    let devices = cluster.items("/v1/devices");
    devices.iter().find(|device| device["id"] == "a/cpu").unwrap()["state"].clone()
}

#[test]
fn a_drain_holds_across_a_restart_until_it_is_resumed() {
    let mut cluster = Cluster::with_agent(&[]);
    let admin = Client::admin(&cluster);
    admin.post("/v1/nodes/b/drain").refuses(404, "no node");
    admin.post("/v1/nodes/a/drain?device=gpu").refuses(404, "a/cpu");
    assert_eq!(admin.post("/v1/nodes/a/drain?device=cpu").gives(200)["state"], "online");
    let id = admin.submit(&format!("{ON_THE_CPU}{}", sweep(1)));

    cluster.restart_scheduler();
    until("the agent is back", || cpu_state(&cluster) == "drained");
    let verdicts = column(&cluster.get(&format!("/v1/jobs/{id}/explain")), "verdict");
    assert!(verdicts.as_array().unwrap().contains(&json!("not_now")), "{verdicts}");
    assert_eq!(cluster.job(id)["state"], "pending");
    Client::admin(&cluster).post("/v1/nodes/a/resume").gives(200);
    assert_eq!(cpu_state(&cluster), "drained");
    Client::admin(&cluster).post("/v1/nodes/a/resume?device=cpu").gives(200);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
}

#[test]
fn only_a_node_that_is_offline_is_forgotten() {
    let mut cluster = Cluster::with_agent(&[]);
    Client::admin(&cluster).delete("/v1/nodes/a").refuses(409, "online");
    cluster.agent("a").kill();
    until("it is offline", || cpu_state(&cluster) == "offline");
    cluster.restart_scheduler();
    assert_eq!(column(&cluster.get("/v1/nodes"), "state"), json!(["offline"]));
    Client::admin(&cluster).delete("/v1/nodes/a").answers(204);
    cluster.restart_scheduler();
    assert_eq!(cluster.get("/v1/devices")["items"], json!([]));
}
