//! Tasks that run in groups or side by side keep every promise of those that run alone.

use std::time::Duration;

use jiff::Timestamp;
use kernq_tests::{Cluster, Npy, Site, Target, eventually, on_every_target, until};
use serde_json::{Value, json};

use super::{column, finish, output, succeed, with_code};

on_every_target!(
    a_crash_in_a_group_fails_alone,
    a_hang_in_a_group_fails_alone,
    a_stray_write_in_a_group_fails_alone,
    a_cancel_does_not_wait_for_a_group,
    a_group_that_has_to_give_way_runs_again,
    each_task_of_a_group_starts_with_fresh_buffers,
    a_shown_result_of_a_group_is_on_disk,
    a_task_of_a_group_shows_its_whole_time,
    a_long_loop_runs_each_launch_once_and_in_order,
    large_random_contents_start_as_small_ones_do,
);

const TASKS: usize = 1500;
const BAD: usize = 1111;

/// Tiny tasks share a slot, and narrow ones that take longer run side by side. On a CPU they do so
/// from a millisecond on, and these take two or three.
const ROUNDS: [u32; 2] = [1, 60_000];

fn job(rounds: u32, tasks: usize, fault: &str) -> String {
    let job = format!(
        r#"
        timeout = "3s"
        sweep.k = {{ end = {tasks} }}
        buffers.y = {{ dtype = "u32", shape = [32], fill = 9, output = true }}
        steps = [{{ kernel = "walk", global = [32], local = [32], args = ["y", {{ u32 = "k" }}, {{ u32 = {rounds} }}] }}]
    "#
    );
    let code = format!(
        "KERNEL walk(GLOBAL volatile unsigned *y, unsigned k, unsigned rounds) {{
        unsigned x = y[ID(0)] + k;
        for (unsigned i = 0; i < rounds; i++) x = x * 1664525u + (x >> 7);
        y[ID(0)] = x;
        if (k == {BAD}) {{ {fault} }}
    }}"
    );
    with_code(&job, &code)
}

#[track_caller]
fn fails_alone(target: Target, fault: &str, kind: &str) {
    let cluster = Cluster::with_agent(&[]);
    for rounds in ROUNDS {
        let id = finish(&cluster, target, &job(rounds, TASKS, fault), "failed");
        has_failed_alone(&cluster, id, rounds, kind);
    }
}

#[track_caller]
fn has_failed_alone(cluster: &Cluster, id: u64, rounds: u32, kind: &str) {
    let tasks = cluster.tasks(id);
    let failed: Vec<Value> =
        tasks.into_iter().filter(|task| task["state"] != "succeeded").collect();
    assert_eq!(
        (column(&failed, "/index"), column(&failed, "/error/kind")),
        (json!([BAD]), json!([kind]))
    );
    cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
    let got = output::<u32>(cluster, "y");
    // Redoing every long task would take minutes, so those far from the bad one are sampled.
    for (row, k) in got
        .chunks(32)
        .zip((0..TASKS).filter(|k| *k != BAD))
        .filter(|(_, k)| rounds == 1 || k % 16 == 0 || k.abs_diff(BAD) < 140)
    {
        assert_eq!(row, [walked(k, rounds); 32], "task {k}");
    }
}

fn walked(task: usize, rounds: u32) -> u32 {
    (0..rounds).fold(9 + task as u32, |x, _| x.wrapping_mul(1_664_525).wrapping_add(x >> 7))
}

fn a_crash_in_a_group_fails_alone(target: Target) {
    fails_alone(target, "y[1L << 44] = 1;", "crash");
}

/// The loop ends by itself after some tens of seconds.
fn hang(target: Target) -> String {
    let rounds = if target == Target::Cpu { "1L << 34" } else { "1L << 27" };
    format!("for (long i = 0; i < {rounds}; i++) y[ID(0)] += 1;")
}

fn a_hang_in_a_group_fails_alone(target: Target) {
    fails_alone(target, &hang(target), "timeout");
}

fn a_stray_write_in_a_group_fails_alone(target: Target) {
    fails_alone(target, "y[32 + ID(0)] = 1;", "out_of_bounds");
}

fn a_cancel_does_not_wait_for_a_group(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    for rounds in ROUNDS {
        let id = submit_hanging(&cluster, target, rounds, 100_000_000);
        cluster.kernq(&["cancel", &id.to_string()]).ok();
        finish(&cluster, target, &job(1, 3, ""), "succeeded");
        let bad = cluster.get(&format!("/v1/jobs/{id}/tasks/{BAD}"));
        assert_eq!(bad["state"], "cancelled");
    }
}

