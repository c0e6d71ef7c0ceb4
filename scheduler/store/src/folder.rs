//! The data folder: what lies where in it, and its locks.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use kernq_config::private;

use super::{Error, Result};

pub const DATABASE: &str = "kernq.db";
/// What `kernq migrate` leaves of the database.
pub const MIGRATED_DATABASE: &str = "kernq.db.migrated";
/// A backup's database, until all that it refers to is there too.
pub const PARTIAL_DATABASE: &str = "kernq.db.partial";
pub const BLOBS: &str = "blobs";
pub const RESERVE: &str = "kernq.reserve";
const OWNER_LOCK: &str = "kernq.lock";
const BACKUP_LOCK: &str = "kernq.backup.lock";

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

/// Ends when it is dropped or its process dies.
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that has not yet called `exec` shares the file.
        drop(self.0.unlock());
    }
}

impl Folder {
    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn create(path: &Path) -> Result<Self> {
        let folder = Self::at(path);
        private::create_folder(path).map_err(|error| folder.unusable(&error))?;
        Ok(folder)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Where SQLite keeps the store, unless starting an empty one there would hide a mistake.
    pub fn database(&self) -> Result<PathBuf> {
        let why = if self.join(MIGRATED_DATABASE).exists() {
            "has moved to PostgreSQL; give the same --database and --blobs as to `kernq migrate`"
        } else if self.join(PARTIAL_DATABASE).exists() {
            "is a backup that was never finished; restore another"
        } else {
            return Ok(self.join(DATABASE));
        };
        Err(Error::Setup(format!("the data folder {} {why}", self.0.display())))
    }

    /// Whether a file of this name is the store's, as opposed to a token or a certificate.
    pub fn belongs_to_store(name: &str) -> bool {
        name.starts_with(DATABASE) || [RESERVE, OWNER_LOCK, BACKUP_LOCK].contains(&name)
    }

    /// Keeps every other scheduler out.
    pub fn own(&self) -> Result<Lock> {
        let file = self.lock_file(OWNER_LOCK)?;
        match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Setup(format!(
                "another scheduler is using the data folder {}; stop it, or choose another \
                 folder with --data",
                self.0.display()
            ))),
            Err(TryLockError::Error(error)) => Err(self.unusable(&error)),
        }
    }

    /// Leave to remove blobs and segments. There is none while a backup is copying them.
    pub fn permit_removal(&self) -> Result<Option<Lock>> {
        let file = self.lock_file(BACKUP_LOCK)?;
        match file.try_lock_shared() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Waits for the removals under way, and keeps further ones from starting.
    pub async fn forbid_removal(&self) -> Result<Lock> {
        let file = self.lock_file(BACKUP_LOCK)?;
        Ok(tokio::task::spawn_blocking(|| file.lock().map(|()| Lock(file))).await??)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        options.open(self.join(name)).map_err(|error| self.unusable(&error))
    }

    fn unusable(&self, error: &std::io::Error) -> Error {
        Error::Setup(format!("the data folder {} can't be used: {error}", self.0.display()))
    }
}
