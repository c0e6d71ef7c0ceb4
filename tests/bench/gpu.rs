//! How well an NVIDIA GPU is fed.

use kernq_tests::{Cluster, Site, Target};

use crate::report::{Report, median, seconds};
use crate::{peers, rig, sweeps};

/// The share of a job's whole time, by the wall clock, for which its kernels ran, by their own.
/// They have too many groups to run side by side.
pub fn busy(report: &mut Report) {
    let cluster = rig::cluster(Target::Cuda);
    let job = |tasks: u64, nanoseconds: u64| {
        format!(
            r#"
            sweep.k = {{ start = 0, end = {tasks} }}
            cuda.code = '''{}'''
            buffers.spun = {{ dtype = "u64", shape = [1], output = true }}
            steps = [{{ kernel = "spin", groups = [256], local = [1], args = ["spun", {{ u64 = {nanoseconds} }}] }}]
            "#,
            include_str!("spin.cu")
        )
    };
    rig::timed(&cluster, Target::Cuda, &job(1, 0));
    let lengths = [("1 ms", 1_000_000), ("0.1 ms", 100_000)];
    for (name, nanoseconds) in lengths {
        let (id, time) =
            rig::timed(&cluster, Target::Cuda, &job(4e9 as u64 / nanoseconds, nanoseconds));
        cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
        let spun: u64 = cluster.npy("out/spun.npy").values::<u64>().iter().sum();
        report.figure(&format!("kernq, {name} kernels"), spun as f64 / 1e7 / time, "% busy");
    }
    drop(cluster);
    for (name, nanoseconds) in lengths {
        let share = peers::ray(Target::Cuda, &format!("busy_{nanoseconds}"));
        report.figure(&format!("Ray, {name} kernels"), share * 100.0, "% busy");
    }
}

/// No bus moves 1 GiB in less than 15 ms, so a far smaller time per task shows a single upload.
pub fn resident_input(report: &mut Report) {
    const TASKS: u32 = 2000;
    let cluster = rig::cluster(Target::Cuda);
    let table: Vec<u32> = (0..1 << 28).collect();
    kernq_tests::write_npy(cluster.path("table.npy"), "<u4", &[1 << 28], &table);
    let job = format!(
        r#"
        sweep.k = {{ start = 0, end = {TASKS} }}
        cuda.code = "__global__ void look(const unsigned *table, unsigned *out, unsigned k) {{ *out = table[k * 100000]; }}"
        buffers.table = {{ file = "table.npy" }}
        buffers.out = {{ dtype = "u32", shape = [1], output = true }}
        steps = [{{ kernel = "look", global = [1], args = ["table", "out", {{ u32 = "k" }}] }}]
        "#
    );
    let (id, _) = rig::timed(&cluster, Target::Cuda, &job);
    cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
    let answers = (0..TASKS).map(|k| k * 100_000);
    assert!(cluster.npy("out/out.npy").values::<u32>().into_iter().eq(answers));
    let tasks = cluster.tasks(id);
    let times: Vec<_> =
        tasks.iter().map(|t| t["timing"]["total_seconds"].as_f64().unwrap()).collect();
    let uploads = times.iter().filter(|time| **time > 0.015).count();
    report.figure("tasks of 2,000 long enough to have uploaded 1 GiB", uploads as f64, "");
    report.figure("median task", median(times) * 1e3, "ms");
}

/// Work that suits the GPU beside work that suits the CPU, with run times learned from nothing.
pub fn mixed_batch(report: &mut Report) {
    let on_gpu_alone = "[[rules]]\nname = 'no CPU'\nwhen = 'device.host_cpu'\naction = 'deny'";
    let policies = [
        ("fastest", "strategy = 'fastest'"),
        ("spread", "strategy = 'spread'"),
        ("the GPU alone", on_gpu_alone),
    ];
    let wide_and_serial = [(1 << 20, 20_000), (1, 10_000_000)];
    for (name, policy) in policies {
        let site = Site::new();
        site.write("policy.toml", policy);
        let mut cluster = Cluster::start(site, &["--policy", "policy.toml"]);
        cluster.add_agent("a", &[]);
        let submit = |(items, rounds)| cluster.submit(&sweeps::churn_job(items, rounds, 60), &[]);
        let mut ids = [0; 2];
        let time = seconds(|| {
            ids = wide_and_serial.map(submit);
            ids.iter().for_each(|id| drop(rig::succeeded(&cluster, *id)));
        });
        for (id, (items, rounds)) in ids.into_iter().zip(wide_and_serial) {
            sweeps::verify_churn(&cluster, id, items, rounds);
        }
        report.figure(name, time, "s");
    }
}
