//! Gathers the files that a command left. Its processes have all ended by now.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};
use walkdir::WalkDir;

use kernq_jobs::outputs::OutputPattern;
use kernq_jobs::results::{Output, Place, is_packed};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex};

use crate::cache::inputs::digest_of;
use crate::lane::upload::Spooled;

const MAX_FILES: usize = 10_000;

#[derive(Default)]
pub struct Gathered {
    pub outputs: Vec<Output>,
    pub payload: Vec<u8>,
    pub files: Vec<Spooled>,
    /// The first thing that was wrong. What could be kept is kept all the same.
    pub error: Option<TaskError>,
}

/// What one entry of `outputs` selects.
struct Selection {
    pattern: OutputPattern,
    /// The first [`MAX_FILES`] by name.
    files: BTreeMap<String, PathBuf>,
    count: usize,
}

pub fn gather(task: TaskIndex, folder: &Path, patterns: &[String], spool: &Path) -> Gathered {
    let mut gathered = Gathered::default();
    let mut selections: Vec<_> = patterns.iter().map(|pattern| Selection::new(pattern)).collect();
    if !selections.is_empty() {
        walk(folder, |name, path| selections.iter_mut().for_each(|it| it.offer(name, path)));
    }
    // The narrowest go first, so that a flood of files under one entry costs the others nothing.
    selections.sort_by_key(|selection| selection.count);
    let mut chosen = BTreeMap::new();
    for selection in selections {
        if let Some(error) = selection.add_to(&mut chosen) {
            gathered.note(error);
        }
    }
    for (name, path) in chosen {
        if let Err(error) = gathered.add(task, &name, &path, spool) {
            gathered.note(TaskError::new(ErrorKind::Exit, format!("can't keep `{name}`: {error}")));
        }
    }
    gathered
}

impl Gathered {
    fn note(&mut self, error: TaskError) {
        self.error.get_or_insert(error);
    }

    fn add(&mut self, task: TaskIndex, name: &str, path: &Path, spool: &Path) -> io::Result<()> {
        // The scheduler would refuse all of the task's outputs for this one.
        if name.split(['/', '\\']).any(|part| matches!(part, "" | "." | "..")) {
            return Err(io::Error::other("on Windows, its name would lead out of its folder"));
        }
        let bytes = fs::metadata(path)?.len();
        let place = if is_packed(bytes, self.payload.len()) {
            let offset = self.payload.len() as u64;
            self.payload.extend(fs::read(path)?);
            Place::Packed(offset)
        } else {
            let link = tempfile::Builder::new().make_in(spool, |to| fs::hard_link(path, to))?;
            let digest = digest_of(path)?;
            self.files.push(Spooled { task, digest, bytes, file: link.into_temp_path() });
            Place::Blob(digest)
        };
        self.outputs.push(Output { name: name.into(), layout: None, bytes, place });
        Ok(())
    }
}

impl Selection {
    fn new(entry: &str) -> Self {
        Self { pattern: OutputPattern::new(entry), files: BTreeMap::new(), count: 0 }
    }

    fn offer(&mut self, name: &str, path: &Path) {
        if self.pattern.selects(name) {
            self.count += 1;
            self.files.insert(name.into(), path.into());
            if self.files.len() > MAX_FILES {
                self.files.pop_last();
            }
        }
    }

    /// Adds as many of its files as there is room for, and gives what is amiss.
    fn add_to(self, chosen: &mut BTreeMap<String, PathBuf>) -> Option<TaskError> {
        let Self { pattern, files, count } = self;
        let (is_literal, pattern) = (pattern.is_literal(), pattern.text());
        let mut kept = 0;
        for (name, path) in files {
            if chosen.len() < MAX_FILES || chosen.contains_key(&name) {
                chosen.insert(name, path);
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

/// Visits the plain files in a folder, with their relative names. A link counts if it leads to one
/// of them.
fn walk(folder: &Path, mut visit: impl FnMut(&str, &Path)) {
    let is_folder = folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let Some(root) = folder.canonicalize().ok().filter(|_| is_folder) else { return };
    for entry in WalkDir::new(&root).into_iter().flatten() {
        let parts = entry.path().iter().skip(root.iter().count()).map(|it| it.to_string_lossy());
        let is_kept = |path: &PathBuf| path.starts_with(&root) && path.is_file();
        if let Some(path) = entry.path().canonicalize().ok().filter(is_kept) {
            visit(&parts.collect::<Vec<_>>().join("/"), &path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_select_files_and_whole_folders() {
        let cases = [
            ("*.txt", "a.txt", true),
            ("*.txt", "logs/a.txt", false),
            ("**/*.txt", "logs/old/a.txt", true),
            ("./logs/", "logs/old/a.txt", true),
            ("log", "logs/a.txt", false),
            ("run[1].csv", "run[1].csv", true),
        ];
        for (pattern, name, selected) in cases {
            assert_eq!(OutputPattern::new(pattern).selects(name), selected, "{pattern} on {name}");
        }
    }
}
