//! Runs the tasks of command jobs, each in a fresh folder and under a supervisor.

mod live;
mod outputs;
pub mod supervisor;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use kernq_jobs::job::Command;
use kernq_jobs::plan::Invocation;
use kernq_jobs::results::{BATCH_RECORDS, Batch, Record};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex, TaskSet, TaskState};
use kernq_os::folders::{Misnamed, create_inside};
use kernq_os::frames::{receive, send};
use kernq_os::{Process, process};

use self::live::LiveLog;
use self::supervisor::{Ending, Instructions};
use super::clock::{StartTime, timed_out};
use super::context::RunContext;
use super::disk_shortage::DiskShortage;
use crate::cache::disk;

/// How long a supervisor has to end its tree before it is killed itself.
const CLEARING_TIME: Duration = Duration::from_secs(10);

const COPY_BYTES: u64 = 4 << 20;

/// Runs the first of `tasks` that `where` admits. An error is the node's, not the task's.
pub fn run(context: &RunContext, command: &Command, tasks: &TaskSet) -> io::Result<()> {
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
        Some((task, Ok(invocation))) => return run_task(context, command, task, invocation),
        Some((task, Err(error))) => context.fail(began.record(task, Some(error), String::new())),
        None => {}
    }
    Ok(())
}

fn run_task(
    context: &RunContext,
    command: &Command,
    task: TaskIndex,
    invocation: Invocation,
) -> io::Result<()> {
    let began = StartTime::now();
    let scratch = context.services.cache.folders.scratch()?;
    let instructions = instructions(context, task, invocation, scratch.path())?;
    for input in &command.inputs {
        let cached = File::open(
            context.services.cache.inputs.folder(&context.job.owner).join(input.blob.hex()),
        )?;
        let bytes = cached.metadata()?.len();
        match copy_input(context, cached, &instructions.folder, &input.path) {
            Ok(()) => continue,
            Err(error) if disk::is_lack_of_room(&error) => {
                drop(fs::remove_file(instructions.folder.join(&input.path)));
                let shortage = DiskShortage::new(context, error, bytes);
                drop(scratch);
                shortage.wait_or_fail(context, &TaskSet::from([task]), &context.job.job.blobs());
            }
            Err(error) => {
                let misnamed = error.downcast::<Misnamed>()?;
                let error = TaskError::new(ErrorKind::Limit, format!("the input {misnamed}"));
                context.fail(began.record(task, Some(error), String::new()));
            }
        }
        return Ok(());
    }
    let (end, log) = supervise(context, task, &instructions)?;
    if !context.is_aborted() {
        let kept = outputs::gather(
            task,
            &instructions.folder,
            &command.outputs,
            &context.services.cache.folders.work,
        );
        let mut record = match end {
            End::Own(error) => began.record(task, error.or(kept.error), log),
            End::Halted => Record { state: TaskState::Cancelled, ..began.record(task, None, log) },
        };
        record.outputs = kept.outputs;
        let batch =
            Batch { records: vec![record], payload: kept.payload.into(), ..Batch::default() };
        context.deliver(batch, kept.files);
    }
    Ok(())
}

fn instructions(
    context: &RunContext,
    task: TaskIndex,
    invocation: Invocation,
    scratch: &Path,
) -> io::Result<Instructions> {
    let (folder, home) = (scratch.join("task"), scratch.join("home"));
    fs::create_dir(&folder)?;
    fs::create_dir(&home)?;
    let defaults = [
        ("KERNQ_JOB", context.job.id.to_string()),
        ("KERNQ_TASK", task.to_string()),
        ("KERNQ_DEVICE", context.lane.device.clone()),
        (kernq_os::UTF8_VARIABLE.0, kernq_os::UTF8_VARIABLE.1.into()),
        // Python holds back what it prints to a pipe, and the log is meant to be live.
        ("PYTHONUNBUFFERED", "1".into()),
    ];
    let mut environment = Vec::<(OsString, OsString)>::new();
    environment.extend(defaults.map(|(name, value)| (name.into(), value.into())));
    environment.extend(invocation.env.into_iter().map(|(name, value)| (name.into(), value.into())));
    // A job may bring libraries of its own, but not choose another device.
    for (name, value) in context.locator.environment(scratch)? {
        if name != "LD_LIBRARY_PATH" || environment.iter().all(|(given, _)| *given != name) {
            environment.push((name, value));
        }
    }
    let access = context.services.command_access.clone().map(|mut access| {
        access.read.extend(context.locator.libraries().into_iter().chain([scratch.into()]));
        access.read.extend(context.services.toolkit.folders());
        access.write.extend([folder.clone(), home.clone()]);
        access
    });
    Ok(Instructions { words: invocation.words, environment, folder, home, access })
}

/// A copy, since the command may change it. It may be a script to run.
fn copy_input(context: &RunContext, cached: File, folder: &Path, name: &str) -> io::Result<()> {
    let mut copy = create_inside(folder, name)?;
    let mut left = cached.metadata()?.len();
    // Piece by piece, since a disk that can share the pieces needs no room for them.
    while let bytes @ 1.. = left.min(COPY_BYTES) {
        context.services.cache.make_room(bytes)?;
        io::copy(&mut (&cached).take(bytes), &mut copy)?;
        left -= bytes;
    }
    kernq_os::make_executable(&folder.join(name))
}

enum End {
    /// With what went wrong, a timeout included.
    Own(Option<TaskError>),
    Halted,
}

/// Gives how the command ended, and its log.
fn supervise(
    context: &RunContext,
    task: TaskIndex,
    instructions: &Instructions,
) -> io::Result<(End, String)> {
    let (output, printing) = io::pipe()?;
    let mut output = kernq_os::Output::new(output)?;
    let mut supervisor = process::child(supervisor::SUBCOMMAND, &instructions.home);
    // Windows looks for `./program` in the folder of the process that starts it.
    supervisor.current_dir(&instructions.folder).stdout(printing.try_clone()?).stderr(printing);
    let (mut supervisor, mut channel) = Process::spawn(supervisor, CLEARING_TIME)?;
    send(&mut channel, instructions)?;

    let mut log = LiveLog::new(context, task);
    let (began, timeout) = (Instant::now(), context.job.job.timeout());
    let must_stop = || began.elapsed() > timeout || context.is_aborted() || context.is_halted();
    if !log.follow(&mut output, &mut supervisor, must_stop) {
        let end =
            if context.is_halted() { End::Halted } else { End::Own(Some(timed_out(timeout))) };
        kernq_os::hang_up(&mut channel);
        let asked = Instant::now();
        log.follow(&mut output, &mut supervisor, || asked.elapsed() > CLEARING_TIME);
        return Ok((end, log.finish()));
    }
    let error = match receive::<Ending>(&mut channel) {
        Ok(ending) => ending.err().map(|message| TaskError::new(ErrorKind::Exit, message)),
        Err(_) => {
            Some(TaskError::new(ErrorKind::Crash, "the command's supervisor process was killed"))
        }
    };
    Ok((End::Own(error), log.finish()))
}
