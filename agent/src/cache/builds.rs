//! The folders in which executors and their drivers keep compiled programs, for each user apart.
//!
//! Executors write here, so a path below these folders may turn into a link at any moment. Only
//! their direct children are ever removed, whole.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use kernq_jobs::digest::Digest;
use tokio::sync::Notify;
use walkdir::WalkDir;

const PROGRAMS: &str = "programs";

/// Each driver's folder, and the variable that tells the driver of it.
const DRIVERS: [(&str, &str); 3] =
    [("pocl", "POCL_CACHE_DIR"), ("cuda", "CUDA_CACHE_PATH"), ("other", "XDG_CACHE_HOME")];

/// A driver may still be working in an entry this young, and would not survive its removal.
const SETTLING: Duration = Duration::from_secs(60);

const MAX_DEPTH: usize = 16;

pub struct BuildCache {
    root: PathBuf,
    limit_bytes: u64,
    grew: Notify,
}

/// One user's part of the cache.
pub struct Builds(PathBuf);

struct CachedBuild {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
}

impl Builds {
    pub fn at(folder: PathBuf) -> io::Result<Self> {
        let builds = Self(folder);
        builds.folders().try_for_each(fs::create_dir_all)?;
        Ok(builds)
    }

    pub fn programs(&self) -> PathBuf {
        self.0.join(PROGRAMS)
    }

    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.variables().map(|(_, folder)| folder).chain([self.programs()])
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        DRIVERS.into_iter().map(|(folder, variable)| (variable, self.0.join(folder)))
    }

    /// True once for each driver.
    pub fn is_first_use_of(&self, driver: &str) -> bool {
        fs::File::create_new(self.0.join(Digest::of(driver.as_bytes()).hex())).is_ok()
    }

    /// A place for the agent's own notes, which executors can't reach.
    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(super) fn clear_drivers(&self) {
        let entries = self.variables().flat_map(|(_, folder)| children(&folder));
        entries.for_each(|entry| remove(&entry));
    }
}

impl BuildCache {
    pub fn new(root: PathBuf, limit_bytes: u64) -> Self {
        Self { root, limit_bytes, grew: Notify::new() }
    }

    pub fn of(&self, owner: &str) -> io::Result<Builds> {
        Builds::at(self.root.join(owner))
    }

    pub fn on_build(&self) {
        self.grew.notify_one();
    }

    pub async fn keep_trimmed(&self) {
        loop {
            self.grew.notified().await;
            let (root, limit, began) = (self.root.clone(), self.limit_bytes, Instant::now());
            let trimming = move || trim(&root, limit, SystemTime::now());
            if !tokio::task::spawn_blocking(trimming).await.unwrap_or(true) {
                self.grew.notify_one();
            }
            // However large the cache, looking through it takes a small part of one core.
            tokio::time::sleep(Duration::from_secs(2).max(began.elapsed() * 50)).await;
        }
    }
}

/// Removes the entries used longest ago, and tells whether the rest fit.
fn trim(root: &Path, limit_bytes: u64, now: SystemTime) -> bool {
    // Folders are named, not listed: `--cache` may point at a place that holds other things too.
    let kinds = children(root).flat_map(|user| Builds(user).folders().collect::<Vec<_>>());
    let paths = kinds.flat_map(|kind| children(&kind));
    let mut entries: Vec<_> = paths.map(measure).collect();
    entries.sort_unstable_by_key(|entry| entry.used);
    let mut bytes = entries.iter().fold(0, |sum: u64, entry| sum.saturating_add(entry.bytes));
    for entry in entries {
        let is_ours = entry.path.parent().is_some_and(|kind| kind.ends_with(PROGRAMS));
        let is_young = now.duration_since(entry.used).is_ok_and(|age| age < SETTLING);
        if bytes > limit_bytes && (is_ours || !is_young) {
            remove(&entry.path);
            bytes = bytes.saturating_sub(entry.bytes);
        }
    }
    bytes <= limit_bytes
}

fn measure(path: PathBuf) -> CachedBuild {
    let walk = WalkDir::new(&path).follow_root_links(false).max_depth(MAX_DEPTH);
    let mut entry = CachedBuild { path, bytes: 0, used: SystemTime::UNIX_EPOCH };
    for facts in walk.into_iter().filter_map(|file| file.ok()?.metadata().ok()) {
        entry.bytes = entry.bytes.saturating_add(if facts.is_dir() { 0 } else { facts.len() });
        entry.used = entry.used.max(facts.modified().unwrap_or(entry.used));
    }
    entry
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Another agent that shares the cache may have been quicker, so failure means nothing.
fn remove(entry: &Path) {
    let _ = fs::remove_file(entry).or_else(|_| fs::remove_dir_all(entry));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_entries_go_first_and_a_driver_keeps_what_it_is_working_on() {
        let root = tempfile::tempdir().unwrap();
        let builds = Builds::at(root.path().join("ada")).unwrap();
        let now = SystemTime::now();
        let add = |name: &str, age_seconds| {
            let file = fs::File::create(builds.0.join(name)).unwrap();
            file.set_len(100).unwrap();
            file.set_modified(now - Duration::from_secs(age_seconds)).unwrap();
            builds.0.join(name)
        };
        let files =
            [add("cuda/a", 900), add("programs/b", 800), add("pocl/c", 9), add("programs/d", 5)];
        fs::create_dir(builds.0.join("photos")).unwrap();
        let foreign = add("photos/e", 9000);
        let left = || files.each_ref().map(|file| file.exists());

        assert!(trim(root.path(), 300, now));
        assert_eq!(left(), [false, true, true, true]);
        assert!(!trim(root.path(), 50, now));
        assert_eq!(left(), [false, false, true, false]);
        assert!(trim(root.path(), 50, now + SETTLING));
        assert!(foreign.exists());
    }
}
