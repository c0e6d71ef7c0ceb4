//! The files that the agent shares with its children, on Windows.

use std::fs::{self, File};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::null_mut;
use std::time::Duration;
use walkdir::WalkDir;

use kernq_config::windows_names::is_device;
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_OPEN_REPARSE_POINT, GetDiskFreeSpaceExW};

use super::check;

/// Makes the file for a child's standard output and error. A handle that appends can't truncate,
/// so writers share a position instead.
pub fn create_log(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

/// Opens a file that a child could have replaced with a link.
pub fn open_plain_file(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a plain file")) }
}

/// A file's ending says that.
pub fn make_executable(_: &Path) -> io::Result<()> {
    Ok(())
}

/// Whether this system would take one part of a path for something else than a file's name:
/// a device, a stream, a pattern, or the name without its last dots and spaces.
pub fn is_reserved(name: &str) -> bool {
    is_device(name)
        || name.contains(['<', '>', ':', '"', '|', '?', '*'])
        || name.ends_with(['.', ' '])
}

/// Removes a tree that resisted. Its files may be read-only, and a process that has just ended, or
/// a virus scanner, holds on to them for a moment.
pub fn remove_by_force(root: &Path) -> io::Result<()> {
    make_writable(root);
    let mut outcome = Ok(());
    for pause_ms in [10, 50, 200, 700] {
        std::thread::sleep(Duration::from_millis(pause_ms));
        outcome = fs::remove_dir_all(root);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Follows no link.
fn make_writable(root: &Path) {
    let entries = WalkDir::new(root).follow_root_links(false).into_iter().flatten();
    for entry in entries.filter(|entry| !entry.path_is_symlink()) {
        let Ok(metadata) = entry.metadata() else { continue };
        let mut permissions = metadata.permissions();
        #[expect(
            clippy::permissions_set_readonly_false,
            reason = "it opens nothing to others here"
        )]
        permissions.set_readonly(false);
        let _ = fs::set_permissions(entry.path(), permissions);
    }
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    // A network share's name must end with a separator.
    let folder: Vec<_> = folder.join("").as_os_str().encode_wide().chain([0]).collect();
    let mut free = 0;
    // SAFETY: the name ends with NUL, and the totals that aren't wanted may be null.
    check(unsafe { GetDiskFreeSpaceExW(folder.as_ptr(), &mut free, null_mut(), null_mut()) })?;
    Ok(free)
}

pub fn options_for_reading() -> cap_std::fs::OpenOptions {
    cap_std::fs::OpenOptions::new().read(true).clone()
}

/// This system can't tell without locking the writer out.
pub fn is_being_written(_: &File) -> bool {
    false
}

pub fn total_bytes(folder: &Path) -> io::Result<u64> {
    let (folder, mut total) = (windows_registry::HSTRING::from(folder), 0);
    let null = std::ptr::null_mut();
    // SAFETY: the name ends in a zero, and the call writes one number.
    check(unsafe { GetDiskFreeSpaceExW(folder.as_ptr(), null, &mut total, null) })?;
    Ok(total)
}

pub fn bytes_on_disk(file: &std::fs::Metadata) -> u64 {
    file.len()
}
