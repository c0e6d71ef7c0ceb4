//! Searches, and sweeps that `where` leaves nearly empty.

use std::collections::BTreeSet;

use kernq_tests::{Cluster, Site, Target, on_every_target, until};
use serde_json::{Value, json};

use super::{column, finish, with_code};

on_every_target!(a_search_finds_the_lowest_point_and_repeats_itself);

/// A bowl whose bottom is at (`goal`, 70). It has no value where `x` is a multiple of 7.
const BOWL: &str = "KERNEL bowl(GLOBAL float *cost, int x, int y, int goal) {
    float zero = *cost;
    *cost = x % 7 == 0 ? zero / zero : (x - goal) * (x - goal) + (y - 70) * (y - 70);
}";

fn bowl(keys: &str) -> String {
    let job = format!(
        r#"
        sweep.x = {{ end = 100 }}
        sweep.y = {{ end = 100 }}
        buffers.cost = {{ dtype = "f32", shape = [1] }}
        steps = [{{ kernel = "bowl", global = [1], args = ["cost", {{ i32 = "x" }}, {{ i32 = "y" }}, {{ i32 = "goal" }}] }}]
        {keys}
    "#
    );
    with_code(&job, BOWL)
}

fn distinct_points(tasks: &[Value]) -> usize {
    BTreeSet::from_iter(tasks.iter().map(|task| task["params"].to_string())).len()
}

fn a_search_finds_the_lowest_point_and_repeats_itself(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    let job = bowl(
        "where = 'x < y'\nsweep.goal = [20, 50]\nsearch = { budget = 60, seed = 3, by = 'goal', minimize = 'cost.at(0)' }",
    );
    let ids = [(); 2].map(|()| finish(&cluster, target, &job, "succeeded"));
    let [tasks, again] = ids.map(|id| cluster.tasks(id));
    assert_eq!((tasks.len(), distinct_points(&tasks)), (120, 120));
    assert_eq!(column(&tasks, "/params"), column(&again, "/params"));
    for task in &tasks {
        let [x, y] = ["x", "y"].map(|axis| task["params"][axis].as_i64().unwrap());
        assert!(x < y && (task["state"] == "failed") == (x % 7 == 0), "{task}");
    }
    assert_eq!(cluster.job(ids[0])["error"], json!(null));
    let best = cluster.items(&format!("/v1/jobs/{}/best", ids[0]));
    assert_eq!(column(&best, "/params/goal"), json!([20, 50]));
    assert!(best.iter().all(|task| task["objective"].as_f64().unwrap() <= 10.0), "{best:?}");
}

#[test]
fn a_search_survives_restarts_and_a_retry_without_repeating_a_trial() {
    let mut cluster = Cluster::with_agent(&[]);
    cluster.add_agent("b", &[]);
    let id = cluster.submit(
        &bowl("params.goal = 20\nsearch = { budget = 150, maximize = '-cost.at(0)' }"),
        &[],
    );
    let reach = |cluster: &Cluster, tasks| {
        until("trials end", || cluster.job(id)["tasks"]["succeeded"].as_u64() >= Some(tasks))
    };
    reach(&cluster, 10);
    let early = cluster.tasks(id)[..5].to_vec();
    cluster.restart_scheduler();
    reach(&cluster, 40);
    cluster.kernq(&["cancel", &id.to_string()]).ok();
    cluster.restart_scheduler();
    cluster.kernq(&["retry", &id.to_string()]).ok();
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    let tasks = cluster.tasks(id);
    assert_eq!((tasks.len(), distinct_points(&tasks)), (150, 150));
    assert_eq!(column(&tasks[..5], "/params"), column(&early, "/params"));
    for task in tasks.iter().filter(|task| task["state"] == "succeeded") {
        let [x, y] = ["x", "y"].map(|axis| task["params"][axis].as_f64().unwrap());
        assert_eq!(task["objective"], -((x - 20.0).powi(2) + (y - 70.0).powi(2)));
    }
}

#[test]
fn a_search_ends_with_its_space_or_its_time() {
    let mut cluster = Cluster::with_agent(&[]);
    cluster.add_agent("b", &[]);
    let run = |keys: &str, state| {
        cluster.tasks(finish(
            &cluster,
            Target::Cpu,
            &bowl(&format!("params.goal = 1\n{keys}")),
            state,
        ))
    };
    let small = run("where = 'x == 1 && y < 5'\neach = 'device'\nsearch.budget = 50", "succeeded");
    assert_eq!((small.len(), distinct_points(&small)), (10, 5));
    let timed = run("search.time = '1s'", "succeeded");
    assert!(timed.len() < 10_000 && timed.iter().all(|task| task["state"] == "succeeded"));
    let hopeless =
        run("where = 'x == 7'\nsearch = { budget = 3, minimize = 'cost.at(0)' }", "failed");
    assert_eq!(column(&hopeless, "/error/kind"), json!(vec!["expression"; 3]));
}

#[test]
fn a_search_finds_rare_points_in_a_vast_space() {
    let axes =
        ["a", "b", "c", "d", "e"].map(|name| format!("sweep.{name} = {{ end = 100 }}\n")).concat();
    let keys = "params.goal = 1\nwhere = 'a == b && c + 1 == d && x + e == 99'\nsearch.budget = 20";
    let site = Site::new();
    let tasks = site.run(Target::Cpu, &bowl(&(axes + keys))).ok().items();
    assert_eq!(distinct_points(&tasks), 20);
    assert!(tasks.iter().all(|task| task["params"]["a"] == task["params"]["b"]));
}

#[test]
fn skipped_points_keep_their_numbers_through_a_restart() {
    let mut cluster = Cluster::with_agent(&[]);
    cluster.kernq(&["drain", "a"]).ok();
    let job = bowl("sweep.goal = { end = 10000 }\nwhere = 'x == 1 && y == 2 && goal % 100 == 0'");
    let id = cluster.submit(&job, &[]);
    cluster
        .kernq(&["check", "job.toml"])
        .ok()
        .says("100,000,000 tasks, of which `where` keeps 100");
    cluster.restart_scheduler();
    until("the agent is back", || cluster.kernq(&["resume", "a"]).code == Some(0));
    let counts = &cluster.wait(id)["tasks"];
    assert_eq!((&counts["succeeded"], &counts["skipped"]), (&json!(100), &json!(99_999_900)));
    let list = |query| cluster.items(&format!("/v1/jobs/{id}/tasks?limit=2&{query}"));
    assert_eq!(column(&list("skipped=false"), "/index"), json!([102, 1_000_102]));
    assert_eq!(column(&list("state=skipped&cursor=100"), "/index"), json!([101, 103]));
    assert_eq!(cluster.kernq(&["tasks", &id.to_string()]).ok().stdout.lines().count(), 101);
}

#[test]
fn a_search_with_no_valid_point_says_so() {
    let job = bowl(
        "where = 'x + y > 500'\nsweep.goal = [1, 2, 3, 4]\nsearch = { budget = 5, by = 'goal' }",
    );
    let outcome = Site::new().run(Target::Cpu, &job);
    assert!((outcome.stdout + &outcome.stderr).contains("no point that `where` allows"));
}
