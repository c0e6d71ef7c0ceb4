//! What is stored of a task, and which of its results counts.

use futures_util::future::join_all;
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::results::Place;
use kernq_jobs::task::{TaskSet, TaskState};

use super::rig::{BULKY, Rig, crash, ended, noise, succeeded, user};
use crate::blobs::Owner;
use crate::database::sql::sql;
use crate::{Content, Error, Outcome, TaskFilter};

on_both_engines!(
    a_record_comes_back_as_it_was_sent,
    outputs_come_in_task_order,
    batches_that_share_a_commit_share_a_row,
    only_counted_tasks_are_stored,
    a_reader_sees_one_moment,
    a_result_that_contradicts_itself_fails_its_task,
    an_output_blob_must_be_the_jobs_own,
);

async fn a_record_comes_back_as_it_was_sent(rig: &mut Rig) {
    let job = rig.job_of(1).await;
    let mut results = ended(job, [(0, TaskState::Failed)], 8);
    let record = &mut results.batch.records[0];
    record.timing.kernel_range_ns = Some((1, 3));
    record.outputs[0].layout = Some(Layout::new(DType::F32, vec![2, 1]));
    record.log = "naïve\0log".into();
    let (sent, lane) = (record.clone(), results.lane.clone());
    let Ok(Outcome::Ended(record)) = rig.report(results).await else { panic!("it goes on") };
    assert_eq!(record.error, Some(crash()));

    let mut reader = rig.tasks(job.id, TaskFilter::default()).await.unwrap();
    let task = reader.next().await.unwrap().unwrap();
    let run = task.run.unwrap();
    assert_eq!((task.state, task.error), (sent.state, sent.error));
    assert_eq!((run.attempts, run.timing, &run.outputs), (1, sent.timing, &sent.outputs));
    assert_eq!((&*run.origin.node, &run.origin.lane, &*run.origin.model), ("node", &lane, "model"));
    assert_eq!(reader.log(&run).await, Ok(sent.log));
}

async fn outputs_come_in_task_order(rig: &mut Rig) {
    let job = rig.job_of(2400).await;
    for (lane, output_bytes) in [(2, 4096), (0, 4), (1, 8192)] {
        rig.report(succeeded(job, (lane..2400).step_by(3).rev(), output_bytes)).await.unwrap();
    }
    assert_eq!(rig.check_outputs(job.id).await, Ok(2400));
    let tail = rig.list(job.id, TaskFilter { from: 1000, ..TaskFilter::default() }).await;
    assert!(tail.iter().map(|task| task.index).eq(1000..2400));
}

async fn batches_that_share_a_commit_share_a_row(rig: &mut Rig) {
    let job = rig.job_of(2048).await;
    let outcomes = join_all((0..2048).map(|task| rig.report(succeeded(job, [task], 4)))).await;
    assert!(outcomes[..2047].iter().all(|outcome| *outcome == Ok(Outcome::Progress)));
    assert!(matches!(outcomes[2047], Ok(Outcome::Ended(_))));
    assert_eq!(rig.0.database.one(sql("SELECT COUNT(*) FROM batches")).await, Ok((2_i64,)));
    assert_eq!(rig.check_outputs(job.id).await, Ok(2048));
}

async fn only_counted_tasks_are_stored(rig: &mut Rig) {
    use TaskState::{Pending, Running, Succeeded};
    let job = rig.job_of(3).await;
    let counted = TaskSet::from([1, 7]);
    rig.record(succeeded(job, [0, 1, 1, 7], BULKY), counted, "node".into()).await.unwrap();
    let filter = TaskFilter { running: TaskSet::from([1, 2]), ..TaskFilter::default() };
    let tasks = rig.list(job.id, filter.clone()).await;
    assert!(tasks.iter().map(|task| task.state).eq([Pending, Succeeded, Running]));
    let running = rig.list(job.id, TaskFilter { state: Some(Running), ..filter }).await;
    assert!(running.iter().map(|task| task.index).eq([2]));
}

async fn a_reader_sees_one_moment(rig: &mut Rig) {
    let job = rig.job_of(2).await;
    rig.report(ended(job, [(0, TaskState::Failed)], 4)).await.unwrap();
    let mut reader = rig.tasks(job.id, TaskFilter::default()).await.unwrap();
    rig.report(succeeded(job, [1], 4)).await.unwrap();
    let retried = rig.retry(job.id).await.unwrap().job.key();
    rig.report(succeeded(retried, [0], 4)).await.unwrap();
    assert_eq!(reader.next().await.unwrap().unwrap().state, TaskState::Failed);
    assert_eq!(reader.next().await.unwrap().unwrap().state, TaskState::Pending);
}

async fn a_result_that_contradicts_itself_fails_its_task(rig: &mut Rig) {
    let job = rig.job_of(5).await;
    let mut results = succeeded(job, 0..5, 8);
    let records = &mut results.batch.records;
    records[1].outputs[0].place = Place::Packed(u64::MAX);
    records[2].state = TaskState::Running;
    records[3].outputs[0].layout = Some(Layout::new(DType::F64, vec![2]));
    records[4].outputs = vec![records[0].outputs[0].clone(); 100];
    assert!(matches!(rig.report(results).await, Ok(Outcome::Ended(_))));
    assert_eq!(rig.states(job.id).await[1..], [TaskState::Failed; 4]);
    assert_eq!(rig.check_outputs(job.id).await, Ok(1));
}

async fn an_output_blob_must_be_the_jobs_own(rig: &mut Rig) {
    let job = rig.job_of(2).await;
    let own = rig.upload(&Owner::Job(job.id), &noise(8)).await.unwrap();
    let foreign = rig.upload(&user("bob"), &noise(8)).await.unwrap();
    let mut results = succeeded(job, 0..2, 8);
    results.batch.records[0].outputs[0].place = Place::Blob(own);
    results.batch.records[1].outputs[0].place = Place::Blob(foreign);
    rig.report(results).await.unwrap();

    let mut reader = rig.tasks(job.id, TaskFilter::default()).await.unwrap();
    let mut output = async || {
        let run = reader.next().await.unwrap().unwrap().run.unwrap();
        reader.output(&run, &run.outputs[0]).await
    };
    assert_eq!(output().await, Ok(Content::Blob(own)));
    assert!(matches!(output().await, Err(Error::Corrupt(_))));
}
