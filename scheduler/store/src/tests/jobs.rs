//! A job's life.

use futures_util::future::join_all;
use jiff::Timestamp;
use kernq_jobs::api::{JobState, TaskCounts};
use kernq_jobs::digest::Digest;
use kernq_jobs::task::{JobId, TaskSet, TaskState};

use super::rig::{BULKY, Rig, contents, crash, succeeded};
use crate::{Error, IdempotencyKey, JobFilter, NewJob, Outcome, Submitted, TaskFilter};

on_both_engines!(
    a_restart_keeps_what_remains,
    a_key_gives_the_first_job,
    a_lingering_submission_lasts_with_or_without_its_result,
    ids_never_repeat,
    listings_filter_and_page,
    a_waiting_job_is_resolved_later,
    a_job_with_no_success_fails,
    delete_spares_what_is_needed,
    old_jobs_expire,
    a_huge_job_costs_no_more_than_a_small_one,
);

async fn a_lingering_submission_lasts_with_or_without_its_result(rig: &mut Rig) {
    let (alone, answered) = (rig.new_job(1).await, rig.new_job(1).await);
    let key = kernq_jobs::task::JobKey { id: answered.id, generation: 0 };
    rig.linger();
    let alone = rig.add(alone).await;
    rig.linger();
    let submitted = rig.submit(answered);
    assert!(matches!(rig.report(succeeded(key, [0], 4)).await, Ok(Outcome::Ended(_))));
    submitted.await.unwrap();

    rig.restart().await;
    assert_eq!(rig.states(alone.id).await, [TaskState::Pending]);
    assert_eq!(rig.states(key.id).await, [TaskState::Succeeded]);
}

async fn a_restart_keeps_what_remains(rig: &mut Rig) {
    let (done, job) = (rig.finished(1, 4).await, rig.job_of(5000).await);
    rig.report(succeeded(job, (0..5000).step_by(2), 4)).await.unwrap();
    let (id, epoch, before) = (rig.id().to_owned(), rig.epoch(), rig.active(job.id).unwrap());

    rig.restart().await;
    assert_eq!((rig.id(), rig.epoch()), (&*id, epoch + 1));
    let [unfinished] = &rig.unfinished().await.unwrap()[..] else { panic!("not one job") };
    assert_eq!(unfinished.job, before);
    assert_eq!(unfinished.job.busy_ns, 25_000);
    assert_eq!(unfinished.body.decode(), Ok((job.id, Some(5000))));
    assert_eq!(unfinished.remaining, (1..5000).step_by(2).collect());
    assert_eq!(rig.job(done).await.unwrap().unwrap().state, JobState::Succeeded);
}

async fn a_key_gives_the_first_job(rig: &mut Rig) {
    async fn keyed(rig: &Rig, user: &str, request: &[u8]) -> NewJob {
        let mut job = rig.new_job(1).await;
        job.about.user = user.into();
        job.key = Some(IdempotencyKey { key: "k\0".into(), fingerprint: Digest::of(request) });
        job
    }
    // These share a commit, and the repeat must not take the others down with it.
    let (first, repeat) = (keyed(rig, "ada", b"a").await, keyed(rig, "ada", b"a").await);
    let (others, id, unused) = (keyed(rig, "bob", b"b").await, first.id, repeat.id);
    let results = join_all([first, repeat, others].map(|job| rig.submit(job))).await;
    let [Ok(Submitted::New(new)), Ok(Submitted::Replayed(old)), Ok(Submitted::New(_))] =
        &results[..]
    else {
        panic!("{results:?}")
    };
    assert_eq!((new.id, old), (id, new));
    assert_eq!(rig.job(unused).await, Ok(None));

    rig.restart().await;
    let again = rig.submit(keyed(rig, "ada", b"a").await).await;
    assert_eq!(again, Ok(Submitted::Replayed(new.clone())));
    assert_eq!(rig.submit(keyed(rig, "ada", b"c").await).await, Err(Error::KeyReused));
}

async fn ids_never_repeat(rig: &mut Rig) {
    let deleted = rig.finished(1, 4).await;
    rig.delete(deleted).await.unwrap();
    let unused = rig.new_id().await.unwrap();
    rig.restart().await;
    assert_eq!([deleted, unused, rig.new_id().await.unwrap()], [1, 2, 3]);

    // What a scheduler would read after a crash lies past every id that was handed out.
    for _ in 0..100 {
        let id = rig.new_id().await.unwrap();
        let query = crate::database::sql::sql("SELECT next_job FROM store");
        assert!(rig.0.database.one::<(i64,)>(query).await.unwrap().0.cast_unsigned() > id);
    }
}

async fn listings_filter_and_page(rig: &mut Rig) {
    for (user, queue) in [("ada", "ci"), ("bob", "ci"), ("ada", "'; --?"), ("ada", "ci")] {
        let mut job = rig.new_job(1).await;
        (job.about.user, job.about.queue) = (user.into(), queue.into());
        rig.add(job).await;
    }
    rig.mark_running(4);
    rig.cancel(1).await.unwrap();
    let ids = async |filter| -> Vec<JobId> {
        rig.jobs(&filter).await.unwrap().iter().map(|job| job.id).collect()
    };
    let all = || JobFilter { limit: 10, ..JobFilter::default() };
    let ada = || JobFilter { user: Some("ada".into()), ..all() };
    assert_eq!(ids(all()).await, [4, 3, 2, 1]);
    assert_eq!(ids(JobFilter { before: Some(4), limit: 1, ..ada() }).await, [3]);
    assert_eq!(ids(JobFilter { queue: Some("'; --?".into()), ..all() }).await, [3]);
    assert_eq!(ids(JobFilter { queue: Some("\0".into()), ..all() }).await, [0; 0]);
    assert_eq!(ids(JobFilter { state: Some(JobState::Pending), ..ada() }).await, [3]);
    assert_eq!(ids(JobFilter { state: Some(JobState::Running), ..all() }).await, [4]);
    assert_eq!(ids(JobFilter { state: Some(JobState::Cancelled), ..ada() }).await, [1]);
    assert_eq!(rig.jobs(&all()).await.unwrap()[0].state, JobState::Running);
    assert_eq!(rig.job(JobId::MAX).await, Ok(None));
    let recent = rig.recent(2).await.unwrap();
    assert_eq!((recent.len(), recent[1].1.decode()), (2, Ok((3, Some(1)))));
}

