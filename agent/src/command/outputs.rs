//! Gathers the files that a command left. Its processes have all ended by now.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use kernq_jobs::results::{BATCH_BYTES, MAX_PACKED_OUTPUT_BYTES, Output, Place};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex};

use crate::cache::inputs::digest_of;
use crate::link::upload::Spooled;

const MAX_FILES: usize = 10_000;
const MAX_ENTRIES: usize = 1_000_000;

#[derive(Default)]
pub struct Gathered {
    pub outputs: Vec<Output>,
    pub payload: Vec<u8>,
    pub files: Vec<Spooled>,
    /// The first thing that was wrong. What could be kept is kept all the same.
    pub error: Option<TaskError>,
}

pub fn gather(task: TaskIndex, folder: &Path, patterns: &[String], spool: &Path) -> Gathered {
    let mut gathered = Gathered::default();
    let mut chosen = BTreeMap::new();
    let files = if patterns.is_empty() { Ok(BTreeMap::new()) } else { list(folder) };
    let files = files.inspect_err(|error| gathered.note(error.clone())).unwrap_or_default();
    for pattern in patterns {
        let found: Vec<_> = files.iter().filter(|(name, _)| selects(pattern, name)).collect();
        if found.is_empty() && !pattern.contains(['*', '?', '[']) {
            let message = format!("the command left no file `{pattern}`, which `outputs` names");
            gathered.note(TaskError::new(ErrorKind::Exit, message));
        }
        chosen.extend(found);
    }
    if chosen.len() > MAX_FILES {
        gathered.note(too_many(MAX_FILES));
        return gathered;
    }
    for (name, path) in chosen {
        if let Err(error) = gathered.add(task, name, path, spool) {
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
        let bytes = fs::metadata(path)?.len();
        let place = if bytes <= MAX_PACKED_OUTPUT_BYTES && self.payload.len() < 8 * BATCH_BYTES {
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

/// A pattern selects a file by its own name, or by that of a folder that holds it.
fn selects(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    let glob = glob::Pattern::new(pattern).ok();
    let folders = name.match_indices('/').map(|(end, _)| &name[..end]);
    let matches = |name| name == pattern || glob.iter().any(|it| it.matches_with(name, options));
    folders.chain([name]).any(matches)
}

/// The plain files in a folder, by their relative names. A link counts if it leads to one of them.
fn list(folder: &Path) -> Result<BTreeMap<String, PathBuf>, TaskError> {
    let mut files = BTreeMap::new();
    let is_folder = folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let Some(root) = folder.canonicalize().ok().filter(|_| is_folder) else { return Ok(files) };
    let (mut folders, mut seen) = (vec![(String::new(), root.clone())], 0);
    while let Some((prefix, folder)) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            seen += 1;
            if seen > MAX_ENTRIES {
                return Err(too_many(MAX_ENTRIES));
            }
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push((name + "/", entry.path()));
            } else if let Ok(path) = entry.path().canonicalize()
                && path.starts_with(&root)
                && path.is_file()
            {
                files.insert(name, path);
            }
        }
    }
    Ok(files)
}

fn too_many(limit: usize) -> TaskError {
    let message = format!("the command left more than {limit} files; pack them into an archive");
    TaskError::new(ErrorKind::Limit, message)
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
            assert_eq!(selects(pattern, name), selected, "{pattern} on {name}");
        }
    }
}
