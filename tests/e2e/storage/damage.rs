//! One damaged row costs only what it describes.
//!
//! The folder is the first release's. Its jobs 1 to 9 have ended; 2 has segments and 3 a blob. Job
//! 11 is half done, 12 waits by itself, and 13 and 14 wait for 11.

use kernq_tests::{Cluster, Outcome, Site, checkout, until};
use reqwest::Method;
use serde_json::Value;

use super::releases::{join, unpack};

/// What a column of bytes can turn into. The last one is text to SQLite, and not UTF-8.
const DAMAGE: [&str; 4] = ["x''", "substr(@, 1, length(@) - 1)", "7", "@ || x'ff'"];

fn execute(site: &Site, statements: &str) {
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    Outcome::of(site.program("python3").args(["-c", script, "scheduler/kernq.db", statements]))
        .ok();
}

fn start_after(statements: &str) -> Cluster {
    let site = unpack(&checkout("tests/releases/0.1.0"));
    execute(&site, statements);
    Cluster::start(site, &[])
}

fn ids(items: Vec<Value>) -> Vec<u64> {
    items.iter().map(|item| item["id"].as_u64().unwrap()).collect()
}

fn blob_files(site: &Site) -> String {
    let mut find = site.program("sh");
    Outcome::of(find.args(["-c", "find scheduler/blobs -type f | sort"])).ok().stdout
}

#[track_caller]
fn assert_set_aside(cluster: &Cluster, id: u64) {
    let (job, named) = (cluster.job(id), format!("job {id} is set aside"));
    assert_eq!(job["state"], "failed");
    assert!(job["error"]["message"].as_str().unwrap().contains(&named), "{job}");
    assert!(cluster.scheduler.log().contains(&named));
    assert!(ids(cluster.items("/v1/jobs?state=failed")).contains(&id));
    cluster.kernq(&["status", &id.to_string()]).says(&named);
    cluster.kernq(&["retry", &id.to_string()]).exits(2).says(&named);
}

#[track_caller]
fn delete(cluster: &Cluster, id: u64) {
    cluster.kernq(&["delete", &id.to_string()]).ok();
    assert!(!ids(cluster.items("/v1/jobs")).contains(&id));
}

#[test]
fn a_damaged_job_is_listed_as_failed_and_can_be_deleted() {
    for damage in DAMAGE {
        let damage = damage.replace('@', "record");
        let cluster =
            start_after(&format!("UPDATE jobs SET record = {damage} WHERE id IN (2, 12)"));
        assert_eq!(ids(cluster.items("/v1/jobs?state=succeeded&limit=5")), [6, 5, 4, 3, 1]);
        assert_eq!(cluster.kernq(&["jobs", "--json"]).ok().items().len(), 13);
        assert_eq!(cluster.job(2)["user"], "ada");
        cluster.write("policy.toml", "rules = []");
        cluster.kernq(&["policy", "diff", "policy.toml"]).ok();
        for id in [2, 12] {
            assert_set_aside(&cluster, id);
            delete(&cluster, id);
        }
        assert!(!blob_files(&cluster).contains("segments"));
    }
}

#[test]
fn a_job_whose_results_are_damaged_fails_only_those_that_wait_for_it() {
    for statement in ["UPDATE batches SET tasks = 'torn'", "DELETE FROM batches"] {
        let mut cluster = start_after(&format!("{statement} WHERE job = 11"));
        assert_set_aside(&cluster, 11);
        for id in [13, 14] {
            assert_eq!(cluster.wait(id)["error"]["kind"], "dependency");
        }
        delete(&cluster, 11);
        join(&mut cluster, "b");
        assert_eq!(cluster.wait(12)["state"], "succeeded");
    }
}

#[test]
fn a_job_that_has_lost_a_part_says_so_and_can_be_deleted() {
    let cluster = start_after(
        "UPDATE submissions SET body = 'torn' WHERE job IN (1, 12);
         DELETE FROM submissions WHERE job = 14;
         UPDATE batches SET record = 7 WHERE job = 4;
         UPDATE jobs SET remaining = x'00' WHERE id = 9;
         UPDATE jobs SET state = 'runming', user_name = user_name || x'ff' WHERE id = 11;
         UPDATE store SET next_job = 'torn'",
    );
    for id in [12, 14] {
        assert_eq!(cluster.wait(id)["error"]["kind"], "lost");
    }
    for id in [1, 4, 9] {
        cluster.kernq(&["tasks", &id.to_string()]).says(&format!("kernq delete {id}"));
    }
    assert_eq!(ids(cluster.items("/v1/jobs?state=running")), [11]);
    assert_eq!(cluster.submit(&super::sweep(1, 1), &[]), 15);
    [1, 4, 9, 12, 14].into_iter().for_each(|id| delete(&cluster, id));
}

