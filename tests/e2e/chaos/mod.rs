//! Faults under traffic, on real processes, with a recorded history and a checker to judge it.
//!
//! `KERNQ_TEST_FAULTS` sets the length of a run, and `KERNQ_TEST_SEED` what it draws. Timing
//! decides too, so a failed run leaves its history and logs in `target/tmp/`.

mod checker;
mod client;
mod disks;
mod drops;
mod fleet;
mod history;
mod order;
mod promises;
pub mod proxy;
mod storm;
mod user;

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kernq_tests::until;
use tempfile::TempDir;

use self::checker::Checker;
use self::client::Client;
use self::fleet::Fleet;
use self::history::{Change, Event, History};
use self::order::{Order, Work};
use self::storm::Storm;
use self::user::User;
use crate::storage::Servers;

const USERS: usize = 3;

/// All has to end after this many faults. Else a later restart would free a job that is stuck.
const ROUND: u32 = 50;

#[test]
#[cfg_attr(not(user_namespaces), ignore = "needs user namespaces, to fill disks")]
fn nothing_is_lost() {
    run(None, true, 40, Duration::from_millis(250));
}

#[test]
#[cfg(not(user_namespaces))]
fn nothing_is_lost_while_disks_have_room() {
    run(None, false, 40, Duration::from_millis(250));
}

/// A change of leader takes seconds, so faults come more slowly.
#[test]
#[ignore = "needs scripts/with-servers"]
fn nothing_is_lost_on_servers() {
    run(Some(Servers::new()), true, 35, Duration::from_millis(1000));
}

fn setting(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|value| value.parse().expect(name))
}

fn run(servers: Option<Servers>, small_disks: bool, faults: u32, pace: Duration) {
    let faults = setting("KERNQ_TEST_FAULTS").unwrap_or(faults);
    let seed = setting("KERNQ_TEST_SEED").unwrap_or(1);
    let logs = TempDir::with_prefix_in("chaos-", env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    println!("seed {seed}; the history and logs are in {}", logs.display());
    kernq_config::use_ring();

    let (history, mut rng) = (History::create(&logs.join("history")), Rng::with_seed(seed.into()));
    let disk_mebibytes = small_disks.then_some(64);
    let mut fleet = Fleet::start(servers, disk_mebibytes, &logs, &history);
    let (urls, token) = (fleet.wire_urls(fleet.wires.len() - 1), fleet.admin_token());
    let client = || Client::new(urls.clone(), &token, &history);
    warm_up(client());
    let user = |n| User::new(format!("user{n}"), client(), &history, rng.fork());
    let mut users: Vec<_> = (0..USERS).map(user).collect();
    let (mut storm, mut checker) = (Storm::new(rng, pace), Checker::default());

    let began = Instant::now();
    for done in (0..faults).step_by(ROUND as usize) {
        weather(&mut users, || {
            fleet.depose_leader();
            storm.rage(&mut fleet, ROUND.min(faults - done));
        });
        if done + ROUND >= faults {
            users.iter_mut().for_each(User::read_all_again);
        }
        fleet.take_stock();
        history.record(Event::Settled);
        let violations = history.drain().into_iter().filter_map(|event| checker.see(event).err());
        let violations: Vec<_> = violations.take(10).collect();
        assert!(violations.is_empty(), "{violations:#?}");
        println!("{:.0?}: {}", began.elapsed(), summary(&storm, &checker));
    }
    println!("{:?}", storm.inflicted);
    assert!(checker.right_outputs() > 0, "nothing was checked");
    assert!(checker.chained_jobs() > 0, "no job was chained");
    drop(fleet);
    std::fs::remove_dir_all(logs).unwrap();
}

/// Has the kernel compiled, which would take longer than the calm between two faults.
fn warm_up(mut client: Client) {
    let order = Order {
        tasks: 30,
        work: Work::Kernel { words: 1, rounds: 4_000_000 },
        salt: 0,
        parent: None,
    };
    let job = client.submit("warm-up", order).unwrap();
    until("the first job ends", || client.status(job).unwrap().state.has_ended());
    client.tasks(job);
    client.outputs(job);
}

/// Keeps the users at work for as long as the storm lasts.
fn weather(users: &mut [User], storm: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let storm = scope.spawn(storm);
        thread::scope(|scope| {
            for user in users {
                scope.spawn(|| user.work(|| storm.is_finished()));
            }
        });
    });
}

fn summary(storm: &Storm, checker: &Checker) -> String {
    let [cancelled, retried, deleted] =
        [Change::Cancel, Change::Retry, Change::Delete].map(|change| checker.changes(change));
    format!(
        "{} faults, {} jobs ({} chained, {cancelled} cancelled, {retried} retried, {deleted} deleted), \
         {} right outputs",
        storm.inflicted.values().sum::<u32>(),
        checker.jobs(),
        checker.chained_jobs(),
        checker.right_outputs(),
    )
}
