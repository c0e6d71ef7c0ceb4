//! Writes many small files with two syncs of their file system, in place of two for each file.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::NamedTempFile;

/// Such a sync also waits for whatever else is being written, so for fewer files it doesn't pay.
pub const WORTH_IT_FROM: usize = 64;

/// Each file appears whole and synced. `spools` is a folder on the same file system.
pub fn write(files: Vec<(PathBuf, Bytes)>, spools: &Path, durable: bool) -> io::Result<()> {
    // A sync reports the failed writes since this was opened.
    let disk = File::open(spools)?;
    let sync = || if durable { rustix::fs::syncfs(&disk) } else { Ok(()) };
    let mut written = Vec::new();
    for (path, content) in files {
        let mut file = NamedTempFile::new_in(spools)?;
        file.write_all(&content)?;
        written.push((file.into_temp_path(), path));
    }
    sync()?;
    let mut made = PathBuf::new();
    for (file, path) in written {
        if let Some(folder) = path.parent().filter(|folder| *folder != made) {
            fs::create_dir_all(folder)?;
            made = folder.into();
        }
        file.persist(path)?;
    }
    Ok(sync()?)
}
