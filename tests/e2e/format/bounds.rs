//! A write outside a task's buffers fails that task, and reaches no other.

use kernq_tests::{Cluster, Site, Target, on_every_target, write_npy};
use serde_json::Value;

use super::{ADD, fails, finish, output, succeed, with_code};

on_every_target!(
    a_write_beside_a_buffer_names_it_and_the_side,
    an_overrun_shows_whatever_it_writes,
    a_pointer_into_a_buffer_has_the_same_bounds,
    only_the_guilty_tasks_of_a_sweep_fail,
    a_write_through_const_reaches_no_other_task_or_job,
    a_write_that_a_second_run_undoes_is_still_seen,
    a_write_that_the_next_task_undoes_reaches_no_other,
    a_long_overrun_spoils_no_input,
);

fn a_write_beside_a_buffer_names_it_and_the_side(target: Target) {
    let code = "KERNEL put(GLOBAL char *c, GLOBAL int *y, int at_c, int at_y) {
        c[at_c] = 1;
        y[at_y] = 1;
    }";
    let job = "
        sweep.at = [0, 1, 2, 3, 4, 5]
        buffers.c = { dtype = 'i8', shape = [1001] }
        buffers.y = { dtype = 'i32', shape = [1000], output = true }
        [[steps]]
        kernel = 'put'
        global = [1]
        args = ['c', 'y', { i32 = 'at == 4 ? 1001 : 1000' }, { i32 = 'INDEX' }]"
        .replace("INDEX", "at == 0 ? 1000 : at == 1 ? -1 : at == 2 ? 4999 : at == 3 ? -4000 : 999");
    let site = Site::new();
    let tasks = site.run(target, &with_code(&job, code)).exits(1).items();
    let expected = [
        "after the end of `y`, which has 1000 elements, at index 1000 at the furthest;",
        "before the start of `y`, which has 1000 elements, at index -1 at the furthest;",
        "after the end of `y`, which has 1000 elements, at index 4999 or further;",
        "before the start of `y`, which has 1000 elements, at index -4000 or further;",
        "after the end of `c`, which has 1001 elements, at index 1001 at the furthest;",
    ];
    for (task, place) in tasks.iter().zip(expected) {
        assert_eq!(task["error"]["kind"], "out_of_bounds", "{task}");
        let message = task["error"]["message"].as_str().unwrap();
        assert!(message.starts_with(&format!("a kernel wrote {place}")), "{message}");
    }
    assert_eq!(tasks[5]["state"], "succeeded");
    assert!(site.path("out/5/y.npy").exists() && !site.path("out/0/y.npy").exists());
}

/// What is read past the end of one buffer often decides what is written past that of another.
fn an_overrun_shows_whatever_it_writes(target: Target) {
    let job = "
        sweep.way = { start = 0, end = 5 }
        buffers.x = { dtype = 'f32', shape = [1000], fill = 1 }
        buffers.y = { dtype = 'f32', shape = [1000], output = true }
        steps = [{ kernel = 'spill', global = [1024], args = ['x', 'y', { i32 = 'way' }] }]";
    let code = "KERNEL spill(GLOBAL const float *x, GLOBAL float *y, int way) {
        int i = ID(0);
        float ways[] = { 0, x[i], 2 * x[i] + y[i], y[i] + 1e-12f, y[i] > 0 ? y[i] : 0 };
        y[i] = ways[way];
    }";
    for task in Site::new().run(target, &with_code(job, code)).exits(1).items() {
        assert!(task["error"]["message"].as_str().unwrap().contains("`y`"), "{task}");
    }
}

/// On OpenCL, the second offset needs an aligned copy.
fn a_pointer_into_a_buffer_has_the_same_bounds(target: Target) {
    for offset in [1024, 3] {
        let job = |items| {
            format!(
                "buffers.y = {{ dtype = 'i32', shape = [{offset}, 2], output = true }}
                 [[steps]]
                 kernel = 'add'
                 global = [{items}]
                 args = [{{ buffer = 'y', offset = {offset} }}, {{ i32 = 1 }}]"
            )
        };
        let site = succeed(target, &job(offset), ADD);
        assert_eq!(output::<i32>(&site, "y"), [vec![0; offset], vec![1; offset]].concat());
        let too_many = site.run(target, &with_code(&job(offset + 1), ADD));
        fails(too_many, "out_of_bounds", &["after the end of `y`"]);
    }
}

