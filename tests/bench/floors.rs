//! The work of `floors.cu` as jobs, and the moving of large buffers.

use kernq_tests::{Cluster, Target};

use crate::report::{Report, median};
use crate::{bare, peers, rig};

/// The median time of a job, after one run that compiles it, and the cluster with the last run's outputs in `out`.
fn run(job: impl Fn(u64) -> String) -> (Cluster, f64) {
    let cluster = rig::cluster(Target::Cuda);
    let [_, runs @ ..] = [0, 1, 2, 3].map(|round| rig::timed(&cluster, Target::Cuda, &job(round)));
    cluster.kernq(&["fetch", &runs[2].0.to_string(), "--stack"]).ok();
    (cluster, median(runs.map(|(_, time)| time)))
}

pub fn small_results(report: &mut Report) {
    const TASKS: u32 = 300_000;
    let (cluster, time) = run(|_| {
        format!(
            r#"
        sweep.k = {{ end = {TASKS} }}
        cuda.code = "__global__ void put(unsigned *out, unsigned k) {{ *out = k; }}"
        buffers.out = {{ dtype = "u32", shape = [1], output = true }}
        steps = [{{ kernel = "put", global = [1], args = ["out", {{ u32 = "k" }}] }}]
        "#
        )
    });
    assert!(cluster.npy("out/out.npy").values::<u32>().into_iter().eq(0..TASKS));
    report.figure("kernq", f64::from(TASKS) / time, "tasks/s");
    report.figure("host program, in batches", peers::host_program("sweep_batched"), "tasks/s");
}

pub fn narrow(report: &mut Report) {
    const TASKS: u32 = 20_000;
    let (cluster, time) = run(|_| {
        format!(
            r#"
        sweep.k = {{ end = {TASKS} }}
        cuda.code = """__global__ void walk(unsigned *out, unsigned seed) {{
            unsigned s = seed + threadIdx.x;
            for (int i = 0; i < 200000; i++) s = s * 1664525u + (s >> 7) + 1013904223u;
            out[threadIdx.x] = s;
        }}"""
        buffers.out = {{ dtype = "u32", shape = [256], output = true }}
        steps = [{{ kernel = "walk", global = [256], local = [256], args = ["out", {{ u32 = "k" }}] }}]
        "#
        )
    });
    let got = cluster.npy("out/out.npy").values::<u32>();
    let step =
        |s: u32, _| s.wrapping_mul(1_664_525).wrapping_add(s >> 7).wrapping_add(1_013_904_223);
    assert!(
        (0..TASKS).step_by(97).all(|k| got[k as usize * 256 + 5] == (0..200_000).fold(k + 5, step))
    );
    report.figure("kernq", f64::from(TASKS) / time, "tasks/s");
    report.figure("host program, one stream", peers::host_program("narrow_in_turn"), "tasks/s");
    report.figure("host program, 128 streams", peers::host_program("narrow_streams"), "tasks/s");
}

pub fn long_loop(report: &mut Report) {
    const LAUNCHES: i32 = 500_000;
    let (cluster, time) = run(|_| {
        format!(
            r#"
        cuda.code = "__global__ void bump(int *c) {{ ++*c; }}"
        buffers.c = {{ dtype = "i32", shape = [1], output = true }}
        steps = [{{ for = "i", end = {LAUNCHES}, steps = [{{ kernel = "bump", global = [1], args = ["c"] }}] }}]
        "#
        )
    });
    assert_eq!(cluster.npy("out/c.npy").values::<i32>(), [LAUNCHES]);
    report.figure("kernq", f64::from(LAUNCHES) / time, "launches/s");
    report.figure("host program, one by one", peers::host_program("launches"), "launches/s");
    report.figure("host program, as a graph", peers::host_program("launches_graph"), "launches/s");
}

pub fn random(report: &mut Report) {
    let (cluster, time) = run(|round| {
        format!(
            r#"
        sweep.k = {{ end = 8 }}
        cuda.code = "__global__ void last(const float *x, float *y) {{ *y = x[(1 << 26) - 1]; }}"
        buffers.x = {{ dtype = "f32", shape = ["64 * MiB"], random = "k + 8 * {round}", low = 1, high = 2 }}
        buffers.y = {{ dtype = "f32", shape = [1], output = true }}
        steps = [{{ kernel = "last", global = [1], args = ["x", "y"] }}]
        "#
        )
    });
    let last = cluster.npy("out/y.npy").values::<f32>();
    assert!(last.iter().all(|it| (1.0..2.0).contains(it)) && last[0] != last[1]);
    report.figure("kernq", 8.0 * f64::from(256 << 20) / time / 1e9, "GB/s");
    report.figure(
        "host program, filling the memory",
        peers::host_program("fill_bytes") / 1e9,
        "GB/s",
    );
}

pub fn large_outputs(report: &mut Report) {
    const TASKS: usize = 40;
    const WORDS: usize = 16 << 20;
    let cluster = rig::cluster(Target::Cuda);
    let job = |tasks| {
        format!(
            r#"
        sweep.k = {{ start = {tasks}, end = "2 * {tasks}" }}
        cuda.code = "__global__ void mark(unsigned *y, unsigned k) {{ unsigned i = blockIdx.x * 256 + threadIdx.x; y[i] = i * k; }}"
        buffers.y = {{ dtype = "u32", shape = [{WORDS}], output = true }}
        steps = [{{ kernel = "mark", global = ["y.size"], local = [256], args = ["y", {{ u32 = "k" }}] }}]
        "#
        )
    };
    rig::timed(&cluster, Target::Cuda, &job(1));
    let (id, time) = rig::timed(&cluster, Target::Cuda, &job(TASKS));
    let npy = cluster
        .request(reqwest::Method::GET, &format!("/v1/jobs/{id}/tasks/7/outputs/y"))
        .send()
        .unwrap()
        .bytes()
        .unwrap();
    assert!(
        kernq_tests::Npy::parse(&npy)
            .values::<u32>()
            .into_iter()
            .eq((0..WORDS as u32).map(|i| i * 47))
    );
    let alone = bare::save(&cluster.path(""), &npy, TASKS);
    let gigabytes = (TASKS * WORDS * 4) as f64 / 1e9;
    report.figure("kernq", gigabytes / time, "GB/s");
    report.figure("writing and syncing alone", gigabytes / alone, "GB/s");
}
