//! A blob in the making: hashed as it is written, and in a file once it is no longer small.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;

use kernq_jobs::digest::{Digest, Hasher};
use tempfile::NamedTempFile;

/// How much a spool holds in memory.
pub const BUFFER_BYTES: usize = 1 << 20;

/// The disk is set to work on each stretch of this size, so that little is left for the final sync.
const STRETCH_BYTES: u64 = 8 << 20;

/// Writing blocks. Dropping a spool leaves nothing behind.
pub struct Spool {
    folder: PathBuf,
    hasher: Hasher,
    bytes: u64,
    buffer: Vec<u8>,
    file: Option<NamedTempFile>,
    /// How much the disk has been told to write, if the file is to be synced.
    written_out: Option<u64>,
}

pub(crate) enum Spooled {
    Memory(Vec<u8>),
    File(NamedTempFile),
}

impl Spool {
    pub(crate) fn new(folder: PathBuf, will_be_synced: bool) -> Self {
        let (hasher, buffer, written_out) =
            (Hasher::default(), Vec::new(), will_be_synced.then_some(0));
        Self { folder, hasher, bytes: 0, buffer, file: None, written_out }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn digest(&self) -> Digest {
        self.hasher.clone().finish()
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.file.is_none()
    }

    pub(crate) fn finish(self) -> io::Result<Spooled> {
        match self.file {
            None => Ok(Spooled::Memory(self.buffer)),
            Some(mut file) => file.write_all(&self.buffer).map(|()| Spooled::File(file)),
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() + bytes.len() <= BUFFER_BYTES {
            self.buffer.extend_from_slice(bytes);
        } else {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(NamedTempFile::new_in(&self.folder)?),
            };
            file.write_all(&self.buffer)?;
            self.buffer.clear();
            file.write_all(bytes)?;
            if let Some(start) =
                self.written_out.filter(|start| self.bytes - start >= STRETCH_BYTES)
            {
                start_writing_out(file.as_file(), start..self.bytes);
                self.written_out = Some(self.bytes);
            }
        }
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Pages that are not on disk yet stay cached. Any failure shows in the sync.
#[cfg(target_os = "linux")]
fn start_writing_out(file: &File, range: Range<u64>) {
    let bytes = std::num::NonZero::new(range.end - range.start);
    let _ = rustix::fs::fadvise(file, range.start, bytes, rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn start_writing_out(_: &File, _: Range<u64>) {}