#[test]
fn putting_rows_back_brings_everything_back() {
    let site = unpack(&checkout("tests/releases/0.1.0"));
    let files = blob_files(&site);
    execute(
        &site,
        "CREATE TABLE saved AS SELECT id, record FROM jobs;
         UPDATE jobs SET record = x'00' WHERE id IN (3, 12);
         UPDATE blobs SET wanted_us = 0;
         INSERT INTO deleted_jobs VALUES (2)",
    );
    // This goes last in a round of upkeep.
    let stray = site.write(&format!("scheduler/blobs/sha256/00/{:064}", 0), "");
    let mut cluster = Cluster::start(site, &[]);
    assert_set_aside(&cluster, 3);
    until("blobs are collected", || !stray.exists());
    assert_eq!(blob_files(&cluster), files);

    cluster.scheduler.kill();
    execute(&cluster, "UPDATE jobs SET record = (SELECT record FROM saved WHERE id = jobs.id)");
    cluster.restart_scheduler();
    assert_eq!(cluster.job(12)["state"], "pending");
    cluster.kernq(&["fetch", "3", "--out", "out"]).ok();
    assert_eq!(cluster.npy("out/y.npy").values::<i32>(), [7; 70_000]);
}

#[test]
fn a_damaged_reference_keeps_blobs_from_being_collected() {
    for damage in [
        "UPDATE job_blobs SET digest = 'torn' WHERE job = 3",
        "UPDATE blobs SET digest = zeroblob(32) WHERE bytes = 280000",
    ] {
        let files = blob_files(&unpack(&checkout("tests/releases/0.1.0")));
        let mut cluster = start_after(damage);
        cluster.scheduler.wait_for("stray blobs is put off: stored data is damaged: job 3 refers");
        assert_eq!(blob_files(&cluster), files);
        delete(&cluster, 3);
        cluster.restart_scheduler();
        until("its blob goes", || blob_files(&cluster).lines().count() < files.lines().count());
    }
}

#[test]
fn a_damaged_node_is_named_and_is_forgotten_or_comes_back() {
    let mut cluster = start_after("UPDATE nodes SET record = record || x'ff' WHERE name < 'c'");
    assert!(cluster.scheduler.log().contains("the node `a` is set aside"));
    cluster.kernq(&["nodes"]).ok().says("kernq forget a");
    cluster.kernq(&["forget", "a"]).ok();
    join(&mut cluster, "b");
    assert_eq!(cluster.wait(12)["state"], "succeeded");
    cluster.restart_scheduler();
    assert!(!cluster.scheduler.log().contains("set aside"));
    assert_eq!(cluster.items("/v1/nodes").len(), 2);
}

#[test]
fn a_damaged_token_opens_nothing_unless_it_is_the_folders_own() {
    let site = unpack(&checkout("tests/releases/0.1.0"));
    let mut cluster = Cluster::start(site, &[]);
    let request = serde_json::json!({ "user": "eve", "role": "admin" });
    let created = cluster.request(Method::POST, "/v1/tokens").json(&request).send().unwrap();
    let created: Value = created.json().unwrap();
    until("it is in the admin log", || cluster.items("/v1/audit").len() == 6);
    cluster.scheduler.kill();
    execute(
        &cluster,
        "UPDATE tokens SET record = 'torn' WHERE id <> 3;
         UPDATE admin_log SET action = action || x'ff', at_us = 'torn' WHERE id = 1;
         UPDATE learned SET record = 7",
    );
    cluster.restart_scheduler();

    let whoami = cluster.anonymous(Method::GET, "/v1/whoami");
    assert_eq!(
        whoami.bearer_auth(created["token"].as_str().unwrap()).send().unwrap().status(),
        401
    );
    let users = cluster.items("/v1/tokens").into_iter().map(|token| token["user"].clone());
    assert_eq!(Vec::from_iter(users), ["admin", "agent", "ada", "(damaged)"]);
    cluster.kernq(&["token", "revoke", &created["id"].to_string()]).ok();
    assert_eq!(ids(cluster.items("/v1/tokens")), [1, 2, 3]);
    until("the admin log goes on", || cluster.items("/v1/audit").len() == 7);
}

#[test]
fn under_a_damaged_policy_jobs_wait_for_another() {
    let mut cluster = start_after("UPDATE store SET policy = x'00'");
    join(&mut cluster, "b");
    cluster.kernq(&["explain", "12"]).says("the stored policy is damaged");
    assert_eq!(cluster.job(12)["state"], "pending");
    cluster.write("policy.toml", "rules = []");
    cluster.kernq(&["policy", "apply", "policy.toml"]).ok();
    assert_eq!(cluster.wait(12)["state"], "succeeded");
}
