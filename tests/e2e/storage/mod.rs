//! Where the scheduler keeps things: backups, a full disk, PostgreSQL and S3, and failover.

mod bucket;
mod damage;
mod failover;
mod folder;
pub mod pair;
mod postgres;
mod releases;

use std::process::Command;

use kernq_tests::{Cluster, Outcome, Site, Target};

use crate::chaos::proxy::Proxy;
use crate::faults::unruly_job;

/// A sweep in which task `k` keeps `3 * k`, at the head of an output of `words` integers.
fn sweep(tasks: u32, words: u32) -> String {
    let require = format!("require = \"{}\"", Target::Cpu.requirement());
    unruly_job(Target::Cpu, tasks, -1, -1, &require)
        .replace("shape = [1]", &format!("shape = [{words}]"))
}

/// Waits for a [`sweep`], and checks every output.
#[track_caller]
fn assert_right(cluster: &Cluster, id: u64) {
    let job = cluster.wait(id);
    assert_eq!(job["state"], "succeeded", "{job}");
    let out = format!("out-{id}");
    cluster.kernq(&["fetch", &id.to_string(), "--stack", "--out", &out]).ok();
    let stack = cluster.npy(&format!("{out}/y.npy"));
    assert_eq!(stack.shape[0], job["tasks"]["total"]);
    let heads = stack.values::<i32>().into_iter().step_by(stack.shape[1] as usize);
    assert!(heads.eq((0..stack.shape[0] as i32).map(|task| 3 * task)), "job {id} is wrong");
}

fn from_script(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("no {name}: run under scripts/with-servers"))
}

/// A new database, and a new prefix in the bucket.
pub struct Servers {
    name: String,
    database: String,
    blobs: String,
    /// The way to the S3 server.
    pub bucket: Proxy,
}

impl Servers {
    pub fn new() -> Self {
        let name = format!("test_{:x}", fastrand::u64(..));
        psql(&format!("CREATE DATABASE {name}"));
        let server = from_script("KERNQ_TEST_POSTGRES");
        let database = format!("{}{name}", server.trim_end_matches("postgres"));
        let bucket = Proxy::to(&from_script("AWS_ENDPOINT_URL"));
        let blobs = format!("{}/{name}?endpoint={}", from_script("KERNQ_TEST_S3"), bucket.url());
        Self { name, database, blobs, bucket }
    }

    pub fn args(&self) -> [&str; 4] {
        ["--database", &self.database, "--blobs", &self.blobs]
    }

    /// To its clients this is a restart of the server, and other tests' databases stay up.
    pub fn take_database_down(&self) {
        let name = &self.name;
        psql(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
        psql(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        ));
    }

    pub fn bring_database_up(&self) {
        psql(&format!("ALTER DATABASE {} ALLOW_CONNECTIONS true", self.name));
    }
}

fn psql(statement: &str) {
    Outcome::of(
        Command::new("psql").arg(from_script("KERNQ_TEST_POSTGRES")).args(["-Xc", statement]),
    )
    .ok();
}

/// Starts a scheduler on a copy of the data folder `from`.
fn start_on_copy(from: &std::path::Path, args: &[&str]) -> Cluster {
    let site = Site::new();
    Outcome::of(Command::new("cp").arg("-R").arg(from).arg(site.path("scheduler"))).ok();
    Cluster::start(site, args)
}
