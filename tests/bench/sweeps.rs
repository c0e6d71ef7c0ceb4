//! One job at a time: many short tasks, or one long one.

use std::time::Duration;

use kernq_tests::{Cluster, Site, Target, verify_saxpy};

use crate::process::{children_mb, peak_mb, resident_mb};
use crate::report::{Report, median, seconds};
use crate::{bare, peers, rig};

pub const CHURN: &str = include_str!("churn.cl");
pub const CHURN_ITEMS: usize = 4096;
pub const CHURN_ROUNDS: u32 = 800_000;

const SAXPY_TASKS: usize = 100_000;

/// The median of five sweeps on each cluster. They take turns, so that drift affects all alike.
fn saxpy_rates<const N: usize>(clusters: [Cluster; N], target: Target) -> [f64; N] {
    for cluster in &clusters {
        cluster.copy_example("saxpy");
        rig::timed(cluster, target, &cluster.read("job.toml"));
    }
    let sweep = |cluster: &Cluster| {
        let (id, time) = rig::timed(cluster, target, &cluster.read("sweep.toml"));
        assert_eq!(verify_saxpy(cluster, id), SAXPY_TASKS);
        SAXPY_TASKS as f64 / time
    };
    let rounds = [(); 5].map(|()| clusters.each_ref().map(sweep));
    std::array::from_fn(|n| median(rounds.map(|rates| rates[n])))
}

pub fn sandbox_cost(report: &mut Report) {
    let unconfined = Cluster::with_agent(&["--exclude", "gpu", "--no-sandbox"]);
    let [unconfined, confined] = saxpy_rates([unconfined, rig::cluster(Target::Cpu)], Target::Cpu);
    report.figure("unconfined", unconfined, "tasks/s");
    report.figure("confined", confined, "tasks/s");
}

pub fn saxpy_on_postgres(report: &mut Report) {
    let [with_folder, with_s3] = [false, true].map(|s3| {
        let mut cluster = rig::scheduler_on_postgres(s3);
        cluster.add_agent("a", &["--exclude", "gpu"]);
        cluster
    });
    let rates = saxpy_rates([rig::cluster(Target::Cpu), with_folder, with_s3], Target::Cpu);
    let names = ["SQLite and a folder", "PostgreSQL and a folder", "PostgreSQL and S3"];
    for (name, rate) in names.into_iter().zip(rates) {
        report.figure(name, rate, "tasks/s");
    }
}

pub fn saxpy(report: &mut Report, target: Target) {
    let [rate] = saxpy_rates([rig::cluster(target)], target);
    report.figure("kernq", rate, "tasks/s");
    let thousand_outputs = Vec::from_iter((0..1000 * 4096).map(|_| fastrand::u8(..)));
    let saving = bare::save(&Site::new().path(""), &thousand_outputs, SAXPY_TASKS / 1000);
    report.figure("writing and syncing the outputs alone", SAXPY_TASKS as f64 / saving, "tasks/s");
    let ray = peers::ray(target, "tasks_per_second");
    report.figure("Ray, warm actors", ray, "tasks/s");
    if target == Target::Cpu {
        report.figure("bare loop, threaded driver", bare::measure("saxpy-threaded"), "tasks/s");
        report.figure("bare loop, in-thread driver", bare::measure("saxpy-in-thread"), "tasks/s");
    } else {
        report.figure(
            "host program, waiting for each task",
            peers::host_program("sweep_waiting"),
            "tasks/s",
        );
        report.figure("host program, in batches", peers::host_program("sweep_batched"), "tasks/s");
    }
    report.figure("kernq over Ray", rate / ray, "times");
}

/// What `churn.cl` leaves in element `item`.
pub fn churned(item: u32, rounds: u32) -> u32 {
    (0..rounds).fold(item + 1, |mut x, _| {
        x ^= x << 13;
        x ^= x >> 17;
        x ^ (x << 5)
    })
}

