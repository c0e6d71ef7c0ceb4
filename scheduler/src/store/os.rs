//! Folders that only their owner can enter.

use std::fs::DirBuilder;
use std::io;
use std::path::Path;

/// Leaves the permissions of an existing folder as they are.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
