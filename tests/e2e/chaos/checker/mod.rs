//! Judges a history by the promises of docs/durability.md. It talks to no process.

mod tests;

use std::collections::{BTreeMap, BTreeSet};

use kernq_jobs::api::{JobState, TaskCounts};
use kernq_jobs::digest::Digest;
use kernq_jobs::task::{ErrorKind, JobId, TaskIndex, TaskState};

use super::history::{Answer, Change, Event, Shown};
use super::order::{DISK_WAS_FULL, Order};

#[derive(Debug, PartialEq)]
pub enum Violation {
    JobLost(JobId),
    DeletedJobReturned(JobId),
    TwoJobsForOneKey(JobId, JobId),
    IdUsedTwice(JobId),
    NotOneResultEach(JobId),
    WrongOutput(JobId, TaskIndex),
    NoOutput(JobId, TaskIndex),
    /// It failed or was cancelled, and neither a fault nor a client is the reason.
    WrongEnd(JobId, Shown),
    ResultChanged(JobId, TaskIndex),
    EndUndone(JobId),
    NeverEnded(JobId),
    OutlivedItsAgent(u32),
    Surprise(String),
}

#[derive(Default)]
pub struct Checker {
    keys: BTreeMap<String, JobId>,
    jobs: BTreeMap<JobId, Job>,
    orphans: BTreeSet<u32>,
}

struct Job {
    order: Order,
    /// Each change that took effect, or yet may.
    changes: Vec<(Change, Answer)>,
    end: Option<(JobState, TaskCounts)>,
    results: BTreeMap<TaskIndex, Shown>,
    right_outputs: BTreeSet<TaskIndex>,
}