/// The hanging task is stopped, and takes its turn again. Only then does it run out of time.
fn a_group_that_has_to_give_way_runs_again(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    for rounds in ROUNDS {
        let id = submit_hanging(&cluster, target, rounds, TASKS);
        cluster.kernq(&["drain", "--now", "a"]).ok();
        until("it has given way", || {
            cluster.job(id)["tasks"]["running"].as_u64().unwrap_or(0) == 0
        });
        cluster.kernq(&["update", &id.to_string(), "--timeout", "2s"]).ok();
        cluster.kernq(&["resume", "a"]).ok();
        cluster.wait(id);
        has_failed_alone(&cluster, id, rounds, "timeout");
    }
}

/// Returns once results have stopped coming, since the bad task holds up the rest.
fn submit_hanging(cluster: &Cluster, target: Target, rounds: u32, tasks: usize) -> u64 {
    let job = job(rounds, tasks, &hang(target)).replace("3s", "5m");
    let id = cluster.submit(&job, &["--require", target.requirement()]);
    let succeeded = || cluster.job(id)["tasks"]["succeeded"].as_u64();
    until("it hangs", || {
        let before = succeeded();
        std::thread::sleep(Duration::from_secs(1));
        before > Some(100) && succeeded() == before
    });
    id
}

/// Every task spoils all of its buffers, whose memory later tasks get.
fn each_task_of_a_group_starts_with_fresh_buffers(target: Target) {
    let code = "KERNEL spoil(GLOBAL unsigned *y, GLOBAL unsigned *filled, GLOBAL unsigned *given,
            GLOBAL unsigned *drawn, unsigned rounds) {
        unsigned i = ID(0), x = y[i] + filled[i] + given[i] + (drawn[i] > 99);
        y[i] = x;
        for (unsigned round = 0; round < rounds; round++) x = x * 1664525u + (x >> 7);
        filled[i] = given[i] = drawn[i] = x | 256;
    }";
    for rounds in ROUNDS {
        let job = format!(
            r#"
            sweep.k = {{ end = {TASKS} }}
            buffers.y = {{ dtype = "u32", shape = [2], output = true }}
            buffers.filled = {{ like = "y", fill = 10 }}
            buffers.given = {{ dtype = "u32", data = [100, 200] }}
            buffers.drawn = {{ like = "y", random = 1, low = 0, high = 99 }}
            steps = [{{ kernel = "spoil", global = [2], local = [2], args = ["y", "filled", "given", "drawn", {{ u32 = {} }}] }}]
        "#,
            rounds * 16
        );
        let cluster = Cluster::with_agent(&[]);
        let id = finish(&cluster, target, &with_code(&job, code), "succeeded");
        cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
        assert_eq!(output::<u32>(&cluster, "y"), [110, 210].repeat(TASKS));
    }
}

/// The agent is killed too, so that it can't send anything again.
fn a_shown_result_of_a_group_is_on_disk(target: Target) {
    for rounds in ROUNDS {
        let mut cluster = Cluster::with_agent(&[]);
        let job = job(rounds, 100_000_000, "");
        let id = cluster.submit(&job, &["--require", target.requirement()]);
        let succeeded = |cluster: &Cluster| cluster.job(id)["tasks"]["succeeded"].as_u64();
        let shown = eventually("groups run", || succeeded(&cluster).filter(|it| *it > BAD as u64));
        cluster.scheduler.kill();
        cluster.agent("a").kill();
        cluster.restart_scheduler();
        assert!(succeeded(&cluster) >= Some(shown));
        let last = shown as usize - 1;
        let path = format!("/v1/jobs/{id}/tasks/{last}/outputs/y");
        let npy = cluster.request(reqwest::Method::GET, &path).send().unwrap().bytes().unwrap();
        assert_eq!(Npy::parse(&npy).values::<u32>(), [walked(last, rounds); 32]);
    }
}

fn seconds(task: &Value, name: &str) -> f64 {
    task["timing"][name].as_f64().unwrap()
}

fn between(start: &Value, end: &Value) -> f64 {
    let [start, end] = [start, end].map(|it| it.as_str().unwrap().parse::<Timestamp>().unwrap());
    end.duration_since(start).as_secs_f64()
}

