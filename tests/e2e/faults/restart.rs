//! Jobs that a restarted scheduler takes up again.

use kernq_tests::until;

use crate::commands::command_cluster;

#[test]
fn a_job_that_is_released_after_a_restart_waits_for_no_agent() {
    let (mut cluster, shared) = command_cluster();
    let gated = |file: &str, keys: &str| {
        shared.job(&format!("until [ -e $SHARED/{file} ]; do sleep 0.05; done"), keys)
    };
    let first = cluster.submit(&gated("go", ""), &[]);
    let second = cluster.submit(&gated("never", &format!("after = [{first}]")), &[]);
    until("the first runs", || cluster.job(first)["tasks"]["running"] == 1);
    cluster.restart_scheduler();
    until("the agent is back", || cluster.job(first)["tasks"]["running"] == 1);
    shared.touch("go");
    until("the second runs", || {
        let job = cluster.job(second);
        assert!(!job["waiting"].to_string().contains("restart"), "{job}");
        job["tasks"]["running"] == 1
    });
}
