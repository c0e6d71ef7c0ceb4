//! Small uploaded files that users' latest jobs named.
//!
//! A program that submits thousands of jobs a second names the same few files in each. Looking
//! them up in the store each time would cost more than all the rest of a submission.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kernq_jobs::digest::Digest;
use parking_lot::Mutex;

pub const FILE_BYTES: u64 = 64 << 10;

const FILES: usize = 128;

/// Far less than the time for which a lookup keeps a blob from being collected.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// By user too, since an entry stands for the store's word that this user may have the blob.
#[derive(Default)]
pub struct RecentFiles(Mutex<HashMap<(String, Digest), (Instant, Bytes)>>);

impl RecentFiles {
    pub fn get(&self, user: &str, digest: Digest) -> Option<Bytes> {
        let files = self.0.lock();
        let (found_at, contents) = files.get(&(user.into(), digest))?;
        (found_at.elapsed() < TRUSTED_FOR).then(|| contents.clone())
    }

    pub fn insert(&self, user: &str, digest: Digest, contents: Bytes) {
        let mut files = self.0.lock();
        if files.len() >= FILES {
            files.clear();
        }
        files.insert((user.into(), digest), (Instant::now(), contents));
    }
}
