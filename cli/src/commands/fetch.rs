//! Saves a job's outputs. The scheduler lays them out in a tar stream; this unpacks it.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::hash::BuildHasher;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernq::Client;
use kernq_jobs::api::{JobStatus, OutputsQuery};
use kernq_jobs::outputs::OutputPattern;
use kernq_jobs::task::{JobId, TaskState};

use super::picture::Pictures;
use crate::file_names::FileNames;
use crate::os;
use crate::out_folder::{BUFFER_BYTES, Inputs, OutFolder};
use crate::show::{self, Format, text};

/// How often a download starts again because the job gained results while it was cut.
const FRESH_STARTS: u32 = 5;

/// Commands may give their files other names in each task, and each name is looked for in all.
const NAMES_LOOKED_FOR: usize = 64;

#[derive(clap::Args)]
pub struct SaveArgs {
    /// The folder for the outputs: NAME.npy for one task, TASK/NAME.npy for several
    #[arg(long, short, value_name = "DIR", default_value = "out")]
    pub out: PathBuf,
    /// Save one NAME.npy with a row per succeeded task, and their numbers as tasks.npy
    #[arg(long)]
    stack: bool,
    /// Name each task's folder by its value on this axis
    #[arg(long, value_name = "AXIS", conflicts_with = "stack")]
    name_by: Option<String>,
    /// Also save outputs of shape [height, width] or [height, width, channels] as NAME.png
    #[arg(long, conflicts_with = "stack")]
    png: bool,
    #[arg(skip)]
    attempt: Option<u32>,
}

impl SaveArgs {
    pub fn of_attempt(self, attempt: Option<u32>) -> Self {
        Self { attempt, ..self }
    }

    /// Fails now if the outputs could not be written later. Creates nothing that lasts.
    pub fn check_folder(&self) -> Result<()> {
        let nearest = self.out.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        let probe = tempfile::tempfile_in(nearest).map(drop);
        probe.with_context(|| format!("can't save in {}; give another --out", self.out.display()))
    }
}

/// Clears the folder as a run begins, so that nothing old is left however the run ends.
pub fn make_way(job: &JobStatus, args: &SaveArgs, inputs: &Inputs) -> Result<()> {
    let mut folder = OutFolder::clear(&args.out, &job.outputs, inputs)?;
    // The user may want to run the job again, so its inputs make way only for a result.
    for path in places(job, args, &literal_names(job), &[]).filter(|path| !inputs.has(path)) {
        folder.vacate(&path).with_context(|| format!("can't rename {}", path.display()))?;
    }
    Ok(())
}

fn literal_names(job: &JobStatus) -> BTreeSet<String> {
    let patterns = job.outputs.iter().map(|entry| OutputPattern::new(entry));
    patterns.filter(OutputPattern::is_literal).map(|it| it.text().into()).collect()
}

/// The folders that `--name-by` would have given the tasks that failed.
fn folders_of_failures(client: &Client, job: &JobStatus, args: &SaveArgs) -> Result<Vec<String>> {
    let Some(axis) = &args.name_by else { return Ok(Vec::new()) };
    let failed = super::tasks::get(client, job.id, Some(TaskState::Failed), None)?.items;
    let names = failed.iter().filter_map(|task| {
        let value = task.params.get(axis)?;
        let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
        let stem = Path::new(&value).file_stem()?.to_string_lossy().into_owned();
        Some([stem, value].map(|name| [format!("{name}-{}", task.index), name]))
    });
    Ok(names.flatten().flatten().collect())
}

