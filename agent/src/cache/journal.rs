//! Keeps the results of long tasks on disk until the scheduler has them, so that they outlast the agent.
//!
//! Each entry is a folder with the results and their blobs. Nothing is synced: an entry that a power
//! cut has damaged is dropped, and its task runs again.

use std::path::{Path, PathBuf};
use std::{fs, io};

use kernq_jobs::digest::Digest;
use kernq_jobs::link::{self, Results};
use kernq_jobs::task::TaskIndex;
use kernq_os::folders::remove_folder;
use tempfile::{TempDir, TempPath};

use super::folders::Folders;
use super::inputs::digest_of;

const INDEX: &str = "results";

/// An output in a file that only the agent can reach. Dropping it deletes the file.
pub struct Spooled {
    pub task: TaskIndex,
    pub digest: Digest,
    pub bytes: u64,
    pub is_checkpoint: bool,
    pub file: TempPath,
}

pub struct Journal {
    folder: PathBuf,
    spool: PathBuf,
}

/// What an earlier process left.
pub struct Entry {
    pub folder: PathBuf,
    /// The store that the results belong to.
    pub store: String,
    pub results: Results,
    pub files: Vec<Spooled>,
}

type Index = (String, Results, Vec<(TaskIndex, Digest, u64, bool)>);

impl Journal {
    pub fn new(folders: &Folders) -> Self {
        Self { folder: folders.undelivered.clone(), spool: folders.work.clone() }
    }

    /// Gives the entry's folder, which the caller removes in the end.
    pub fn add(&self, store: String, results: Results, files: &[Spooled]) -> io::Result<PathBuf> {
        let entry = TempDir::with_prefix_in("", &self.folder)?;
        for (number, file) in files.iter().enumerate() {
            fs::hard_link(&file.file, entry.path().join(number.to_string()))?;
        }
        let files = files.iter().map(|it| (it.task, it.digest, it.bytes, it.is_checkpoint));
        let index: Index = (store, results, files.collect());
        fs::write(
            entry.path().join(INDEX),
            rmp_serde::to_vec_named(&index).map_err(io::Error::other)?,
        )?;
        Ok(entry.keep())
    }

    pub fn entries(&self) -> Vec<Entry> {
        let folders = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let read = |folder: PathBuf| {
            let entry = self.read(&folder).inspect_err(|error| {
                tracing::warn!("dropping the results in {}: {error}", folder.display());
                remove_folder(&folder);
            });
            entry.ok()
        };
        folders.map(|entry| entry.path()).filter_map(read).collect()
    }

    fn read(&self, folder: &Path) -> io::Result<Entry> {
        let (store, results, listed): Index =
            link::unpack(&fs::read(folder.join(INDEX))?).map_err(io::Error::other)?;
        let mut files = Vec::new();
        for (number, (task, digest, bytes, is_checkpoint)) in listed.into_iter().enumerate() {
            let kept = folder.join(number.to_string());
            if digest_of(&kept)? != digest {
                return Err(io::Error::other("an output is damaged"));
            }
            let file =
                tempfile::Builder::new().make_in(&self.spool, |to| fs::hard_link(&kept, to))?;
            files.push(Spooled { task, digest, bytes, is_checkpoint, file: file.into_temp_path() });
        }
        Ok(Entry { folder: folder.into(), store, results, files })
    }
}