/// Usage counts only a part of that time.
fn a_task_of_a_group_shows_its_whole_time(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    let id = finish(&cluster, target, &job(ROUNDS[1], 500, ""), "succeeded");
    let tasks = cluster.items(&format!("/v1/jobs/{id}/tasks?sort=total_seconds&limit=500"));
    assert!(tasks.len() == 500 && tasks.is_sorted_by_key(|task| seconds(task, "total_seconds")));
    for task in tasks {
        let took = between(&task["started_at"], &task["finished_at"]);
        assert!((took - seconds(&task, "total_seconds")).abs() < 2e-6, "{task}");
        assert!(took + 2e-6 > seconds(&task, "kernel_seconds"), "{task}");
    }
}

/// Tiny tasks get equal parts of their group's time, and narrow ones overlap.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_tiny_and_narrow_tasks_run_in_groups() {
    let cluster = Cluster::with_agent(&[]);
    let [tiny, narrow] = [1, 1_000_000].map(|rounds| {
        cluster.tasks(finish(&cluster, Target::Cuda, &job(rounds, TASKS, ""), "succeeded"))
    });
    let in_kernels = |task: &Value| seconds(task, "kernel_seconds");
    assert!(tiny.chunk_by(|a, b| in_kernels(a) == in_kernels(b)).any(|equal| equal.len() >= 64));
    let kernels: f64 = narrow.iter().map(in_kernels).sum();
    let all = between(&narrow[1]["started_at"], &narrow[TASKS - 1]["finished_at"]);
    assert!(kernels > 2.0 * all, "{kernels} s of kernels in {all} s");
}

fn a_long_loop_runs_each_launch_once_and_in_order(target: Target) {
    let job = r#"
        sweep.n = [5000, 7001]
        buffers.y = { dtype = "u32", shape = [1], output = true }
        buffers.z = { like = "y", output = true }
        [[steps]]
        for = "i"
        end = "n"
        steps = [
            { kernel = "fold", global = [1], args = ["y", "z", { u32 = "i < 3000 ? 1 : i" }] },
            { swap = ["y", "z"] },
        ]
    "#;
    let site = succeed(
        target,
        job,
        "KERNEL fold(GLOBAL unsigned *y, GLOBAL unsigned *z, unsigned i) { *z = *y * 31 + i; }",
    );
    for (task, n) in [5000, 7001].into_iter().enumerate() {
        let want = (0..n)
            .fold(0_u32, |y, i| y.wrapping_mul(31).wrapping_add(if i < 3000 { 1 } else { i }));
        assert_eq!(output::<u32>(&site, &format!("{task}/y")), [want]);
    }
}

/// Small buffers are drawn by the host, and large ones by the device.
fn large_random_contents_start_as_small_ones_do(target: Target) {
    let kinds = [
        ("f32", "-3.5", "0.7"),
        ("f64", "1e-3", "1e9"),
        ("f16", "-1", "1"),
        ("bf16", "0", "5"),
        ("u8", "3", "200"),
        ("i32", "-7", "1000003"),
        ("i64", "-5", "9000000000000"),
        ("c64", "-1", "2"),
    ];
    let buffers = kinds.map(|(dtype, low, high)| format!("buffers.of_{dtype} = {{ dtype = '{dtype}', shape = ['n'], random = 7, low = {low}, high = {high}, output = true }}\n"));
    let job = format!(
        "sweep.n = [1001, 3000001]\nsteps = [{{ kernel = 'k', global = [1], args = [{{ i32 = 0 }}] }}]\n{}",
        buffers.concat()
    );
    let site: Site = succeed(target, &job, "KERNEL k(int unused) {}");
    for (dtype, ..) in kinds {
        let [small, large] =
            [0, 1].map(|task| site.npy(&format!("out/{task}/of_{dtype}.npy")).data);
        assert!(small == large[..small.len()], "{dtype} differs");
        assert!(large[large.len() - 64..] != large[..64] && large[large.len() - 64..] != [0; 64]);
    }
}

/// PoCL compiles a kernel for its groups at its first launch.
#[test]
fn a_launch_in_the_calling_thread_is_timed_by_the_driver() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    cluster.set_env("POCL_DEVICES", "basic");
    cluster.add_agent("a", &[]);
    let tasks = cluster.tasks(finish(&cluster, Target::Cpu, &job(1, 1, ""), "succeeded"));
    let [kernel, build, total] =
        ["kernel_seconds", "build_seconds", "total_seconds"].map(|name| seconds(&tasks[0], name));
    assert!(kernel < (total - build) / 2.0, "{}", tasks[0]);
}
