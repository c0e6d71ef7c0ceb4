//! Gathers the files that a command left. Its processes have all ended by now.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use bytesize::ByteSize;
use kernq_jobs::outputs::OutputPattern;
use kernq_jobs::results::{Output, Place, is_packed};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex};
use kernq_os::folders::JobFolder;

use crate::cache::inputs::digest_of;
use crate::cache::journal::Spooled;

const MAX_FILES: usize = 10_000;

/// The most that a task keeps without naming it.
const MAX_UNNAMED: ByteSize = ByteSize::gib(10);

/// Changes whenever a file does.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub bytes: u64,
    modified: SystemTime,
}

pub struct Gathered<'a> {
    task: TaskIndex,
    folder: &'a JobFolder,
    spool: &'a Path,
    pub payload: Vec<u8>,
    pub files: Vec<Spooled>,
    /// The first thing that was wrong. What could be kept is kept all the same.
    pub error: Option<TaskError>,
}

/// What one entry of `outputs` selects.
struct Selection {
    pattern: OutputPattern,
    /// The first [`MAX_FILES`] by name.
    files: BTreeSet<String>,
    count: usize,
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self { bytes: metadata.len(), modified: metadata.modified()? })
    }
}

/// The files that these entries select, and the first thing that is amiss.
pub fn named(folder: &JobFolder, entries: &[String]) -> (BTreeSet<String>, Option<TaskError>) {
    let mut selections: Vec<_> = entries.iter().map(|entry| Selection::new(entry)).collect();
    if !selections.is_empty() {
        folder.names().for_each(|name| selections.iter_mut().for_each(|it| it.offer(&name)));
    }
    // The narrowest go first, so that a flood of files under one entry costs the others nothing.
    selections.sort_by_key(|selection| selection.count);
    let mut chosen = BTreeSet::new();
    let errors = Vec::from_iter(selections.into_iter().filter_map(|it| it.add_to(&mut chosen)));
    (chosen, errors.into_iter().next())
}

/// The files that are `new`, the least deep first, and an error if some are past the limit.
pub fn unnamed(
    folder: &JobFolder,
    is_new: impl Fn(&str, Stamp) -> bool,
) -> (BTreeSet<String>, Option<TaskError>) {
    let names = folder.names().filter(|name| name.split('/').all(|part| part != "__pycache__"));
    let stamped = names.filter_map(|name| Some((Stamp::of(&folder.read(&name).ok()?).ok()?, name)));
    let mut new = Vec::from_iter(stamped.filter(|(stamp, name)| is_new(name, *stamp)));
    new.sort_by_key(|(stamp, name)| (name.matches('/').count(), stamp.bytes));
    let mut room = MAX_UNNAMED.as_u64();
    let fitting = new
        .iter()
        .filter(|(stamp, _)| room.checked_sub(stamp.bytes).map(|left| room = left).is_some());
    let chosen = BTreeSet::from_iter(fitting.map(|(_, name)| name.clone()).take(MAX_FILES));
    let left_out = new.iter().filter(|(_, name)| !chosen.contains(name));
    let error = left_out.max_by_key(|(stamp, _)| stamp.bytes).map(|(_, largest)| {
        let message = format!(
            "only {} of the {} files that the command made are kept, and `{largest}` is not: without \
             `outputs`, a task keeps {MAX_FILES} files and {MAX_UNNAMED}; list there what you need",
            chosen.len(),
            new.len()
        );
        TaskError::new(ErrorKind::Limit, message)
    });
    (chosen, error)
}

/// The scheduler would refuse all of a task's files for one that fails this.
pub fn check_name(name: &str) -> io::Result<()> {
    match name.split(['/', '\\']).any(|part| matches!(part, "" | "." | "..")) {
        true => Err(io::Error::other("on Windows, its name would lead out of its folder")),
        false => Ok(()),
    }
}

impl<'a> Gathered<'a> {
    pub fn new(task: TaskIndex, folder: &'a JobFolder, spool: &'a Path) -> Self {
        Self { task, folder, spool, payload: Vec::new(), files: Vec::new(), error: None }
    }

    pub fn keep(&mut self, names: BTreeSet<String>, is_checkpoint: bool) -> Vec<Output> {
        let keep = |name: String| {
            let kept = self.keep_one(&name, is_checkpoint).inspect_err(|error| {
                self.error.get_or_insert(TaskError::new(
                    ErrorKind::Exit,
                    format!("can't keep `{name}`: {error}"),
                ));
            });
            kept.ok().map(|(bytes, place)| Output { name, layout: None, bytes, place })
        };
        names.into_iter().filter_map(keep).collect()
    }

    fn keep_one(&mut self, name: &str, is_checkpoint: bool) -> io::Result<(u64, Place)> {
        check_name(name)?;
        let file = self.folder.read(name)?;
        let (bytes, offset) = (file.metadata()?.len(), self.payload.len());
        if is_packed(bytes, offset) && !is_checkpoint {
            let bytes = file.take(bytes).read_to_end(&mut self.payload)?;
            return Ok((bytes as u64, Place::Packed(offset as u64)));
        }
        let file = tempfile::Builder::new()
            .make_in(self.spool, |to| self.folder.link(name, to))?
            .into_temp_path();
        let digest = digest_of(&file)?;
        self.files.push(Spooled { task: self.task, digest, bytes, is_checkpoint, file });
        Ok((bytes, Place::Blob(digest)))
    }
}

impl Selection {
    fn new(entry: &str) -> Self {
        Self { pattern: OutputPattern::new(entry), files: BTreeSet::new(), count: 0 }
    }

    fn offer(&mut self, name: &str) {
        if self.pattern.selects(name) {
            self.count += 1;
            self.files.insert(name.into());
            if self.files.len() > MAX_FILES {
                self.files.pop_last();
            }
        }
    }

    /// Adds as many of its files as there is room for, and gives what is amiss.
    fn add_to(self, chosen: &mut BTreeSet<String>) -> Option<TaskError> {
        let Self { pattern, files, count } = self;
        let (is_literal, pattern) = (pattern.is_literal(), pattern.text());
        let mut kept = 0;
        for name in files {
            if chosen.len() < MAX_FILES || chosen.contains(&name) {
                chosen.insert(name);
                kept += 1;
            }
        }
        if kept < count {
            let message = format!(
                "a task keeps at most {MAX_FILES} files, so some of the {count} that `{pattern}` \
                 selects are left out; pack them into an archive"
            );
            return Some(TaskError::new(ErrorKind::Limit, message));
        }
        (count == 0 && is_literal).then(|| {
            let message = format!("the command left no file `{pattern}`, which `outputs` names");
            TaskError::new(ErrorKind::Exit, message)
        })
    }
}
