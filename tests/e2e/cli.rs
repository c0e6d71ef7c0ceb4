//! The command line, as people and scripts meet it.

use kernq_tests::{Cluster, Daemon, Outcome, Signal, Site, until};

/// Task `k` returns `k`; the one with `k = bad` has a group size that no device allows.
const COUNT: &str = r#"
    params = { bad = -1, note = "" }
    sweep.k = [0, 1, 2]
    opencl.code = "kernel void put(global int *out, int k) { *out = k; }"
    buffers.out = { dtype = "i32", shape = [1], output = true }
    [[steps]]
    kernel = "put"
    groups = [1]
    local = ["k == bad ? 1000000 : 1"]
    args = ["out", { i32 = "k" }]
"#;

/// Returns the file `x.bin` as it is.
pub const KEEP_X: &str = r#"
    opencl.code = "kernel void keep(global int *x) {}"
    buffers.x = { file = "x.bin", dtype = "i32", output = true }
    steps = [{ kernel = "keep", global = [1], args = ["x"] }]
"#;

#[test]
fn init_writes_a_job_that_runs_and_overwrites_nothing() {
    let site = Site::new();
    site.kernq(&["init", "first"]).ok();
    site.kernq(&["check", "first/job.toml"]).ok().says("3 tasks");
    site.kernq(&["run", "first/job.toml"]).ok().says("3 succeeded");
    let [half, whole] = ["out/0/y.npy", "out/1/y.npy"].map(|name| site.npy(name).values::<f32>());
    assert!(whole.iter().any(|y| *y > 0.9) && half.iter().zip(whole).all(|(h, w)| h * 2.0 == w));
    site.kernq(&["init", "first"]).exits(2).says("exists");
}

#[test]
fn a_jobs_life() {
    let cluster = Cluster::with_agent(&[]);
    cluster.write("count.toml", COUNT);
    let id = &cluster.submit_file("count.toml", &["--set", "bad=1"]).to_string();
    cluster.kernq(&["wait", id]).exits(1).says("2 succeeded, 1 failed");
    cluster.kernq(&["status", id]).ok().says("(count)").says("limit: ");
    cluster.kernq(&["jobs", "--state", "failed"]).ok().says("count");
    assert!(cluster.kernq(&["jobs", "--state", "running", "--json"]).ok().items().is_empty());
    let failed = cluster.kernq(&["tasks", id, "--state", "failed", "--json"]).ok().items();
    assert_eq!((failed.len(), &failed[0]["params"]["k"]), (1, &1.into()));
    cluster.kernq(&["fetch", id, "--out", "saved"]).ok();
    assert_eq!(cluster.npy("saved/2/out.npy").values::<i32>(), [2]);
    assert!(!cluster.path("saved/1").exists());
    cluster.kernq(&["delete", id]).ok();
    cluster.kernq(&["status", id]).exits(2);
}

#[test]
fn exit_statuses_tell_whose_fault_it_is() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    cluster.write("bad.toml", "nmae = 'x'\n\npriority = 'high'\n");
    cluster.kernq(&["submit", "bad.toml"]).exits(2).says("bad.toml:1").says("bad.toml:3");
    cluster.kernq(&["submit", "absent.toml"]).exits(2).says("absent.toml");
    cluster.write("wrong.token", "kernq_wrong");
    cluster.kernq(&["jobs", "--token-file", "wrong.token"]).exits(3);
    cluster.scheduler.kill();
    cluster.kernq(&["jobs"]).exits(3).says("can't reach");
    let site = Site::new();
    site.write("job.toml", COUNT);
    site.kernq(&["run", "job.toml", "--remote"]).exits(2).says("needs a server");
}

#[test]
fn ctrl_c_cancels_a_run() {
    let cluster = Cluster::start(Site::new(), &[]);
    cluster.write("job.toml", COUNT);
    let mut run =
        Daemon::spawn(&mut cluster.command(&["run", "job.toml"]), cluster.path("run.log"));
    run.wait_for("waiting: ");
    run.signal(Signal::INT);
    assert_eq!(run.wait().code(), Some(1));
    assert_eq!(cluster.items("/v1/jobs")[0]["state"], "cancelled");
}

