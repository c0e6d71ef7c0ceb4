//! Ties each entry of the journal to the results in the outbox that it stands for.

use std::path::PathBuf;

use kernq_jobs::link::Results;
use kernq_jobs::task::{JobKey, TaskSet};
use kernq_os::folders::remove_folder;

use super::{State, UploadId};

pub struct Entry {
    job: JobKey,
    tasks: TaskSet,
    folder: PathBuf,
}

impl State {
    pub fn store(&self) -> Option<String> {
        self.store.clone()
    }

    /// The folder is removed once the outbox no longer has results for these tasks.
    pub fn keep_entry(&mut self, job: JobKey, tasks: TaskSet, folder: PathBuf) {
        if !self.is_closed() {
            self.entries.push(Entry { job, tasks, folder });
            self.remove_delivered_entries();
        }
    }

    /// As [`Self::begin_upload`], for the results of an earlier process.
    pub fn restore(&mut self, store: String, results: &Results, folder: PathBuf) -> UploadId {
        self.store = Some(store);
        let id = self.outbox.begin_upload(results, 0);
        self.keep_entry(results.job, results.batch.tasks(), folder);
        id
    }

    pub(super) fn remove_delivered_entries(&mut self) {
        let is_delivered = |entry: &mut Entry| {
            self.outbox.held().all(|it| it.job != entry.job || it.tasks.is_disjoint(&entry.tasks))
        };
        for Entry { folder, .. } in self.entries.extract_if(.., is_delivered) {
            // Large files take a while, and the lock is held.
            std::thread::spawn(move || remove_folder(&folder));
        }
    }
}
