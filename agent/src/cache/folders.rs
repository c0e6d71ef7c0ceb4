//! The agent's data folder: its lock, its secret and the places of everything else.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use kernq_config::private;
use kernq_jobs::digest::Digest;
use kernq_os::folders::{Scratch, remove_folder};

const LOCK: &str = "agent.lock";
const INPUTS: &str = "inputs";
const UNDELIVERED: &str = "undelivered";
const WORK: &str = "work";

pub struct Folders {
    /// Inputs, in a folder for each user.
    pub blobs: PathBuf,
    /// Compiled programs, in a folder for each user. Other agents may share it.
    pub builds: PathBuf,
    /// Whatever lasts no longer than this process: scratch folders and files in transit.
    pub work: PathBuf,
    /// Results that the scheduler has yet to store.
    pub undelivered: PathBuf,
    pub secret: String,
    _lock: File,
}

impl Folders {
    pub fn open(data: &Path, cache: &Path) -> anyhow::Result<Self> {
        let unusable = || format!("can't use {} as the agent's data folder", data.display());
        ensure_not_anothers(data).with_context(unusable)?;
        let data = private_folder(data).with_context(unusable)?;
        let lock = File::create(data.join(LOCK)).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another agent is using {}; give each its own --data", data.display())
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        remove_folder(&data.join(WORK));
        Ok(Self {
            blobs: private_folder(&data.join(INPUTS)).with_context(unusable)?,
            work: private_folder(&data.join(WORK)).with_context(unusable)?,
            undelivered: private_folder(&data.join(UNDELIVERED)).with_context(unusable)?,
            secret: secret(&data).with_context(unusable)?,
            builds: private_folder(&cache.join("builds"))
                .with_context(|| format!("can't use {} as the cache", cache.display()))?,
            _lock: lock,
        })
    }

    pub fn scratch(&self) -> io::Result<Scratch> {
        Scratch::inside(&self.work)
    }
}

/// The agent deletes what is in these folders, so it takes over none that it did not make.
fn ensure_not_anothers(data: &Path) -> anyhow::Result<()> {
    let found = [WORK, INPUTS, UNDELIVERED].into_iter().find(|name| data.join(name).exists());
    if let Some(name) = found.filter(|_| !data.join(LOCK).exists()) {
        bail!("the agent would delete what is in its `{name}`; give --data a folder of its own");
    }
    Ok(())
}

/// The name of a user's folder in each cache. A user's name is any text, so it is hashed.
pub fn user_folder(user: &str) -> String {
    hex::encode(&Digest::of(user.as_bytes()).0[..16])
}

/// The path is absolute, because children run in folders of their own.
fn private_folder(path: &Path) -> io::Result<PathBuf> {
    private::create_folder(path)?;
    std::path::absolute(path)
}

fn secret(data: &Path) -> io::Result<String> {
    let path = data.join("agent.secret");
    match fs::read_to_string(&path) {
        Ok(text) if !text.trim().is_empty() => return Ok(text.trim().into()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    let secret = hex::encode(random);
    private::write_file(&path, secret.as_bytes())?;
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn one_agent_at_a_time_uses_a_folder_and_finds_its_secret_again() {
        let data = TempDir::new().unwrap();
        let open = || Folders::open(data.path(), data.path());
        let first = open().unwrap();
        let refusal = open().err().unwrap().to_string();
        assert!(refusal.contains("another agent is using"), "{refusal}");

        let (secret, leftover) = (first.secret.clone(), first.work.join("leftover"));
        fs::write(&leftover, "").unwrap();
        drop(first);
        assert_eq!(open().unwrap().secret, secret);
        assert!(!leftover.exists());
    }

    #[test]
    fn somebody_elses_files_are_not_taken_for_leftovers() {
        for name in [WORK, INPUTS] {
            let home = TempDir::new().unwrap();
            let thesis = home.path().join(name).join("thesis");
            fs::create_dir_all(&thesis).unwrap();
            for _attempt in 0..2 {
                let refusal = Folders::open(home.path(), home.path()).err().unwrap();
                assert!(format!("{refusal:#}").contains("a folder of its own"), "{refusal:#}");
            }
            assert!(thesis.exists());
        }
    }
}
