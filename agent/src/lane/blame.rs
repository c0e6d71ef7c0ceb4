//! Finds the one task that is to blame when an executor is lost.
//!
//! Tasks that were in flight together run again one by one. A task that takes down an executor in
//! which others ran before gets one more run in a fresh one. None of that counts as an attempt,
//! and no task is failed unless the device then passes its self-test.

use std::time::Instant;

use kernq_backends::sanitizer;
use kernq_executor::progress::{Phase, Progress, REFERENCE_STEPS};
use kernq_jobs::link::Return;
use kernq_jobs::results::{BATCH_RECORDS, Batch};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex, TaskSet};
use kernq_os::Death;

use super::clock::{StartTime, timed_out};
use super::context::RunContext;
use super::executor::{Executor, Fault};
use super::health;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Together,
    OneByOne,
    /// One task, in an executor that has run no other.
    Afresh,
}

pub struct ExecutorFailure {
    pub fault: Fault,
    pub pass: Pass,
    pub unreported: TaskSet,
    /// The task that the executor ran first in its life, if that was in this run.
    pub first_in_executor: Option<TaskIndex>,
    /// The task that the lane was timing.
    pub watched: Option<TaskIndex>,
    pub began: StartTime,
    /// The job has several launches, and this run can't tell which was on the device.
    pub lacks_step: bool,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Nobody,
    Guilty(TaskIndex),
    Again(Pass, TaskSet),
}

/// Ends the executor, fails the task if it is known, and gives what must run next to know it.
pub fn handle_failure(
    context: &RunContext,
    mut executor: Executor,
    failure: ExecutorFailure,
) -> Option<(Pass, TaskSet)> {
    executor.process.kill();
    let progress = executor.stop.progress();
    let verdict = failure.verdict(&progress);
    let suspects = match &verdict {
        Verdict::Nobody => TaskSet::new(),
        Verdict::Guilty(task) => TaskSet::from([*task]),
        Verdict::Again(_, tasks) => tasks.clone(),
    };
    context.services.state.lock().end_run(context.lane, &(&failure.unreported - &suspects));
    if suspects.is_empty() || context.is_aborted() {
        return None;
    }
    tracing::debug!(
        "job {} lost its executor on {}: {}",
        context.job.id,
        context.lane.device,
        failure.fault
    );
    let record = |task| failure.began.record(task, None, executor.last_words());
    let mut record = suspects.min().map(record)?;
    if failure.doubts_driver_cache(progress.phase) {
        context.doubts_driver_cache.set(true);
    }
    // Before the executor's folder goes, and with it whatever filled the disk.
    let disk_was_full = context.services.cache.is_disk_full();
    drop(executor);
    if disk_was_full {
        context.services.pause_for_disk(&std::io::ErrorKind::StorageFull.into());
    }
    if !disk_was_full && let Verdict::Again(pass, tasks) = verdict {
        return Some((pass, tasks));
    }
    if disk_was_full || !health::passes_after_fault(context) {
        context.hand_back(suspects, Return::DeviceLost);
        return None;
    }
    let finding = context.job.job.sanitize.then(|| sanitizer::finding(&record.log)).flatten();
    let error = finding.unwrap_or_else(|| failure.error(context, record.index, &progress));
    remember(context, record.index, &error);
    record.error = Some(error);
    context.fail(record);
    None
}

impl ExecutorFailure {
    /// A kill from outside is no evidence for another kind of death, which so counts as the first.
    /// Tells whether this one was such a kill.
    pub fn discount_a_kill(&mut self, follows_a_kill: bool) -> bool {
        let is_a_kill = self.death() == Some(Death::FromOutside);
        if follows_a_kill && !is_a_kill && self.pass == Pass::Afresh {
            self.pass = Pass::OneByOne;
        }
        is_a_kill
    }

