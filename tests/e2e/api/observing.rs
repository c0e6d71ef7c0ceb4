//! Events, metrics and the API's description.

use std::io::{BufRead, BufReader, Lines};

use kernq_tests::{Cluster, checkout};
use reqwest::blocking::{RequestBuilder, Response};
use serde_json::Value;

use super::{Ask, Client, scheduler_alone, sweep};

struct Events {
    lines: Lines<BufReader<Response>>,
    last_id: String,
}

impl Events {
    fn open(request: RequestBuilder) -> Self {
        Self { lines: BufReader::new(request.answers(200)).lines(), last_id: String::new() }
    }

    /// The next event's name, and for a job its id and state.
    fn next(&mut self) -> String {
        let mut name = String::new();
        loop {
            match self.lines.next().unwrap().unwrap().split_once(": ") {
                Some(("id", id)) => self.last_id = id.into(),
                Some(("event", event)) => name = event.into(),
                Some(("data", data)) if name == "job" => {
                    let job: Value = serde_json::from_str(data).unwrap();
                    return format!("job {} {}", job["id"], job["state"].as_str().unwrap());
                }
                Some(("data", _)) => return name,
                _ => {}
            }
        }
    }
}

#[test]
fn events_resume_where_they_broke_off_and_show_only_ones_own_jobs() {
    let mut cluster = scheduler_alone();
    let [ada, bob] = ["ada", "bob"].map(|name| Client::new(&cluster, name, "user"));
    let mut events = Events::open(ada.get("/v1/events"));
    assert_eq!(events.next(), "reset");
    bob.submit(&sweep(1));
    let id = ada.submit(&sweep(1));
    assert_eq!(events.next(), format!("job {id} pending"));

    ada.post(&format!("/v1/jobs/{id}/cancel")).gives(200);
    ada.delete(&format!("/v1/jobs/{id}")).answers(204);
    let mut events = Events::open(ada.get("/v1/events").header("last-event-id", events.last_id));
    assert_eq!(
        [events.next(), events.next()],
        [format!("job {id} cancelled"), "job_deleted".into()]
    );

    cluster.restart_scheduler();
    let resumed = Client::admin(&cluster).get("/v1/events").header("last-event-id", events.last_id);
    assert_eq!(Events::open(resumed).next(), "reset");
}

#[test]
fn metrics_count_what_happened() {
    let cluster = Cluster::with_agent(&[]);
    let admin = Client::admin(&cluster);
    cluster.wait(admin.submit(&format!("where = 'k < 5'\n{}", sweep(7))));
    admin.submit(&format!("require = 'false'\n{}", sweep(3)));
    let page = admin.get("/metrics").answers(200).text().unwrap();
    for line in [
        "kernq_jobs_submitted_total 2",
        r#"kernq_jobs_ended_total{queue="default",state="succeeded"} 1"#,
        r#"kernq_tasks_ended_total{state="succeeded"} 5"#,
        r#"kernq_tasks_ended_total{state="skipped"} 2"#,
        r#"kernq_job_wait_seconds_count{queue="default"} 1"#,
        r#"kernq_queue_jobs{queue="default"} 1"#,
        r#"kernq_queue_tasks{queue="default"} 3"#,
        r#"kernq_nodes{state="online"} 1"#,
    ] {
        assert!(page.lines().any(|it| it == line), "no {line} in\n{page}");
    }
    assert!(page.contains("kernq_device_busy_seconds_total{device=\"a/"), "{page}");
    assert!(
        page.contains("kernq_commit_seconds_count ") && !page.contains("commit_seconds_count 0")
    );
}

#[test]
fn the_checked_in_description_is_current() {
    let path = checkout("schemas/openapi.json");
    let served = format!("{:#}\n", scheduler_alone().get("/openapi.json"));
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(&path, &served).unwrap();
    }
    let checked_in = std::fs::read_to_string(path).unwrap();
    assert!(checked_in == served, "openapi.json is stale: run this test with UPDATE_SCHEMAS=1");
}
