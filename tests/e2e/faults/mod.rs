//! Kernels that crash or never end, and processes that die under them.

pub mod kernels;
mod nodes;
mod processes;
mod restart;
mod wine;

use std::time::{Duration, Instant};

use kernq_tests::{Cluster, Daemon, Target, eventually};
use serde_json::Value;

/// Each task keeps `3 * k`. Task `crash` writes to an illegal address, and task `hang` computes
/// for about a minute.
pub fn unruly_job(target: Target, tasks: u32, crash: i32, hang: i32, keys: &str) -> String {
    let rounds: u64 = if target == Target::Cpu { 40_000_000_000 } else { 6_000_000_000 };
    let body = "{
        if (k == crash) y[1L << 44] = 1;
        unsigned x = k;
        if (k == hang) for (long i = 0; i < rounds; i++) x = x * x + 12345;
        y[0] = 3 * x;
    }";
    let scalars = "int k, int crash, int hang, long rounds";
    format!(
        r#"{keys}
        params = {{ crash = {crash}, hang = {hang}, rounds = {rounds} }}
        sweep.k = {{ start = 0, end = {tasks} }}
        opencl.code = """kernel void work(global int *y, {scalars}) {body}"""
        cuda.code = """__global__ void work(int *y, {scalars}) {body}"""
        buffers.y = {{ dtype = "i32", shape = [1], output = true }}
        [[steps]]
        kernel = "work"
        global = [1]
        args = ["y", {{ i32 = "k" }}, {{ i32 = "crash" }}, {{ i32 = "hang" }}, {{ i64 = "rounds" }}]"#
    )
}

#[track_caller]
pub fn submit_to(cluster: &Cluster, target: Target, job: &str) -> u64 {
    cluster.submit(job, &["--require", target.requirement()])
}

/// Runs a small job, which also leaves an executor warm and the program compiled.
#[track_caller]
pub fn assert_works(cluster: &Cluster, target: Target) {
    let job = cluster.wait(submit_to(cluster, target, &unruly_job(target, 1, -1, -1, "")));
    assert_eq!(job["state"], "succeeded", "{job}");
}

/// Starts a task that hangs, and gives its job and its executor once it is computing.
pub fn start_hanging(cluster: &Cluster, target: Target) -> (u64, u32) {
    assert_works(cluster, target);
    let [executor] = executors(&cluster.agents["a"])[..] else { panic!("not one executor") };
    let id = submit_to(cluster, target, &unruly_job(target, 1, -1, 0, ""));
    kernq_tests::until("the task runs", || {
        let page = std::fs::read(format!("/proc/{executor}/cwd/progress")).unwrap();
        page[..8] == 2_u64.to_ne_bytes()
    });
    (id, executor)
}

pub fn executors(agent: &Daemon) -> Vec<u32> {
    let is_executor = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|it| it.contains("__executor"))
    };
    agent.children().into_iter().filter(is_executor).collect()
}

/// Fails well before a hanging task would end by itself.
#[track_caller]
pub fn assert_ends(pid: u32) {
    let began = Instant::now();
    eventually("the process ends", || {
        assert!(began.elapsed() < Duration::from_secs(20), "process {pid} lives on");
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        (!stat.is_ok_and(|stat| !stat.contains(") Z "))).then_some(())
    });
}

/// The index and error kind of each task that has an error.
pub fn errors(tasks: &[Value]) -> Vec<(u64, &str)> {
    let errors =
        tasks.iter().map(|it| Some((it["index"].as_u64()?, it["error"]["kind"].as_str()?)));
    errors.flatten().collect()
}
