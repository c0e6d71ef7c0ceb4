//! The build cache on disk, which all executors of one user share.
//!
//! An entry is a checksum and then a compiler's result. The cache only saves time: an entry that
//! is damaged or can't be written means another compile.

use std::env;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kernq_backends::compiler::includes::Reads;
use kernq_backends::compiler::{Compiled, Fingerprint};
use kernq_jobs::digest::Digest;

use super::protocol::Setup;

/// Raise it when entries change in form, or when the same build would now give another entry.
const FORMAT: u32 = 4;

/// Long enough for a sweep's tasks to share a failure, and short enough for a mended node to recover.
const FAILURES_LAST: Duration = Duration::from_secs(60);

/// How the variables end that only choose a device, so that equal devices share their programs.
const CHOOSERS: [&str; 3] = ["_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"];

pub struct Builds {
    folder: PathBuf,
    /// The device's model, its driver, and the variables that the driver reads.
    driver: String,
}

pub struct BuildFile(PathBuf);

impl Builds {
    pub fn of(setup: &Setup) -> Self {
        // A patched driver may keep its version.
        let stamp = |path: PathBuf| {
            let facts = path.metadata().ok()?;
            Some((path, facts.len(), facts.modified().ok()))
        };
        let files: Vec<_> = setup.locator.libraries().into_iter().filter_map(stamp).collect();
        let ours = [&setup.scratch, setup.builds.parent().unwrap_or(&setup.builds)];
        let mut variables: Vec<_> = env::vars_os().collect();
        variables.retain(|(name, value)| {
            !ours.iter().any(|folder| Path::new(value).starts_with(folder))
                && !CHOOSERS.iter().any(|ending| name.to_string_lossy().ends_with(ending))
        });
        variables.sort();
        let driver = format!("{} {files:?} {variables:?}", setup.locator.driver());
        Self { folder: setup.builds.clone(), driver }
    }

    /// `None` if there would be no telling when the entry is out of date.
    pub fn entry(&self, build: Digest, fingerprint: &Fingerprint) -> Option<BuildFile> {
        let release = env!("CARGO_PKG_VERSION");
        let key = format!("{FORMAT}\n{release}\n{}\n{fingerprint:?}\n{build}", self.driver);
        let path = self.folder.join(Digest::of(key.as_bytes()).hex());
        (fingerprint.reads != Reads::Unknown).then_some(BuildFile(path))
    }
}

impl BuildFile {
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
    use kernq_backends::compiler::Binary;

    fn entry_of(folder: &Path, driver: &str, compiler: &str) -> BuildFile {
        let fingerprint = Fingerprint { compiler: compiler.into(), reads: Reads::Nothing };
        let builds = Builds { folder: folder.into(), driver: driver.into() };
        builds.entry(Digest::of(b"source"), &fingerprint).unwrap()
    }

    #[test]
    fn an_entry_is_used_only_while_it_is_whole_and_by_its_own_compiler() {
        let folder = tempfile::tempdir().unwrap();
        let entry = entry_of(folder.path(), "driver 1", "compiler 1");
        let binary = Binary { code: "machine code".into(), ..Binary::default() };
        let compiled = Compiled { log: "a warning".into(), binary: Some(binary) };
        entry.write(&compiled).unwrap();
        assert_eq!(entry.read(), Some(compiled));
        assert_eq!(entry_of(folder.path(), "driver 2", "compiler 1").read(), None);
        assert_eq!(entry_of(folder.path(), "driver 1", "compiler 2").read(), None);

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
        let entry = entry_of(folder.path(), "driver", "");
        let failed = Compiled { log: "an error".into(), binary: None };
        entry.write(&failed).unwrap();
        assert_eq!(entry.read(), Some(failed));
        let file = File::options().write(true).open(&entry.0).unwrap();
        file.set_modified(SystemTime::now() - FAILURES_LAST).unwrap();
        assert_eq!(entry.read(), None);
    }
}
