//! Has an executor run a turn's tasks, and passes their results on as they come.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kernq_jobs::link::Return;
use kernq_jobs::results::{Batch, Place, Record};
use kernq_jobs::task::{ErrorKind, TaskIndex, TaskSet};

use super::blame::{self, Accident, Pass};
use super::child::{Executor, Fault, Stop};
use super::watch::Watch;
use super::{Began, Shift, health, vet};
use crate::cache::disk;
use crate::executor::protocol::{Leftover, Reply, Request};
use crate::link::upload::Spooled;
use crate::process::Process;

/// Short tasks of a cancelled job may end by themselves, which keeps their executor warm.
const ABORT_GRACE: Duration = Duration::from_millis(60);

/// One request to an executor.
struct Run<'a> {
    shift: &'a Shift<'a>,
    unreported: TaskSet,
    copy_inputs: bool,
    began: Began,
    last_batch: Option<Began>,
}

pub fn run(shift: &Shift, tasks: TaskSet) {
    let mut next = Some((Pass::Together, blame::spare_broken_builds(shift, tasks)));
    while let Some((pass, mut tasks)) = next.take()
        && let Some(mut executor) = health::ready_executor(shift, &tasks)
    {
        executor.stop.lower();
        if pass == Pass::Together {
            tasks = shift.take(&tasks, Some(executor.stop.clone()));
        }
        let (unreported, copy_inputs) = (tasks.clone(), shift.job.needs_own_inputs.load(Relaxed));
        let mut run = Run { shift, unreported, copy_inputs, began: Began::now(), last_batch: None };
        let mut watch = Watch::new(shift.job.job.timeout(), Instant::now());
        // A task that shared its inputs may do better with a copy, so this run can't convict it.
        let is_fair = !executor.used && (run.copy_inputs || pass != Pass::Together);
        let first_in_executor = tasks.min().filter(|_| is_fair);
        match run.stream(&mut executor, pass, &tasks, &mut watch) {
            Ok(leftover) => {
                let is_tainted = leftover.is_tainted;
                next = run.finish(pass, leftover).map(|suspect| (Pass::OneByOne, [suspect].into()));
                if !is_tainted {
                    health::release(shift, executor);
                }
            }
            Err(fault) => {
                let is_crash = matches!(fault, Fault::Died(_) | Fault::Broken(_));
                shift.job.needs_own_inputs.fetch_or(is_crash, Relaxed);
                let accident = run.accident(fault, pass, first_in_executor, watch.task());
                let lasted = accident.began.elapsed();
                next = blame::settle(shift, executor, accident);
                health::rest_if_reset(shift, lasted);
            }
        }
    }
}

impl Run<'_> {
    fn stream(
        &mut self,
        executor: &mut Executor,
        pass: Pass,
        tasks: &TaskSet,
        watch: &mut Watch,
    ) -> Result<Leftover, Fault> {
        if tasks.is_empty() {
            return Ok(Leftover::default());
        }
        let (shift, mut aborted) = (self.shift, None);
        let mut look = |process: &Process, stop: &Stop| {
            if shift.is_aborted()
                && aborted.get_or_insert_with(Instant::now).elapsed() > ABORT_GRACE
            {
                return Err(Fault::Aborted);
            }
            watch.look(&stop.progress(), tasks, || process.resident_bytes(), Instant::now())
        };
        let mut requests = executor.introduce(&shift.job);
        let (alone, copy_inputs) = (pass != Pass::Together, self.copy_inputs);
        requests.push(Request::Run { job: shift.job.id, tasks: tasks.clone(), alone, copy_inputs });
        executor.used = true;
        executor.send(&requests, &mut look)?;
        loop {
            match executor.receive(&mut look)? {
                Reply::Results(batch) => self.accept(executor, batch)?,
                Reply::Finished(leftover) if self.got_anywhere(executor, pass, &leftover) => {
                    return Ok(leftover);
                }
                _ => return Err(Fault::Garbled("no results for its tasks".into())),
            }
        }
    }

    fn got_anywhere(&self, executor: &Executor, pass: Pass, leftover: &Leftover) -> bool {
        self.last_batch.is_some()
            || executor.stop.is_raised()
            || leftover.disk_full
            || !leftover.too_big.is_disjoint(&self.unreported)
            || self.suspect(pass, leftover).is_some()
    }

    /// The oldest task whose result is void. Running it by itself either fails or clears it.
    fn suspect(&self, pass: Pass, leftover: &Leftover) -> Option<TaskIndex> {
        (&leftover.void & &self.unreported).min().filter(|_| pass == Pass::Together)
    }

    fn accept(&mut self, executor: &Executor, mut batch: Batch) -> Result<(), Fault> {
        let shift = self.shift;
        if batch.records.is_empty() && batch.filtered.is_empty() {
            return Ok(());
        }
        vet::vet(&mut batch, &shift.job.job, &self.unreported, self.began)
            .map_err(Fault::Garbled)?;
        let files = self.take_files(executor, &batch.records);
        let files = files.map_err(|error| Fault::Garbled(format!("an output's file: {error}")))?;
        // Other executors may hold the memory that was missing. Without them, the task runs again.
        if batch.records.iter().any(lacked_memory) && shift.pool.clear() {
            batch.records.retain(|record| !lacked_memory(record));
        }
        if batch.records.iter().any(|record| record.timing.build_ns > 0) {
            shift.agent.builds.on_build();
        }
        self.unreported -= batch.tasks();
        self.last_batch = Some(Began::now());
        shift.deliver(batch, files);
        Ok(())
    }

    fn take_files(&self, executor: &Executor, records: &[Record]) -> io::Result<Vec<Spooled>> {
        let mut files = Vec::new();
        for Record { index, outputs, .. } in records {
            for (position, output) in outputs.iter().enumerate() {
                let Place::Blob(digest) = output.place else { continue };
                let path = executor.output_path(self.shift.job.id, *index, position);
                let file = vet::take_file(&path, output.bytes, &self.shift.agent.folders.work)?;
                files.push(Spooled { task: *index, digest, bytes: output.bytes, file });
            }
        }
        Ok(files)
    }

    /// Gives the task that must run next, if any.
    fn finish(self, pass: Pass, leftover: Leftover) -> Option<TaskIndex> {
        let suspect = self.suspect(pass, &leftover).filter(|_| !self.shift.is_aborted());
        let Self { shift, mut unreported, .. } = self;
        unreported -= TaskSet::from_iter(suspect);
        let too_big = leftover.too_big & &unreported;
        if !too_big.is_empty() {
            shift.hand_back(too_big, Return::TooBig { bytes: leftover.too_big_bytes });
        }
        if leftover.disk_full {
            disk::pause(shift.agent, &io::ErrorKind::StorageFull.into(), 0);
            let stopped_at = (leftover.unstarted & &unreported).min();
            shift.hand_back(stopped_at.into_iter().collect(), Return::DeviceLost);
        }
        shift.agent.ledger.lock().end_run(shift.lane, &unreported);
        suspect
    }

    fn accident(
        self,
        fault: Fault,
        pass: Pass,
        first_in_executor: Option<TaskIndex>,
        watched: Option<TaskIndex>,
    ) -> Accident {
        let began = self.last_batch.unwrap_or(self.began);
        Accident { fault, pass, unreported: self.unreported, first_in_executor, watched, began }
    }
}

fn lacked_memory(record: &Record) -> bool {
    record.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Memory)
}
