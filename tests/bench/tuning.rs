//! Timing, tuning and searching on an NVIDIA GPU.

use kernq_tests::Target;

use crate::report::Report;
use crate::{peers, rig};

const VARIANT: &str = include_str!("variant.cu");

/// Depth and width.
fn variants() -> impl Iterator<Item = (u32, u32)> {
    (20..40).flat_map(|depth| (20..30).map(move |width| (depth, width)))
}

/// What `variant.cu` leaves in element 0.
fn variant_answer(depth: u32, width: u32) -> u32 {
    let mut part: Vec<u32> = (0..width).collect();
    for round in 0..depth {
        for i in 0..part.len() {
            part[i] = part[i].wrapping_mul(part[(i + 1) % part.len()] | 1).wrapping_add(round);
        }
    }

    part.into_iter().fold(0, u32::wrapping_add)
}

pub fn tuning(report: &mut Report) {
    let cluster = rig::cluster(Target::Cuda);
    rig::timed(&cluster, Target::Cuda, &cluster.read("job.toml"));
    let job = format!(
        r#"
        defines = ["DEPTH", "WIDTH"]
        measure = {{}}
        sweep.DEPTH = {{ start = 20, end = 40 }}

        sweep.WIDTH = {{ start = 20, end = 30 }}

        cuda.code = '''{VARIANT}'''
        buffers.out = {{ dtype = "u32", shape = [32], output = true }}

        steps = [{{ kernel = "variant", global = [32], local = [32], args = ["out"] }}]
        "#
    );
    let (id, ours) = rig::timed(&cluster, Target::Cuda, &job);
    cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
    let answers = variants().map(|(depth, width)| variant_answer(depth, width));
    assert!(cluster.npy("out/out.npy").values::<u32>().into_iter().step_by(32).eq(answers));

    report.figure("kernq, 200 variants", ours, "s");
    drop(cluster);
    report.figure("Kernel Tuner", peers::on_gpu(&["tune"]).as_f64().unwrap(), "s");
}

/// The saxpy kernel under `[measure]`, beside the profiler's time for it.
pub fn timing(report: &mut Report) {
    const SIZES: [&str; 5] = ["1024", "262144", "1048576", "4194304", "67108864"];
    let cluster = rig::cluster(Target::Cuda);
    let job = format!(
        r#"
        sweep.n = [{}]
        measure.cache = "warm"
        cuda.sources = "saxpy.cu"
        buffers.x = {{ dtype = "f32", shape = ["n"], fill = 1 }}
        buffers.y = {{ like = "x", fill = 1 }}
        steps = [{{ kernel = "saxpy", global = ["n"], local = [256], args = [{{ f32 = 2 }}, "x", "y", {{ i32 = "n" }}] }}]
        "#,
        SIZES.join(", ")
    );
    let tasks = cluster.tasks(rig::timed(&cluster, Target::Cuda, &job).0);
    drop(cluster);
    let profiled = peers::on_gpu(&[&["profile"][..], &SIZES].concat());
    for (at, size) in SIZES.iter().enumerate() {
        report.figure(
            &format!("kernq, {size} floats"),
            tasks[at]["timing"]["kernel_seconds"].as_f64().unwrap() * 1e6,
            "µs",
        );
        report.figure(
            &format!("the profiler, {size} floats"),
            profiled[at].as_f64().unwrap(),
            "µs",
        );
    }
}

/// The matrix product's search as it is shipped. Its first trials are chosen at random.
pub fn search(report: &mut Report) {
    let cluster = rig::cluster(Target::Cuda);
    cluster.copy_example("matmul");
    let valid = cluster.kernq(&["check", "job.toml", "--json"]).ok().json()["points"].as_f64();
    let (id, time) = rig::timed(&cluster, Target::Cuda, &cluster.read("job.toml"));
    let speeds =
        Vec::from_iter(cluster.tasks(id).iter().filter_map(|it| it["metrics"]["gflops"].as_f64()));
    report.figure("valid variants", valid.unwrap(), "");
    report.figure("right trials", speeds.len() as f64, "");
    report.figure("the search", time, "s");
    report.figure(
        "median of the first eight",
        crate::report::median(speeds[..8].to_vec()),
        "GFLOP/s",
    );
    report.figure("the best", speeds.into_iter().fold(0.0, f64::max), "GFLOP/s");
}
