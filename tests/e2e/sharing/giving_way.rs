//! Whose turn it is, and what is counted.

use kernq_tests::{Cluster, checkout, until};
use serde_json::json;

use super::{lab, let_go, occupy, running, submit, until_running};

const ON_GPU: [&str; 2] = ["--require", "!device.host_cpu"];

fn shared_lab(gpus: u8) -> Cluster {
    lab(gpus, &["--policy", checkout("config/policies/shared-lab.toml").to_str().unwrap()])
}

fn history(cluster: &Cluster, id: u64) -> Vec<String> {
    let tasks = cluster.tasks(id);
    let attempts = tasks.iter().filter_map(|task| task["history"].as_array()).flatten();
    attempts.map(|it| it["state"].as_str().unwrap().into()).collect()
}

#[test]
fn spare_work_fills_the_lab_and_one_task_of_it_gives_way() {
    let mut cluster = shared_lab(6);
    cluster.act_as("ada");
    let own = occupy(&cluster, &[&ON_GPU[..], &["--sweep", "k=1,2,3,4,5"]].concat());
    until_running(&cluster, own, 4);
    cluster.kernq(&["explain", &own.to_string()]).says("max_devices_per_user of 4");
    cluster
        .kernq(&["submit", "--devices", "5", "--", "true"])
        .exits(2)
        .says("max_devices_per_user");
    let spare =
        occupy(&cluster, &[&ON_GPU[..], &["--queue", "spare", "--sweep", "k=1,2"]].concat());
    until_running(&cluster, spare, 2);
    cluster.act_as("bob");
    assert_eq!(cluster.wait(submit(&cluster, &ON_GPU, "true"))["state"], "succeeded");
    let_go(&cluster);
    assert_eq!([own, spare].map(|id| cluster.wait(id)["state"].clone()), ["succeeded"; 2]);
    let mut states = history(&cluster, spare);
    states.sort();
    assert_eq!(states, ["stopped", "succeeded", "succeeded"]);
}

#[test]
fn a_rule_that_evicts_stops_what_runs() {
    let cluster = lab(0, &[]);
    let id = occupy(&cluster, &[]);
    until_running(&cluster, id, 1);
    let apply = |policy: &str| {
        cluster
            .kernq(&["policy", "apply", cluster.write("policy.toml", policy).to_str().unwrap()])
            .ok()
    };
    apply("[[rules]]\nname = 'closed'\nwhen = 'job.devices > 0'\naction = 'deny'\nevict = true");
    until("it has stopped", || history(&cluster, id) == ["stopped"]);
    cluster.kernq(&["attempts", "1"]).says("the rule \"closed\"");
    let_go(&cluster);
    apply("rules = []");
    assert_eq!(cluster.wait(id)["state"], "succeeded");
}

#[test]
fn jobs_can_be_held_changed_and_put_first() {
    let mut cluster = lab(0, &[]);
    let blocker = occupy(&cluster, &["--timeout", "1h"]);
    until_running(&cluster, blocker, 1);
    cluster.act_as("ada");
    let [held, plain, raised, first] = [(); 4].map(|()| submit(&cluster, &[], "true"));
    cluster.kernq(&["hold", &held.to_string()]).ok().says("held");
    cluster.kernq(&["update", &raised.to_string(), "--priority", "5"]).ok();
    cluster.kernq(&["update", &first.to_string(), "--first"]).exits(3);
    cluster
        .kernq(&["update", &plain.to_string(), "--queue", "nowhere"])
        .exits(2)
        .says("no queue `nowhere`");
    cluster
        .request(reqwest::Method::PATCH, &format!("/v1/jobs/{first}"))
        .json(&json!({ "first": true }))
        .send()
        .unwrap();
    cluster.restart_scheduler();
    until("its agent is back", || running(&cluster, blocker).len() == 1);
    cluster.kernq(&["status", &plain.to_string()]).ok().says("3 in line");
    cluster
        .request(reqwest::Method::PATCH, "/v1/jobs/1")
        .json(&json!({ "timeout": "1ms" }))
        .send()
        .unwrap();
    assert_eq!(cluster.wait(blocker)["error"]["kind"], "timeout");
    let ends = [first, raised, plain].map(|id| {
        cluster.wait(id)["finished_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    });
    assert!(ends.is_sorted(), "{ends:?}");
    assert_eq!(
        (&cluster.job(held)["held"], &cluster.job(held)["state"]),
        (&json!(true), &json!("pending"))
    );
    cluster.kernq(&["release", &held.to_string()]).ok();
    assert_eq!(cluster.wait(held)["state"], "succeeded");
}

#[test]
fn usage_counts_cancelled_time_and_outlives_the_jobs() {
    let mut cluster = lab(1, &[]);
    cluster.act_as("=ada");
    let ids = [
        occupy(&cluster, &["--devices", "0.5"]),
        occupy(&cluster, &["--devices", "0", "--cpus", "2"]),
    ];
    ids.iter().for_each(|&id| until_running(&cluster, id, 1));
    std::thread::sleep(std::time::Duration::from_secs(1));
    cluster.kernq(&["cancel", "1", "2"]).ok();
    let seconds = ids.map(|id| cluster.job(id)["elapsed_seconds"].as_f64().unwrap());
    cluster.kernq(&["delete", "1", "7", "2"]).exits(2).says("deleted job 2");
    cluster.kernq(&["usage", "--csv"]).ok().says("user,device_seconds,cpu_seconds,tasks\n'=ada,");
    cluster.restart_scheduler();
    let spent = &cluster.kernq(&["usage", "--since", "1d", "--json"]).ok().items()[0];
    let parts = [
        spent["device_seconds"].as_f64().unwrap() / seconds[0],
        spent["cpu_seconds"].as_f64().unwrap() / seconds[1],
    ];
    assert!((0.4..0.55).contains(&parts[0]) && (1.6..2.2).contains(&parts[1]), "{spent}");
    assert_eq!(cluster.kernq(&["usage", "--by", "model", "--json"]).items().len(), 2);
    cluster.act_as("bob");
    assert!(cluster.kernq(&["usage", "--json"]).items().is_empty());
}

#[test]
fn a_device_stays_drained_and_an_offline_node_is_named() {
    let mut cluster = lab(1, &[]);
    for (action, target) in [("drain", "a/cpu"), ("drain", "a"), ("resume", "a")] {
        cluster.kernq(&[action, target]).ok();
    }
    assert_eq!(
        Vec::from_iter(cluster.items("/v1/devices").into_iter().map(|it| it["state"].clone())),
        ["idle", "drained"]
    );
    cluster.agent("a").kill();
    until("it is offline", || cluster.items("/v1/nodes")[0]["state"] == "offline");
    cluster.kernq(&["explain", "--", "true"]).ok().says("it could run on a, now offline");
}
