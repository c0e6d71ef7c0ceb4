//! A data folder that is shared, too new, damaged or full.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;
use std::time::Duration;

use futures_util::{FutureExt as _, StreamExt as _};
use kernq_jobs::api::JobState;

use super::rig::{BULKY, Rig, Site, files, from_script, noise, succeeded, until, user};
use crate::database::commit::WhenFull;
use crate::database::sql::sql;
use crate::{Error, Outcome};

on_both_engines!(a_newer_format_is_refused, only_the_databases_own_blobs_will_do);

fn flip_last_byte(path: &Path) {
    let mut content = fs::read(path).unwrap();
    *content.last_mut().unwrap() ^= 1;
    fs::write(path, content).unwrap();
    // The clock that stamps files may not have moved since the upload.
    File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
}

fn bytes_in(folder: &Path) -> u64 {
    files(folder).iter().map(|file| file.metadata().unwrap().len()).sum()
}

async fn a_newer_format_is_refused(rig: &mut Rig) {
    let newer = sql("UPDATE _sqlx_migrations SET version = 1000 WHERE version = 1");
    rig.write(WhenFull::Refuse, [newer]).await.unwrap();
    rig.close().await;
    assert!(rig.site.refusal().await.contains("a newer release"));
}

async fn only_the_databases_own_blobs_will_do(rig: &mut Rig) {
    rig.close().await;
    let url = |path| url::Url::from_file_path(path).unwrap().to_string();
    let mut stranger = Site::local();
    let ours = rig.site.settings.blobs.replace(url(stranger.path("empty")));
    assert!(rig.site.refusal().await.contains("does not hold this database's blobs"));
    stranger.settings.blobs = ours.or_else(|| Some(url(rig.site.path("blobs"))));
    assert!(stranger.refusal().await.contains("holds the blobs of another database"));
}

#[tokio::test]
async fn a_second_scheduler_is_refused() {
    let rig = Rig::open(Site::local()).await;
    assert!(rig.site.refusal().await.contains("another scheduler is using the data folder"));
    rig.finished(1, 4).await;
    rig.close().await;
    assert_eq!(rig.cancel(1).await, Err(Error::Closed));
}

#[tokio::test]
async fn urls_that_make_no_sense_are_explained() {
    let mut site = Site::local();
    site.settings.blobs = Some("/srv/blobs".into());
    assert!(site.refusal().await.contains("file:///FOLDER"));
    site.settings.database = Some("mysql://root:hunter2@db".into());
    let refusal = site.refusal().await;
    assert!(refusal.contains("postgres://") && !refusal.contains("hunter2"));
}

#[tokio::test]
async fn a_damaged_blob_never_arrives_whole_and_can_be_sent_again() {
    let rig = Rig::open(Site::local()).await;
    let content = noise(3 << 20);
    let digest = rig.upload(&user("ada"), &content).await.unwrap();
    let [file] = &files(&rig.site.path("blobs/sha256"))[..] else { panic!("not one file") };
    for damage in [flip_last_byte, |file: &Path| fs::remove_file(file).unwrap()] {
        damage(file);
        assert!(matches!(rig.blobs().open(digest).await, Err(Error::Corrupt(_))));
        assert_eq!(rig.blobs().find(&user("ada"), digest).await, Ok(None));
        rig.upload(&user("ada"), &content).await.unwrap();
        assert!(rig.blobs().find(&user("ada"), digest).await.unwrap().is_some());
    }
    flip_last_byte(file);
    let pieces: Vec<_> = rig.blobs().read(digest).await.unwrap().collect().await;
    assert!(matches!(pieces.last(), Some(Err(Error::Corrupt(_)))));
    assert!(pieces.iter().flatten().map(|piece| piece.len()).sum::<usize>() < content.len());
    rig.close().await;
}

#[tokio::test]
async fn a_blob_that_comes_back_is_found_again() {
    let rig = Rig::open(Site::local()).await;
    let digest = rig.upload(&user("ada"), b"content").await.unwrap();
    let is_found = async || rig.blobs().find(&user("ada"), digest).await.unwrap().is_some();
    let [blobs, hashed, away] = ["blobs", "blobs/sha256", "away"].map(|name| rig.site.path(name));

    fs::rename(&blobs, &away).unwrap();
    assert!(matches!(rig.download(digest).await, Err(Error::Unavailable(_))));
    fs::rename(&away, &blobs).unwrap();
    assert!(is_found().await);

    fs::rename(&hashed, &away).unwrap();
    assert!(matches!(rig.download(digest).await, Err(Error::Corrupt(_))));
    rig.blobs().recheck_damaged().await.unwrap();
    assert!(!is_found().await);
    fs::rename(&away, &hashed).unwrap();
    rig.blobs().recheck_damaged().await.unwrap();
    assert!(is_found().await);
    rig.close().await;
}

