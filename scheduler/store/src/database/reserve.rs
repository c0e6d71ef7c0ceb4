//! Room set aside on the database's disk, so that a job can be deleted when the disk is full.

use std::fs::File;
use std::io::{self, Write as _};
use std::path::Path;

const WHOLE_BYTES: u64 = 4 << 20;

/// It is spent in slices, since another program may take whatever is freed.
const SLICE_BYTES: u64 = 256 << 10;

pub struct Reserve {
    file: File,
    bytes: u64,
}

impl Reserve {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        Ok(Self { bytes: file.metadata()?.len(), file })
    }

    pub fn is_whole(&self) -> bool {
        self.bytes >= WHOLE_BYTES
    }

    /// Gives a slice back to the disk, if there is one left.
    pub fn spend(&mut self) -> bool {
        let had = self.bytes;
        self.bytes = had.saturating_sub(SLICE_BYTES);
        had > 0 && self.file.set_len(self.bytes).is_ok()
    }

    /// Takes all that it lacks, or nothing.
    pub fn refill(&mut self) {
        if !self.is_whole() && self.grow().is_ok() {
            self.bytes = WHOLE_BYTES;
        }
    }

    fn grow(&mut self) -> io::Result<()> {
        // Zeros would take no room on a file system that compresses.
        let mut noise = vec![0; SLICE_BYTES as usize];
        fastrand::fill(&mut noise);
        io::Seek::seek(&mut self.file, io::SeekFrom::Start(self.bytes))?;
        let slices = (WHOLE_BYTES - self.bytes).div_ceil(SLICE_BYTES);
        let grown = (0..slices).try_for_each(|_| self.file.write_all(&noise));
        grown.or_else(|error| self.file.set_len(self.bytes).and(Err(error)))
    }
}
