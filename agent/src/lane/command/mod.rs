//! Runs the tasks of command jobs, each in a fresh folder and under a supervisor.

mod diagnosis;
mod guard;
mod live;
mod outputs;
mod progress;
mod setup;
pub mod supervisor;
mod watch;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use kernq_jobs::plan::Invocation;
use kernq_jobs::results::{BATCH_RECORDS, Batch, Extra};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex, TaskSet, TaskState};
use kernq_os::folders::{JobFolder, Misnamed, Scratch};
use tokio_util::task::AbortOnDropHandle;

use self::outputs::{Gathered, Stamp};
use self::progress::{Checkpoint, Reporter};
use self::setup::Unplaced;
use self::watch::{End, Outcome};
use super::capacity::Tenancy;
use super::clock::StartTime;
use super::context::RunContext;
use super::disk_shortage::DiskShortage;
use crate::cache::disk;
use crate::state::Stop;

/// One attempt of a task.
struct Attempt<'a> {
    context: &'a RunContext<'a>,
    task: TaskIndex,
    invocation: Invocation,
    began: StartTime,
}

/// Runs the first of `tasks` that `where` admits. An error is the node's, not the task's.
pub fn run(context: &RunContext, tenancy: &Tenancy, tasks: &TaskSet) -> io::Result<()> {
    let began = StartTime::now();
    let mut filtered = TaskSet::new();
    let next = tasks.iter().take(BATCH_RECORDS).find_map(|task| {
        let invocation =
            context.job.plan().and_then(|plan| Ok(plan.task(task)?.and(plan.command(task))));
        if matches!(invocation, Ok(None)) {
            filtered.insert(task);
        }
        Some((task, invocation.transpose()?))
    });
    context.deliver(Batch { filtered, ..Batch::default() }, Vec::new());
    match next {
        Some((task, _)) if context.take(&TaskSet::from([task]), None).is_empty() => {}
        Some((task, Ok(invocation))) => {
            return Attempt { context, task, invocation, began }.run(tenancy);
        }
        Some((task, Err(error))) => context.fail(began.record(task, Some(error), String::new())),
        None => {}
    }
    Ok(())
}

impl Attempt<'_> {
    fn run(&self, tenancy: &Tenancy) -> io::Result<()> {
        let Self { context, task, ref invocation, began } = *self;
        let (scratch, from) =
            (context.services.cache.folders.scratch()?, context.job.resumption(task));
        let instructions = setup::instructions(
            context,
            task,
            from.earlier_attempts + 1,
            invocation,
            scratch.path(),
        )?;
        let folder = JobFolder::open(&scratch.path().join("task"), &instructions.folder)?;
        let inputs = match setup::fill_folder(context, folder.path(), invocation, &from) {
            Ok(inputs) => inputs,
            Err(unplaced) => return self.give_up(unplaced, scratch),
        };
        let checkpoint = Arc::new(Checkpoint { folder, entries: invocation.checkpoint.clone() });
        let (services, results) = (context.services.clone(), context.results(Batch::default()));
        let reporter = Reporter { services, checkpoint: checkpoint.clone(), results, task, began };
        let reporting =
            AbortOnDropHandle::new(context.services.runtime.spawn(reporter.run(from.checkpoint)));
        let outcome = watch::run(context, tenancy, task, &instructions, &checkpoint)?;
        drop(reporting);
        if !context.is_aborted() {
            self.deliver(outcome, &checkpoint.folder, &inputs);
        }
        Ok(())
    }

    fn give_up(&self, Unplaced { error, bytes }: Unplaced, scratch: Scratch) -> io::Result<()> {
        if disk::is_lack_of_room(&error) {
            let shortage = DiskShortage::new(self.context, error, bytes);
            drop(scratch);
            shortage.wait_or_fail(
                self.context,
                &TaskSet::from([self.task]),
                &self.context.job.blobs_of(self.task),
            );
        } else {
            let error = TaskError::new(
                ErrorKind::Limit,
                format!("the input {}", error.downcast::<Misnamed>()?),
            );
            self.context.fail(self.began.record(self.task, Some(error), String::new()));
        }
        Ok(())
    }

    fn deliver(
        &self,
        Outcome { end, log, is_torn, peaks }: Outcome,
        folder: &JobFolder,
        inputs: &HashMap<String, Stamp>,
    ) {
        let mut record = self.began.record(self.task, None, log);
        let (mut names, mut missing) = outputs::named(folder, &self.invocation.outputs);
        let has_succeeded = matches!(end, End::Own(None)) && missing.is_none();
        let (saved, _) =
            outputs::named(folder, if has_succeeded { &[] } else { &self.invocation.checkpoint });
        if self.context.job.job.command.as_ref().is_some_and(|command| command.keeps_new_files) {
            let is_new =
                |name: &str, stamp| inputs.get(name) != Some(&stamp) && !saved.contains(name);
            (names, missing) = outputs::unnamed(folder, is_new);
        }
        let mut kept = Gathered::new(self.task, folder, &self.context.services.cache.folders.work);
        record.outputs = kept.keep(names, false);
        let mut extra = Extra {
            findings: None,
            checkpoint: if is_torn { Vec::new() } else { kept.keep(saved, true) },
            peaks: Some(peaks),
            stopped: None,
        };
        match end {
            End::Own(error) => record.error = error.or(missing).or(kept.error),
            End::Stopped(Stop::Cancel) => record.state = TaskState::Cancelled,
            End::Stopped(Stop::GiveWay(why)) => {
                (record.state, extra.stopped) = (TaskState::Pending, Some(why))
            }
        }
        record.extra = Some(extra.into());
        let batch =
            Batch { records: vec![record], payload: kept.payload.into(), ..Batch::default() };
        self.context.deliver(batch, kept.files);
    }
}
