//! The files that a job reads on this machine, and those that it will give back.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::JobFile;

impl JobFile {
    /// None if some are missing, which submitting reports.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let mut files = self.files();
        let names = self.submission.file_names(&mut files).unwrap_or_default();
        names.iter().map(|name| files.path(name)).collect()
    }

    /// The names of a task's files, but for those that a command's globs will find.
    pub fn output_names(&self) -> BTreeSet<String> {
        let job = self.submission.outline();
        let arrays = job.buffers.iter().filter(|it| it.output).map(|it| format!("{}.npy", it.name));
        let files = job.command.iter().flat_map(|command| command.outputs.iter().cloned());
        arrays.chain(files.filter(|name| !name.contains(['*', '?', '[']))).collect()
    }
}
