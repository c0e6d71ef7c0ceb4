//! How long a job is said to have run.

use jiff::Timestamp;
use kernq_tests::{Cluster, eventually, until};
use serde_json::Value;

fn cluster() -> Cluster {
    Cluster::with_agent(&["--allow-commands", "--exclude", "gpu"])
}

fn moment(job: &Value, key: &str) -> Timestamp {
    job[key].as_str().unwrap().parse().unwrap()
}

fn seconds_of_latest_run(job: &Value) -> f64 {
    moment(job, "finished_at").duration_since(moment(job, "started_at")).as_secs_f64()
}

#[test]
fn a_job_keeps_its_start_across_a_restart() {
    let mut cluster = cluster();
    let id = cluster.submit("command = ['sleep', '600']", &[]);
    let started =
        eventually("it starts", || cluster.job(id)["started_at"].as_str().map(String::from));
    cluster.restart_scheduler();
    until("its agent is back", || cluster.job(id)["tasks"]["running"] == 1);
    cluster.kernq(&["cancel", &id.to_string()]).ok();
    assert_eq!(cluster.wait(id)["started_at"], started);
}

#[test]
fn the_pause_before_a_retry_does_not_count() {
    let cluster = cluster();
    let id = cluster.submit("command = ['sh', '-c', 'sleep 0.1; false']", &[]);
    let first = cluster.wait(id);
    cluster.kernq(&["retry", &id.to_string()]).ok();
    let second = cluster.wait(id);
    assert!(moment(&second, "started_at") > moment(&first, "finished_at"), "{second}");
    let runs = [&first, &second].map(seconds_of_latest_run);
    assert!(runs.iter().all(|seconds| *seconds >= 0.1), "{runs:?}");
    let elapsed = second["elapsed_seconds"].as_f64().unwrap();
    assert!((elapsed - runs[0] - runs[1]).abs() < 1e-6, "{elapsed} {runs:?}");
}
