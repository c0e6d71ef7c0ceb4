//! Several users on one device.

use kernq_tests::{Cluster, Outcome, Target};

use crate::faults::{executors, unruly_job};

/// Gives the user's token.
pub fn add_user(cluster: &Cluster, name: &str) -> String {
    cluster.kernq(&["token", "create", "--user", name, "--role", "user"]).ok().stdout.trim().into()
}

#[track_caller]
pub fn run_as(cluster: &Cluster, token: &str, job: &str) {
    cluster.write("job.toml", job);
    Outcome::of(cluster.command(&["run", "job.toml"]).env("KERNQ_TOKEN", token)).ok();
}

#[test]
fn each_of_six_users_keeps_a_warm_executor() {
    let cluster = Cluster::with_agent(&["--exclude", "gpu"]);
    let tokens: Vec<_> = (0..6).map(|n| add_user(&cluster, &format!("user{n}"))).collect();
    let round = || {
        let job = unruly_job(Target::Cpu, 1, -1, -1, "");
        tokens.iter().for_each(|token| run_as(&cluster, token, &job));
        executors(&cluster.agents["a"])
    };
    let first = round();
    assert_eq!(first.len(), tokens.len());
    assert_eq!(round(), first);
}
