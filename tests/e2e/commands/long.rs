//! Commands that are stopped, and go on from their checkpoints.

use kernq_tests::{Cluster, Signal, Site, checkout, eventually, until};
use serde_json::Value;

use super::{Shared, command_cluster};

/// Counts its attempts in its checkpoint, saves when it is told to, and ends once it may.
const TRAINING: &str =
    "mkdir -p ckpt; echo $KERNQ_ATTEMPT >> ckpt/began; echo attempt $KERNQ_ATTEMPT
    trap 'echo $KERNQ_ATTEMPT >> ckpt/saved; echo saving; echo part > result; exit 0' TERM
    echo >> $SHARED/runs; [ -e $SHARED/go ] || sleep 60; cat ckpt/* > result";

fn start_training(cluster: &Cluster, shared: &Shared, keys: &str) -> u64 {
    let id = cluster.submit(
        &shared.job(TRAINING, &format!("checkpoint = 'ckpt'\noutputs = 'result'\n{keys}")),
        &[],
    );
    until("it runs", || !shared.lines("runs").is_empty());
    shared.touch("go");
    id
}

fn add_agent(cluster: &mut Cluster, name: &str, shared: &Shared) {
    cluster.add_agent(
        name,
        &["--allow-commands", "--command-write", shared.0.path().to_str().unwrap()],
    );
}

fn history(cluster: &Cluster, id: u64) -> Vec<Value> {
    cluster.tasks(id)[0]["history"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["state"].clone())
        .collect()
}

fn result(cluster: &Cluster, id: u64) -> String {
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    cluster.kernq(&["fetch", &id.to_string()]).ok();
    cluster.read("out/result")
}

#[test]
fn a_drained_task_resumes_on_another_node_and_each_attempt_is_kept() {
    let (mut cluster, shared) = command_cluster();
    let id = start_training(&cluster, &shared, "");
    cluster.kernq(&["drain", "a", "--now"]).ok().says("nothing is running");
    cluster.restart_scheduler();
    add_agent(&mut cluster, "b", &shared);
    assert_eq!(result(&cluster, id), "1\n2\n1\n");
    assert_eq!(history(&cluster, id), ["stopped", "succeeded"]);
    assert_eq!(
        (&cluster.tasks(id)[0]["attempts"], &cluster.tasks(id)[0]["checkpoint"]),
        (&2.into(), &Value::Null)
    );
    cluster.kernq(&["attempts", "1"]).ok().says("its node was drained").says("b/");
    cluster.kernq(&["logs", "1", "--attempt", "1"]).ok().says("attempt 1\n").says("saving\n");
    cluster.kernq(&["fetch", "1", "--attempt", "1", "--out", "first"]).ok();
    assert_eq!(cluster.read("first/result"), "part\n");
}

#[test]
fn a_task_resumes_after_its_agent_stops_with_the_scheduler_away() {
    let (mut cluster, shared) = command_cluster();
    let id = start_training(&cluster, &shared, "");
    until("it has a checkpoint", || cluster.tasks(id)[0]["checkpoint"].is_object());
    cluster.scheduler.kill();
    cluster.agent("a").signal(Signal::TERM);
    assert!(cluster.agent("a").wait().success());
    cluster.restart_scheduler();
    add_agent(&mut cluster, "a", &shared);
    assert_eq!(result(&cluster, id), "1\n2\n1\n");
}

#[test]
fn a_checkpoint_is_saved_while_it_runs_and_outlasts_its_node() {
    let (mut cluster, shared) = command_cluster();
    let id = start_training(&cluster, &shared, "");
    until("it has a checkpoint", || cluster.tasks(id)[0]["checkpoint"].is_object());
    assert_eq!(history(&cluster, id), ["running"]);
    cluster.kernq(&["fetch", "1", "--out", "early"]).ok();
    assert_eq!(cluster.read("early/ckpt/began"), "1\n");
    cluster.agent("a").kill();
    add_agent(&mut cluster, "b", &shared);
    assert_eq!(result(&cluster, id), "1\n2\n");
    assert_eq!(history(&cluster, id), ["lost", "succeeded"]);
    cluster.kernq(&["logs", "1", "--attempt", "1"]).ok().says("attempt 1\n");
}

#[test]
fn a_timeout_and_a_cancel_let_it_save_and_a_retry_goes_on() {
    for (keys, first) in [("timeout = '1s'", "failed"), ("", "cancelled")] {
        let (cluster, shared) = command_cluster();
        let id = start_training(&cluster, &shared, keys);
        if keys.is_empty() {
            cluster.kernq(&["cancel", "1"]).ok();
        }
        assert_eq!(cluster.wait(id)["state"], first);
        cluster.kernq(&["retry", "1"]).ok();
        assert_eq!(result(&cluster, id), "1\n2\n1\n");
        assert_eq!(history(&cluster, id), [first, "succeeded"]);
    }
}

#[test]
fn a_command_that_is_killed_as_it_writes_keeps_its_last_whole_checkpoint() {
    let (cluster, shared) = command_cluster();
    let script = "echo whole > ckpt; trap 'exec 3> ckpt; echo torn >&3; sleep 60' TERM; sleep 60";
    let id = cluster.submit(&shared.job(script, "checkpoint = 'ckpt'\ngrace = '500ms'"), &[]);
    until("it has a checkpoint", || cluster.tasks(id)[0]["checkpoint"].is_object());
    cluster.kernq(&["drain", "a", "--now"]).ok();
    until("the attempt is stored", || history(&cluster, id) == ["stopped"]);
    cluster.kernq(&["fetch", "1"]).ok();
    assert_eq!(cluster.read("out/ckpt"), "whole\n");
}

#[test]
fn a_program_keeps_its_workers_while_it_saves_even_under_a_shell() {
    let (cluster, shared) = command_cluster();
    cluster.write(
        "main.py",
        "
import os, signal, subprocess, time
worker = subprocess.Popen(['sleep', '60'])
def save(*_):
    time.sleep(0.3)
    print('the worker has status', worker.poll())
    exit()
signal.signal(signal.SIGTERM, save)
open(os.environ['SHARED'] + '/runs', 'w').write('\\n')
time.sleep(60)",
    );
    cluster.submit(&shared.job("/usr/bin/python3 main.py; echo done", "inputs = 'main.py'"), &[]);
    until("it runs", || !shared.lines("runs").is_empty());
    cluster.kernq(&["cancel", "1"]).ok();
    assert_eq!(cluster.kernq(&["logs", "1"]).ok().stdout, "the worker has status None\n");
}

#[test]
fn a_finished_result_outlasts_both_the_agent_and_the_scheduler() {
    let (mut cluster, shared) = command_cluster();
    let script = "echo >> $SHARED/runs; sleep 0.6; until [ -e $SHARED/go ]; do sleep 0.02; done; seq 100000 > result";
    let id = cluster.submit(&shared.job(script, ""), &[]);
    until("it runs", || !shared.lines("runs").is_empty());
    cluster.scheduler.kill();
    shared.touch("go");
    let journal = cluster.path("agents/a/undelivered");
    let entry = eventually("it is on disk", || journal.read_dir().unwrap().flatten().next()).path();
    until("it is whole", || entry.join("results").metadata().is_ok_and(|it| it.len() > 0));
    cluster.agent("a").kill();
    cluster.restart_scheduler();
    add_agent(&mut cluster, "a", &shared);
    assert_eq!(result(&cluster, id).lines().count(), 100_000);
    assert_eq!(shared.lines("runs").len(), 1);
    until("the entry has gone", || !entry.exists());
}

#[test]
fn drain_can_wait_for_what_runs() {
    let (cluster, shared) = command_cluster();
    let id =
        cluster.submit(&shared.job("echo >> $SHARED/runs; sleep 1; echo >> $SHARED/runs", ""), &[]);
    until("it runs", || !shared.lines("runs").is_empty());
    cluster.kernq(&["drain", "a", "--wait"]).ok();
    assert_eq!(shared.lines("runs").len(), 2);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
}

#[test]
#[ignore = "needs an NVIDIA GPU and PyTorch"]
fn on_nvidia_training_that_an_agent_restart_stops_ends_with_the_same_weights() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    cluster.add_agent("a", &["--allow-commands"]);
    let job = checkout("examples/train/job.toml");
    let submit = |cluster: &Cluster| {
        cluster.submit_file(job.to_str().unwrap(), &["--require", "device.vendor == 'nvidia'"])
    };
    let weights = |cluster: &Cluster, id: u64| {
        let id = id.to_string();
        let (waited, log) = (cluster.kernq(&["wait", &id]), cluster.kernq(&["logs", &id]).stdout);
        assert!(waited.code == Some(0) && log.contains("on cuda"), "{waited:?}\n{log}");
        cluster.kernq(&["fetch", &id]).ok();
        (std::fs::read(cluster.path("out/weights.pt")).unwrap(), log)
    };
    let (unbroken, _) = weights(&cluster, submit(&cluster));
    let id = submit(&cluster);
    until("it has trained a while", || cluster.kernq(&["logs", "2"]).stdout.contains("epoch 3:"));
    cluster.agent("a").signal(Signal::TERM);
    assert!(cluster.agent("a").wait().success());
    cluster.add_agent("a", &["--allow-commands"]);
    let (resumed, log) = weights(&cluster, id);
    assert!(resumed == unbroken && !log.contains("epoch 2:"), "{log}");
    assert_eq!(history(&cluster, id), ["stopped", "succeeded"]);
}