    fn verdict(&self, progress: &Progress) -> Verdict {
        let mut suspects = TaskSet::new();
        if progress.phase != Phase::Idle && !progress.in_flight.is_empty() {
            suspects.extend(self.unreported.range(progress.in_flight.clone()));
        }
        let Some(first) = suspects.min().or(self.unreported.min()) else { return Verdict::Nobody };
        match self.fault {
            Fault::Aborted => Verdict::Nobody,
            Fault::Timeout | Fault::Overreach(_)
                if progress.is_grouped && suspects.len() > 1 && self.pass == Pass::Together =>
            {
                Verdict::Again(Pass::OneByOne, suspects)
            }
            // It may have ended in the last moment, and then nobody is to blame.
            Fault::Timeout | Fault::Overreach(_) => match self.watched.unwrap_or(first) {
                task if self.unreported.contains(task) => Verdict::Guilty(task),
                _ => Verdict::Nobody,
            },
            _ if suspects.len() > 1 && self.pass == Pass::Together => {
                Verdict::Again(Pass::OneByOne, suspects)
            }
            _ if self.pass == Pass::Afresh => Verdict::Guilty(first),
            _ if self.first_in_executor == Some(first)
                && !self.lacks_step
                && !self.has_other_causes(progress.phase) =>
            {
                Verdict::Guilty(first)
            }
            _ => Verdict::Again(Pass::Afresh, TaskSet::from([first])),
        }
    }

    fn death(&self) -> Option<Death> {
        match self.fault {
            Fault::Died(status) => status.map(kernq_os::death),
            _ => None,
        }
    }

    fn has_other_causes(&self, phase: Phase) -> bool {
        phase != Phase::Running || matches!(self.death(), Some(Death::FromOutside | Death::Abort))
    }

    fn doubts_driver_cache(&self, phase: Phase) -> bool {
        match self.death() {
            _ if self.pass == Pass::Afresh => false,
            None | Some(Death::FromOutside) => false,
            Some(death) => {
                death == Death::Abort || matches!(phase, Phase::Building | Phase::Launching)
            }
        }
    }

    fn error(&self, context: &RunContext, task: TaskIndex, progress: &Progress) -> TaskError {
        let hint = match self.death() {
            Some(Death::BadAddress) => {
                "; look for an index that is out of bounds, or for private arrays that overflow \
                 the stack and need a smaller `local`"
            }
            Some(Death::FromOutside) => "; the node may have run out of memory",
            _ => "",
        };
        match &self.fault {
            Fault::Timeout => timed_out(context.job.timeout()),
            Fault::Overreach(error) => error.clone(),
            fault if progress.phase == Phase::Building => {
                TaskError::new(ErrorKind::Build, format!("while compiling, {fault}"))
            }
            fault => {
                let (place, remedy) = crash_site(context, task, progress.step).unwrap_or_default();
                TaskError::new(ErrorKind::Crash, format!("{place}{fault}{hint}{remedy}"))
            }
        }
    }
}

/// The step and the kernel of a crash, and what its launch may lack.
fn crash_site(
    context: &RunContext,
    task: TaskIndex,
    step: Option<usize>,
) -> Option<(String, &'static str)> {
    let (own, mut table) = (context.job.plan().ok()?, "");
    let (plan, number) =
        match step.or((own.launches().len() == 1 && own.reference().is_none()).then_some(0))? {
            number @ REFERENCE_STEPS.. => {
                table = "reference.";
                (own.reference()?, number - REFERENCE_STEPS)
            }
            number => (own, number),
        };
    let launch = plan.launches().get(number)?;
    let program = context.job.job.program(context.lane.backend)?;
    let remedy = match !launch.cooperative && program.mentions("this_grid") {
        true => "; if the kernel synchronizes its whole grid, add `cooperative = true` to the step",
        false => "",
    };
    Some((
        format!("{table}{}, kernel `{}`: ", launch.path, plan.fill_in(&launch.kernel, task)),
        remedy,
    ))
}

fn remember(context: &RunContext, task: TaskIndex, error: &TaskError) {
    if error.kind != ErrorKind::Timeout {
        context.job.on_crash(Instant::now());
    }
    if error.kind == ErrorKind::Build
        && let Ok(plan) = context.job.plan()
    {
        let program = (context.lane.clone(), plan.variant(task));
        context.job.broken_builds.lock().insert(program, error.clone());
    }
}

