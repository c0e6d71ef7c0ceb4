//! Changing the policy while the scheduler runs.

use std::fs;
use std::os::unix::fs::symlink;

use kernq_tests::{Cluster, Site, until};
use serde_json::json;

use super::{Ask, Client, column, sweep};

fn denying_all(name: &str) -> String {
    format!("[[rules]]\nname = '{name}'\nwhen = 'true'\naction = 'deny'\n")
}

fn in_force(cluster: &Cluster) -> String {
    Client::admin(cluster).get("/v1/policy").answers(200).text().unwrap()
}

#[test]
fn a_policy_is_checked_compared_applied_and_kept() {
    let mut cluster = Cluster::with_agent(&[]);
    let admin = Client::admin(&cluster);
    let ran = admin.submit(&sweep(2));
    cluster.wait(ran);
    let closed = denying_all("closed");
    let problem =
        admin.put("/v1/policy").toml(&closed.replace("true", "device.nmae")).refuses(422, "name");
    assert_eq!(problem["errors"][0]["line"], 3);
    assert_eq!(admin.post("/v1/policy/check").toml(&closed).gives(200)["rules"], json!(["closed"]));
    let diff = admin.post("/v1/policy/diff").toml(&closed).gives(200);
    assert_eq!((column(&diff, "id"), column(&diff, "lanes_after")), (json!([ran]), json!([[]])));
    assert_ne!(in_force(&cluster), closed);

    admin.put("/v1/policy").toml(&closed).gives(200);
    admin.put("/v1/policy").toml("\n").refuses(422, "empty");
    let held = admin.submit(&sweep(1));
    cluster.restart_scheduler();
    assert_eq!(in_force(&cluster), closed);
    until("the rule is named", || cluster.job(held)["waiting"].to_string().contains("closed"));
    Client::admin(&cluster).put("/v1/policy").toml("rules = []").gives(200);
    assert_eq!(cluster.wait(held)["state"], "succeeded");
}

#[test]
fn the_policy_file_is_followed_however_it_is_saved() {
    let site = Site::new();
    let file = site.write("policy.toml", denying_all("first"));
    let mut cluster = Cluster::start(site, &["--policy", "policy.toml"]);
    let applied = |name| until(name, || in_force(&cluster) == denying_all(name));
    Client::admin(&cluster).put("/v1/policy").toml("").refuses(409, "policy.toml");

    fs::write(&file, denying_all("in place")).unwrap();
    applied("in place");
    fs::rename(cluster.write("new", denying_all("renamed")), &file).unwrap();
    applied("renamed");
    symlink(cluster.write("target", denying_all("linked")), cluster.path("link")).unwrap();
    fs::rename(cluster.path("link"), &file).unwrap();
    applied("linked");

    fs::write(&file, "\nstrategy = 'quickest'\n").unwrap();
    cluster.scheduler.wait_for("policy.toml:2");
    fs::remove_file(&file).unwrap();
    cluster.scheduler.wait_for("can't read the policy");
    assert_eq!(in_force(&cluster), denying_all("linked"));
}

#[test]
fn a_bad_policy_file_stops_a_start() {
    let site = Site::new();
    site.write("policy.toml", "\nstrategy = 'quickest'\n");
    let args = ["scheduler", "--data", "d", "--listen", "127.0.0.1:0", "--policy", "policy.toml"];
    site.kernq(&args).exits(2).says("policy.toml:2");
}
