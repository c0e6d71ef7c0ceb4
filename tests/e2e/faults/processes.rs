//! Executors, agents and schedulers that are stopped or killed while work runs.

use kernq_tests::{Cluster, Outcome, Signal, Site, Target, until};
use rustix::process::{Pid, kill_process};

use super::{assert_ends, assert_works, executors, start_hanging};
use crate::commands::{Shared, command_cluster};

/// Each task notes its run, and waits for the file `go`.
fn gated_job(shared: &Shared, tasks: u32) -> String {
    let script = "echo $KERNQ_TASK >> $SHARED/runs; until [ -e $SHARED/go ]; do sleep 0.02; done; \
                  head -c 300000 /dev/zero > big; echo $KERNQ_TASK >> $SHARED/ends";
    shared.job(script, &format!("outputs = ['big']\nsweep.k = {{ start = 0, end = {tasks} }}"))
}

#[test]
fn no_executor_outlives_its_agent() {
    let mut cluster = Cluster::with_agent(&[]);
    let (_, executor) = start_hanging(&cluster, Target::Cpu);
    cluster.agent("a").kill();
    assert_ends(executor);
}

#[test]
fn an_executor_killed_from_outside_costs_its_task_nothing() {
    let cluster = Cluster::with_agent(&[]);
    let (id, executor) = start_hanging(&cluster, Target::Cpu);
    kill_process(Pid::from_raw(executor as i32).unwrap(), Signal::KILL).unwrap();
    until("a new executor starts", || {
        executors(&cluster.agents["a"]).iter().any(|it| *it != executor)
    });
    assert_eq!(cluster.job(id)["state"], "running");
    cluster.kernq(&["cancel", &id.to_string()]);
    assert_works(&cluster, Target::Cpu);
}

#[test]
fn an_agent_works_on_without_its_scheduler_and_runs_nothing_twice() {
    let (mut cluster, shared) = command_cluster();
    let id = cluster.submit(&gated_job(&shared, 5), &[]);
    until("a task runs", || shared.lines("runs") == ["0"]);
    cluster.scheduler.kill();
    shared.touch("go");
    until("it ends with no scheduler", || !shared.lines("ends").is_empty());

    cluster.restart_scheduler();
    assert_eq!(cluster.wait(id)["tasks"]["succeeded"], 5);
    assert_eq!(shared.lines("runs"), ["0", "1", "2", "3", "4"]);
    cluster.kernq(&["fetch", &id.to_string(), "--out", "out"]).ok();
    assert_eq!(cluster.read("out/0/big").len(), 300_000);
}

#[test]
fn a_task_that_outlasts_a_restart_of_the_scheduler_is_not_started_again() {
    let (mut cluster, shared) = command_cluster();
    let id = cluster.submit(&gated_job(&shared, 1), &[]);
    until("the task runs", || shared.lines("runs") == ["0"]);
    cluster.restart_scheduler();
    until("the agent is back", || cluster.job(id)["tasks"]["running"] == 1);
    shared.touch("go");
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    assert_eq!(shared.lines("runs"), ["0"]);
}

#[test]
fn on_sigterm_the_running_task_ends_and_the_rest_move() {
    let (mut cluster, shared) = command_cluster();
    let id = cluster.submit(&gated_job(&shared, 4), &[]);
    until("a task runs", || shared.lines("runs") == ["0"]);
    cluster.agent("a").signal(Signal::TERM);
    cluster.agent("a").wait_for("taking no more work");
    shared.touch("go");
    assert!(cluster.agent("a").wait().success());
    assert_eq!(cluster.job(id)["tasks"]["succeeded"], 1);

    shared.add_agent(&mut cluster, "b");
    cluster.wait(id);
    let tasks = cluster.tasks(id);
    assert_eq!(tasks.iter().map(|task| &task["node"]).collect::<Vec<_>>(), ["a", "b", "b", "b"]);
    assert_eq!(shared.lines("runs"), ["0", "1", "2", "3"]);
}

#[test]
fn a_second_agent_needs_a_folder_and_a_name_of_its_own() {
    let cluster = Cluster::with_agent(&[]);
    Outcome::of(&mut cluster.agent_command("a", &[])).exits(2).says("another agent is using");
    let twin = ["agent", "--name", "a", "--data", "twin", "--token-file", "scheduler/agent.token"];
    cluster.kernq(&twin).exits(3).says("refused");
    assert_works(&cluster, Target::Cpu);
}

#[test]
fn an_agent_finds_the_one_server_that_answers_and_leaves_when_idle() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (mute, url) = (format!("http://{}", mute.local_addr().unwrap()), cluster.url.clone());
    let id =
        super::submit_to(&cluster, Target::Cpu, &super::unruly_job(Target::Cpu, 1, -1, -1, ""));
    cluster.add_agent("a", &["--server", &mute, "--server", &url, "--idle-exit", "5s"]);
    assert!(cluster.agent("a").wait().success());
    assert_eq!(cluster.job(id)["state"], "succeeded");
}

#[test]
fn an_agent_leaves_at_its_time_limit() {
    let mut cluster = Cluster::with_agent(&["--time-limit", "8s"]);
    assert!(cluster.agent("a").wait().success());
    kernq_tests::until("it is offline", || cluster.items("/v1/nodes")[0]["state"] == "offline");
}
