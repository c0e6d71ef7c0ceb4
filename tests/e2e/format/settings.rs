//! The keys that say what a job is called and where and when it runs.

use kernq_tests::{Cluster, Site, Target};
use reqwest::Method;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{ADD, column, fails, finish, output, with_code};

fn job(settings: &str) -> String {
    let rest = r#"
        params.n = 1
        buffers.y = { dtype = "i32", shape = [1], output = true }
        steps = [{ kernel = "add", global = [1], args = ["y", { i32 = "n" }] }]
    "#;
    with_code(&format!("{settings}{rest}"), ADD)
}

#[test]
fn names_queues_and_labels_have_defaults_and_overrides() {
    let site = Site::new();
    site.write("policy.toml", "[queues.default]\n[queues.short]\nmax_timeout = '1m'\n");
    let cluster = Cluster::start(site, &["--policy", "policy.toml"]);
    let shown = |settings, args| {
        let job = cluster.job(cluster.submit(&job(settings), args));
        json!([job["name"], job["queue"], job["priority"], job["labels"]])
    };
    assert_eq!(shown("", &[]), json!(["job", "default", 0, {}]));
    let settings = "name = 'µ test'\nqueue = 'short'\npriority = -3\nlabels = { a = 'x', b = 'y' }";
    assert_eq!(shown(settings, &[]), json!(["µ test", "short", -3, { "a": "x", "b": "y" }]));
    let overrides = ["--queue", "default", "--priority", "5", "--label", "b=z=1"];
    assert_eq!(
        shown(settings, &overrides),
        json!(["µ test", "default", 5, { "a": "x", "b": "z=1" }])
    );

    cluster.run(Target::Cpu, &job("queue = 'shrot'")).exits(2).says("job.toml:1").says("short");
    cluster.run(Target::Cpu, &job("queue = 'short'\ntimeout = '90s'")).exits(2).says("job.toml:2");
}

#[test]
fn set_changes_a_param_or_pins_an_axis() {
    let site = Site::new();
    site.write("job.toml", job("sweep.mode = ['a', 'b']"));
    let run = site.kernq(&["run", "job.toml", "--json", "--set", "n=41", "--set", "mode=b"]).ok();
    assert_eq!(column(&run.items(), "/params"), json!([{ "n": 41, "mode": "b" }]));
    assert_eq!(output::<i32>(&site, "y"), [41]);
    site.kernq(&["run", "job.toml", "--set", "mdoe=b"]).exits(2).says("`mode`");
}

#[test]
fn json_spells_the_same_job() {
    let site = Site::new();
    let document: toml::Table = job("").parse().unwrap();
    site.write("job.json", serde_json::to_string_pretty(&document).unwrap());
    site.run_file(Target::Cpu, "job.json").ok();
    assert_eq!(output::<i32>(&site, "y"), [1]);
}

#[test]
fn require_filters_and_prefer_ranks() {
    let mut cluster = Cluster::with_agent(&[]);
    cluster.add_agent("b", &[]);
    for node in ["b", "a"] {
        for key in ["require", "prefer"] {
            let id = cluster.submit(&job(&format!("{key} = \"node.name == '{node}'\"")), &[]);
            cluster.wait(id);
            assert_eq!(cluster.tasks(id)[0]["node"], node, "{key}");
        }
    }
}

#[test]
fn the_higher_priority_starts_first() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let require = ["--require", Target::Cpu.requirement()];
    let [low, high] = [0, 9].map(|n| cluster.submit(&job(&format!("priority = {n}")), &require));
    cluster.add_agent("a", &[]);
    let [low, high] = [low, high].map(|id| {
        cluster.wait(id);
        cluster.tasks(id)[0]["started_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    });
    assert!(high < low);
}

#[test]
fn a_job_that_no_device_can_run_is_unplaceable() {
    let cuda_only = job("").replace("[opencl]\ncode", "[labels]\nunused");
    fails(Site::new().run(Target::Cpu, &cuda_only), "unplaceable", &[]);

    let cluster = Cluster::with_agent(&[]);
    let nowhere = ["--require", "node.name == 'elsewhere'"];
    let patient = cluster.submit(&job(""), &nowhere);
    let impatient = cluster.submit(&job("pending_timeout = '1s'"), &nowhere);
    assert_eq!(cluster.wait(impatient)["error"]["kind"], "unplaceable");
    assert_eq!(cluster.job(patient)["state"], "pending");
}

#[test]
fn retries_are_further_attempts() {
    let site = Site::new();
    site.write("want.txt", "2");
    let failing = job("retries = 2").replace("output = true", "expect = 'want.txt'");
    let task = &site.run(Target::Cpu, &failing).exits(1).items()[0];
    assert_eq!((&task["error"]["kind"], &task["attempts"]), (&json!("mismatch"), &json!(3)));
}

#[test]
fn blobs_stand_in_for_files_that_the_server_has() {
    let cluster = Cluster::with_agent(&[]);
    let hex: String = Sha256::digest("41").iter().map(|byte| format!("{byte:02x}")).collect();
    let upload = cluster.request(Method::PUT, &format!("/v1/blobs/sha256:{hex}")).body("41");
    upload.send().unwrap().error_for_status().unwrap();
    let job = job(&format!("blobs = {{ 'y.txt' = 'sha256:{hex}' }}"))
        .replace("shape = [1]", "file = 'y.txt'");
    let id = finish(&cluster, Target::Cpu, &job, "succeeded");
    cluster.kernq(&["fetch", &id.to_string(), "--out", "out"]).ok();
    assert_eq!(output::<i32>(&cluster, "y"), [42]);
}