fn ensure(holds: bool, otherwise: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Checker {
    pub fn see(&mut self, event: Event) -> Result<(), Violation> {
        match event {
            Event::Named { key, job, order } => self.on_named(key, job, order),
            Event::Asked { job, change, answer } => {
                self.jobs.get_mut(&job).unwrap().on_asked(change, answer);
                Ok(())
            }
            Event::Status { job, state, counts } => self.shown(job)?.on_status(job, state, counts),
            Event::Tasks { job, tasks } => self.shown(job)?.on_tasks(job, tasks),
            Event::Outputs { job, outputs } => self.shown(job)?.on_outputs(job, &outputs),
            Event::Missing { job } => {
                ensure(self.jobs[&job].was_asked(Change::Delete), Violation::JobLost(job))
            }
            Event::Orphaned { pid } => {
                self.orphans.insert(pid);
                Ok(())
            }
            Event::Exited { pid } => {
                self.orphans.remove(&pid);
                Ok(())
            }
            Event::Surprise(what) => Err(Violation::Surprise(what)),
            Event::Settled => match self.orphans.first() {
                Some(pid) => Err(Violation::OutlivedItsAgent(*pid)),
                None => self.jobs.iter().try_for_each(|(id, job)| job.is_settled(*id)),
            },
        }
    }

    pub fn jobs(&self) -> usize {
        self.jobs.len()
    }

    pub fn chained_jobs(&self) -> usize {
        self.jobs.values().filter(|job| job.order.parent.is_some()).count()
    }

    pub fn right_outputs(&self) -> usize {
        self.jobs.values().map(|job| job.right_outputs.len()).sum()
    }

    pub fn changes(&self, change: Change) -> usize {
        self.jobs.values().filter(|job| job.was_asked(change)).count()
    }

    fn on_named(&mut self, key: String, id: JobId, order: Order) -> Result<(), Violation> {
        match self.keys.insert(key, id) {
            Some(first) if first == id => return self.shown(id).map(drop),
            // A key lasts only as long as its job, and a repeat may arrive later than that.
            Some(first) if !self.jobs[&first].was_asked(Change::Delete) => {
                return Err(Violation::TwoJobsForOneKey(first, id));
            }
            _ => {}
        }
        let (results, right_outputs) = Default::default();
        let job = Job { order, changes: Vec::new(), end: None, results, right_outputs };
        ensure(self.jobs.insert(id, job).is_none(), Violation::IdUsedTwice(id))
    }

    fn shown(&mut self, id: JobId) -> Result<&mut Job, Violation> {
        let job = self.jobs.get_mut(&id).unwrap();
        let is_deleted = job.changes.contains(&(Change::Delete, Answer::Done));
        ensure(!is_deleted, Violation::DeletedJobReturned(id)).map(|()| job)
    }
}

impl Job {
    fn was_asked(&self, change: Change) -> bool {
        self.changes.iter().any(|(asked, _)| *asked == change)
    }

    /// A retry that got no answer can reopen the job at any time.
    fn may_reopen(&self) -> bool {
        self.changes.contains(&(Change::Retry, Answer::None))
    }

    fn may_have_no_tasks(&self) -> bool {
        self.order.reads_its_parent() && self.results.is_empty()
    }

    fn on_asked(&mut self, change: Change, answer: Answer) {
        if answer != Answer::Refused {
            self.changes.push((change, answer));
        }
        if (change, answer) == (Change::Retry, Answer::Done) {
            self.right_outputs.retain(|task| {
                self.results.get(task).is_some_and(|it| it.state == TaskState::Succeeded)
            });
            self.end = None;
            self.results.retain(|_, result| result.state == TaskState::Succeeded);
        }
    }

    fn succeeded(&self) -> impl Iterator<Item = TaskIndex> {
        let results = self.results.values();
        results.filter(|it| it.state == TaskState::Succeeded).map(|it| it.index)
    }

    fn on_status(&mut self, id: JobId, state: JobState, all: TaskCounts) -> Result<(), Violation> {
        let is_unresolved =
            all.total == 0 && state != JobState::Succeeded && self.may_have_no_tasks();
        let total = if is_unresolved { 0 } else { u64::from(self.order.tasks) };
        let open = if state.has_ended() { 0 } else { all.pending + all.running };
        let adds_up = all.total == total && all.ended() + open == total;
        let has_all_shown = all.succeeded >= self.succeeded().count() as u64;
        ensure(adds_up && has_all_shown, Violation::NotOneResultEach(id))?;
        let end = state.has_ended().then_some((state, all));
        let earlier = std::mem::replace(&mut self.end, end);
        let is_open = |(state, _)| state != JobState::Succeeded && self.may_reopen();
        ensure(earlier.is_none_or(is_open) || earlier == end, Violation::EndUndone(id))
    }

    fn on_tasks(&mut self, id: JobId, tasks: Vec<Shown>) -> Result<(), Violation> {
        let each_once = tasks.iter().map(|task| task.index).eq(0..self.order.tasks);
        let is_unresolved = tasks.is_empty() && self.may_have_no_tasks();
        ensure(each_once || is_unresolved, Violation::NotOneResultEach(id))?;
        for task in tasks {
            if let Some(earlier) = self.results.remove(&task.index) {
                let is_open = earlier.state != TaskState::Succeeded && self.may_reopen();
                ensure(is_open || earlier == task, Violation::ResultChanged(id, task.index))?;
            }
            let is_excused = match task.state {
                TaskState::Pending | TaskState::Running => continue,
                TaskState::Succeeded => true,
                TaskState::Cancelled => self.was_asked(Change::Cancel),
                TaskState::Failed | TaskState::Skipped => has_cause_to_fail(&task),
            };
            ensure(is_excused, Violation::WrongEnd(id, task.clone()))?;
            self.results.insert(task.index, task);
        }
        Ok(())
    }

    fn on_outputs(&mut self, id: JobId, outputs: &[(TaskIndex, Digest)]) -> Result<(), Violation> {
        let mut present = BTreeSet::new();
        for &(task, digest) in outputs {
            ensure(present.insert(task), Violation::NotOneResultEach(id))?;
            ensure(digest == self.order.right_output(task), Violation::WrongOutput(id, task))?;
        }
        // A cancelled command keeps its outputs, but only until a retry reopens it.
        let is_final = !self.may_reopen();
        let seen = self.right_outputs.iter().copied().filter(|_| is_final);
        let mut owed = self.succeeded().chain(seen);
        let missing = owed.find(|task| !present.contains(task));
        drop(owed);
        self.right_outputs = present;
        missing.map_or(Ok(()), |task| Err(Violation::NoOutput(id, task)))
    }

    /// Clients read a job to its end before they delete it, so this holds for deleted ones too.
    fn is_settled(&self, id: JobId) -> Result<(), Violation> {
        let (_, counts) = self.end.ok_or(Violation::NeverEnded(id))?;
        let all_ended = self.results.len() as u64 == counts.total;
        let agree = self.succeeded().count() as u64 == counts.succeeded;
        ensure(all_ended && agree, Violation::NotOneResultEach(id))?;
        let unread = self.succeeded().find(|task| !self.right_outputs.contains(task));
        unread.map_or(Ok(()), |task| Err(Violation::NoOutput(id, task)))
    }
}

/// kernq gives up on a task that loses three nodes, or whose executor is killed twice running.
/// A parent's own end is judged apart, and users keep it until its child has succeeded.
fn has_cause_to_fail(task: &Shown) -> bool {
    task.error.as_ref().is_some_and(|error| match error.kind {
        ErrorKind::Lost => !error.message.contains("stored"),
        ErrorKind::Crash | ErrorKind::Build => error.message.contains("SIGKILL"),
        // The disk may have room again by the time the agent looks.
        ErrorKind::Exit => error.message.ends_with(&format!("status: {DISK_WAS_FULL}")),
        ErrorKind::Dependency => {
            ["cancelled", "failed"].iter().any(|end| error.message.ends_with(end))
        }
        _ => false,
    })
}
