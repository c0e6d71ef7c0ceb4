//! Files that hold a secret.

use std::io::{self, Write};
use std::path::Path;

/// Writes a file whole or not at all. Like every temporary file, it is its owner's alone.
pub fn save(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
