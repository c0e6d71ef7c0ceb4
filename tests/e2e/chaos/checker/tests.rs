//! Each promise has a history that breaks it, and a near one that doesn't.

use kernq_jobs::task::TaskError;

use super::super::order::Work;
use super::*;
use TaskState::{Cancelled, Failed, Pending, Succeeded};

const ORDER: Order =
    Order { tasks: 2, work: Work::Kernel { words: 3, rounds: 0 }, salt: 5, parent: None };

/// The first violation in a history that begins with job 1.
fn judge(events: impl IntoIterator<Item = Event>) -> Option<Violation> {
    let mut checker = Checker::default();
    [named("key", 1)].into_iter().chain(events).find_map(|event| checker.see(event).err())
}

fn named(key: &str, job: JobId) -> Event {
    Event::Named { key: key.into(), job, order: ORDER }
}

fn asked(change: Change, answer: Answer) -> Event {
    Event::Asked { job: 1, change, answer }
}

fn task(index: TaskIndex, state: TaskState) -> Shown {
    Shown { index, state, error: None, record: 0 }
}

fn listing(tasks: &[Shown]) -> Event {
    Event::Tasks { job: 1, tasks: tasks.into() }
}

fn tasks(first: TaskState, second: TaskState) -> Event {
    listing(&[task(0, first), task(1, second)])
}

fn status(state: JobState, succeeded: u64, cancelled: u64, pending: u64) -> Event {
    let counts = TaskCounts { total: 2, succeeded, cancelled, pending, ..TaskCounts::default() };
    Event::Status { job: 1, state, counts }
}

/// Each pair is a task, and the task whose right output it has.
fn outputs(pairs: &[(TaskIndex, TaskIndex)]) -> Event {
    let outputs = pairs.iter().map(|&(task, of)| (task, ORDER.right_output(of))).collect();
    Event::Outputs { job: 1, outputs }
}

fn success() -> [Event; 3] {
    [status(JobState::Succeeded, 2, 0, 0), tasks(Succeeded, Succeeded), outputs(&[(0, 0), (1, 1)])]
}

#[test]
fn a_job_goes_only_when_it_is_deleted_and_then_for_good() {
    let gone_after = |answer| judge([asked(Change::Delete, answer), Event::Missing { job: 1 }]);
    assert_eq!(gone_after(Answer::Refused), Some(Violation::JobLost(1)));
    assert_eq!(gone_after(Answer::None), None);
    let back = judge([asked(Change::Delete, Answer::Done), tasks(Succeeded, Succeeded)]);
    assert_eq!(back, Some(Violation::DeletedJobReturned(1)));
}

#[test]
fn a_key_has_one_job_and_an_id_one_key() {
    assert_eq!(judge([named("key", 1), named("other", 2)]), None);
    assert_eq!(judge([named("key", 2)]), Some(Violation::TwoJobsForOneKey(1, 2)));
    assert_eq!(judge([asked(Change::Delete, Answer::Done), named("key", 2)]), None);
    assert_eq!(judge([named("other", 1)]), Some(Violation::IdUsedTwice(1)));
}

#[test]
fn each_task_has_one_result() {
    let [first, second] = [task(0, Succeeded), task(1, Succeeded)];
    let histories = [
        vec![listing(&[first.clone(), second.clone(), second])],
        vec![listing(&[first])],
        vec![outputs(&[(0, 0), (0, 0)])],
        vec![status(JobState::Succeeded, 3, 0, 0)],
        vec![status(JobState::Succeeded, 1, 0, 1)],
        vec![tasks(Succeeded, Pending), status(JobState::Running, 0, 0, 2)],
        vec![status(JobState::Succeeded, 2, 0, 0), tasks(Succeeded, Pending), Event::Settled],
    ];
    for history in histories {
        assert_eq!(judge(history.clone()), Some(Violation::NotOneResultEach(1)), "{history:?}");
    }
}

#[test]
fn an_output_is_there_and_right() {
    assert_eq!(judge([outputs(&[(0, 0), (1, 0)])]), Some(Violation::WrongOutput(1, 1)));
    let missing = Some(Violation::NoOutput(1, 1));
    assert_eq!(judge([tasks(Succeeded, Succeeded), outputs(&[(0, 0)])]), missing);
    assert_eq!(judge([outputs(&[(1, 1)]), outputs(&[])]), missing);
    let [status, tasks, _] = success();
    assert_eq!(judge([outputs(&[(0, 0)]), status, tasks, Event::Settled]), missing);
}

