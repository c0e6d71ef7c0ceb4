//! A job's files, read from the folder that it lies in.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use kernq_jobs::array::{self, Options};
use kernq_jobs::digest::Digest;
use kernq_jobs::job::Input;
use kernq_jobs::task::{JobId, TaskIndex};
use kernq_jobs::{Files, Plan};

pub struct LocalFiles<'a> {
    pub folder: &'a Path,
}

impl LocalFiles<'_> {
    /// A job that was written on Windows finds its files on other systems too.
    pub fn path(&self, name: &str) -> PathBuf {
        let exact = self.folder.join(name);
        let is_exact = !name.contains('\\') || exact.exists();
        if is_exact { exact } else { self.folder.join(name.replace('\\', "/")) }
    }

    fn open(&self, name: &str) -> Result<File, String> {
        File::open(self.path(name)).map_err(|error| self.unreadable(name, error))
    }

    fn unreadable(&self, name: &str, error: io::Error) -> String {
        format!("can't read {}: {error}", self.path(name).display())
    }
}

/// Nothing is stored here, so a name stands in for the digest of its contents.
impl Files for LocalFiles<'_> {
    fn list(&mut self, pattern: &str) -> Result<Vec<String>, String> {
        // Matches are named as the pattern spells them, so its leading folders are kept as typed.
        let wild = pattern.find(['*', '?', '[']).unwrap_or(pattern.len());
        let stem = &pattern[..pattern[..wild].rfind(['/', '\\']).map_or(0, |at| at + 1)];
        let rest = pattern[stem.len()..].replace('\\', "/");
        let base = std::path::absolute(self.path(stem).join(".")).map_err(|e| e.to_string())?;
        let whole = format!("{}/{rest}", glob::Pattern::escape(&base.to_string_lossy()));
        let mut names = Vec::new();
        for path in glob::glob(&whole).map_err(|error| error.to_string())? {
            let path = path.map_err(|error| error.to_string())?;
            if let (true, Ok(inside)) = (path.is_file(), path.strip_prefix(&base)) {
                let inside = inside.to_str().ok_or(format!("the name {path:?} is not UTF-8"))?;
                names.push(format!("{stem}{}", inside.replace(std::path::MAIN_SEPARATOR, "/")));
            }
        }
        Ok(names)
    }

    fn has(&mut self, name: &str) -> bool {
        self.path(name).is_file()
    }

    fn read(&mut self, name: &str) -> Result<Vec<u8>, String> {
        fs::read(self.path(name)).map_err(|error| self.unreadable(name, error))
    }

    fn array(&mut self, name: &str, options: &Options) -> Result<Input, String> {
        let file = BufReader::new(self.open(name)?);
        let decoded = array::open(file, name, options).map_err(|error| error.to_string())?;
        let layout = decoded.layout.clone();
        if decoded.offset.is_none() {
            decoded.write_to(&mut io::sink()).map_err(|error| error.to_string())?;
        }
        Ok(Input { blob: self.blob(name)?, offset: 0, layout })
    }

    fn blob(&mut self, name: &str) -> Result<Digest, String> {
        self.open(name).map(|_| Digest::of(name.as_bytes()))
    }

    fn outputs(&mut self, job: JobId, _: &str) -> Result<Vec<(TaskIndex, Input)>, String> {
        Err(only_on_scheduler(job))
    }

    fn plan(&mut self, job: JobId) -> Result<Plan, String> {
        Err(only_on_scheduler(job))
    }

    fn gather(&mut self, job: JobId, _: &str) -> Result<Input, String> {
        Err(only_on_scheduler(job))
    }
}

fn only_on_scheduler(job: JobId) -> String {
    format!("only a scheduler has the outputs of job {job}")
}
