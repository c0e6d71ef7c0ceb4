//! Prepares one attempt of a command: its folder, its variables and what it may reach.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kernq_jobs::digest::Digest;
use kernq_jobs::link::Resumption;
use kernq_jobs::plan::Invocation;
use kernq_jobs::task::TaskIndex;
use kernq_os::folders::create_inside;
use kernq_os::sandbox::{self, Grants, ISOLATED_SCRATCH};

use super::outputs::Stamp;
use super::supervisor::Instructions;
use crate::lane::context::RunContext;

const COPY_BYTES: u64 = 4 << 20;

/// What selects a person's own Python, R or Java, which a command of their own gets too.
const PERSONAL_VARIABLES: &[&str] = &[
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "R_LIBS_USER",
    "JAVA_HOME",
];

/// A file that could not be put in the task's folder.
pub struct Unplaced {
    pub error: io::Error,
    pub bytes: u64,
}

/// Gives the stamps of the inputs. A file of the checkpoint takes the place of an input of its name.
pub fn fill_folder(
    context: &RunContext,
    folder: &Path,
    invocation: &Invocation,
    from: &Resumption,
) -> Result<HashMap<String, Stamp>, Unplaced> {
    let saved = HashMap::<_, _>::from_iter(
        from.checkpoint.iter().filter_map(|it| Some((&it.name, it.blob()?))),
    );
    for (name, blob) in &saved {
        place(context, *blob, folder, name)?;
    }
    let inputs = invocation.inputs.iter().filter(|input| !saved.contains_key(&input.path));
    inputs.map(|it| Ok((it.path.clone(), place(context, it.blob, folder, &it.path)?))).collect()
}

fn place(context: &RunContext, blob: Digest, folder: &Path, name: &str) -> Result<Stamp, Unplaced> {
    let cached = context.services.cache.inputs.folder(&context.job.owner).join(blob.hex());
    copy(context, &cached, folder, name).map_err(|error| {
        drop(fs::remove_file(folder.join(name)));
        Unplaced { error, bytes: cached.metadata().map_or(0, |it| it.len()) }
    })
}

/// A copy, since the command may change it. It may be a script to run.
fn copy(context: &RunContext, cached: &Path, folder: &Path, name: &str) -> io::Result<Stamp> {
    let (cached, mut copy) = (File::open(cached)?, create_inside(folder, name)?);
    let mut left = cached.metadata()?.len();
    // Piece by piece, since a disk that can share the pieces needs no room for them.
    while let bytes @ 1.. = left.min(COPY_BYTES) {
        context.services.cache.make_room(bytes)?;
        io::copy(&mut (&cached).take(bytes), &mut copy)?;
        left -= bytes;
    }
    // A change then shows in its time, however coarse the disk's clock is.
    copy.set_modified(SystemTime::now() - Duration::from_secs(2))?;
    kernq_os::make_executable(&folder.join(name))?;
    Stamp::of(&copy)
}

pub fn instructions(
    context: &RunContext,
    task: TaskIndex,
    attempt: u32,
    invocation: &Invocation,
    scratch: &Path,
) -> io::Result<Instructions> {
    let access = &context.services.command_access;
    for name in ["task", "home", "drivers"] {
        fs::create_dir(scratch.join(name))?;
    }
    let seen = if access.isolates() { Path::new(ISOLATED_SCRATCH) } else { scratch };
    let mut environment = task_variables(context, task, attempt);
    if access.is_personal {
        environment.extend(personal_variables());
    }
    environment.extend(invocation.env.iter().map(|(name, value)| (name.into(), value.into())));
    // A job may bring libraries of its own, but not choose another device.
    for (name, value) in context.locator.environment(&scratch.join("drivers"))? {
        if name != "LD_LIBRARY_PATH" || environment.iter().all(|(given, _)| *given != name) {
            let inside = Path::new(&value).strip_prefix(scratch).map(|rest| seen.join(rest).into());
            environment.push((name, inside.unwrap_or(value)));
        }
    }
    environment.extend(masks_for_several(context));
    let mut grants = access.grants_for(&context.job.user)?;
    if let Some(grants) = &mut grants {
        grant_own_files(context, invocation, scratch, grants);
        if access.isolates() {
            grants.gpus = own_gpu_files(context, &mut environment);
        }
    }
    Ok(Instructions {
        words: invocation.words.clone(),
        environment,
        scratch: scratch.into(),
        folder: invocation.directory.as_ref().map_or(seen.join("task"), PathBuf::from),
        grants,
        is_isolated: access.isolates(),
    })
}

