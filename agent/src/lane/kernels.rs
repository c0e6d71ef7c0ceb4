//! Has an executor run an assignment's tasks, and passes their results on as they come.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kernq_executor::protocol::{Leftover, Reply, Request};
use kernq_jobs::link::Return;
use kernq_jobs::results::{Batch, Place, Record};
use kernq_jobs::task::{ErrorKind, TaskIndex, TaskSet};
use kernq_os::Process;

use super::blame::{self, ExecutorFailure, Pass};
use super::capacity::{Tenancy, Use, judge};
use super::clock::StartTime;
use super::context::RunContext;
use super::executor::{Executor, Fault, Stop};
use super::timeout::TaskTimer;
use super::{health, validate};
use crate::cache::journal::Spooled;

/// Short tasks of a cancelled job may end by themselves, which keeps their executor warm.
const ABORT_GRACE: Duration = Duration::from_millis(60);

/// One request to an executor.
struct Run<'a> {
    context: &'a RunContext<'a>,
    unreported: TaskSet,
    copy_inputs: bool,
    began: StartTime,
    last_batch: Option<StartTime>,
}

pub fn run(context: &RunContext, tenancy: &Tenancy, tasks: TaskSet) {
    let mut next = Some((Pass::Together, blame::spare_broken_builds(context, tasks)));
    let mut was_killed = false;
    while let Some((pass, mut tasks)) = next.take()
        && let Some(mut executor) = health::ready_executor(context, &tasks)
    {
        executor.stop.lower();
        if let Some(pid) = executor.process.id().filter(|_| !tenancy.cores.is_empty()) {
            kernq_os::resources::pin(pid, &tenancy.cores);
        }
        if pass == Pass::Together {
            tasks = context.take(&tasks, Some(executor.stop.clone()));
        }
        let (unreported, copy_inputs) = (tasks.clone(), context.job.needs_own_inputs.load(Relaxed));
        let mut run =
            Run { context, unreported, copy_inputs, began: StartTime::now(), last_batch: None };
        let mut watch = TaskTimer::new(context.job.timeout(), Instant::now());
        // A task that shared its inputs may do better with a copy, so this run can't convict it.
        let is_fair = !executor.used && (run.copy_inputs || pass != Pass::Together);
        let first_in_executor = tasks.min().filter(|_| is_fair);
        match run.stream(&mut executor, pass, &tasks, &mut watch) {
            Ok(leftover) => {
                let is_tainted = leftover.is_tainted;
                next = run.finish(pass, leftover).map(|suspect| (Pass::OneByOne, [suspect].into()));
                if !is_tainted {
                    health::release(context, executor);
                }
            }
            Err(fault) => {
                let is_crash = matches!(fault, Fault::Died(_) | Fault::Broken(_));
                context.job.needs_own_inputs.fetch_or(is_crash, Relaxed);
                let mut failure = run.failure(fault, pass, first_in_executor, watch.task());
                was_killed = failure.discount_a_kill(was_killed);
                let lasted = failure.began.elapsed();
                next = blame::handle_failure(context, executor, failure);
                health::rest_if_reset(context, lasted);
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
        watch: &mut TaskTimer,
    ) -> Result<Leftover, Fault> {
        if tasks.is_empty() {
            return Ok(Leftover::default());
        }
        let (context, mut aborted) = (self.context, None);
        let mut look = |process: &Process, stop: &Stop| {
            if context.is_aborted()
                && aborted.get_or_insert_with(Instant::now).elapsed() > ABORT_GRACE
            {
                return Err(Fault::Aborted);
            }
            if let Some(asked) = context.job.job.request.memory
                && let Some(error) = judge(
                    ErrorKind::Memory,
                    "memory",
                    Use { asked: Some(asked), bytes: process.footprint().bytes },
                    false,
                )
            {
                return Err(Fault::Overreach(error));
            }
            watch.timeout = context.job.timeout();
            watch.look(&stop.progress(), tasks, || process.resident_bytes(), Instant::now())
        };
        let mut requests = executor.introduce(&context.job);
        let (alone, copy_inputs) = (pass != Pass::Together, self.copy_inputs);
        requests.push(Request::Run {
            job: context.job.id,
            tasks: tasks.clone(),
            alone,
            copy_inputs,
        });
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
        let context = self.context;
        if batch.records.is_empty() && batch.filtered.is_empty() {
            return Ok(());
        }
        validate::batch(&mut batch, &context.job.job, &self.unreported, self.began)
            .map_err(Fault::Garbled)?;
        let files = self.take_files(executor, &batch.records);
        let files = files.map_err(|error| Fault::Garbled(format!("an output's file: {error}")))?;
        // Other executors may hold the memory that was missing. Without them, the task runs again.
        if batch.records.iter().any(lacked_memory) && context.pool.clear() {
            batch.records.retain(|record| !lacked_memory(record));
        }
        if batch.records.iter().any(|record| record.timing.build_ns > 0) {
            context.services.cache.builds.on_build();
        }
        self.unreported -= batch.tasks();
        self.last_batch = Some(StartTime::now());
        context.deliver(batch, files);
        Ok(())
    }

    fn take_files(&self, executor: &Executor, records: &[Record]) -> io::Result<Vec<Spooled>> {
        let mut files = Vec::new();
        for Record { index, outputs, .. } in records {
            for (position, output) in outputs.iter().enumerate() {
                let Place::Blob(digest) = output.place else { continue };
                let path = executor.output_path(self.context.job.id, *index, position);
                let file = validate::take_file(
                    &path,
                    output.bytes,
                    &self.context.services.cache.folders.work,
                )?;
                files.push(Spooled {
                    is_checkpoint: false,
                    task: *index,
                    digest,
                    bytes: output.bytes,
                    file,
                });
            }
        }
        Ok(files)
    }

    /// Gives the task that must run next, if any.
    fn finish(self, pass: Pass, leftover: Leftover) -> Option<TaskIndex> {
        let suspect = self.suspect(pass, &leftover).filter(|_| !self.context.is_aborted());
        let Self { context, mut unreported, .. } = self;
        unreported -= TaskSet::from_iter(suspect);
        let too_big = leftover.too_big & &unreported;
        if !too_big.is_empty() {
            context.hand_back(too_big, Return::TooBig { bytes: leftover.too_big_bytes });
        }
        if leftover.disk_full {
            context.services.pause_for_disk(&io::ErrorKind::StorageFull.into());
            let stopped_at = (leftover.unstarted & &unreported).min();
            context.hand_back(stopped_at.into_iter().collect(), Return::DeviceLost);
        }
        context.services.state.lock().end_run(context.lane, &unreported);
        suspect
    }

    fn failure(
        self,
        fault: Fault,
        pass: Pass,
        first_in_executor: Option<TaskIndex>,
        watched: Option<TaskIndex>,
    ) -> ExecutorFailure {
        let began = self.last_batch.unwrap_or(self.began);
        let lacks_step = pass == Pass::Together
            && self
                .context
                .job
                .plan()
                .is_ok_and(|plan| plan.launches().len() > 1 || plan.reference().is_some());
        ExecutorFailure {
            fault,
            pass,
            unreported: self.unreported,
            first_in_executor,
            watched,
            began,
            lacks_step,
        }
    }
}

fn lacked_memory(record: &Record) -> bool {
    record.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Memory)
}