#[tokio::test]
async fn a_damaged_segment_is_noticed() {
    let rig = Rig::open(Site::local()).await;
    let id = rig.finished(2, BULKY).await;
    let [segment] = &files(&rig.site.path("blobs/segments"))[..] else { panic!("not one file") };
    let empty = |file: &Path| drop(File::create(file).unwrap());
    for damage in [flip_last_byte, empty, |file: &Path| fs::remove_file(file).unwrap()] {
        damage(segment);
        assert!(matches!(rig.check_outputs(id).await, Err(Error::Corrupt(_))));
    }
    rig.close().await;
}

#[tokio::test]
async fn a_large_commit_is_spread_over_segments() {
    let rig = Rig::open(Site::local()).await;
    let id = rig.finished(250, BULKY).await;
    assert_eq!(files(&rig.site.path("blobs/segments")).len(), 3);
    rig.check_outputs(id).await.unwrap();
    rig.close().await;
}

#[tokio::test]
async fn keep_gives_the_room_back() {
    let mut rig = Rig::open(Site::local()).await;
    let empty = bytes_in(&rig.site.path(""));
    let inline = rig.job_of(200).await;
    for task in 0..200 {
        rig.report(succeeded(inline, [task], 30 << 10)).await.unwrap();
    }
    rig.finished(100, BULKY).await;
    assert!(bytes_in(&rig.site.path("")) > empty + (9 << 20));

    rig.site.settings.keep = Some(Duration::ZERO);
    rig.restart().await;
    until(async || rig.job(inline.id).await == Ok(None)).await;
    until(async || !rig.0.database.exists(sql("SELECT id FROM deleted_jobs")).await.unwrap()).await;
    until(async || bytes_in(&rig.site.path("")) < empty + (3 << 19)).await;
    rig.close().await;
}

#[tokio::test]
async fn results_wait_in_order_while_segments_cannot_be_written() {
    let rig = Rig::open(Site::local()).await;
    let (job, cancelled) = (rig.job_of(2).await, rig.job_of(1).await);
    fs::write(rig.site.path("blobs/segments"), "in the way").unwrap();
    let mut first = rig.report(succeeded(job, [0], BULKY));
    let void = rig.report(succeeded(cancelled, [0], BULKY));
    assert!(matches!(rig.cancel(cancelled.id).await, Ok(Outcome::Ended(_))));
    let mut second = rig.report(succeeded(job, [1], 4));
    rig.job_of(1).await;
    assert_eq!(((&mut first).now_or_never(), (&mut second).now_or_never()), (None, None));

    fs::remove_file(rig.site.path("blobs/segments")).unwrap();
    assert_eq!((first.await, void.await), (Ok(Outcome::Progress), Ok(Outcome::Void)));
    assert!(matches!(second.await, Ok(Outcome::Ended(_))));
    rig.close().await;
}

/// Takes every free byte.
fn fill(filler: &mut File) {
    while filler.write_all(&[1; 4096]).is_ok() {}
}

#[tokio::test]
#[ignore = "needs scripts/with-servers, for a small disk"]
async fn a_full_disk_only_pauses_on_servers_small_disk() {
    let disk = from_script("KERNQ_TEST_SMALL_DISK");
    let mut rig = Rig::open(Site::inside(disk.as_ref())).await;
    let (small, big) = (rig.finished(1, 4).await, rig.finished(300, BULKY).await);
    let (running, doomed) = (rig.job_of(2).await, rig.job_of(1).await);
    // An orderly stop removes SQLite's log, so that starting needs room.
    rig.close().await;
    let mut filler = tempfile::tempfile_in(disk).unwrap();
    fill(&mut filler);
    rig.restart().await;
    fill(&mut filler);

    let waiting =
        [(0, 4), (1, BULKY)].map(|(task, bytes)| rig.report(succeeded(running, [task], bytes)));
    assert_eq!(rig.new_id().await, Err(Error::DiskFull));
    assert_eq!(rig.upload(&user("ada"), &noise(2 << 20)).await, Err(Error::DiskFull));
    assert!(matches!(rig.cancel(doomed.id).await, Ok(Outcome::Ended(_))));
    fill(&mut filler);
    rig.delete(small).await.unwrap();
    assert_eq!(rig.check_outputs(big).await, Ok(300));
    assert!(rig.is_full() && rig.active(running.id).unwrap().state == JobState::Pending);

    fill(&mut filler);
    rig.delete(big).await.unwrap();
    futures_util::future::try_join_all(waiting).await.unwrap();
    assert_eq!(rig.check_outputs(running.id).await, Ok(2));
    until(async || !rig.is_full()).await;

    // This time the reserve is whole, and it is the write itself that finds no room.
    let job = rig.job_of(1).await;
    fill(&mut filler);
    let waiting = rig.report(succeeded(job, [0], BULKY));
    until(async || rig.is_full()).await;
    drop(filler);
    assert!(matches!(waiting.await, Ok(Outcome::Ended(_))));
    rig.close().await;
}
