//! The blobs that tasks read, cached for each user apart.
//!
//! A file is used only after its digest was checked by this process, and checked again if its
//! size or time has changed since. So nothing here needs to be synced.

use lru::LruCache;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use walkdir::WalkDir;

use kernq_jobs::digest::{Digest, Hasher};
use parking_lot::Mutex;

pub struct InputCache {
    root: PathBuf,
    limit_bytes: u64,
    index: Mutex<Index>,
}

struct Index {
    entries: LruCache<PathBuf, CachedInput>,
    bytes: u64,
}

struct CachedInput {
    bytes: u64,

    fill_lock: Arc<FillLock>,
}

/// Locked by whoever fills or checks the file. It holds what the file was like when it was good.
type FillLock = tokio::sync::Mutex<Option<Stamp>>;

pub(super) type Stamp = (u64, SystemTime);

/// A place in the cache, filled or not, which is not evicted while this exists.
#[derive(Clone)]
pub struct Pinned {
    pub digest: Digest,
    pub path: PathBuf,
    pub(super) fill_lock: Arc<FillLock>,
}

impl InputCache {
    pub fn open(root: PathBuf, limit_bytes: u64) -> io::Result<Self> {
        let files = WalkDir::new(&root).min_depth(2).max_depth(2).into_iter();
        let files = files.map(|file| Ok(file?.into_path())).collect::<io::Result<Vec<_>>>()?;
        let mut files: Vec<_> =
            files.into_iter().filter_map(|it| Some((stamp(&it)?, it))).collect();
        files.sort_by_key(|((_, changed), _)| *changed);
        let mut index = Index { entries: LruCache::unbounded(), bytes: 0 };
        for ((bytes, _), path) in files {
            index.entries.put(path, CachedInput { bytes, fill_lock: Arc::default() });
            index.bytes += bytes;
        }
        let cache = Self { root, limit_bytes, index: Mutex::new(index) };
        cache.trim();
        Ok(cache)
    }

    pub fn folder(&self, owner: &str) -> PathBuf {
        self.root.join(owner)
    }

    pub fn pin(&self, owner: &str, digest: Digest) -> Pinned {
        let path = self.folder(owner).join(digest.hex());
        let mut index = self.index.lock();
        let entry = index
            .entries
            .get_or_insert(path.clone(), || CachedInput { bytes: 0, fill_lock: Arc::default() });
        Pinned { digest, path, fill_lock: entry.fill_lock.clone() }
    }

    /// Counts `bytes` for a file that is about to be written, and makes room for them.
    pub(super) fn reserve(&self, pinned: &Pinned, bytes: u64) {
        let mut index = self.index.lock();
        if let Some(entry) = index.entries.get_mut(&pinned.path) {
            let before = std::mem::replace(&mut entry.bytes, bytes);
            index.bytes = (index.bytes - before).saturating_add(bytes);
        }
        drop(index);
        self.trim();
    }

    /// Comes back under the limit, which inputs in use may have pushed it past.
    pub fn trim(&self) {
        let mut index = self.index.lock();
        if index.bytes > self.limit_bytes {
            // Going a little further spares a search for each of the next small files.
            index.shrink_to(self.limit_bytes - self.limit_bytes / 16);
        }
    }

    /// Evicts at least so many bytes, or else none.
    pub(super) fn evict(&self, bytes: u64) -> bool {
        let mut index = self.index.lock();
        let is_possible = index.idle_bytes() >= bytes;
        if is_possible {
            let target = index.bytes.saturating_sub(bytes);
            index.shrink_to(target);
        }
        is_possible
    }

    pub(super) fn idle_bytes(&self) -> u64 {
        self.index.lock().idle_bytes()
    }

    /// The size of the inputs that are in use, less these.
    pub fn busy_bytes_besides(&self, owner: &str, digests: &[Digest]) -> u64 {
        let own: HashSet<_> = digests.iter().map(|it| self.folder(owner).join(it.hex())).collect();
        let index = self.index.lock();
        let busy = index.entries.iter().filter(|(path, it)| !it.is_idle() && !own.contains(*path));
        busy.map(|(_, entry)| entry.bytes).sum()
    }
}

impl CachedInput {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.fill_lock) == 1
    }
}

impl Index {
    fn idle_bytes(&self) -> u64 {
        self.entries.iter().filter(|(_, it)| it.is_idle()).map(|(_, entry)| entry.bytes).sum()
    }

    fn shrink_to(&mut self, bytes: u64) {
        let idle = self.entries.iter().rev().filter(|(_, entry)| entry.is_idle());
        for path in Vec::from_iter(idle.map(|(path, _)| path.clone())) {
            if self.bytes <= bytes {
                break;
            }
            self.bytes -= self.entries.pop(&path).map_or(0, |entry| entry.bytes);
            let _ = fs::remove_file(path);
        }
    }
}

impl Pinned {
    /// The quick test, for a file that was good before.
    pub fn is_ready(&self) -> bool {
        self.fill_lock.try_lock().is_ok_and(|good| good.is_some() && *good == stamp(&self.path))
    }

    /// Reads the whole file.
    pub(super) fn verify(&self) -> Option<Stamp> {
        let stamp = stamp(&self.path)?;
        if digest_of(&self.path).is_ok_and(|digest| digest == self.digest) {
            return Some(stamp);
        }
        tracing::warn!("{} is corrupt; fetching it again", self.path.display());
        let _ = fs::remove_file(&self.path);
        None
    }
}

pub fn digest_of(file: &Path) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    io::copy(&mut BufReader::with_capacity(256 << 10, File::open(file)?), &mut hasher)?;
    Ok(hasher.finish())
}

pub(super) fn stamp(file: &Path) -> Option<Stamp> {
    let metadata = fs::metadata(file).ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(cache: &InputCache, byte: u8) -> Pinned {
        let pinned = cache.pin("ada", Digest::of(&[byte; 100]));
        cache.reserve(&pinned, 100);
        fs::create_dir_all(cache.folder("ada")).unwrap();
        fs::write(&pinned.path, [byte; 100]).unwrap();
        pinned
    }

    #[test]
    fn the_least_recently_used_go_first_unless_they_are_in_use() {
        let root = tempfile::tempdir().unwrap();
        let cache = InputCache::open(root.path().into(), 350).unwrap();
        let in_use = add(&cache, 0);
        let (reused, stale) = (add(&cache, 1).path, add(&cache, 2).path);
        cache.pin("ada", Digest::of(&[1; 100]));
        let new = add(&cache, 3).path;
        assert_eq!(
            [&in_use.path, &reused, &stale, &new].map(|it| it.exists()),
            [true, true, false, true]
        );

        InputCache::open(root.path().into(), 150).unwrap();
        assert_eq!(fs::read_dir(cache.folder("ada")).unwrap().count(), 1);
    }
}