fn task_variables(
    context: &RunContext,
    task: TaskIndex,
    attempt: u32,
) -> Vec<(OsString, OsString)> {
    let mut variables = vec![
        ("KERNQ_JOB", context.job.id.to_string()),
        ("KERNQ_TASK", task.to_string()),
        ("KERNQ_ATTEMPT", attempt.to_string()),
        ("KERNQ_DEVICE", context.device.id.clone()),
        (
            "KERNQ_DEVICES",
            Vec::from_iter(
                context.lane.devices().take(context.job.job.request.devices as usize).cloned(),
            )
            .join(","),
        ),
        (
            "KERNQ_CPUS",
            context.allotment().threads.unwrap_or(context.services.capacity.cpus).to_string(),
        ),
        (kernq_os::UTF8_VARIABLE.0, kernq_os::UTF8_VARIABLE.1.into()),
        // Python holds back what it prints to a pipe, and the log is meant to be live.
        ("PYTHONUNBUFFERED", "1".into()),
    ];
    variables.extend(context.allotment().variables());
    if !context.services.command_access.isolates() {
        let name = std::env::var("USER").unwrap_or("kernq".into());
        variables.extend([("USER", name.clone()), ("LOGNAME", name)]);
    }
    variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn masks_for_several(context: &RunContext) -> impl Iterator<Item = (OsString, OsString)> {
    context.locator.variables().keys().filter(|_| !context.more_devices.is_empty()).filter_map(
        |name| {
            let values =
                context.devices().map(|(_, locator)| locator.variables().get(name).cloned());
            Some((
                name.into(),
                kernq_discovery::joined(name, &values.collect::<Option<Vec<_>>>()?)?.into(),
            ))
        },
    )
}

fn personal_variables() -> impl Iterator<Item = (OsString, OsString)> {
    // The command has another home and another folder, where these would be looked for.
    let user_base =
        std::env::home_dir().filter(|_| cfg!(target_os = "linux")).map(|it| it.join(".local"));
    let places = [("PYTHONUSERBASE", user_base), ("PYENV_DIR", std::env::current_dir().ok())];
    let places = places.into_iter().filter_map(|(name, path)| Some((name.into(), path?.into())));
    places.chain(
        PERSONAL_VARIABLES.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))),
    )
}

fn grant_own_files(
    context: &RunContext,
    invocation: &Invocation,
    scratch: &Path,
    grants: &mut Grants,
) {
    let access = &context.services.command_access;
    grants
        .read
        .extend(context.locator.libraries().into_iter().chain(context.services.toolkit.folders()));
    if !access.isolates() {
        grants.read.push(scratch.into());
        grants.write.extend([scratch.join("task"), scratch.join("home")]);
    }
    if access.is_personal {
        grants
            .write
            .extend(invocation.directory.iter().map(PathBuf::from).filter(|it| it.exists()));
    }
}

/// Also points the variables at the numbers that the GPUs have among those files.
fn own_gpu_files(
    context: &RunContext,
    environment: &mut Vec<(OsString, OsString)>,
) -> Option<Vec<PathBuf>> {
    let device = &context.device;
    if device.host_cpu {
        return Some(Vec::new());
    }
    let files = context.devices().map(|(it, _)| sandbox::gpu_files(it.pci.as_deref()?, &it.vendor));
    let files = files.collect::<Option<Vec<_>>>()?.concat();
    // A MIG instance has no number.
    if !environment.iter().any(|(_, value)| value.to_string_lossy().starts_with("MIG-")) {
        let masks = kernq_discovery::numbered_from_zero(&device.vendor, context.devices().count());
        environment.extend(masks.map(|(name, value)| (name.into(), value.into())));
    }
    Some(files)
}
