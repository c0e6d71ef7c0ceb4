//! What was found out about the files that users' latest jobs named.
//!
//! A program that submits thousands of jobs a second names the same few files in each. Looking
//! them up in the store and reading their headers each time would cost more than all the rest of a
//! submission.

use lru::LruCache;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kernq_jobs::array::{Format, Options};
use kernq_jobs::digest::Digest;
use kernq_jobs::job::Input;
use parking_lot::Mutex;

pub const FILE_BYTES: u64 = 64 << 10;

const ENTRIES: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// Far less than the time for which a lookup keeps a blob from being collected.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct RecentFiles {
    /// Of small files. By user too, since an entry stands for the store's word that this user may
    /// have the blob.
    pub contents: Recent<(String, Digest), Bytes>,
    /// Of files that need no decoding. The format is the one that the file's name implies.
    pub arrays: Recent<(Digest, Option<Format>, Options), Input>,
}

pub struct Recent<K, V>(Mutex<LruCache<K, (Instant, V)>>);

impl<K: Eq + Hash, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(ENTRIES)))
    }
}

impl<K: Eq + Hash, V: Clone> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        let mut entries = self.0.lock();
        let (found_at, value) = entries.get(key)?;
        (found_at.elapsed() < TRUSTED_FOR).then(|| value.clone())
    }

    pub fn insert(&self, key: K, value: V) {
        self.0.lock().put(key, (Instant::now(), value));
    }
}