/// Ends the tasks whose program is known to take the compiler down, and gives some of the others.
pub fn spare_broken_builds(context: &RunContext, tasks: TaskSet) -> TaskSet {
    let broken = context.job.broken_builds.lock().clone();
    let Some(plan) = (!broken.is_empty()).then(|| context.job.plan().ok()).flatten() else {
        return tasks;
    };
    let (mut sound, mut batch) = (TaskSet::new(), Batch::default());
    for task in tasks.iter().take(BATCH_RECORDS) {
        let error = broken.get(&(context.lane.clone(), plan.variant(task)));
        if error.is_none() || !matches!(plan.task(task), Ok(Some(_))) {
            sound.insert(task);
        } else if !context.take(&TaskSet::from([task]), None).is_empty() {
            batch.records.push(StartTime::now().record(task, error.cloned(), String::new()));
        }
    }
    context.deliver(batch, Vec::new());
    sound
}

#[cfg(all(test, unix))]
mod tests {
    use std::ops::RangeInclusive;
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    use super::*;

    fn signal(number: i32) -> Fault {
        Fault::Died(Some(ExitStatus::from_raw(number)))
    }

    /// Tasks 2 to 9 have no result, the lane was timing task 4, and the executor began its life
    /// with task 2.
    fn failure(fault: Fault, pass: Pass) -> ExecutorFailure {
        let (unreported, began) = ((2..10).collect(), StartTime::now());
        ExecutorFailure {
            fault,
            pass,
            unreported,
            first_in_executor: Some(2),
            watched: Some(4),
            lacks_step: false,
            began,
        }
    }

    fn verdict(fault: Fault, pass: Pass, phase: Phase, in_flight: RangeInclusive<u32>) -> Verdict {
        failure(fault, pass).verdict(&Progress { phase, in_flight, step: None, is_grouped: false })
    }

    #[test]
    fn a_compiler_that_dies_after_a_kill_gets_its_second_run_too() {
        let after = |follows_a_kill, number| {
            let mut failure = failure(signal(number), Pass::Afresh);
            failure.discount_a_kill(follows_a_kill);
            let (phase, in_flight) = (Phase::Building, 2..=2);
            failure.verdict(&Progress { phase, in_flight, step: None, is_grouped: false })
        };
        assert_eq!(after(true, libc::SIGABRT), Verdict::Again(Pass::Afresh, [2].into()));
        assert_eq!(after(false, libc::SIGABRT), Verdict::Guilty(2));
        assert_eq!(after(true, libc::SIGKILL), Verdict::Guilty(2));
    }

    #[test]
    fn a_crash_is_narrowed_down_to_one_task_in_a_fresh_executor() {
        let crash =
            |pass, in_flight| verdict(signal(libc::SIGSEGV), pass, Phase::Running, in_flight);
        assert_eq!(crash(Pass::Together, 4..=6), Verdict::Again(Pass::OneByOne, [4, 5, 6].into()));
        assert_eq!(crash(Pass::OneByOne, 5..=5), Verdict::Again(Pass::Afresh, [5].into()));
        assert_eq!(crash(Pass::Afresh, 5..=5), Verdict::Guilty(5));
        assert_eq!(crash(Pass::Together, 2..=2), Verdict::Guilty(2));
    }

    #[test]
    fn a_death_that_may_have_another_cause_gets_a_second_run() {
        let again = Verdict::Again(Pass::Afresh, [2].into());
        assert_eq!(verdict(signal(libc::SIGKILL), Pass::Together, Phase::Running, 2..=2), again);
        assert_eq!(verdict(signal(libc::SIGSEGV), Pass::Together, Phase::Idle, 7..=9), again);
    }

    #[test]
    fn a_timeout_falls_on_the_task_that_was_timed() {
        assert_eq!(
            verdict(Fault::Timeout, Pass::Together, Phase::Running, 4..=9),
            Verdict::Guilty(4)
        );
    }

    #[test]
    fn a_page_of_nonsense_still_leads_to_a_verdict() {
        let backwards = RangeInclusive::new(900, 3);
        let fault = signal(libc::SIGSEGV);
        assert_eq!(verdict(fault, Pass::Afresh, Phase::Running, backwards), Verdict::Guilty(2));
    }
}