/// Long enough for results to be inspected in groups, and on PoCL to move to the in-thread driver.
fn only_the_guilty_tasks_of_a_sweep_fail(target: Target) {
    let job = "
        sweep.n = { start = 0, end = 5000 }
        buffers.y = { dtype = 'i32', data = ['n', 'n'], output = true }
        [[steps]]
        kernel = 'add'
        global = ['n % 1000 == 700 || n == 1701 || n == 4999 ? 3 : 2']
        args = ['y', { i32 = 1 }]";
    let guilty = [700, 1700, 1701, 2700, 3700, 4700, 4999];
    let cluster = Cluster::with_agent(&[]);
    let id = finish(&cluster, target, &with_code(job, ADD), "failed");
    let tasks = cluster.tasks(id);
    let failed = tasks.iter().filter(|task| task["error"]["kind"] == "out_of_bounds");
    assert_eq!(failed.map(|task| &task["index"]).collect::<Vec<_>>(), guilty);
    assert!(tasks.iter().all(|task| task["attempts"] == 1));

    cluster.kernq(&["fetch", &id.to_string(), "--out", "out", "--stack"]);
    let expected = (0..5000).filter(|n| !guilty.contains(n)).flat_map(|n| [n + 1; 2]);
    assert_eq!(cluster.npy("out/y.npy").values::<i32>(), expected.collect::<Vec<_>>());
}

/// Each task keeps an element of its input, after those from `first_writer` on have added 1 to it.
fn peek(cluster: &Cluster, target: Target, at: usize, first_writer: u32) -> Vec<i32> {
    let job = format!(
        "sweep.n = {{ start = 0, end = 200 }}
         buffers.x = {{ file = 'x.npy' }}
         buffers.seen = {{ dtype = 'i32', shape = [1], output = true }}
         [[steps]]
         kernel = 'peek'
         global = [1]
         args = ['x', 'seen', {{ i32 = {at} }}, {{ i32 = 'n >= {first_writer} ? 1 : 0' }}]"
    );
    let code = "
        #define R const
        KERNEL peek(GLOBAL const int *x, GLOBAL int *seen, int at, int writes) {
            if (writes) ((GLOBAL volatile int * R)x)[at] += 1;
            *seen = ((GLOBAL volatile int * R)x)[at];
        }";
    let id = finish(cluster, target, &with_code(&job, code), "succeeded");
    cluster.kernq(&["fetch", &id.to_string(), "--out", "out", "--stack"]).ok();
    cluster.npy("out/seen.npy").values()
}

/// The larger input is summed on the device.
fn a_write_through_const_reaches_no_other_task_or_job(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    for elements in [1 << 16, (5 << 18) + 3] {
        write_npy(cluster.path("x.npy"), "<i4", &[elements as u64], &vec![5; elements]);
        for (at, first_writer) in [(9, 0), (elements - 1, 150), (9, 200)] {
            let expected = (0..200).map(|n| 5 + i32::from(n >= first_writer));
            assert_eq!(peek(&cluster, target, at, first_writer), expected.collect::<Vec<_>>());
        }
    }
}

