//! Several schedulers on one database, and servers that go away.

use std::time::Duration;

use futures_util::FutureExt as _;
use kernq_jobs::task::TaskState;
use tokio::time::{sleep, timeout};

use super::relay::{Mode, Relay};
use super::rig::{BULKY, Rig, Site, from_script, succeeded, user};
use crate::database::run;
use crate::{Error, Outcome};

/// A leader that reaches its database through the relay, and a site that reaches it directly.
async fn leader_behind_relay() -> (Rig, Relay, Site) {
    let mut site = Site::on_servers().await;
    let (direct, url) = (site.neighbour(), site.settings.database.take().unwrap());
    let relay = Relay::to(&format!("{url}?sslmode=disable")).await;
    site.settings.database = Some(relay.url.clone());
    (Rig::open(site).await, relay, direct)
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_standby_waits_until_the_leader_leaves_the_servers() {
    let leader = Rig::open(Site::on_servers().await).await;
    let mut standby = Box::pin(Rig::open(leader.site.neighbour()));
    assert!(
        timeout(crate::database::lease::TERM + Duration::from_secs(1), &mut standby).await.is_err()
    );
    let job = leader.job_of(1).await;

    leader.close().await;
    let standby = standby.await;
    assert_eq!((standby.id(), standby.epoch()), (leader.id(), leader.epoch() + 1));
    assert_eq!(standby.unfinished().await.unwrap()[0].job.key(), job);
    standby.close().await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn the_servers_fence_refuses_a_leader_that_has_not_noticed() {
    let leader = Rig::open(Site::on_servers().await).await;
    let job = leader.job_of(1).await;
    let mut connection = leader.0.database.connect().await.unwrap();
    run(&mut connection, "UPDATE store SET epoch = epoch + 1, lease_until = now()").await.unwrap();
    assert_eq!(leader.cancel(job.id).await, Err(Error::Deposed));
    leader.deposed().await;
    leader.close().await;

    let next = Rig::open(leader.site.neighbour()).await;
    assert_eq!(next.states(job.id).await, [TaskState::Pending]);
    next.close().await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_leader_that_freezes_in_a_commit_holds_up_no_servers() {
    let (leader, relay, direct) = leader_behind_relay().await;
    let job = leader.job_of(1).await;
    relay.set(Mode::StallAtCommit);
    let frozen = leader.cancel(job.id);
    relay.reaches(Mode::Stalled).await;

    let next = Rig::open(direct).await;
    assert!(matches!(next.report(succeeded(job, [0], BULKY)).await, Ok(Outcome::Ended(_))));
    relay.set(Mode::Open);
    assert_eq!(frozen.await, Err(Error::Deposed));
    leader.close().await;
    assert_eq!(next.check_outputs(job.id).await, Ok(1));
    assert!(next.job_of(1).await.id > job.id);
    next.close().await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_commit_whose_answer_the_servers_lose_counts_once() {
    let (mut rig, relay, _) = leader_behind_relay().await;
    let job = rig.job_of(3).await;
    for (task, delivered) in [(0, true), (1, false)] {
        relay.set(Mode::LoseCommit { delivered });
        assert_eq!(rig.report(succeeded(job, [task], BULKY)).await, Ok(Outcome::Progress));
        relay.reaches(Mode::Open).await;
    }
    rig.restart().await;
    assert_eq!(rig.active(job.id).unwrap().tasks.succeeded, 2);
    assert_eq!(rig.check_outputs(job.id).await, Ok(2));
    rig.close().await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn an_outage_of_the_database_servers_only_pauses() {
    let (mut rig, relay, _) = leader_behind_relay().await;
    let job = rig.job_of(2).await;
    relay.set(Mode::Cut);
    let mut waiting = rig.report(succeeded(job, [0], 4));
    sleep(Duration::from_millis(600)).await;
    assert_eq!((&mut waiting).now_or_never(), None);
    relay.set(Mode::Open);
    assert_eq!(waiting.await, Ok(Outcome::Progress));

    // One that outlasts the lease costs the lead, until the database is back.
    relay.set(Mode::Cut);
    assert_eq!(rig.report(succeeded(job, [1], 4)).await, Err(Error::Deposed));
    let mend = sleep(Duration::from_millis(600)).map(|()| relay.set(Mode::Open));
    tokio::join!(rig.restart(), mend);
    assert!(matches!(rig.report(succeeded(job, [1], 4)).await, Ok(Outcome::Ended(_))));
    rig.close().await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn an_outage_of_the_s3_servers_only_pauses() {
    let relay = Relay::to(&from_script("AWS_ENDPOINT_URL")).await;
    let mut site = Site::on_servers().await;
    site.settings.blobs = site.settings.blobs.map(|url| format!("{url}?endpoint={}", relay.url));
    let rig = Rig::open(site).await;
    let (done, job) = (rig.finished(1, BULKY).await, rig.job_of(1).await);
    let blob = rig.upload(&user("ada"), b"before").await.unwrap();

    relay.set(Mode::Cut);
    let mut waiting = rig.report(succeeded(job, [0], BULKY));
    assert!(matches!(rig.upload(&user("ada"), b"during").await, Err(Error::Unavailable(_))));
    assert!(matches!(rig.download(blob).await, Err(Error::Unavailable(_))));
    assert!(matches!(rig.check_outputs(done).await, Err(Error::Unavailable(_))));
    rig.job_of(1).await;
    assert_eq!((&mut waiting).now_or_never(), None);

    relay.set(Mode::Open);
    assert!(matches!(waiting.await, Ok(Outcome::Ended(_))));
    assert_eq!(rig.check_outputs(job.id).await, Ok(1));
    assert!(rig.blobs().find(&user("ada"), blob).await.unwrap().is_some());
    rig.close().await;
}