/// Where the job's tasks would have files of these names, among the folders that exist.
fn places(
    job: &JobStatus,
    args: &SaveArgs,
    names: &BTreeSet<String>,
    named_folders: &[String],
) -> impl Iterator<Item = PathBuf> {
    let is_tasks = |name: &str| match args.name_by {
        Some(_) => named_folders.iter().any(|folder| folder == name),
        None => name.parse().is_ok_and(|task: u64| task < job.tasks.total),
    };
    let mut folders = Vec::new();
    if args.stack || (job.tasks.total == 1 && args.name_by.is_none()) {
        folders.push(args.out.clone());
    } else {
        let entries = fs::read_dir(&args.out).into_iter().flatten().flatten();
        let of_tasks = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_tasks));
        folders.extend(of_tasks.map(|entry| entry.path()));
    }
    let pictures = names.iter().filter(|_| args.png).flat_map(|name| name.strip_suffix(".npy"));
    let names: Vec<_> = pictures.map(|stem| format!("{stem}.png")).chain(names.clone()).collect();
    folders.into_iter().flat_map(move |folder| Vec::from_iter(names.iter().map(|n| folder.join(n))))
}

/// As [`save`], but outputs that don't fit `--stack` or `--name-by` are saved by their tasks'
/// numbers, since after a run with no server nothing is left to fetch again.
pub fn save_at_any_rate(
    client: &Client,
    job: &JobStatus,
    args: &SaveArgs,
    inputs: &Inputs,
) -> Result<()> {
    let outcome = save(client, job, args, inputs);
    let refused = outcome
        .as_ref()
        .is_err_and(|error| matches!(error.downcast_ref(), Some(kernq::Error::Refused(_))));
    if refused && (args.stack || args.name_by.is_some()) {
        let plainly = SaveArgs { out: args.out.clone(), stack: false, name_by: None, ..*args };
        save(client, job, &plainly, inputs)?;
    }
    outcome
}

pub fn fetch(client: &Client, id: JobId, args: &SaveArgs, format: Format) -> Result<()> {
    let job = super::jobs::get(client, id)?;
    if !job.state.has_ended() {
        show::note(&format!("job {id} is still {}: saving what it has so far", job.state));
    }
    save(client, &job, args, &Inputs::default())?;
    if format.json {
        show::line(&serde_json::to_string_pretty(&job)?)?;
    }
    Ok(())
}

fn save(client: &Client, job: &JobStatus, args: &SaveArgs, inputs: &Inputs) -> Result<()> {
    for _ in 0..FRESH_STARTS {
        match try_to_save(client, job, args, inputs) {
            Err(error) if matches!(error.downcast_ref(), Some(kernq::Error::Changed)) => {}
            outcome => return outcome,
        }
    }
    try_to_save(client, job, args, inputs)
}

fn try_to_save(client: &Client, job: &JobStatus, args: &SaveArgs, inputs: &Inputs) -> Result<()> {
    let query =
        OutputsQuery { stack: args.stack, name_by: args.name_by.clone(), attempt: args.attempt };
    let route = format!("/v1/jobs/{}/outputs", job.id);
    let download = client.download(&route, |request| request.query(&query));
    // A stack of no task is refused, yet it is this job's result. A mere slip costs no files.
    if download.as_ref().is_err_and(|error| error.status() == Some(404)) {
        OutFolder::clear(&args.out, &job.outputs, inputs)?;
    }
    let mut download = download?;
    let mut folder = OutFolder::clear(&args.out, &job.outputs, inputs)?;
    let (mut saved, mut names) = (Tally::default(), literal_names(job));
    let has_folders = !args.stack && (job.tasks.total != 1 || args.name_by.is_some());
    let mut pictures = Pictures {
        are_named: args.name_by.is_some(),
        has_one_output: job.outputs.len() == 1,
        notes: HashSet::new(),
    };
    let tar = BufReader::with_capacity(BUFFER_BYTES, &mut download);
    let unpacked = unpack(tar, &mut folder, |folder, name| {
        saved.add(folder.path(name));
        if args.png {
            pictures.save(folder, name)?.into_iter().for_each(|picture| saved.add(picture));
        }
        let within = name.split_once('/').filter(|_| has_folders).map_or(name, |(_, rest)| rest);
        if names.len() < NAMES_LOOKED_FOR {
            names.insert(within.into());
        }
        Ok(())
    });
    download.into_failure().map_or(unpacked, |failure| Err(failure.into()))?;
    if job.tasks.succeeded < job.tasks.total {
        let named_folders = folders_of_failures(client, job, args)?;
        for path in places(job, args, &names, &named_folders).filter(|path| !saved.has(path)) {
            folder.vacate(&path).with_context(|| format!("can't rename {}", path.display()))?;
        }
    }
    show::note(&match saved.hashes.len() {
        0 => format!("job {} has no outputs to save", job.id),
        1..=4 => {
            format!("saved {}", text::list(saved.first.iter().map(|path| path.display()), ", "))
        }
        files => format!("saved {} in {}", text::count(files as u64, "file"), args.out.display()),
    });
    Ok(())
}

