//! Folders that jobs write in, and files that jobs name.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use tempfile::TempDir;

use crate::native;

/// An empty folder for one child process, removed when it is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn inside(parent: &Path) -> io::Result<Self> {
        Ok(Self(TempDir::with_prefix_in("", parent)?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_folder(&self.0);
    }
}

/// Removes a folder that a job wrote in, even if the job made parts of it read-only.
pub fn remove_folder(folder: &Path) {
    if fs::remove_dir_all(folder).is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
        && let Err(error) = native::remove_by_force(folder)
    {
        tracing::warn!("can't remove {}: {error}", folder.display());
    }
}

/// A name that is the job's fault and not the node's, though another node may take it.
#[derive(Debug, thiserror::Error)]
#[error("`{name}` can't be a file on this node: {why}; rename it")]
pub struct Misnamed {
    name: String,
    why: &'static str,
}

/// Makes a file that a job has named, and the folders on its way. The error may be [`Misnamed`].
pub fn create_inside(folder: &Path, name: &str) -> io::Result<File> {
    let misnamed = |why| io::Error::other(Misnamed { name: name.into(), why });
    for part in Path::new(name).components() {
        match part {
            Component::Normal(part) if native::is_reserved(&part.to_string_lossy()) => {
                return Err(misnamed("its system reserves the name, or a character in it"));
            }
            Component::Normal(_) | Component::CurDir => {}
            _ => return Err(misnamed("it leaves its folder")),
        }
    }
    let path = folder.join(name);
    let parents = fs::create_dir_all(path.parent().unwrap_or(folder));
    parents.and_then(|()| File::create_new(&path)).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidFilename => misnamed("its name is too long"),
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
            misnamed("another of the job's files has that name, perhaps in another case")
        }
        _ => error,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_cannot_be_a_file_is_the_jobs_fault() {
        let folder = TempDir::new().unwrap();
        let create = |name: &str| create_inside(folder.path(), name);
        create("data/a.txt").unwrap();
        for name in ["data/a.txt", "data/a.txt/b", "../b", "/b", &"b".repeat(300)] {
            assert!(create(name).unwrap_err().downcast::<Misnamed>().is_ok(), "{name}");
        }
    }
}