/// NVIDIA's OpenCL has no read-only memory, so there it has to show in a job's first tasks.
fn a_write_that_the_next_task_undoes_reaches_no_other(target: Target) {
    let first = if matches!(target, Target::Cpu | Target::Cuda) { 100 } else { 1 };
    let job = format!(
        "params.pause = 0
         sweep.n = {{ end = 300 }}
         buffers.x = {{ file = 'x.npy' }}
         buffers.y = {{ dtype = 'i32', shape = [1], output = true }}
         steps = [{{ kernel = 'flip', global = [1], args = ['x', 'y', {{ i32 = 'n - {first}' }}, {{ i32 = 'pause' }}] }}]"
    );
    let code = "KERNEL flip(GLOBAL const int *x, GLOBAL volatile int *y, int n, int pause) {
        *y = ((GLOBAL volatile int *)x)[9];
        if (n >= 0) ((GLOBAL volatile int *)x)[9] = !*y;
        for (int i = 0; i < pause; i++) *y = *y;
    }";
    let cluster = Cluster::with_agent(&[]);
    write_npy(cluster.path("x.npy"), "<i4", &[1 << 21], &vec![0; 1 << 21]);
    // Slow tasks run side by side.
    for job in [job.clone(), job.replace("pause = 0", "pause = 5000")] {
        let id = finish(&cluster, target, &with_code(&job, code), "succeeded");
        cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
        assert_eq!(cluster.npy("out/y.npy").values::<i32>(), [0; 300]);
    }
}

fn a_write_that_a_second_run_undoes_is_still_seen(target: Target) {
    let job = "
        measure = { warmup = 1, runs = 3 }
        buffers.x = { dtype = 'f32', file = 'x.npy' }
        buffers.y = { dtype = 'f32', shape = [1], output = true }
        steps = [{ kernel = 'negate', global = ['x.size'], args = ['x', 'y'] }]";
    let code = "
        #define WRITABLE GLOBAL float *
        KERNEL negate(GLOBAL const float *x, GLOBAL float *y) {
            float negated = -((WRITABLE)x)[ID(0)];
            ((WRITABLE)x)[ID(0)] = negated;
            if (ID(0) == 0) *y = negated;
        }";
    let site = Site::new();
    write_npy(site.path("x.npy"), "<f4", &[2 << 20], &vec![2.0_f32; 2 << 20]);
    site.run(target, &with_code(job, code)).ok();
    assert_eq!(output::<f32>(&site, "y"), [-2.0]);
}

/// It runs through its guard zone, and into whatever lies behind that.
fn a_long_overrun_spoils_no_input(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    write_npy(cluster.path("x.npy"), "<i4", &[1 << 16], &vec![5; 1 << 16]);
    let job = "
        sweep.n = { start = 0, end = 8 }
        buffers.x = { file = 'x.npy' }
        buffers.y = { dtype = 'i32', shape = [1], output = true }
        steps = [{ kernel = 'flood', global = [1], args = ['x', 'y', { i32 = 'n == 3 ? 40000 : 1' }] }]";
    let code = "KERNEL flood(GLOBAL const int *x, GLOBAL volatile int *y, int count) {
        for (int i = 0; i < count; i++) y[i] = i == 0 ? x[9] : 0;
    }";
    let id = finish(&cluster, target, &with_code(job, code), "failed");
    let tasks = cluster.tasks(id);
    let failed: Vec<&Value> = tasks.iter().filter(|it| it["state"] != "succeeded").collect();
    assert!(failed.len() == 1 && failed[0]["index"] == 3, "{failed:?}");
    cluster.kernq(&["fetch", &id.to_string(), "--out", "out", "--stack"]);
    assert_eq!(cluster.npy("out/y.npy").values::<i32>(), [5; 7]);
    assert_eq!(peek(&cluster, target, 9, 200), [5; 200]);
}

/// Rusticl's memory is not the host's to read, so it is inspected as a GPU's is.
#[test]
#[ignore = "needs Mesa's rusticl"]
fn rusticl_inspects_by_commands() {
    let mut site = Site::new();
    site.use_rusticl();
    let mut cluster = Cluster::start(site, &[]);
    cluster.add_agent("a", &[]);
    write_npy(cluster.path("x.npy"), "<i4", &[5 << 18], &vec![5; 5 << 18]);
    assert_eq!(peek(&cluster, Target::Cpu, 9, 150), [[5; 150].as_slice(), &[6; 50]].concat());
    let job = "
        buffers.y = { dtype = 'i32', shape = [1000] }
        steps = [{ kernel = 'add', global = [1024], args = ['y', { i32 = 1 }] }]";
    fails(cluster.run(Target::Cpu, &with_code(job, ADD)), "out_of_bounds", &["index 1023"]);
}
