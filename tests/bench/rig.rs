//! A cluster set up for measuring, and jobs timed on it.

use std::time::Instant;

use kernq_tests::{Cluster, Outcome, Site, Target};
use serde_json::Value;

/// A scheduler, and an agent that sees only the device of `target`.
pub fn cluster(target: Target) -> Cluster {
    let other = if target == Target::Cpu { "gpu" } else { "cpu" };
    let cluster = Cluster::with_agent(&["--exclude", other]);
    cluster.copy_example("saxpy");
    cluster
}

/// A scheduler on an empty database of `scripts/with-servers`, and perhaps on its bucket.
pub fn scheduler_on_postgres(with_s3: bool) -> Cluster {
    let name = format!("bench_{:x}", fastrand::u64(..));
    let [postgres, s3] =
        ["KERNQ_TEST_POSTGRES", "KERNQ_TEST_S3"].map(|v| std::env::var(v).unwrap());
    let site = Site::new();
    let create = format!("CREATE DATABASE {name}");
    Outcome::of(site.program("psql").args([&postgres, "-c", &create])).ok();
    let database = format!("{}/{name}", postgres.rsplit_once('/').unwrap().0);
    let flags = ["--database", &database, "--blobs", &format!("{s3}/{name}")];
    Cluster::start(site, if with_s3 { &flags } else { &flags[..2] })
}

pub fn has_cuda() -> bool {
    let devices = Site::new().kernq(&["devices", "--local", "--json"]).ok().items();
    devices.iter().any(|device| device["backends"].as_array().unwrap().contains(&"cuda".into()))
}

/// Runs a job to success. The time is from starting `kernq submit` until all results are on disk.
pub fn timed(cluster: &Cluster, target: Target, job: &str) -> (u64, f64) {
    let start = Instant::now();
    let id = cluster.submit(job, &["--require", target.requirement()]);
    succeeded(cluster, id);
    (id, start.elapsed().as_secs_f64())
}

/// Waits with no deadline, unlike the tests.
pub fn succeeded(cluster: &Cluster, id: u64) -> Value {
    loop {
        let job = cluster.get(&format!("/v1/jobs/{id}?wait=30s"));
        if job["state"] != "pending" && job["state"] != "running" {
            assert_eq!(job["state"], "succeeded", "{job}");
            return job;
        }
    }
}

/// A sweep of `tasks` in which task `k` returns `k` as one `u32`.
pub fn counting_sweep(tasks: u64) -> String {
    format!(
        r#"
        sweep.k = {{ start = 0, end = {tasks} }}
        opencl.code = "kernel void put(global uint *out, uint k) {{ *out = k; }}"
        buffers.out = {{ dtype = "u32", shape = [1], output = true }}
        steps = [{{ kernel = "put", global = [1], args = ["out", {{ u32 = "k" }}] }}]
        "#
    )
}
