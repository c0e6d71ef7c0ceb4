//! Watches a command until it ends, and stops it when it must.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use kernq_jobs::job::DEFAULT_GRACE;
use kernq_jobs::resources::Peaks;
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex};
use kernq_os::frames::{receive, send};
use kernq_os::{Channel, Output, Process, process};

use super::diagnosis::sandbox_hint;
use super::guard::Guard;
use super::live::LiveLog;
use super::progress::Checkpoint;
use super::supervisor::{self, Ending, Instructions};
use crate::lane::capacity::Tenancy;
use crate::lane::clock::timed_out;
use crate::lane::context::RunContext;
use crate::state::Stop;

/// How long a supervisor has to end its tree before it is killed itself.
const CLEARING_TIME: Duration = Duration::from_secs(10);

/// SIGTERM waits this long for a command that is writing its checkpoint, and may not handle it.
const WRITING_TIME: Duration = Duration::from_secs(5);

pub enum End {
    /// With what went wrong, a timeout included.
    Own(Option<TaskError>),
    Stopped(Stop),
}

pub struct Outcome {
    pub end: End,
    pub log: String,
    /// It was killed while it wrote its checkpoint.
    pub is_torn: bool,
    pub peaks: Peaks,
}

struct Watch<'a> {
    context: &'a RunContext<'a>,
    supervisor: Process,
    channel: Channel,
    output: Output,
    log: LiveLog<'a>,
    guard: Guard<'a>,
    is_isolated: bool,
}

pub fn run(
    context: &RunContext,
    tenancy: &Tenancy,
    task: TaskIndex,
    instructions: &Instructions,
    checkpoint: &Checkpoint,
) -> io::Result<Outcome> {
    let (mut watch, began) = (Watch::start(context, tenancy, task, instructions)?, Instant::now());
    let has_ended = watch.until(|| {
        began.elapsed() > context.job.timeout() || context.is_aborted() || context.stop().is_some()
    });
    let stopped = (!has_ended).then(|| {
        context
            .stop()
            .map_or_else(|| End::Own(Some(timed_out(context.job.timeout()))), End::Stopped)
    });
    let was_within_limits = watch.guard.breach.is_none();
    let is_torn = !has_ended && watch.stop(checkpoint);
    let ending = receive::<Ending>(&mut watch.channel);
    watch.guard.look_last();
    let peaks = Peaks {
        cpu_seconds: ending.as_ref().ok().and_then(|it| it.cpu_seconds),
        ..watch.guard.peaks
    };
    let log = watch.log.finish();
    let end = match (stopped.filter(|_| was_within_limits), watch.guard.breach, ending) {
        (Some(end), ..) => end,
        (None, Some(breach), _) => End::Own(Some(breach)),
        (None, None, Ok(Ending { error, .. })) => End::Own(error.map(|message| {
            let hint = instructions.grants.as_ref().and_then(|grants| sandbox_hint(&log, grants));
            TaskError::new(
                ErrorKind::Exit,
                message + &hint.map(|it| format!("; {it}")).unwrap_or_default(),
            )
        })),
        (None, None, Err(_)) => End::Own(Some(TaskError::new(
            ErrorKind::Crash,
            "the command's supervisor process was killed",
        ))),
    };
    Ok(Outcome { end, log, is_torn, peaks })
}

impl<'a> Watch<'a> {
    fn start(
        context: &'a RunContext,
        tenancy: &'a Tenancy,
        task: TaskIndex,
        instructions: &'a Instructions,
    ) -> io::Result<Self> {
        let (output, printing) = io::pipe()?;
        let mut command =
            process::child(supervisor::SUBCOMMAND, &instructions.scratch.join("home"));
        // Windows looks for `./program` in the folder of the process that starts it.
        command
            .current_dir(instructions.scratch.join("task"))
            .stdout(printing.try_clone()?)
            .stderr(printing);
        let (supervisor, mut channel) = Process::spawn(command, CLEARING_TIME)?;
        let guard = Guard::new(context, tenancy, &instructions.scratch, &supervisor);
        send(&mut channel, instructions)?;
        Ok(Self {
            context,
            supervisor,
            channel,
            output: Output::new(output)?,
            log: LiveLog::new(context, task),
            guard,
            is_isolated: instructions.is_isolated,
        })
    }

    /// Or until it passes a limit. Tells whether the command ended first.
    fn until(&mut self, condition: impl Fn() -> bool) -> bool {
        let must_stop =
            |supervisor: &Process| self.guard.look(supervisor, self.is_isolated) || condition();
        self.log.follow(&mut self.output, &mut self.supervisor, must_stop)
    }

    /// Tells whether that tore the checkpoint. A command that is past a limit gets no grace, since its
    /// neighbours would pay for that.
    fn stop(&mut self, checkpoint: &Checkpoint) -> bool {
        let context = self.context;
        let grace =
            context.job.job.command.as_ref().and_then(|it| it.grace).unwrap_or(DEFAULT_GRACE);
        let has_passed = |time| {
            let since = Instant::now();
            move || since.elapsed() > time || context.services.state.lock().is_closed()
        };
        let writing_time = has_passed(WRITING_TIME.min(grace));
        self.until(|| writing_time() || !checkpoint.is_being_written());
        // This fails only if the supervisor has gone.
        let _ = self.channel.write_all(&[0]);
        if self.until(has_passed(grace)) {
            return false;
        }
        let (is_torn, asked) = (checkpoint.is_being_written(), Instant::now());
        kernq_os::hang_up(&mut self.channel);
        self.log
            .follow(&mut self.output, &mut self.supervisor, |_| asked.elapsed() > CLEARING_TIME);
        is_torn
    }
}
