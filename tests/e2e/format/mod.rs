//! Every key of the job format, through the real binary and real drivers.
//!
//! Most kernels are written once, in the few words that [`with_code`] defines for both backends.

mod arguments;
mod bounds;
mod buffers;
mod chains;
mod checking;
mod cuda;
mod files;
mod grouping;
mod language;
mod layouts;
mod mistakes;
mod options;
mod pictures;
mod programs;
mod ranking;
mod records;
mod search;
mod settings;
mod silent_mistakes;
mod staleness;
mod steps;
mod sweeps;
mod times;
mod tuning;
mod warmth;

use bytemuck::Pod;
use kernq_tests::{Cluster, Outcome, Site, Target};
use serde_json::Value;

const OPENCL_WORDS: &str = "
#define KERNEL kernel void
#define GLOBAL global
#define ID(axis) ((int)get_global_id(axis))
#define ITEMS(axis) ((int)get_global_size(axis))
#define GROUP(axis) ((int)get_local_size(axis))
";

const CUDA_WORDS: &str = "
#define KERNEL __global__ void
#define GLOBAL
#define ON(v, axis) ((int)(axis == 0 ? v.x : axis == 1 ? v.y : v.z))
#define GROUP(axis) ON(blockDim, axis)
#define ID(axis) (ON(blockIdx, axis) * GROUP(axis) + ON(threadIdx, axis))
#define ITEMS(axis) (ON(gridDim, axis) * GROUP(axis))
";

/// `add(y, n)` adds `n` to each of the integers `y`.
const ADD: &str = "KERNEL add(GLOBAL int *y, int n) { y[ID(0)] += n; }";

/// `job`, with `code` as the program of both backends.
fn with_code(job: &str, code: &str) -> String {
    format!(
        "{job}\n[opencl]\ncode = '''{OPENCL_WORDS}{code}'''\n[cuda]\ncode = '''{CUDA_WORDS}{code}'''\n"
    )
}

/// Runs a job that must succeed, on a site of its own.
#[track_caller]
fn succeed(target: Target, job: &str, code: &str) -> Site {
    let site = Site::new();
    site.run(target, &with_code(job, code)).ok();
    site
}

/// The output `name`, which is `TASK/NAME` in a job of several tasks.
#[track_caller]
fn output<T: Pod>(site: &Site, name: &str) -> Vec<T> {
    site.npy(&format!("out/{name}.npy")).values()
}

/// Asserts that the job's first task failed as `kind`, with all of `words` in its message.
#[track_caller]
fn fails(outcome: Outcome, kind: &str, words: &[&str]) {
    let error = &outcome.exits(1).items()[0]["error"];
    assert_eq!(error["kind"], kind, "{error}");
    for word in words {
        assert!(error["message"].as_str().unwrap().contains(word), "no {word:?} in {error}");
    }
}

/// The site's `env/include`, which its agents let compilers read, as in a conda environment.
fn readable_folder(site: &mut Site) -> std::path::PathBuf {
    site.write("env/bin/activate", "");
    site.write("env/include/README", "");
    let path = format!("{}:{}", site.path("env/bin").display(), std::env::var("PATH").unwrap());
    site.set_env("PATH", path);
    site.path("env/include")
}

/// One field of every task, by its JSON pointer.
fn column(tasks: &[Value], pointer: &str) -> Value {
    tasks.iter().map(|task| task.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// Submits a job for `target`, and waits until it has ended in `state`.
#[track_caller]
fn finish(cluster: &Cluster, target: Target, job: &str, state: &str) -> u64 {
    let id = cluster.submit(job, &["--require", target.requirement()]);
    let job = cluster.wait(id);
    assert_eq!(job["state"], state, "{job}\n{:?}", cluster.tasks(id));
    id
}
