//! The folder for a job's outputs, in which nothing old passes for new and nothing of the user's
//! is lost.
//!
//! A record in the folder lists each file that kernq saves, before the file takes its name. A job
//! removes the files that still match it and are named like its own outputs. The rest may be all
//! that is left of another job, so it stays.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use kernq_jobs::outputs::OutputPattern;
use serde::{Deserialize, Serialize};

use crate::show::{self, text};

const RECORD: &str = ".kernq-outputs";
/// The tasks of the last run, for `compare`.
pub const TIMES: &str = ".kernq-times.json";
const STACK_INDEX: &str = "tasks.npy";
const PARTIAL: &str = ".kernq-partial";

pub const BUFFER_BYTES: usize = 1 << 20;

/// A line of the record.
#[derive(Serialize, Deserialize)]
struct Saved {
    /// Relative, with `/` between its parts.
    name: String,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Contents {
    bytes: u64,
    crc32: u32,
}

/// The files in the folder that a job reads.
#[derive(Default)]
pub struct Inputs(HashSet<PathBuf>);

impl Inputs {
    pub fn within(root: &Path, all: impl FnOnce() -> Vec<PathBuf>) -> Self {
        let Ok(root) = root.canonicalize() else { return Self::default() };
        Self(all().iter().flat_map(fs::canonicalize).filter(|it| it.starts_with(&root)).collect())
    }

    pub fn has(&self, path: &Path) -> bool {
        !self.0.is_empty() && path.canonicalize().is_ok_and(|path| self.0.contains(&path))
    }
}

pub struct OutFolder {
    root: PathBuf,
    /// Locked, so that two saves take turns. It is made only once there is a file to list.
    record: Option<File>,
    /// The new names of the files that were in the way.
    set_aside: Vec<PathBuf>,
}

impl OutFolder {
    /// Removes the earlier files that a job's `outputs` select, but for its `inputs`.
    pub fn clear(root: &Path, outputs: &[String], inputs: &Inputs) -> Result<Self> {
        let mut this = Self { root: root.into(), record: None, set_aside: Vec::new() };
        let outputs = Vec::from_iter(outputs.iter().map(|entry| OutputPattern::new(entry)));
        if root.join(RECORD).exists() {
            let failed = || format!("can't remove the earlier outputs in {}", root.display());
            this.remove_recorded(&outputs, inputs).with_context(failed)?;
        }
        Ok(this)
    }

    /// Whether the folder needs the name for itself.
    pub fn is_reserved(name: &str) -> bool {
        [RECORD, PARTIAL, TIMES].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name.split('/').collect::<PathBuf>())
    }

    /// Saves what `fill` writes. If that fails, no short file is left under the name.
    pub fn save(
        &mut self,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = self.path(name);
        let failed = || format!("can't save {}", path.display());
        self.record().with_context(failed)?;
        let mut partial = tempfile::TempPath::try_from_path(self.root.join(PARTIAL))?;
        let file = Summing::new(File::create(&partial).with_context(failed)?);
        let mut file = BufWriter::with_capacity(BUFFER_BYTES / 4, file);
        fill(&mut file).with_context(failed)?;
        let file = file.into_inner().map_err(io::IntoInnerError::into_error);
        let contents = file.with_context(failed)?.finish();
        let saved = Saved { name: name.into(), contents };
        self.publish(&partial, &saved).with_context(failed)?;
        partial.disable_cleanup(true);
        Ok(path)
    }

    /// Renames a file that stands where an output belongs. It may be the user's, so it must stay.
    pub fn vacate(&mut self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata().is_ok_and(|it| !it.is_dir()) {
            let (mut free, mut count) = (path.with_added_extension("old"), 1);
            while free.symlink_metadata().is_ok() {
                count += 1;
                free = path.with_added_extension(format!("old{count}"));
            }
            fs::rename(path, &free)?;
            self.set_aside.push(free);
        }
        Ok(())
    }

