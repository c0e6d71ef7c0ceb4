//! Timing variants of a kernel, on each kind of device.

use kernq_tests::{Cluster, Site, Target, on_every_target, write_npy};
use serde_json::{Value, json};

use super::{ADD, column, finish, output, with_code};

on_every_target!(skip_on, measure);

fn skip_on(target: Target) {
    let job = r#"
        skip_on = ["limit", "build"]
        defines = ["WIDTH"]
        sweep.WIDTH = [1, 3, 1000000, 2]
        buffers.y = { dtype = "i32", shape = ["WIDTH"] }
        steps = [{ kernel = "add", groups = [1], local = ["WIDTH"], args = ["y", { i32 = 1 }] }]
    "#;
    let code = format!("#if WIDTH == 3\n#error not three\n#endif\n{ADD}");
    let tasks = Site::new().run(target, &with_code(job, &code)).ok().items();
    assert_eq!(column(&tasks, "/state"), json!(["succeeded", "skipped", "skipped", "succeeded"]));
    assert_eq!(column(&tasks, "/error/kind"), json!([null, "build", "limit", null]));
}

/// The kernel adds in place, so it is right only if every run starts from the same buffers.
fn measure(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    write_npy(cluster.path("want.npy"), "<i4", &[2], &[6, 7]);
    let job = r#"
        measure = { warmup = 2, runs = 5 }
        sweep.n = [5, 0, 5]
        buffers.y = { dtype = "i32", data = [1, 2], expect = "want.npy", output = true }
        steps = [{ kernel = "add", global = [2], args = ["y", { i32 = "n" }] }]
    "#;
    let id = finish(&cluster, target, &with_code(job, ADD), "failed");
    let tasks = cluster.tasks(id);
    assert_eq!(column(&tasks, "/error/kind"), json!([null, "mismatch", null]));
    let seconds = |task: &Value, name| task["timing"][format!("{name}_seconds")].as_f64().unwrap();
    let times =
        ["kernel_min", "kernel", "kernel_max", "total"].map(|name| seconds(&tasks[0], name));
    assert!(times[0] > 0.0 && times.is_sorted(), "{times:?}");

    let id = id.to_string();
    let best = cluster.kernq(&["best", &id, "--json"]).ok().items();
    assert_eq!(column(&best, "/state"), json!(["succeeded"]));
    let ranked = |task: &Value| {
        task["timing"]["retimed_seconds"].as_f64().unwrap_or(seconds(task, "kernel"))
    };
    assert_eq!(ranked(&best[0]), ranked(&tasks[0]).min(ranked(&tasks[2])));

    let csv = cluster.kernq(&["tasks", &id, "--csv"]).ok().stdout;
    let header: Vec<_> = csv.lines().next().unwrap().split(',').collect();
    assert!(header.contains(&"n") && header.contains(&"kernel_seconds"), "{csv}");
    assert_eq!(csv.lines().count(), 4, "{csv}");
}

const TWO_POINTS: &str = r#"
    sweep.n = [1, 2]
    buffers.y = { dtype = "i32", shape = [1], output = true }
    steps = [{ kernel = "add", global = [1], args = ["y", { i32 = "n" }] }]
"#;

/// Two agents on one machine are two devices of one model.
#[test]
fn each_runs_every_point_once_per_model_or_device() {
    let mut cluster = Cluster::with_agent(&[]);
    cluster.add_agent("b", &[]);
    let job = |keys: &str| with_code(&format!("{keys}{TWO_POINTS}"), ADD);
    let tasks = |keys| cluster.tasks(finish(&cluster, Target::Cpu, &job(keys), "succeeded"));
    assert_eq!(column(&tasks("each = 'model'"), "/params/n"), json!([1, 2]));
    let per_device = tasks("each = 'device'\nmin_targets = 2");
    assert_eq!(column(&per_device, "/params/n"), json!([1, 1, 2, 2]));
    assert_eq!(column(&per_device, "/node"), json!(["a", "b", "a", "b"]));

    let too_few = cluster.run(Target::Cpu, &job("each = 'model'\nmin_targets = 2"));
    too_few.exits(2).says("min_targets");
}

#[test]
fn an_each_job_ends_with_a_matrix() {
    let site = Site::new();
    site.write("job.toml", with_code(&format!("each = 'model'{TWO_POINTS}"), ADD));
    let model = site.run_file(Target::Cpu, "job.toml").ok().items()[0]["model"].clone();
    let outcome = site.kernq(&["run", "job.toml", "--require", Target::Cpu.requirement()]).ok();
    outcome.says(model.as_str().unwrap()).says("opencl");
    assert_eq!(output::<i32>(&site, "1/y"), [2]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_covers_both_backends_of_an_nvidia_gpu() {
    let site = Site::new();
    site.write("job.toml", with_code(&format!("each = 'model'{TWO_POINTS}"), ADD));
    let run = site.kernq(&["run", "job.toml", "--json", "--require", "device.vendor == 'nvidia'"]);
    assert_eq!(column(&run.ok().items(), "/backend"), json!(["cuda", "opencl", "cuda", "opencl"]));
}
