//! The room that is left on the agent's disk.

use std::io;

use super::Cache;

/// With less than this free, compilers and drivers fail in ways that look like a job's fault.
const RESERVE_BYTES: u64 = 4 << 20;

/// Whether a smaller file might have been written.
pub fn is_lack_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

impl Cache {
    /// Evicts inputs until `bytes` more would fit on the disk, unless all of them would not be enough.
    pub fn make_room(&self, bytes: u64) -> io::Result<()> {
        loop {
            let free = kernq_os::free_bytes(&self.folders.work)?;
            match bytes.saturating_add(RESERVE_BYTES).saturating_sub(free) {
                0 => return Ok(()),
                missing if self.inputs.evict(missing) => {}
                _ => return Err(io::ErrorKind::StorageFull.into()),
            }
        }
    }

    /// How many bytes [`Self::make_room`] can make room for.
    pub fn room(&self) -> u64 {
        let free = kernq_os::free_bytes(&self.folders.work).unwrap_or(0);
        free.saturating_add(self.inputs.idle_bytes()).saturating_sub(RESERVE_BYTES)
    }

    /// If so, a task that has just failed may not be to blame.
    pub fn is_disk_full(&self) -> bool {
        kernq_os::free_bytes(&self.folders.work).is_ok_and(|free| free < RESERVE_BYTES)
    }

    /// Whether work can go on after the disk was full.
    pub fn has_recovered(&self) -> bool {
        self.make_room(RESERVE_BYTES).is_ok() && self.folders.scratch().is_ok()
    }
}
