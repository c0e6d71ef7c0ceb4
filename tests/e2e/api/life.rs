//! Waiting, cancelling, retrying, deleting and restarting.

use kernq_tests::{Cluster, Npy, Signal, Site, until};
use serde_json::json;

use super::{Ask, Client, column, scheduler_alone, sweep};

const GATHER: &str = r#"
    opencl.code = "kernel void nothing(global int *all) {}"
    buffers.all = { from = { job = JOB, output = "y", gather = true }, output = true }
    steps = [{ kernel = "nothing", global = [1], args = ["all"] }]
"#;

#[test]
fn a_job_is_cancelled_retried_and_deleted() {
    let mut cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let id = admin.submit(&sweep(5));
    let path = format!("/v1/jobs/{id}");
    let job = admin.get(&format!("{path}?wait=10ms")).gives(200);
    assert!(job["state"] == "pending" && job["waiting"].is_string(), "{job}");
    admin.delete(&path).refuses(409, "cancel");
    admin.post(&format!("{path}/retry")).refuses(409, "not ended");
    for _ in 0..2 {
        let job = admin.post(&format!("{path}/cancel")).gives(200);
        assert_eq!((&job["state"], &job["tasks"]["cancelled"]), (&json!("cancelled"), &json!(5)));
    }
    assert_eq!(admin.post(&format!("{path}/retry")).gives(200)["tasks"]["pending"], 5);

    cluster.add_agent("a", &[]);
    assert_eq!(cluster.wait(id)["tasks"]["succeeded"], 5);
    let admin = Client::admin(&cluster);
    admin.delete(&path).answers(204);
    admin.get(&format!("{path}/tasks")).refuses(404, "no job");
}

#[test]
fn waiting_jobs_survive_a_crash_and_results_never_change() {
    let mut cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let first = admin.submit(&sweep(3));
    let gather = admin.submit(&GATHER.replace("JOB", &first.to_string()));
    let last = admin.submit(&format!("after = [{gather}]\n{}", sweep(1)));
    cluster.restart_scheduler();
    assert_eq!(cluster.job(gather)["waiting"], format!("waiting for job {first}"));

    cluster.add_agent("a", &[]);
    assert_eq!(cluster.wait(last)["state"], "succeeded");
    let before = (cluster.job(first), cluster.tasks(first));
    cluster.restart_scheduler();
    assert_eq!((cluster.job(first), cluster.tasks(first)), before);
    let admin = Client::admin(&cluster);
    let all = admin.get(&format!("/v1/jobs/{gather}/tasks/0/outputs/all")).answers(200);
    assert_eq!(Npy::parse(&all.bytes().unwrap()).values::<i32>(), [0, 1, 1, 2, 2, 3]);
    assert_eq!(cluster.wait(admin.submit(&sweep(1)))["state"], "succeeded");
}

#[test]
fn a_dependency_that_does_not_succeed_fails_the_chain_until_it_is_retried() {
    let mut cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let first = admin.submit(&sweep(2));
    let second = admin.submit(&GATHER.replace("JOB", &first.to_string()));
    let third = admin.submit(&format!("after = [{second}]\n{}", sweep(1)));
    admin.post(&format!("/v1/jobs/{first}/cancel")).gives(200);
    let error = json!({ "kind": "dependency", "message": format!("job {second} failed") });
    assert_eq!(cluster.wait(third)["error"], error);

    for id in [first, second, third] {
        admin.post(&format!("/v1/jobs/{id}/retry")).gives(200);
    }
    cluster.add_agent("a", &[]);
    assert_eq!(cluster.wait(third)["state"], "succeeded");
}

#[test]
fn a_dependency_stays_while_it_is_needed_and_a_retry_does_without_it() {
    let cluster = Cluster::with_agent(&[]);
    let admin = Client::admin(&cluster);
    let done = admin.submit(&sweep(1));
    let unplaceable = admin.submit(&format!("after = [{done}]\nrequire = 'false'\n{}", sweep(1)));
    let failing = admin.submit(&format!("after = [{done}]\n{}", sweep(1).replace("void", "vod")));
    assert_eq!(cluster.wait(failing)["error"]["kind"], "build");
    admin.delete(&format!("/v1/jobs/{done}")).refuses(409, "depends");
    admin.post(&format!("/v1/jobs/{unplaceable}/cancel")).gives(200);
    admin.delete(&format!("/v1/jobs/{done}")).answers(204);

    for (id, kind) in [(failing, "build"), (unplaceable, "dependency")] {
        admin.post(&format!("/v1/jobs/{id}/retry")).gives(200);
        assert_eq!(cluster.wait(id)["error"]["kind"], kind);
    }
}

#[test]
fn lists_are_filtered_and_paged() {
    let cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let ids = [(); 3].map(|()| admin.submit(&sweep(10_000_000)));
    admin.post(&format!("/v1/jobs/{}/cancel", ids[1])).gives(200);
    let page = admin.get("/v1/jobs?limit=2").gives(200);
    assert_eq!(column(&page, "id"), json!([ids[2], ids[1]]));
    let next = page["next"].as_str().unwrap();
    let page = admin.get(&format!("/v1/jobs?limit=2&cursor={next}")).gives(200);
    assert_eq!((column(&page, "id"), &page["next"]), (json!([ids[0]]), &json!(null)));
    assert_eq!(column(&admin.get("/v1/jobs?state=cancelled").gives(200), "id"), json!([ids[1]]));

    let tasks = format!("/v1/jobs/{}/tasks", ids[0]);
    let page = admin.get(&format!("{tasks}?cursor=9999997")).gives(200);
    assert_eq!(column(&page, "params"), json!([{ "k": 9_999_998 }, { "k": 9_999_999 }]));
    assert_eq!(admin.get(&format!("{tasks}?state=failed")).gives(200)["items"], json!([]));
    admin.get(&format!("{tasks}/10000000")).refuses(404, "no task");
}

#[test]
fn a_page_of_long_tasks_ends_early_and_says_where() {
    let cluster = scheduler_alone();
    let params = (0..256).map(|n| format!("params.p{n} = '{}'\n", "x".repeat(4096)));
    let job = String::from_iter(params) + &sweep(10_000);
    let id = Client::admin(&cluster).submit(&job);
    let page = cluster.get(&format!("/v1/jobs/{id}/tasks?limit=10000"));
    assert_eq!(column(&page, "index"), json!(Vec::from_iter(0..16)));
    assert_eq!(page["next"], "15");
}

#[test]
fn finished_jobs_go_after_keep_and_a_signal_stops_the_scheduler_cleanly() {
    let mut cluster = Cluster::start(Site::new(), &["--keep", "1s"]);
    let admin = Client::admin(&cluster);
    let (ended, waiting) = (admin.submit(&sweep(1)), admin.submit(&sweep(1)));
    admin.post(&format!("/v1/jobs/{ended}/cancel")).gives(200);
    until("the job goes", || column(&cluster.get("/v1/jobs"), "id") == json!([waiting]));

    let events = admin.get("/v1/events").answers(200);
    cluster.scheduler.signal(Signal::TERM);
    assert!(events.text().unwrap().contains("event: reset"));
    assert!(cluster.scheduler.wait().success());
}
