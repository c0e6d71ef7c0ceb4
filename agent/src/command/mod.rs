//! Runs the tasks of command jobs, each in a fresh folder and under a keeper.

pub mod keeper;
mod live;
mod outputs;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use kernq_jobs::job::Command;
use kernq_jobs::plan::Invocation;
use kernq_jobs::results::{BATCH_RECORDS, Batch, Record};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex, TaskSet, TaskState};

use self::keeper::{Charge, Ending};
use self::live::LiveLog;
use crate::cache::disk;
use crate::executor::protocol::{receive, send};
use crate::folders::{Misnamed, create_inside};
use crate::lane::{Began, Misfit, Shift, timed_out};
use crate::process::{self, Process, os};

/// How long a keeper has to end its tree before it is killed itself.
const CLEARING_TIME: Duration = Duration::from_secs(10);

const COPY_BYTES: u64 = 4 << 20;

/// Runs the first of `tasks` that `where` admits. An error is the node's, not the task's.
pub fn run(shift: &Shift, command: &Command, tasks: &TaskSet) -> io::Result<()> {
    let began = Began::now();
    let mut filtered = TaskSet::new();
    let next = tasks.iter().take(BATCH_RECORDS).find_map(|task| {
        let invocation =
            shift.job.plan().and_then(|plan| Ok(plan.task(task)?.and(plan.command(task))));
        if matches!(invocation, Ok(None)) {
            filtered.insert(task);
        }
        Some((task, invocation.transpose()?))
    });
    shift.deliver(Batch { filtered, ..Batch::default() }, Vec::new());
    match next {
        Some((task, _)) if shift.take(&TaskSet::from([task]), None).is_empty() => {}
        Some((task, Ok(invocation))) => return run_task(shift, command, task, invocation),
        Some((task, Err(error))) => shift.fail(began.record(task, Some(error), String::new())),
        None => {}
    }
    Ok(())
}

fn run_task(
    shift: &Shift,
    command: &Command,
    task: TaskIndex,
    invocation: Invocation,
) -> io::Result<()> {
    let began = Began::now();
    let scratch = shift.agent.folders.scratch()?;
    let charge = charge(shift, task, invocation, scratch.path())?;
    for input in &command.inputs {
        let cached =
            File::open(shift.agent.inputs.folder(&shift.job.owner).join(input.blob.hex()))?;
        let bytes = cached.metadata()?.len();
        match copy_input(shift, cached, &charge.folder, &input.path) {
            Ok(()) => continue,
            Err(error) if disk::is_lack_of_room(&error) => {
                drop(fs::remove_file(charge.folder.join(&input.path)));
                let misfit = Misfit::new(shift, error, bytes);
                drop(scratch);
                misfit.settle(shift, &TaskSet::from([task]), &shift.job.job.blobs());
            }
            Err(error) => {
                let misnamed = error.downcast::<Misnamed>()?;
                let error = TaskError::new(ErrorKind::Limit, format!("the input {misnamed}"));
                shift.fail(began.record(task, Some(error), String::new()));
            }
        }
        return Ok(());
    }
    let (end, log) = supervise(shift, task, &charge)?;
    if !shift.is_aborted() {
        let kept =
            outputs::gather(task, &charge.folder, &command.outputs, &shift.agent.folders.work);
        let mut record = match end {
            End::Own(error) => began.record(task, error.or(kept.error), log),
            End::Halted => Record { state: TaskState::Cancelled, ..began.record(task, None, log) },
        };
        record.outputs = kept.outputs;
        let batch =
            Batch { records: vec![record], payload: kept.payload.into(), ..Batch::default() };
        shift.deliver(batch, kept.files);
    }
    Ok(())
}

fn charge(
    shift: &Shift,
    task: TaskIndex,
    invocation: Invocation,
    scratch: &Path,
) -> io::Result<Charge> {
    let (folder, home) = (scratch.join("task"), scratch.join("home"));
    fs::create_dir(&folder)?;
    fs::create_dir(&home)?;
    let defaults = [
        ("KERNQ_JOB", shift.job.id.to_string()),
        ("KERNQ_TASK", task.to_string()),
        ("KERNQ_DEVICE", shift.lane.device.clone()),
        (os::UTF8_VARIABLE.0, os::UTF8_VARIABLE.1.into()),
        // Python holds back what it prints to a pipe, and the log is meant to be live.
        ("PYTHONUNBUFFERED", "1".into()),
    ];
    let mut environment = Vec::<(OsString, OsString)>::new();
    environment.extend(defaults.map(|(name, value)| (name.into(), value.into())));
    environment.extend(invocation.env.into_iter().map(|(name, value)| (name.into(), value.into())));
    // A job may bring libraries of its own, but not choose another device.
    for (name, value) in shift.locator.environment(scratch)? {
        if name != "LD_LIBRARY_PATH" || environment.iter().all(|(given, _)| *given != name) {
            environment.push((name, value));
        }
    }
    let access = shift.agent.command_access.clone().map(|mut access| {
        access.read.extend(shift.locator.libraries().into_iter().chain([scratch.into()]));
        access.read.extend(shift.agent.toolkit.folders());
        access.write.extend([folder.clone(), home.clone()]);
        access
    });
    Ok(Charge { words: invocation.words, environment, folder, home, access })
}

/// A copy, since the command may change it. It may be a script to run.
fn copy_input(shift: &Shift, cached: File, folder: &Path, name: &str) -> io::Result<()> {
    let mut copy = create_inside(folder, name)?;
    let mut left = cached.metadata()?.len();
    // Piece by piece, since a disk that can share the pieces needs no room for them.
    while let bytes @ 1.. = left.min(COPY_BYTES) {
        disk::make_room(shift.agent, bytes)?;
        io::copy(&mut (&cached).take(bytes), &mut copy)?;
        left -= bytes;
    }
    os::make_executable(&folder.join(name))
}

enum End {
    /// With what went wrong, a timeout included.
    Own(Option<TaskError>),
    Halted,
}

/// Gives how the command ended, and its log.
fn supervise(shift: &Shift, task: TaskIndex, charge: &Charge) -> io::Result<(End, String)> {
    let (output, printing) = io::pipe()?;
    let mut output = os::Output::new(output)?;
    let mut keeper = process::child(keeper::SUBCOMMAND, &charge.home);
    // Windows looks for `./program` in the folder of the process that starts it.
    keeper.current_dir(&charge.folder).stdout(printing.try_clone()?).stderr(printing);
    let (mut keeper, mut channel) = Process::spawn(keeper, CLEARING_TIME)?;
    send(&mut channel, charge)?;

    let mut log = LiveLog::new(shift, task);
    let (began, timeout) = (Instant::now(), shift.job.job.timeout());
    let must_stop = || began.elapsed() > timeout || shift.is_aborted() || shift.is_halted();
    if !log.follow(&mut output, &mut keeper, must_stop) {
        let end = if shift.is_halted() { End::Halted } else { End::Own(Some(timed_out(timeout))) };
        os::hang_up(&mut channel);
        let asked = Instant::now();
        log.follow(&mut output, &mut keeper, || asked.elapsed() > CLEARING_TIME);
        return Ok((end, log.finish()));
    }
    let error = match receive::<Ending>(&mut channel) {
        Ok(ending) => ending.err().map(|message| TaskError::new(ErrorKind::Exit, message)),
        Err(_) => Some(TaskError::new(ErrorKind::Crash, "the command's keeper process was killed")),
    };
    Ok((End::Own(error), log.finish()))
}