#[test]
fn a_run_rides_out_a_restart() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    cluster.write("job.toml", COUNT);
    let mut run =
        Daemon::spawn(&mut cluster.command(&["run", "job.toml"]), cluster.path("run.log"));
    until("it is submitted", || !cluster.items("/v1/jobs").is_empty());
    cluster.restart_scheduler();
    cluster.add_agent("a", &[]);
    assert!(run.wait().success());
    assert_eq!(cluster.items("/v1/jobs").len(), 1);
}

#[test]
fn users_text_stays_text() {
    let cluster = Cluster::with_agent(&[]);
    let job =
        format!("labels.a = \"\\u001b[2J\"\n{}", COUNT.replace("\"\"", "\"=1+1,\\\"\\u001b\""));
    let id = &cluster.submit(&job, &[]).to_string();
    cluster.kernq(&["wait", id]).ok();
    for command in [&["status", id][..], &["tasks", id, "--all"]] {
        assert!(!cluster.kernq(command).ok().says("\\u{1b}").stdout.contains('\u{1b}'));
    }
    cluster.kernq(&["tasks", id, "--csv"]).ok().says(r#","'=1+1,""\u{1b}""#).says(",-1,");
}

#[test]
fn a_login_is_used_for_its_own_server_only() {
    let [home, other] = [(); 2].map(|()| Cluster::start(Site::new(), &[]));
    let token = home.kernq(&["token", "create", "--user", "ci", "--role", "user"]).ok().stdout;
    let site = Site::new();
    site.write("given.token", format!("\u{feff}{}\r\n", token.trim()));
    site.kernq(&["login", &home.url, "--token-file", "given.token"]).ok().says("as ci (user)");
    site.kernq(&["jobs"]).ok();
    site.kernq(&["jobs", "--server", &other.url]).exits(3).says("no token");
}

#[test]
fn big_and_oddly_named_files_reach_the_scheduler() {
    let cluster = Cluster::with_agent(&[]);
    let values: Vec<i32> = (0..200_000).collect();
    let file = cluster.write("my data [1]/größe 2.npy", "");
    kernq_tests::write_npy(file, "<i4", &[200_000], &values);
    let job = r#"
        opencl.code = "kernel void keep(global int *x) {}"
        buffers.x = { files = "../my data [[]1]/*.npy", output = true }
        steps = [{ kernel = "keep", global = [1], args = ["x"] }]
    "#;
    cluster.write("jobs/keep.toml", job);
    cluster.kernq(&["run", "jobs/keep.toml"]).ok();
    assert_eq!(cluster.npy("out/x.npy").values::<i32>(), values);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let site = Site::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let outcome = Outcome::of(site.command(&["completions", "bash"]).stdout(writer)).ok();
    assert_eq!(outcome.stderr, "");
}

#[test]
fn a_slip_in_how_to_save_loses_no_results() {
    let site = Site::new();
    site.write("job.toml", COUNT.replace("shape = [1]", "shape = ['k + 1']"));
    site.kernq(&["run", "job.toml", "--out", "job.toml/out"]).exits(2).says("another --out");
    site.kernq(&["run", "job.toml", "--stack", "--out", "a"]).exits(2).says("can't be stacked");
    site.kernq(&["run", "job.toml", "--name-by", "j", "--out", "b"]).exits(2).says("no axis `j`");
    for saved in ["a/2/out.npy", "b/2/out.npy"] {
        assert_eq!(site.npy(saved).values::<i32>(), [2, 0, 0]);
    }
}

#[test]
fn a_run_with_no_server_shows_what_its_tasks_printed() {
    let site = Site::new();
    site.write("job.toml", COUNT.replace("*out = k;", r#"printf(\"k is %d\", k);"#));
    site.kernq(&["run", "job.toml"]).ok().says("task 0:\nk is 0").says("task 2:\nk is 2");
}
