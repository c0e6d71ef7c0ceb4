//! Launches, loops, and the steps that move data.

use kernq_tests::{Site, Target, on_every_target};
use serde_json::json;

use super::{ADD, column, output, succeed, with_code};

on_every_target!(grids, nested_loops, until, swap_set_and_copy, a_long_loop, backend_steps);

fn grids(target: Target) {
    let job = r#"
        steps = [
            { kernel = "measure", global = [8, 6, 2], local = [4, 3, 1], args = ["by_items"] },
            { kernel = "measure", groups = [2, 5], local = [3, 2], args = ["by_groups"] },
            { kernel = "add", global = ["prime.size"], args = ["prime", { i32 = 1 }] },
            { kernel = "add", global = [0], args = ["prime", { i32 = 5 }] },
            { kernel = "add", groups = ["0"], local = [4], args = ["prime", { i32 = 5 }] },
        ]
        [buffers]
        by_items = { dtype = "i32", shape = [6], output = true }
        by_groups = { like = "by_items", output = true }
        prime = { dtype = "i32", shape = [1031], output = true }
    "#;
    let measure = "
        KERNEL measure(GLOBAL int *out) {
            if (ID(0) + ID(1) + ID(2) == 0)
                for (int axis = 0; axis < 3; axis++) {
                    out[axis] = ITEMS(axis);
                    out[3 + axis] = GROUP(axis);
                }
        }";
    let site = succeed(target, job, &format!("{ADD}{measure}"));
    assert_eq!(output::<i32>(&site, "by_items"), [8, 6, 2, 4, 3, 1]);
    assert_eq!(output::<i32>(&site, "by_groups"), [6, 10, 1, 3, 2, 1]);
    assert_eq!(output::<i32>(&site, "prime"), [1; 1031]);
}

fn nested_loops(target: Target) {
    let job = r#"
        buffers.log = { dtype = "i32", shape = [8], output = true }
        [[steps]]
        for = "i"
        start = 5
        end = 0
        step = -2
        [[steps.steps]]
        for = "j"
        start = 1
        end = "i"
        steps = [{ kernel = "note", global = [1], args = ["log", { i32 = "10 * i + j" }] }]
    "#;
    let site = succeed(target, job, "KERNEL note(GLOBAL int *log, int n) { log[++log[0]] = n; }");
    assert_eq!(output::<i32>(&site, "log"), [6, 51, 52, 53, 54, 31, 32, 0]);
}

/// The test comes after each round, the last included. Arguments read the device too.
fn until(target: Target) {
    let job = r#"
        sweep.goal = [0, 9, 32, 33]
        buffers.y = { dtype = "i32", data = [0, 1], output = true }
        [[steps]]
        for = "round"
        end = 5
        until = "y.at(1) >= goal"
        steps = [{ kernel = "add", global = [2], args = ["y", { i32 = "y.at(1)" }] }]
    "#;
    let site = Site::new();
    let tasks = site.run(target, &with_code(job, ADD)).exits(1).items();
    assert_eq!(column(&tasks, "/error/kind"), json!([null, null, null, "not_converged"]));
    let reached = [0, 1, 2].map(|task| output::<i32>(&site, &format!("{task}/y"))[1]);
    assert_eq!(reached, [2, 16, 32]);
}

/// The second task shows that the first one's swap is not left over.
fn swap_set_and_copy(target: Target) {
    let job = r#"
        sweep.n = [7, 8]
        steps = [
            { copy = "a", to = "whole" },
            { swap = ["a", "b"] },
            { set = "a", value = "-n" },
            { kernel = "add", global = [4], args = ["b", { i32 = 10 }] },
            { copy = "b", to = "a", offset = 2, to_offset = 1, count = 2 },
        ]
        [buffers]
        a = { dtype = "i32", data = [1, 2, 3, 4], output = true }
        b = { like = "a", output = true }
        whole = { like = "a", output = true }
    "#;
    let site = succeed(target, job, ADD);
    for (task, n) in [(0, 7), (1, 8)] {
        assert_eq!(output::<i32>(&site, &format!("{task}/a")), [-n, 13, 14, -n]);
        assert_eq!(output::<i32>(&site, &format!("{task}/b")), [11, 12, 13, 14]);
        assert_eq!(output::<i32>(&site, &format!("{task}/whole")), [1, 2, 3, 4]);
    }
}

fn a_long_loop(target: Target) {
    let job = r#"
        buffers.y = { dtype = "i32", shape = [1], output = true }
        [[steps]]
        for = "t"
        end = 100000
        steps = [{ kernel = "add", global = [1], args = ["y", { i32 = "t % 10" }] }]
    "#;
    assert_eq!(output::<i32>(&succeed(target, job, ADD), "y"), [450_000]);
}

/// Each backend's program lacks the other's kernel.
fn backend_steps(target: Target) {
    let job = r#"
        opencl.code = "kernel void one(global int *y) { *y += 1; }"
        cuda.code = "__global__ void two(int *y) { *y += 2; }"
        buffers.y = { dtype = "i32", shape = [1], output = true }
        steps = [
            { set = "y", value = 100, backend = "cuda" },
            { kernel = "one", global = [1], args = ["y"], backend = "opencl" },
            { kernel = "two", global = [1], args = ["y"], backend = "cuda" },
        ]
    "#;
    let site = Site::new();
    site.run(target, job).ok();
    assert_eq!(output::<i32>(&site, "y"), [if target == Target::Cuda { 102 } else { 1 }]);
}
