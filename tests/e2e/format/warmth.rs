//! What executors keep warm, keep in flight and stream must never show in a result.

use kernq_tests::{Cluster, Site, Target, on_every_target, until, write_npy};
use serde_json::json;

use super::{ADD, column, fails, finish, output, succeed, with_code};

on_every_target!(
    a_large_input_is_whole_for_every_task,
    a_long_sweep_gives_each_task_its_own_result,
    buffers_larger_than_staging_memory_are_streamed,
    many_small_outputs_are_all_kept,
    wide_elements_fill_any_length,
    a_result_does_not_wait_for_the_next_task,
);

/// Large enough that tasks which only read it share one copy.
fn a_large_input_is_whole_for_every_task(target: Target) {
    let site = Site::new();
    write_npy(site.path("x.npy"), "<i4", &[1 << 17], &vec![5; 1 << 17]);
    let look = "KERNEL look(GLOBAL const int *x, GLOBAL int *seen) { *seen = *seen * 10 + x[9]; }";
    let launch = "{ kernel = 'spoil', global = [1], args = ['x'] }";
    let mut ways = vec![
        (launch, "KERNEL spoil(GLOBAL int *x) { x[9] = 7; }"),
        (launch, "KERNEL spoil(GLOBAL const int *x) { ((GLOBAL int *)x)[9] = 7; }"),
        (launch, "#define R GLOBAL int *\nKERNEL spoil(GLOBAL const int *x) { ((R)x)[9] += 2; }"),
        ("{ set = 'x', value = 7 }", ""),
        ("{ copy = 'seven', to = 'x', to_offset = 9 }", ""),
    ];
    if target != Target::Cuda {
        ways.push((launch, "KERNEL spoil(GLOBAL const int *x) { GLOBAL int *p = x; p[9] = 7; }"));
    }
    for (step, spoil) in ways {
        let job = format!(
            "sweep.n = {{ start = 0, end = 8 }}
             buffers.x = {{ file = 'x.npy' }}
             buffers.seven = {{ dtype = 'i32', data = [7] }}
             buffers.seen = {{ dtype = 'i32', shape = [1], output = true }}
             steps = [
                 {{ kernel = 'look', global = [1], args = ['x', 'seen'] }},
                 {step},
                 {{ kernel = 'look', global = [1], args = ['x', 'seen'] }},
             ]"
        );
        site.run(target, &with_code(&job, &format!("{look}\n{spoil}"))).ok();
        let seen: Vec<_> = (0..8).map(|n| output::<i32>(&site, &format!("{n}/seen"))[0]).collect();
        assert_eq!(seen, [57; 8], "{step} {spoil}");
    }
}

/// Long enough to fill the pipeline, and on PoCL to move to the in-thread driver.
fn a_long_sweep_gives_each_task_its_own_result(target: Target) {
    let job = "
        sweep.n = { start = 0, end = 5000 }
        buffers.y = { dtype = 'i32', data = ['n', 'n / 100'], output = true }
        steps = [{ kernel = 'add', global = [2], args = ['y', { i32 = 'n' }] }]";
    let cluster = Cluster::with_agent(&[]);
    let id = finish(&cluster, target, &with_code(job, ADD), "succeeded");
    cluster.kernq(&["fetch", &id.to_string(), "--out", "out", "--stack"]);
    let expected: Vec<i32> = (0..5000).flat_map(|n| [2 * n, n / 100 + n]).collect();
    assert_eq!(cluster.npy("out/y.npy").values::<i32>(), expected);
}

fn buffers_larger_than_staging_memory_are_streamed(target: Target) {
    const ELEMENTS: i32 = (9 << 18) + 4;
    let site = Site::new();
    let save = |name, values: &[i32]| write_npy(site.path(name), "<i4", &[ELEMENTS as u64], values);
    save("x.npy", &(0..ELEMENTS).collect::<Vec<_>>());
    let mut want: Vec<i32> = (3..ELEMENTS + 3).collect();
    save("want.npy", &want);
    let job = "
        buffers.flag = { dtype = 'i32', data = [8], output = true }
        buffers.y = { file = 'x.npy', output = true, expect = 'want.npy' }
        steps = [{ kernel = 'add', global = ['y.size'], args = ['y', { i32 = 3 }] }]";
    site.run(target, &with_code(job, ADD)).ok();
    assert!(output::<i32>(&site, "y") == want);
    assert_eq!(output::<i32>(&site, "flag"), [8]);

    want[ELEMENTS as usize - 2] = 0;
    save("want.npy", &want);
    let worst = format!("[{}]", ELEMENTS - 2);
    fails(site.run(target, &with_code(job, ADD)), "mismatch", &["1 of", &worst]);
}

