//! The files that the agent shares with its children, on Unix.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Makes the file for a child's standard output and error.
pub fn create_log(path: &Path) -> io::Result<File> {
    File::options().append(true).create_new(true).open(path)
}

/// Opens a file that a child could have replaced with a link, a pipe or a device.
pub fn open_plain_file(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a plain file")) }
}

pub fn make_executable(file: &Path) -> io::Result<()> {
    fs::set_permissions(file, Permissions::from_mode(0o755))
}

/// With these, opening a pipe that stands in a file's place doesn't wait.
pub fn options_for_reading() -> cap_std::fs::OpenOptions {
    use cap_std::fs::OpenOptionsExt;
    cap_std::fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).clone()
}

/// Whether this system would take one part of a path for something else than a file's name.
pub fn is_reserved(_name: &str) -> bool {
    false
}

/// Removes a tree that resisted: first makes every folder in it writable, following no link.
pub fn remove_by_force(root: &Path) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
    fs::remove_dir_all(root)
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn total_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_blocks.saturating_mul(disk.f_frsize))
}

/// What a file takes of its disk, which is less than its length if it has holes.
pub fn bytes_on_disk(file: &fs::Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::blocks(file) * 512
}
