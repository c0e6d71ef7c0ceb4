//! Separate one-task jobs, sent over HTTP.

use std::cell::Cell;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;
use kernq_jobs::digest::Digest;
use kernq_tests::{Cluster, Target};
use reqwest::Method;
use serde_json::Value;

use crate::report::{Report, median};
use crate::{peers, rig};

const CONNECTIONS: usize = 64;

pub fn latency(report: &mut Report) {
    let load = Load::start();
    let trip = || median((0..1000).map(|_| load.send(&load.saxpy, "succeeded", 1, 1))) * 1e3;
    report.figure("kernq, threaded driver", trip(), "ms");
    load.warm_up();
    report.figure("kernq, in-thread driver", trip(), "ms");
    drop(load);
    report.figure("Ray, round trip", peers::ray(Target::Cpu, "round_trip") * 1e3, "ms");
}

pub fn rate(report: &mut Report) {
    report.figure("kernq, 64 connections", Load::start().rate(), "jobs/s");
}

pub fn rate_with_backlog(report: &mut Report) {
    let load = Load::start();
    load.send(&load.saxpy, "succeeded", 1_000_000, 4 * CONNECTIONS);
    let blocked = [b"require = \"node.name == 'absent'\"\n", &load.saxpy[..]].concat();
    load.send(&blocked.into(), "pending", 100_000, CONNECTIONS);
    let burdened = load.rate();
    report.figure("with 100,000 blocked and a million finished", burdened, "jobs/s");
    drop(load);
    let fresh = Load::start().rate();
    report.figure("on a fresh scheduler", fresh, "jobs/s");
    report.figure("share that remains", burdened / fresh * 100.0, "%");
}

struct Load {
    cluster: Cluster,
    runtime: tokio::runtime::Runtime,
    http: reqwest::Client,
    /// The saxpy example, whose `expect` verifies each result, with its files as blobs.
    saxpy: Bytes,
}

impl Load {
    fn start() -> Self {
        let cluster = rig::cluster(Target::Cpu);
        let mut job = cluster.read("job.toml") + "\n[blobs]\n";
        for name in ["saxpy.cl", "saxpy.cu", "x.npy", "want.npy"] {
            let contents = std::fs::read(cluster.path(name)).unwrap();
            let digest = Digest::of(&contents);
            let put = cluster.request(Method::PUT, &format!("/v1/blobs/{digest}")).body(contents);
            put.send().unwrap().error_for_status().unwrap();
            job += &format!("\"{name}\" = \"{digest}\"\n");
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { cluster, runtime, http, saxpy: job.into() }
    }

    /// Enough for the executor to move to PoCL's in-thread driver, which Ray is given outright.
    fn warm_up(&self) {
        self.send(&self.saxpy, "succeeded", 6000, CONNECTIONS);
    }

    fn rate(&self) -> f64 {
        const JOBS: u32 = 10_000;
        self.warm_up();
        median(
            (0..3)
                .map(|_| f64::from(JOBS) / self.send(&self.saxpy, "succeeded", JOBS, CONNECTIONS)),
        )
    }

    /// Sends `count` jobs, each connection one at a time, and returns the seconds that it took.
    fn send(&self, job: &Bytes, state: &str, count: u32, connections: usize) -> f64 {
        let wait = if state == "pending" { "" } else { "?wait=60s" };
        let url: reqwest::Url = format!("{}/v1/jobs{wait}", self.cluster.url).parse().unwrap();
        let left = Cell::new(count);
        let connection = async || {
            while left.get() > 0 {
                left.set(left.get() - 1);
                let request = self.http.post(url.clone()).bearer_auth(&self.cluster.admin_token);
                let request = request.header("content-type", "application/toml").body(job.clone());
                let reply: Value = request.send().await.unwrap().json().await.unwrap();
                assert_eq!(reply["state"], state, "{reply}");
            }
        };
        let start = Instant::now();
        self.runtime.block_on(join_all((0..connections).map(|_| connection())));
        start.elapsed().as_secs_f64()
    }
}
