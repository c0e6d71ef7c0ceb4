//! Empties a user's driver caches, but never under an executor that is using them.
//!
//! Drivers don't check their entries, and some abort on a damaged one. Some also abort when an
//! entry vanishes. Other agents may share the caches, so who uses them is told by a lock on a file.

use std::fs::{self, File};

use super::builds::Builds;

const LOCK: &str = "drivers.lock";
const CONDEMNED: &str = "drivers.damaged";

/// The caches are not emptied while this exists.
pub struct Lease {
    _lock: File,
}

impl Builds {
    /// From now on, no executor starts on these caches until they have been emptied.
    pub fn condemn_drivers(&self) {
        // If this fails, the next crash finds the damage again.
        let _ = File::create(self.path(CONDEMNED));
    }

    /// `None` if the executor must use caches of its own, as while condemned ones are in use.
    pub fn lease_drivers(&self) -> Option<Lease> {
        let open = || File::options().read(true).append(true).create(true).open(self.path(LOCK));
        if self.path(CONDEMNED).exists() {
            let alone = open().ok()?;
            alone.try_lock().ok()?;
            self.clear_drivers();
            fs::remove_file(self.path(CONDEMNED)).ok()?;
            // A child that another thread is starting may hold a copy of the open file.
            alone.unlock().ok()?;
        }
        let lock = open().ok()?;
        lock.try_lock_shared().ok()?;
        Some(Lease { _lock: lock })
    }
}