async fn a_waiting_job_is_resolved_later(rig: &mut Rig) {
    let mut job = rig.new_job(0).await;
    job.contents.tasks = None;
    let job = rig.add(job).await;
    assert!(matches!(rig.fail(job, None, crash()).await, Ok(Outcome::Ended(_))));
    assert!(!rig.retry(job.id).await.unwrap().job.resolved);

    rig.restart().await;
    let resolve = |tasks| rig.resolve(job.id, contents(job.id, Some(tasks)), Vec::new());
    assert_eq!(resolve(3).await, Ok(Outcome::Progress));
    assert_eq!(resolve(4).await, Ok(Outcome::Void));
    assert_eq!(rig.body(job.id).await.unwrap().decode(), Ok((job.id, Some(3))));
    assert_eq!(rig.states(job.id).await, [TaskState::Pending; 3]);
}

async fn a_job_with_no_success_fails(rig: &mut Rig) {
    let job = rig.job_of(3000).await;
    let mut results = succeeded(job, [], 0);
    results.batch.filtered = (0..3000).collect();
    let Ok(Outcome::Ended(ended)) = rig.report(results).await else { panic!("it goes on") };
    assert_eq!((ended.state, ended.tasks.skipped), (JobState::Failed, 3000));
    assert!(matches!(rig.retry(job.id).await, Err(Error::Conflict(_))));

    let Ok(Submitted::New(empty)) = rig.submit(rig.new_job(0).await).await else { panic!() };
    assert_eq!(empty.state, JobState::Failed);
    assert_eq!(rig.states(empty.id).await, []);
}

async fn delete_spares_what_is_needed(rig: &mut Rig) {
    let (first, other) = (rig.finished(3, BULKY).await, rig.finished(3, BULKY).await);
    let mut second = rig.new_job(1).await;
    second.about.after = vec![first];
    let second = rig.add(second).await.id;
    assert!(matches!(rig.delete(second).await, Err(Error::Conflict(_))));
    assert!(matches!(rig.delete(first).await, Err(Error::Conflict(_))));

    rig.cancel(second).await.unwrap();
    let mut reading = rig.tasks(first, TaskFilter::default()).await.unwrap();
    let run = reading.next().await.unwrap().unwrap().run.unwrap();
    let succeeded = TaskFilter { state: Some(TaskState::Succeeded), ..TaskFilter::default() };
    let mut unread = rig.tasks(first, succeeded).await.unwrap();
    rig.delete(first).await.unwrap();
    assert_eq!(rig.delete(first).await, Err(Error::NoSuchJob(first)));
    assert_eq!(reading.output(&run, &run.outputs[0]).await, Err(Error::NoSuchJob(first)));
    assert_eq!(unread.next().await.err(), Some(Error::NoSuchJob(first)));
    assert_eq!(rig.check_outputs(other).await, Ok(3));
}

async fn old_jobs_expire(rig: &mut Rig) {
    let old = join_all((0..150).map(|_| rig.finished(1, 4))).await;
    let mut waiting = rig.new_job(1).await;
    waiting.about.after = vec![old[0]];
    let waiting = rig.add(waiting).await.id;
    let cutoff = Timestamp::now();
    let recent = rig.finished(1, 4).await;

    rig.expire(cutoff).await.unwrap();
    rig.free_leftovers().await.unwrap();
    let left = rig.jobs(&JobFilter { limit: 1000, ..JobFilter::default() }).await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|job| job.id)), [recent, waiting, old[0]]);
    let rows = crate::database::sql::sql("SELECT COUNT(*) FROM batches");
    assert_eq!(rig.0.database.one(rows).await, Ok((2_i64,)));
}

async fn a_huge_job_costs_no_more_than_a_small_one(rig: &mut Rig) {
    const TOTAL: u32 = 10_000_000;
    let job = rig.job_of(TOTAL.into()).await;
    rig.report(succeeded(job, [0, TOTAL - 1], 4)).await.unwrap();
    rig.fail(job, Some(TaskSet::from([TOTAL / 2])), crash()).await.unwrap();
    let Ok(Outcome::Ended(ended)) = rig.cancel(job.id).await else { panic!("it goes on") };
    let (total, cancelled) = (TOTAL.into(), u64::from(TOTAL - 3));
    let counts = TaskCounts { total, succeeded: 2, failed: 1, cancelled, ..TaskCounts::default() };
    assert_eq!(ended.tasks, counts);
    assert_eq!(rig.check_outputs(job.id).await, Ok(2));
    assert!(rig.progress(job.id).await.unwrap().remaining.serialized_size() < 4096);
    assert_eq!(rig.retry(job.id).await.unwrap().remaining.len(), u64::from(TOTAL - 2));
}
