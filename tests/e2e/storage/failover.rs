//! Leaders that are killed and frozen, and a database that goes away, under traffic.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use kernq_tests::{Signal, eventually, until};
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

use super::pair::{Pair, await_leader, health, impatient_client};
use super::{assert_right, sweep};

/// Stops the leader in the middle of a sweep, and prints how long no result was stored.
fn work_goes_on_after(signal: Signal) -> Pair {
    let mut pair = Pair::start(&["a"]);
    assert_eq!(pair.urls.each_ref().map(|url| health(url)), [Some(200), Some(503)]);
    let id = pair.cluster.submit(&sweep(2_000_000, 1), &[]);
    let succeeded = |pair: &Pair| pair.cluster.job(id)["tasks"]["succeeded"].as_u64().unwrap();
    until("the sweep has results", || succeeded(&pair) > 0);
    let shown = pair.cluster.items(&format!("/v1/jobs/{id}/tasks?state=succeeded&limit=1"));

    pair.scheduler(0).signal(signal);
    let stopped = Instant::now();
    await_leader(&pair.urls[1..]);
    pair.cluster.url.clone_from(&pair.urls[1]);
    let at_takeover = succeeded(&pair);
    until("results are stored again", || succeeded(&pair) > at_takeover);
    println!("work went on after {:.1?}", stopped.elapsed());

    assert_eq!(pair.cluster.get(&format!("/v1/jobs/{id}/tasks/{}", shown[0]["index"])), shown[0]);
    pair.cluster.kernq(&["cancel", &id.to_string()]).ok();
    assert_right(&pair.cluster, pair.cluster.submit(&sweep(100, 1024), &[]));
    pair
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn a_standby_takes_the_servers_over_from_a_killed_leader() {
    work_goes_on_after(Signal::KILL);
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn a_frozen_leader_wakes_as_a_standby_of_the_servers() {
    let mut pair = work_goes_on_after(Signal::STOP);
    pair.scheduler(0).signal(Signal::CONT);
    until("the old leader stands by", || health(&pair.urls[0]) == Some(503));

    pair.scheduler(1).signal(Signal::TERM);
    assert!(pair.scheduler(1).wait().success());
    assert_eq!(pair.follow_leader(), 0);
    assert_right(&pair.cluster, pair.cluster.submit(&sweep(3, 100_000), &[]));
}

/// What one client was told.
#[derive(Default)]
struct History {
    /// The id that each idempotency key got.
    jobs: Vec<u64>,
    /// Each task as it was first shown with a result, by its path.
    shown: BTreeMap<String, Value>,
}

struct Traffic {
    http: Client,
    urls: [String; 2],
    token: String,
    history: History,
}

impl Traffic {
    /// Asks either scheduler until one answers.
    fn ask(&self, request: impl Fn(&Client, &str) -> RequestBuilder) -> Value {
        eventually("a scheduler answers", || {
            self.urls.iter().find_map(|url| {
                let answer = request(&self.http, url).bearer_auth(&self.token).send().ok()?;
                let status = answer.status();
                assert!(status.is_success() || status == 503, "{status}: {:?}", answer.text());
                answer.error_for_status().ok()?.json().ok()
            })
        })
    }

    fn submit(&self, key: usize) -> u64 {
        // Outputs that stay in the database, that fill segments, and that are blobs.
        let job = [sweep(2000, 1), sweep(200, 1024), sweep(3, 100_000)][key % 3].clone();
        let submitted = self.ask(|http, url| {
            let request = http.post(format!("{url}/v1/jobs")).header("idempotency-key", key);
            request.header("content-type", "application/toml").body(job.clone())
        });
        submitted["id"].as_u64().unwrap()
    }

    fn look_at(&mut self, id: u64) {
        let tasks = format!("/v1/jobs/{id}/tasks");
        let page = self.ask(|http, url| http.get(format!("{url}{tasks}?state=succeeded&limit=5")));
        for task in page["items"].as_array().unwrap() {
            let first = self.history.shown.entry(format!("{tasks}/{}", task["index"]));
            assert_eq!(first.or_insert_with(|| task.clone()), task, "a result changed");
        }
    }

    /// Keeps two jobs unfinished.
    fn run(mut self, stop: &AtomicBool) -> History {
        while !stop.load(Ordering::Relaxed) {
            let key = self.history.jobs.len();
            self.history.jobs.push(self.submit(key));
            assert_eq!(self.submit(key / 2), self.history.jobs[key / 2], "a key got another job");
            let earlier = self.history.jobs[key.saturating_sub(1)];
            until("the earlier job ends", || {
                self.look_at(earlier);
                let job = self.ask(|http, url| http.get(format!("{url}/v1/jobs/{earlier}")));
                job["finished_at"].is_string() || stop.load(Ordering::Relaxed)
            });
        }
        self.history
    }
}

fn inflict(fault: usize, pair: &mut Pair, rng: &mut Rng) {
    let leader = pair.follow_leader();
    // Both sides of the lease's term are worth trying.
    let span = Duration::from_millis(rng.u64(200..7000));
    match fault % 4 {
        0 => pair.restart(leader),
        1 => {
            pair.scheduler(leader).signal(Signal::STOP);
            sleep(span);
            pair.scheduler(leader).signal(Signal::CONT);
        }
        2 => {
            pair.servers.take_database_down();
            sleep(span);
            pair.servers.bring_database_up();
        }
        _ => {
            let name = ["a", "b"][rng.usize(..2)];
            pair.cluster.spawn_agent(name, &mut pair.cluster.agent_command(name, &[]));
        }
    }
}

/// `KERNQ_TEST_FAULTS` sets the length of the run.
#[test]
#[ignore = "needs scripts/with-servers"]
fn nothing_is_lost_to_faults_on_servers() {
    let faults = std::env::var("KERNQ_TEST_FAULTS").map_or(4, |count| count.parse().unwrap());
    let (mut pair, mut rng) = (Pair::start(&["a", "b"]), Rng::with_seed(faults as u64));
    let (urls, token) = (pair.urls.clone(), pair.cluster.admin_token.clone());
    let traffic = Traffic { http: impatient_client(), urls, token, history: History::default() };
    static STOP: AtomicBool = AtomicBool::new(false);
    let traffic = thread::spawn(|| traffic.run(&STOP));
    for fault in 0..faults {
        pair.follow_leader();
        sleep(Duration::from_millis(rng.u64(500..3000)));
        inflict(fault, &mut pair, &mut rng);
    }
    STOP.store(true, Ordering::Relaxed);
    let History { jobs, shown } = traffic.join().unwrap();

    // The command follows the leader, so after it the last change of leader is over.
    pair.cluster.kernq(&["wait", &jobs.last().unwrap().to_string()]).ok();
    pair.follow_leader();
    let listed = pair.cluster.items("/v1/jobs?limit=10000");
    assert!(listed.iter().rev().map(|job| job["id"].as_u64().unwrap()).eq(jobs.iter().copied()));
    jobs.iter().for_each(|id| assert_right(&pair.cluster, *id));
    assert!(!shown.is_empty() && shown.iter().all(|(path, task)| pair.cluster.get(path) == *task));
    println!("{faults} faults, {} jobs, {} tasks seen again", jobs.len(), shown.len());
}
