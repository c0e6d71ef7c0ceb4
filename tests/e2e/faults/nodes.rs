//! Jobs that fail on one node, and jobs that fail on all.

use kernq_tests::{Cluster, Site, Target, until};
use serde_json::Value;

use super::submit_to;
use crate::commands::{Shared, command_cluster};

const SWEEP: &str = "sweep.k = { start = 0, end = 30 }";

fn two_nodes() -> (Cluster, Shared) {
    let (mut cluster, shared) = command_cluster();
    shared.add_agent(&mut cluster, "b");
    (cluster, shared)
}

/// All tasks succeed on `b`, and `explain` says what is wrong with `a`.
#[track_caller]
fn assert_avoids_a(cluster: &Cluster, id: u64, cause: &str) {
    let job = cluster.wait(id);
    assert_eq!(job["state"], "succeeded", "{job}");
    assert!(cluster.tasks(id).iter().all(|task| task["node"] == "b"));
    let lanes = cluster.items(&format!("/v1/jobs/{id}/explain"));
    let is_barred = |lane: &Value| {
        lane["device"] == "a/cpu" && lane["reason"].as_str().unwrap().contains(cause)
    };
    assert!(lanes.iter().any(is_barred), "{lanes:?}");
}

#[test]
fn a_command_that_fails_on_one_node_runs_on_the_other() {
    let (cluster, shared) = two_nodes();
    let cases = [
        ("missing", "no-such-program", "", "is missing"),
        ("killed", "kill -KILL $$", "", "lack of memory"),
        ("broken", "exit 1", "", "the kind `exit`"),
        ("retried", "exit 1", "retries = 1", "the kind `exit`"),
    ];
    for (file, failure, keys, cause) in cases {
        let script = format!(
            "if [ $KERNQ_DEVICE = a/cpu ]; then echo >> $SHARED/{file}; {failure}; \
             else sleep 0.05; fi"
        );
        let id = cluster.submit(&shared.job(&script, &format!("{SWEEP}\n{keys}")), &[]);
        assert_avoids_a(&cluster, id, cause);
        assert!(shared.lines(file).len() < 15, "{file}: {}", shared.lines(file).len());
    }
}

#[test]
fn a_program_that_one_node_lacks_is_found_on_the_other() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let folder = cluster.path("bin");
    std::fs::create_dir(&folder).unwrap();
    std::fs::copy("/bin/sh", folder.join("rare-program")).unwrap();
    let folder = folder.to_str().unwrap();
    let args = ["--allow-commands", "--exclude", "gpu", "--command-read", folder];
    cluster.add_agent("a", &args);
    cluster.set_env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    cluster.add_agent("b", &args);
    let id = cluster.submit(&format!("command = ['rare-program', '-c', 'true']\n{SWEEP}"), &[]);
    assert_avoids_a(&cluster, id, "is missing");
}

#[test]
fn a_kernel_that_one_node_has_no_memory_for_runs_on_the_other() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    // PoCL allows a quarter of this many GiB in one buffer.
    for (name, limit) in [("a", "1"), ("b", "2")] {
        cluster.set_env("POCL_MEMORY_LIMIT", limit);
        cluster.add_agent(name, &[]);
    }
    let job = "sweep.k = [1, 2, 3, 4]
        prefer = \"node.name == 'a' ? 1 : 0\"
        opencl.code = 'kernel void f(global uchar *x) { x[0] = 1; }'
        buffers.x = { dtype = 'u8', shape = [300000000] }
        steps = [{ kernel = 'f', global = [1], args = ['x'] }]";
    assert_avoids_a(&cluster, submit_to(&cluster, Target::Cpu, job), "too little memory");
}

#[test]
fn a_command_that_fails_everywhere_is_not_run_over_and_over() {
    let (cluster, shared) = two_nodes();
    for (file, status, retries, runs) in
        [("own", 1, 0, 30..=30), ("retried", 1, 2, 90..=90), ("missing", 127, 0, 30..=45)]
    {
        let script = format!("echo why; echo >> $SHARED/{file}; exit {status}");
        let id =
            cluster.submit(&shared.job(&script, &format!("{SWEEP}\nretries = {retries}")), &[]);
        assert_eq!(cluster.wait(id)["tasks"]["failed"], 30);
        assert!(runs.contains(&shared.lines(file).len()), "{file}: {}", shared.lines(file).len());
        let attempts: u64 =
            cluster.tasks(id).iter().map(|task| task["attempts"].as_u64().unwrap()).sum();
        assert_eq!(attempts, shared.lines(file).len() as u64);
        cluster.kernq(&["logs", &id.to_string(), "0"]).ok().says("why");
    }
}

#[test]
fn a_failure_that_is_held_back_outlasts_a_cancel() {
    let (cluster, shared) = two_nodes();
    let script =
        "if [ $KERNQ_TASK = 0 ]; then echo why; exit 1; fi; echo >> $SHARED/runs; sleep 60";
    let id = cluster.submit(&shared.job(script, SWEEP), &[]);
    until("both nodes are on other tasks", || shared.lines("runs").len() == 2);
    cluster.kernq(&["cancel", &id.to_string()]);
    cluster.wait(id);
    assert_eq!(cluster.tasks(id)[0]["error"]["kind"], "exit");
    cluster.kernq(&["logs", &id.to_string(), "0"]).ok().says("why");
}
