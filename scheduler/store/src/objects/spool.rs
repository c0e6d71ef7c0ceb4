//! A blob in the making: hashed as it is written, and in a file once it is no longer small.

use std::io::{self, Write};
use std::path::PathBuf;

use kernq_jobs::digest::{Digest, Hasher};
use tempfile::NamedTempFile;

/// How much a spool holds in memory.
pub const BUFFER_BYTES: usize = 1 << 20;

/// Writing blocks. Dropping a spool leaves nothing behind.
pub struct Spool {
    folder: PathBuf,
    hasher: Hasher,
    bytes: u64,
    buffer: Vec<u8>,
    file: Option<NamedTempFile>,
}

pub(crate) enum Spooled {
    Memory(Vec<u8>),
    File(NamedTempFile),
}

impl Spool {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, hasher: Hasher::default(), bytes: 0, buffer: Vec::new(), file: None }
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
        }
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
