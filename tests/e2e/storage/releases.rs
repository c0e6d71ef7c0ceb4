//! The data folder of every earlier release opens whole. `tests/releases/save.py` saved each one,
//! with the answers that its own release gave.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kernq_jobs::digest::Digest;
use kernq_tests::{Cluster, Outcome, Site, built, checkout, until};
use serde::Deserialize;
use serde_json::Value;

use super::Servers;

#[derive(Deserialize)]
struct Answers {
    stored: Vec<Exchange>,
    finished: Vec<Exchange>,
}

#[derive(Deserialize)]
struct Exchange {
    request: String,
    headers: BTreeMap<String, String>,
    body: String,
    status: u16,
    json: Option<Value>,
    sha256: Option<String>,
}

impl Exchange {
    fn replay(&self, cluster: &Cluster) {
        let (method, path) = self.request.split_once(' ').unwrap();
        let mut request = cluster.anonymous(method.parse().unwrap(), path).body(self.body.clone());
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let answer = request.send().unwrap();
        let (status, content) = (answer.status(), answer.bytes().unwrap());
        assert_eq!(status, self.status, "{}: {content:?}", self.request);
        if let Some(json) = &self.json {
            assert_holds(&serde_json::from_slice(&content).unwrap(), json, &self.request);
        }
        if let Some(sha256) = &self.sha256 {
            assert_eq!(Digest::of(&content).hex(), *sha256, "{}", self.request);
        }
    }
}

/// A later release may add keys to an answer, and changes nothing else.
fn assert_holds(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().for_each(|(key, old)| {
            let new = new.get(key).unwrap_or_else(|| panic!("{place}: no {key}"));
            assert_holds(new, old, &format!("{place} {key}"));
        }),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (at, (new, old)) in new.iter().zip(old).enumerate() {
                assert_holds(new, old, &format!("{place} {at}"));
            }
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

fn releases() -> Vec<PathBuf> {
    let entries = checkout("tests/releases").read_dir().unwrap().map(|it| it.unwrap().path());
    let releases = Vec::from_iter(entries.filter(|path| path.is_dir()));
    assert!(!releases.is_empty());
    releases
}

/// A site whose folder `scheduler` is the release's.
pub(super) fn unpack(release: &Path) -> Site {
    let site = Site::new();
    Outcome::of(site.program("tar").arg("-xof").arg(release.join("data.tar.gz"))).ok();
    site
}

/// Brings back one of the nodes that the folder knows.
pub(super) fn join(cluster: &mut Cluster, name: &str) {
    let flags = ["--label", "room=lab", "--exclude", "gpu", "--allow-commands"];
    let mut agent = cluster.program(checkout("tests/releases/on-example-cpu"));
    agent.arg(built("kernq")).args(cluster.agent_command(name, &flags).get_args());
    cluster.spawn_agent(name, &mut agent);
    until("the agent joins", || {
        assert!(!cluster.agent(name).has_exited(), "the agent exited");
        cluster.items("/v1/nodes").iter().any(|it| it["name"] == name && it["state"] != "offline")
    });
}

fn assert_whole(release: &Path, mut cluster: Cluster) {
    let answers = std::fs::read(release.join("answers.json")).unwrap();
    let Answers { stored, finished } = serde_json::from_slice(&answers).unwrap();
    stored.iter().for_each(|exchange| exchange.replay(&cluster));
    // Whatever opening the folder wrote to it has to be right too.
    cluster.restart_scheduler();
    super::pair::await_leader(std::slice::from_ref(&cluster.url));
    stored.iter().for_each(|exchange| exchange.replay(&cluster));

    for node in cluster.items("/v1/nodes") {
        join(&mut cluster, node["name"].as_str().unwrap());
    }
    for job in cluster.items("/v1/jobs") {
        cluster.wait(job["id"].as_u64().unwrap());
    }
    finished.iter().for_each(|exchange| exchange.replay(&cluster));
}

#[test]
fn each_releases_folder_opens_whole() {
    for release in releases() {
        assert_whole(&release, Cluster::start(unpack(&release), &[]));
    }
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn each_releases_folder_migrates_whole_to_servers() {
    for release in releases() {
        let (site, servers) = (unpack(&release), Servers::new());
        site.kernq(&[&["migrate", "--data", "scheduler"], &servers.args()[..]].concat()).ok();
        std::fs::remove_dir_all(site.path("scheduler/blobs")).unwrap();
        assert_whole(&release, Cluster::start(site, &servers.args()));
    }
}