    fn publish(&mut self, partial: &Path, saved: &Saved) -> io::Result<()> {
        let path = self.path(&saved.name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        if !holds(&path, saved.contents) {
            self.vacate(&path)?;
        }
        list(self.record()?, saved)?;
        // Unlike `persist`, this takes a path of any length on Windows.
        fs::rename(partial, path)
    }

    fn record(&mut self) -> io::Result<&File> {
        let record = match self.record.take() {
            Some(record) => record,
            None => {
                fs::create_dir_all(&self.root)?;
                let mut options = File::options();
                options.read(true).write(true).create(true).truncate(false);
                let mut record = options.open(self.root.join(RECORD))?;
                // Some network file systems have no locks, and outputs must still be saved there.
                let _ = record.lock();
                record.seek(io::SeekFrom::End(0))?;
                record
            }
        };
        Ok(self.record.insert(record))
    }

    /// Rewrites the record with what stays.
    fn remove_recorded(&mut self, outputs: &[OutputPattern], inputs: &Inputs) -> io::Result<()> {
        let (mut record, mut staying, mut changed) =
            (self.record()?.try_clone()?, Vec::new(), Vec::new());
        let recorded = self.recorded(&record)?;
        let loses_stack =
            recorded.iter().any(|it| !it.name.contains('/') && could_pass_for(outputs, &it.name));
        for saved in recorded {
            let path = self.path(&saved.name);
            let is_stale =
                could_pass_for(outputs, &saved.name) || (loses_stack && saved.name == STACK_INDEX);
            if !is_stale || inputs.has(&path) {
                staying.push(saved);
            } else if holds(&path, saved.contents) {
                fs::remove_file(&path)?;
                let mut folders = path.ancestors().skip(1).take(saved.name.matches('/').count());
                // This stops at the first that holds something else.
                let _ = folders.try_for_each(fs::remove_dir);
            } else {
                changed.push(path);
            }
        }
        record.set_len(0)?;
        record.rewind()?;
        staying.iter().try_for_each(|saved| list(&record, saved))?;
        tell("kept earlier outputs that have been changed since", &changed);
        Ok(())
    }

    /// The last entry for each file that is still there.
    fn recorded(&self, mut record: &File) -> io::Result<Vec<Saved>> {
        record.rewind()?;
        let mut latest = BTreeMap::new();
        for line in BufReader::new(record).split(b'\n') {
            // A line that a crash cut short is for a file that never got its name.
            let Ok(saved) = serde_json::from_slice::<Saved>(&line?) else { continue };
            if stays_inside(&saved.name) && self.path(&saved.name).is_file() {
                latest.insert(saved.name.clone(), saved);
            }
        }
        Ok(latest.into_values().collect())
    }
}

impl Drop for OutFolder {
    fn drop(&mut self) {
        tell("renamed files that stood where this job's outputs belong", &self.set_aside);
    }
}

/// A file may lie in a task's folder. A picture goes with its array.
fn could_pass_for(outputs: &[OutputPattern], name: &str) -> bool {
    let in_task = name.split_once('/').map_or(name, |(_, rest)| rest);
    let array = in_task.strip_suffix(".png").map(|stem| format!("{stem}.npy"));
    let mut names = [name, in_task].into_iter().chain(array.as_deref());
    names.any(|name| outputs.iter().any(|output| output.selects(name)))
}

fn tell(what: &str, paths: &[PathBuf]) {
    if let [first, rest @ ..] = paths {
        let more = (!rest.is_empty()).then(|| format!(" and {} more", rest.len()));
        let first = text::plain(&first.to_string_lossy());
        show::note(&format!("note: {what}: {first}{}", more.unwrap_or_default()));
    }
}

/// A record may have come with a folder from elsewhere, so its names are not trusted.
fn stays_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

fn list(mut record: &File, saved: &Saved) -> io::Result<()> {
    record.write_all((serde_json::to_string(saved)? + "\n").as_bytes())
}

/// Whether `path` is a plain file with these contents.
fn holds(path: &Path, contents: Contents) -> bool {
    let read = || {
        let capacity = contents.bytes.clamp(1, BUFFER_BYTES as u64) as usize;
        let mut sum = Summing::new(io::sink());
        io::copy(&mut BufReader::with_capacity(capacity, File::open(path)?), &mut sum)?;
        io::Result::Ok(sum.finish())
    };
    path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == contents.bytes)
        && read().is_ok_and(|found| found == contents)
}

struct Summing<W> {
    inner: W,
    bytes: u64,
    sum: crc32fast::Hasher,
}

impl<W> Summing<W> {
    fn new(inner: W) -> Self {
        Self { inner, bytes: 0, sum: crc32fast::Hasher::new() }
    }

    fn finish(self) -> Contents {
        Contents { bytes: self.bytes, crc32: self.sum.finalize() }
    }
}

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.bytes += written as u64;
        self.sum.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
