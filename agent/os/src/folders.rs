//! Folders that jobs write in, and files that jobs name.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;
use tempfile::TempDir;
use walkdir::WalkDir;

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

/// The room that the files in a folder take.
pub fn size_of_folder(folder: &Path) -> u64 {
    let files = WalkDir::new(folder).into_iter().flatten().flat_map(|entry| entry.metadata());
    files.filter(|file| file.is_file()).map(|file| native::bytes_on_disk(&file)).sum()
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

/// A folder that a job writes in. Whatever the job does meanwhile, no name leads out of it.
pub struct JobFolder {
    path: PathBuf,
    /// What the job calls it.
    alias: PathBuf,
    handle: Dir,
}

impl JobFolder {
    pub fn open(path: &Path, alias: &Path) -> io::Result<Self> {
        let handle = Dir::open_ambient_dir(path, cap_std::ambient_authority())?;
        Ok(Self { path: path.into(), alias: alias.into(), handle })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The plain files, by their relative names. A link counts if it leads to one of them.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let entries = WalkDir::new(&self.path).follow_root_links(false).into_iter().flatten();
        entries.filter(|entry| !entry.file_type().is_dir()).filter_map(|entry| {
            let parts = entry.path().strip_prefix(&self.path).ok()?.iter();
            let name = Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/");
            let is_plain =
                entry.file_type().is_file() || self.metadata(&name).is_ok_and(|it| it.is_file());
            is_plain.then_some(name)
        })
    }

    pub fn metadata(&self, name: &str) -> io::Result<cap_std::fs::Metadata> {
        self.handle.metadata(self.target(name))
    }

    pub fn read(&self, name: &str) -> io::Result<File> {
        let file = self.handle.open_with(self.target(name), &native::options_for_reading())?;
        if file.metadata()?.is_file() {
            Ok(file.into_std())
        } else {
            Err(io::Error::other("not a plain file"))
        }
    }

    /// Gives a file a second name, at no cost in room or time.
    pub fn link(&self, name: &str, to: &Path) -> io::Result<()> {
        let folder =
            Dir::open_ambient_dir(to.parent().unwrap_or(to), cap_std::ambient_authority())?;
        let file = self.handle.canonicalize(self.target(name))?;
        self.handle.hard_link(file, &folder, to.file_name().unwrap_or_default())?;
        native::open_plain_file(to).map(drop)
    }

    /// The library follows relative links alone.
    fn target(&self, name: &str) -> PathBuf {
        let link = self.handle.read_link_contents(name).ok();
        link.and_then(|it| Some(it.strip_prefix(&self.alias).ok()?.into())).unwrap_or(name.into())
    }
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