#[test]
fn a_retry_takes_away_only_the_outputs_of_tasks_that_it_reopens() {
    let after_retry = |state, answer| {
        let (cancel, retry) = (asked(Change::Cancel, Answer::Done), asked(Change::Retry, answer));
        judge([cancel, tasks(Cancelled, state), outputs(&[(1, 1)]), retry, outputs(&[])])
    };
    assert_eq!(after_retry(Cancelled, Answer::Refused), Some(Violation::NoOutput(1, 1)));
    for answer in [Answer::Done, Answer::None] {
        assert_eq!(after_retry(Cancelled, answer), None);
        assert_eq!(after_retry(Succeeded, answer), Some(Violation::NoOutput(1, 1)));
    }
}

#[test]
fn a_task_ends_badly_only_for_a_reason() {
    let is_wrong = |task: Shown| {
        let verdict = judge([listing(&[task.clone(), self::task(1, Pending)])]);
        verdict == Some(Violation::WrongEnd(1, task))
    };
    let failed = |kind, text| Shown { error: Some(TaskError::new(kind, text)), ..task(0, Failed) };
    assert!(is_wrong(task(0, Cancelled)));
    assert!(is_wrong(failed(ErrorKind::Crash, "SIGSEGV")));
    assert!(is_wrong(failed(ErrorKind::Lost, "results could not be stored")));
    assert!(!is_wrong(failed(ErrorKind::Crash, "SIGKILL")));
}

#[test]
fn a_result_changes_only_by_a_retry_and_a_success_never() {
    let changed = Some(Violation::ResultChanged(1, 0));
    let rerun = listing(&[Shown { record: 1, ..task(0, Succeeded) }, task(1, Pending)]);
    assert_eq!(judge([tasks(Succeeded, Pending), rerun]), changed);
    let after_retry = |state, answer| {
        let (cancel, retry) = (asked(Change::Cancel, Answer::Done), asked(Change::Retry, answer));
        judge([cancel, tasks(state, Cancelled), retry, tasks(Pending, Pending)])
    };
    assert_eq!(after_retry(Cancelled, Answer::Refused), changed);
    for answer in [Answer::Done, Answer::None] {
        assert_eq!(after_retry(Cancelled, answer), None);
        assert_eq!(after_retry(Succeeded, answer), changed);
    }
}

#[test]
fn a_job_that_has_ended_stays_so_until_it_is_retried() {
    let after_retry = |answer| {
        let retry = asked(Change::Retry, answer);
        judge([status(JobState::Cancelled, 0, 2, 0), retry, status(JobState::Running, 0, 0, 2)])
    };
    assert_eq!(after_retry(Answer::Refused), Some(Violation::EndUndone(1)));
    assert_eq!(after_retry(Answer::Done), None);
}

#[test]
fn once_healed_all_jobs_and_orphans_end() {
    let stuck = judge([status(JobState::Running, 1, 0, 1), Event::Settled]);
    assert_eq!(stuck, Some(Violation::NeverEnded(1)));
    let after = |pid| {
        let events = [Event::Orphaned { pid: 7 }, Event::Exited { pid }, Event::Settled];
        judge(success().into_iter().chain(events))
    };
    assert_eq!(after(8), Some(Violation::OutlivedItsAgent(7)));
    assert_eq!(after(7), None);
    assert_eq!(judge([Event::Surprise("500".into())]), Some(Violation::Surprise("500".into())));
}

#[test]
fn a_chained_job_fails_for_its_parent_only_with_cause() {
    let child = Event::Named { key: "child".into(), job: 2, order: ORDER.chained_to(1, ORDER) };
    let blaming = |why: &str| {
        let error = Some(TaskError::new(ErrorKind::Dependency, why));
        let tasks = [0, 1].map(|index| Shown { error: error.clone(), ..task(index, Failed) });
        Event::Tasks { job: 2, tasks: tasks.into() }
    };
    assert_eq!(judge([child.clone(), blaming("job 1 was cancelled")]), None);
    let lost = judge([child, blaming("job 1 was deleted")]);
    assert!(matches!(lost, Some(Violation::WrongEnd(2, _))), "{lost:?}");
}