/// The files of one download.
#[derive(Default)]
struct Tally {
    first: Vec<PathBuf>,
    /// Not paths, since a sweep may have millions.
    hashes: HashSet<u64>,
}

impl Tally {
    fn add(&mut self, path: PathBuf) {
        self.hashes.insert(self.hashes.hasher().hash_one(&path));
        self.first.extend((self.first.len() < 4).then_some(path));
    }

    fn has(&self, path: &Path) -> bool {
        self.hashes.contains(&self.hashes.hasher().hash_one(path))
    }
}

fn unpack(
    tar: impl Read,
    folder: &mut OutFolder,
    mut saved: impl FnMut(&mut OutFolder, &str) -> Result<()>,
) -> Result<()> {
    let mut archive = tar::Archive::new(tar);
    let (mut names, mut has_warned) = (FileNames::new(os::FILE_NAMES), false);
    for entry in archive.entries()? {
        let mut entry = entry.context("the download broke off")?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let stays_inside = name.split('/').all(|part| !matches!(part, "" | "." | ".."));
        ensure!(stays_inside, "the output {name:?} would land outside the folder");
        let mut local = names.assign(&name);
        if OutFolder::is_reserved(&local) {
            local.insert(0, '_');
        }
        if local != name && !std::mem::replace(&mut has_warned, true) {
            show::note(&format!(
                "note: names that this system can't hold or tell apart are changed, such as \
                 {name} to {local}"
            ));
        }
        let bytes = entry.size();
        folder.save(&local, |file| {
            ensure!(io::copy(&mut entry, file)? == bytes, "the download broke off");
            Ok(())
        })?;
        saved(folder, &local)?;
    }
    // The stream's own end tells a whole download from one that broke between two files.
    io::copy(&mut archive.into_inner(), &mut io::sink()).context("the download broke off")?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(name: &str, bytes: usize) -> Vec<u8> {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(bytes as u64);
        header.set_cksum();
        let mut tar = tar::Builder::new(Vec::new());
        tar.append(&header, vec![7; bytes].as_slice()).unwrap();
        tar.into_inner().unwrap()
    }

    #[test]
    fn names_cannot_leave_the_folder() {
        let dir = tempfile::tempdir().unwrap();
        let outside = dir.path().join("y.npy");
        for name in ["../y.npy", "0/../../y.npy", outside.to_str().unwrap()] {
            let mut folder =
                OutFolder::clear(&dir.path().join("out"), &[], &Inputs::default()).unwrap();
            let error = unpack(&archive(name, 4)[..], &mut folder, |_, _| Ok(()));
            assert!(error.unwrap_err().to_string().contains("outside"), "{name}");
        }
        assert!(!outside.exists());
    }

    #[test]
    fn a_broken_download_leaves_no_file() {
        let dir = tempfile::tempdir().unwrap();
        let mut folder = OutFolder::clear(dir.path(), &[], &Inputs::default()).unwrap();
        unpack(&archive("y.npy", 4096)[..2000], &mut folder, |_, _| Ok(())).unwrap_err();
        let left = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(Vec::from_iter(left), [".kernq-outputs"]);
    }
}