fn many_small_outputs_are_all_kept(target: Target) {
    let buffer = |n| {
        format!("buffers.b{n} = {{ dtype = 'i32', shape = [65536], fill = {n}, output = true }}\n")
    };
    let steps = "steps = [{ kernel = 'add', global = [1], args = ['b0', { i32 = 0 }] }]";
    let site = succeed(target, &((0..160).map(buffer).collect::<String>() + steps), ADD);
    assert!((0..160).all(|n| output::<i32>(&site, &format!("b{n}")) == vec![n; 65536]));
}

fn wide_elements_fill_any_length(target: Target) {
    let job = "
        buffers.a = { dtype = 'i16', shape = [1001], fill = 258, output = true }
        buffers.b = { dtype = 'f64', shape = [1001], fill = 0.1, output = true }
        buffers.c = { dtype = 'c128', shape = [7], fill = 0.3, output = true }
        buffers.y = { dtype = 'i32', shape = [1] }
        steps = [{ kernel = 'add', global = [1], args = ['y', { i32 = 1 }] }]";
    let site = succeed(target, job, ADD);
    assert_eq!(output::<i16>(&site, "a"), [258; 1001]);
    assert_eq!(output::<f64>(&site, "b"), [0.1; 1001]);
    assert_eq!(output::<[f64; 2]>(&site, "c"), [[0.3, 0.0]; 7]);
}

/// The last task never ends: inside one kernel, or in a loop of launches.
fn a_result_does_not_wait_for_the_next_task(target: Target) {
    let code = "KERNEL stay(GLOBAL volatile int *y, int n) { while (*y < n) {} }";
    let cluster = Cluster::with_agent(&[]);
    // Such narrow tasks may run as one group, on a busy CPU too, unless their times are wanted.
    for (rounds, n) in [("1", "task / 20"), ("1 + task / 20 * 1000000000", "0")] {
        let job = format!(
            "sweep.k = {{ start = 0, end = 21 }}
             buffers.y = {{ dtype = 'i32', shape = [1] }}
             metrics.time = 'seconds'
             [[steps]]
             for = 'i'
             end = '{rounds}'
             steps = [{{ kernel = 'stay', global = [1], args = ['y', {{ i32 = '{n}' }}] }}]"
        );
        let id = cluster.submit(&with_code(&job, code), &["--require", target.requirement()]);
        until("20 tasks have succeeded", || cluster.job(id)["tasks"]["succeeded"] == 20);
        cluster.kernq(&["cancel", &id.to_string()]);
    }
}

/// With a barrier, PoCL keeps the arrays of a whole group at once.
#[test]
fn large_private_arrays_fit_the_group_that_is_picked() {
    let code = "KERNEL pick(GLOBAL int *y) {
        volatile int row[SIZE];
        for (int at = 0; at < SIZE; at += 512) row[at] = ID(0) + at;
        barrier(CLK_LOCAL_MEM_FENCE);
        y[ID(0)] = row[ID(0) % 8 * 512];
    }";
    let job = "
        defines = ['SIZE']
        sweep.SIZE = [4096, 100_000]
        buffers.y = { dtype = 'i32', shape = [65536], output = true }
        steps = [{ kernel = 'pick', global = ['y.size'], args = ['y'] }]";
    let site = succeed(Target::Cpu, job, code);
    let expected: Vec<i32> = (0..65536).map(|i| i + i % 8 * 512).collect();
    assert!(["0/y", "1/y"].iter().all(|name| output::<i32>(&site, name) == expected));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_variables_start_afresh_in_every_task_and_run() {
    let job = "
        sweep.n = [1, 2, 3]
        measure = { warmup = 1, runs = 2 }
        buffers.y = { dtype = 'i32', shape = [1], output = true }
        steps = [{ kernel = 'count', global = [1], args = ['y'] }]";
    let code = "
        __device__ int seeded = 40;
        static __device__ int zeroed;
        KERNEL count(int *y) { static int inner; *y = ++seeded + ++zeroed + 100 * ++inner; }";
    let site = succeed(Target::Cuda, job, code);
    assert_eq!(["0/y", "1/y", "2/y"].map(|name| output::<i32>(&site, name)[0]), [142; 3]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_a_failed_assert_is_in_its_tasks_log() {
    let job = "
        sweep.n = [0, 1, 2]
        steps = [{ kernel = 'check', global = [1], args = [{ i32 = 'n' }] }]";
    let cluster = Cluster::with_agent(&[]);
    let job = with_code(job, "KERNEL check(int n) { assert(n != 1); }");
    let id = finish(&cluster, Target::Cuda, &job, "failed");
    assert_eq!(column(&cluster.tasks(id), "/error/kind"), json!([null, "crash", null]));
    cluster.kernq(&["logs", &id.to_string(), "1"]).says("n != 1");
}