pub fn churn_job(items: usize, rounds: u32, tasks: u32) -> String {
    let local = items.min(64);
    format!(
        r#"
        sweep.k = {{ start = 0, end = {tasks} }}
        opencl.code = """{CHURN}"""
        buffers.out = {{ dtype = "u32", shape = [{items}], output = true }}
        [[steps]]
        kernel = "churn"
        global = ["out.size"]
        local = [{local}]
        args = ["out", {{ u32 = {rounds} }}]
        "#
    )
}

/// Checks about 64 elements of each task, from the last one down, since each takes long to redo.
pub fn verify_churn(cluster: &Cluster, id: u64, items: usize, rounds: u32) {
    cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
    let got = cluster.npy("out/out.npy").values::<u32>();
    for item in (0..items).rev().step_by(items.div_ceil(64)) {
        let want = churned(item as u32, rounds);
        assert!(got.chunks(items).all(|task| task[item] == want), "element {item} is wrong");
    }
    std::fs::remove_dir_all(cluster.path("out")).unwrap();
}

pub fn long_kernel(report: &mut Report) {
    let cluster = rig::cluster(Target::Cpu);
    // The warm-up is short on purpose: it must not lure the long run onto the in-thread driver.
    rig::timed(&cluster, Target::Cpu, &churn_job(CHURN_ITEMS, 1, 1));
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..3 {
        let (id, time) =
            rig::timed(&cluster, Target::Cpu, &churn_job(CHURN_ITEMS, CHURN_ROUNDS, 1));
        verify_churn(&cluster, id, CHURN_ITEMS, CHURN_ROUNDS);
        times[0].push(time);
        times[1].push(bare::measure("churn"));
    }
    let [ours, bare] = times.map(median);
    report.figure("kernq, from submission to result", ours, "s");
    report.figure("bare host program, threaded driver", bare, "s");
    report.figure("kernq takes longer by", (ours / bare - 1.0) * 100.0, "%");
}

pub fn ten_million(report: &mut Report) {
    const TASKS: u64 = 10_000_000;
    let cluster = rig::cluster(Target::Cpu);
    rig::timed(&cluster, Target::Cpu, &rig::counting_sweep(1));
    let (scheduler, agent) = (cluster.scheduler.pid(), &cluster.agents["a"]);
    let memory = || [resident_mb(scheduler), resident_mb(agent.pid()), children_mb(agent)];
    // With the node drained, the growth is that of accepting the job, not of running it.
    cluster.kernq(&["drain", "a"]).ok();
    let (before, mut id) = (resident_mb(scheduler), 0);
    let accepting = seconds(|| id = cluster.submit(&rig::counting_sweep(TASKS), &[]));
    report.figure("accepted in, by kernq submit", accepting * 1e3, "ms");
    report.figure("scheduler grows by, at its peak", peak_mb(scheduler).unwrap() - before, "MB");
    cluster.kernq(&["resume", "a"]).ok();
    let mut samples = Vec::new();
    let time = seconds(|| {
        while cluster.job(id)["finished_at"].is_null() {
            std::thread::sleep(Duration::from_millis(500));
            samples.push(memory());
        }
    });
    assert_eq!(rig::succeeded(&cluster, id)["tasks"]["succeeded"], TASKS);
    for task in (0..TASKS).step_by(100_003) {
        let path = format!("/v1/jobs/{id}/tasks/{task}/outputs/out");
        let npy = cluster.request(reqwest::Method::GET, &path).send().unwrap().bytes().unwrap();
        assert_eq!(kernq_tests::Npy::parse(&npy).values::<u32>(), [task as u32]);
    }
    report.figure("rate", TASKS as f64 / time, "tasks/s");
    for (role, name) in ["scheduler", "agent", "executor"].iter().enumerate() {
        let (early, late) = samples.split_at(samples.len() / 5);
        let peak = |part: &[[f64; 3]]| part.iter().map(|mb| mb[role]).fold(0.0, f64::max);
        report.figure(&format!("{name}, peak in the first fifth"), peak(early), "MB");
        report.figure(&format!("{name}, peak in the rest"), peak(late), "MB");
    }
}
