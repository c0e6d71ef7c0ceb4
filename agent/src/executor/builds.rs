//! The build cache on disk, which all executors of one user share.
//!
//! An entry is a checksum and then a compiler's result. The cache only saves time: an entry that
//! is damaged or can't be written means another compile.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use kernq_jobs::digest::Digest;

use super::driver::Compiled;

/// Raise it when entries change in form, or when the same build would now give another entry.
const FORMAT: u32 = 2;

/// Long enough for a sweep's tasks to share a failure, and short enough for a mended node to recover.
const FAILURES_LAST: Duration = Duration::from_secs(60);

pub struct Builds {
    folder: PathBuf,
    /// The device's model and driver.
    driver: String,
}

pub struct Entry(PathBuf);

impl Builds {
    pub fn new(folder: PathBuf, driver: String) -> Self {
        Self { folder, driver }
    }

    pub fn entry(&self, build: Digest, compiler: &str) -> Entry {
        let release = env!("CARGO_PKG_VERSION");
        let key = format!("{FORMAT}\n{release}\n{}\n{compiler}\n{build}", self.driver);
        Entry(self.folder.join(Digest::of(key.as_bytes()).hex()))
    }
}

impl Entry {
    pub fn read(&self) -> Option<Compiled> {
        let mut file = File::options().read(true).write(true).open(&self.0).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (checksum, body) = bytes.split_first_chunk()?;
        if Digest::of(body).0 != *checksum {
            return None;
        }
        let compiled: Compiled = rmp_serde::from_slice(body).ok()?;
        if compiled.binary.is_none() {
            let age = file.metadata().ok()?.modified().ok()?.elapsed().ok()?;
            return (age < FAILURES_LAST).then_some(compiled);
        }
        // The agent evicts what was touched longest ago.
        let _ = file.set_modified(SystemTime::now());
        Some(compiled)
    }

    pub fn write(&self, compiled: &Compiled) -> io::Result<()> {
        let body = rmp_serde::to_vec_named(compiled).map_err(io::Error::other)?;
        let mut file = tempfile::NamedTempFile::new_in(self.0.parent().unwrap_or(&self.0))?;
        file.write_all(&Digest::of(&body).0)?;
        file.write_all(&body)?;
        file.persist(&self.0)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::executor::driver::Binary;

    #[test]
    fn an_entry_is_used_only_while_it_is_whole_and_by_its_own_compiler() {
        let folder = tempfile::tempdir().unwrap();
        let builds = |driver: &str| Builds::new(folder.path().into(), driver.into());
        let key = Digest::of(b"source");
        let entry = builds("driver 1").entry(key, "compiler 1");
        let binary = Binary { code: "machine code".into(), ..Binary::default() };
        let compiled = Compiled { log: "a warning".into(), binary: Some(binary) };
        entry.write(&compiled).unwrap();
        assert_eq!(entry.read(), Some(compiled));
        assert_eq!(builds("driver 2").entry(key, "compiler 1").read(), None);
        assert_eq!(builds("driver 1").entry(key, "compiler 2").read(), None);

        let whole = fs::read(&entry.0).unwrap();
        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 1;
            for bytes in [&damaged, &whole[..at]] {
                fs::write(&entry.0, bytes).unwrap();
                assert_eq!(entry.read(), None);
            }
        }
    }

    #[test]
    fn a_failure_is_remembered_for_a_while() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Builds::new(folder.path().into(), "driver".into()).entry(Digest::of(b""), "");
        let failed = Compiled { log: "an error".into(), binary: None };
        entry.write(&failed).unwrap();
        assert_eq!(entry.read(), Some(failed));
        let file = File::options().write(true).open(&entry.0).unwrap();
        file.set_modified(SystemTime::now() - FAILURES_LAST).unwrap();
        assert_eq!(entry.read(), None);
    }
}
