//! Promises that random faults can't pin down, each under one well-aimed fault.

use std::time::{Duration, Instant};

use kernq_tests::{Signal, until};

use crate::commands::command_cluster;

#[test]
fn a_silent_agents_task_moves_and_its_late_result_does_no_harm() {
    let (mut cluster, shared) = command_cluster();
    // Each run gives a blob of its own, and only the first has to wait.
    let script = "echo $$ >> $SHARED/runs; head -c 300000 /dev/urandom > y; \
                  if mkdir $SHARED/first; then until [ -e $SHARED/go ]; do sleep 0.05; done; fi; \
                  echo $$ >> $SHARED/ends";
    let id = cluster.submit(&shared.job(script, "outputs = 'y'"), &[]);
    until("the task runs", || shared.lines("runs").len() == 1);
    shared.add_agent(&mut cluster, "b");

    cluster.agent("a").signal(Signal::STOP);
    let silent = Instant::now();
    until("the task moves", || cluster.tasks(id)[0]["node"] == "b");
    let moved = silent.elapsed();
    assert!(moved < Duration::from_secs(15), "it moved after {moved:?}");
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    let result = |out: &str, cluster: &kernq_tests::Cluster| {
        cluster.kernq(&["fetch", &id.to_string(), "--out", out]).ok();
        (cluster.tasks(id), std::fs::read(cluster.path(out).join("y")).unwrap())
    };
    let first = result("before", &cluster);

    shared.touch("go");
    until("the silent agent has a result too", || shared.lines("ends").len() == 2);
    cluster.agent("a").signal(Signal::CONT);
    let next = cluster.submit(&shared.job("true", "require = \"node.name == 'a'\""), &[]);
    assert_eq!(cluster.wait(next)["state"], "succeeded");
    assert!(result("after", &cluster) == first, "the result changed");
}
