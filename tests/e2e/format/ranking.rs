//! `best`, `compare`, sorted lists, and the figures that they go by.
//!
//! The kernels differ a hundredfold in their work, so no verdict rests on the machine's speed.

use kernq_tests::{Cluster, Site, Target, on_every_target};
use serde_json::json;

use super::{column, finish, with_code};

on_every_target!(each_problem_has_its_own_winner);

fn churn(keys: &str) -> String {
    let job = format!(
        r#"
        defines = ["SLOWNESS"]
        params.fixed = 1
        sweep.n = [64, 128]
        measure.runs = 5
        metrics.rate = "n / seconds"
        buffers.y = {{ dtype = "i32", shape = ["n"], fill = 1 }}
        steps = [
            {{ kernel = "churn", global = ["n"], local = [64], args = ["y", {{ i32 = 2000 }}] }},
            {{ kernel = "churn", global = ["n"], local = [64], args = ["y", {{ i32 = 0 }}] }},
        ]
        {keys}
    "#
    );
    let code = "KERNEL churn(GLOBAL int *y, int rounds) {
        unsigned x = y[ID(0)];
        for (int i = 0; i < rounds * SLOWNESS; i++) x = x * 1664525u + (x >> 7);
        y[ID(0)] = x;
    }";
    with_code(&job, code)
}

fn each_problem_has_its_own_winner(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    let id = finish(&cluster, target, &churn("sweep.SLOWNESS = [200, 1]"), "succeeded").to_string();
    let kernq = |verb, flags: &[&str]| cluster.kernq(&[&[verb, id.as_str()][..], flags].concat());
    assert_eq!(column(&kernq("best", &["--json"]).ok().items(), "/index"), json!([2, 3]));
    assert_eq!(kernq("best", &["--flags"]).ok().stdout, "-DSLOWNESS=1\n-DSLOWNESS=1\n");
    let ranks = kernq("best", &["--json", "--by", "SLOWNESS", "--top", "2"]).ok().items();
    assert_eq!(column(&ranks, "/standing/rank"), json!([1, 2, 1, 2]));
    let plain =
        churn("params.SLOWNESS = 1").replace(r#"["SLOWNESS"]"#, "[]").replace("* SLOWNESS", "");
    let plain = finish(&cluster, target, &plain, "succeeded").to_string();
    cluster.kernq(&["best", &plain, "--flags"]).exits(2).says("no flags");
    kernq("best", &["--by", "m"]).exits(2).says("no axis `m`");

    let slowest =
        kernq("tasks", &["--json", "--sort", "-kernel_seconds", "--limit", "2"]).ok().items();
    assert_eq!(column(&slowest, "/params/SLOWNESS"), json!([200, 200]));
    let number = |pointer| slowest[0].pointer(pointer).unwrap().as_f64().unwrap();
    assert!(
        (number("/metrics/rate") * number("/timing/kernel_seconds") / number("/params/n") - 1.0)
            .abs()
            < 1e-9
    );
    assert!(number("/kernels/0/seconds") > number("/kernels/1/seconds"));
    let first = cluster.get(&format!("/v1/jobs/{id}/tasks?sort=-n&limit=3"));
    let rest = cluster
        .items(&format!("/v1/jobs/{id}/tasks?sort=-n&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(
        column(&[first["items"].as_array().unwrap().clone(), rest].concat(), "/index"),
        json!([1, 3, 0, 2])
    );
    assert!(!kernq("tasks", &[]).ok().stdout.contains("fixed"));
    kernq("tasks", &["--all"]).ok().says("fixed=1");
    kernq("tasks", &["--csv"]).ok().says("metrics.rate");
}

#[test]
fn run_prints_the_times_and_the_winners() {
    let site = Site::new();
    site.write("job.toml", churn("sweep.SLOWNESS = [200, 1]"));
    let run = site.kernq(&["run", "job.toml"]).ok();
    run.says("SPREAD").says("winner at n=64: task 2, SLOWNESS=1").says("winner at n=128: task 3");
}

#[test]
fn compare_needs_no_server() {
    let site = Site::new();
    site.write("job.toml", churn("params.SLOWNESS = 1"));
    site.kernq(&["run", "job.toml", "--out", "old"]).ok();
    site.kernq(&["run", "job.toml", "--out", "new", "--set", "SLOWNESS=200"]).ok();
    let compare = |args: &[&str]| site.kernq(&[&["compare"], args].concat());
    compare(&["old", "new"]).ok().says("2 slower").says("differ in SLOWNESS");
    compare(&["old", "new", "--fail-slower", "5%"]).exits(1);
    compare(&["new", "old", "--fail-slower", "5%"]).ok().says("2 faster");
    compare(&["old", "old", "--fail-slower", "0%"]).ok().says("2 same");
    compare(&["old", "new", "--fail-slower", "5"]).exits(2).says("5%");
    compare(&["old", "none"]).exits(2).says("none holds no times");

    site.write("job.toml", churn("params.SLOWNESS = 'oops'"));
    site.kernq(&["run", "job.toml", "--out", "new"]).exits(1);
    compare(&["old", "new", "--fail-slower", "5%"]).exits(1).says("2 failed");
}

#[test]
fn compare_names_what_it_cannot_judge() {
    let site = Site::new();
    let run = |job: &str, folder| {
        site.write("job.toml", job);
        site.kernq(&["run", "job.toml", "--out", folder]).ok()
    };
    let job = churn("params.SLOWNESS = 1");
    run(&job, "20270101");
    run(&format!("sweep.knob = [1, 2]\n{job}"), "wider");
    run(&job.replace("runs = 5", "runs = 1"), "once");
    site.kernq(&["compare", "20270101", "wider"]).exits(2).says("only the new job has `knob`");
    site.kernq(&["compare", "wider", "20270101"]).exits(2).says("only the old job has `knob`");
    site.kernq(&["compare", "20270101", "once"]).ok().says("ran only once");
}

#[test]
fn jobs_are_compared_by_id() {
    let cluster = Cluster::with_agent(&[]);
    let [old, new] = [1, 200].map(|it| {
        finish(&cluster, Target::Cpu, &churn(&format!("params.SLOWNESS = {it}")), "succeeded")
    });
    let answer = cluster.get(&format!("/v1/jobs/{old}/compare/{new}?fail_slower=5%25"));
    assert_eq!(
        column(answer["items"].as_array().unwrap(), "/verdict"),
        json!(["slower", "slower"])
    );
    let printed = cluster.kernq(&[
        "compare",
        &old.to_string(),
        &new.to_string(),
        "--json",
        "--fail-slower",
        "5%",
    ]);
    assert_eq!(printed.exits(1).json(), answer);
}
