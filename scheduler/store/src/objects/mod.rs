//! The place where blobs and segments lie: a folder or a bucket.
//!
//! | key | holds |
//! |---|---|
//! | `sha256/ab/abcd…` | a blob |
//! | `segments/JOB/NAME` | outputs and logs that one commit stored for a job |
//! | `store/ID` | nothing; it says whose place this is |
//!
//! An object appears whole and synced, and never changes.

#[cfg(target_os = "linux")]
mod bulk;
mod s3;
pub mod spool;

pub use self::spool::Spool;
use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt as _, TryStreamExt as _, future};
use kernq_config::private;
use kernq_jobs::digest::Digest;
use kernq_jobs::task::JobId;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{
    GetResultPayload, ObjectStore, ObjectStoreExt as _, PutPayload, WriteMultipart,
};
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;
use url::Url;

use self::spool::Spooled;
use crate::{Error, Result};

const BLOBS: &str = "sha256";
const SEGMENTS: &str = "segments";
const MARKS: &str = "store";
const SPOOLS: &str = "incoming";

const READ_BYTES: usize = 1 << 20;
const BULKY_BYTES: u64 = 256 << 10;

/// S3 takes at most 10,000 parts, of 5 MiB or more.
const MIN_PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_IN_FLIGHT: usize = 2;

const COPIES_IN_FLIGHT: usize = 8;
const SMALL_BLOBS_IN_FLIGHT: usize = 32;

#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    /// `None` for a bucket.
    root: Option<PathBuf>,
    /// On the same disk as `root`, so that a finished spool only has to be renamed.
    spools: PathBuf,
    durable: bool,
    /// For messages.
    name: String,
}

fn blob_key(digest: Digest) -> Key {
    let hex = digest.hex();
    Key::from_iter([BLOBS, &hex[..2], &hex])
}

fn segment_key(job: JobId, name: &str) -> Key {
    Key::from_iter([SEGMENTS, &job.to_string(), name])
}

#[cfg(target_os = "linux")]
fn drop_cached_pages(path: &Path) -> std::io::Result<()> {
    Ok(rustix::fs::fadvise(fs::File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?)
}

#[cfg(not(target_os = "linux"))]
fn drop_cached_pages(_: &Path) {}

fn if_found<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

impl Objects {
    /// The place that `url` names, or else the folder `local`.
    pub fn open(url: Option<&str>, local: &Path, durable: bool) -> Result<Self> {
        let Some(url) = url else { return Self::folder(local, durable) };
        let unknown = || Error::Setup("--blobs takes s3://BUCKET/PREFIX or file:///FOLDER".into());
        let url = Url::parse(url).map_err(|_| unknown())?;
        match url.scheme() {
            "file" => Self::folder(&url.to_file_path().map_err(|()| unknown())?, durable),
            "s3" => {
                let store = Arc::new(s3::client(&url, AmazonS3Builder::from_env())?);
                let spools = local.join(SPOOLS);
                private::create_folder(&spools)?;
                let name = url[..url::Position::AfterPath].to_owned();
                Ok(Self { store, root: None, spools, durable, name })
            }
            _ => Err(unknown()),
        }
    }

    fn folder(root: &Path, durable: bool) -> Result<Self> {
        let (name, spools) = (root.display().to_string(), root.join(SPOOLS));
        private::create_folder(&spools)
            .map_err(|error| Error::Setup(format!("{name} can't hold blobs: {error}")))?;
        let store = Arc::new(LocalFileSystem::new_with_prefix(root)?.with_fsync(durable));
        Ok(Self { store, root: Some(root.to_owned()), spools, durable, name })
    }

    pub async fn is_marked(&self, store_id: &str) -> Result<bool> {
        Ok(if_found(self.store.head(&Key::from_iter([MARKS, store_id])).await)?.is_some())
    }

    /// Makes sure that this is the store's place. A store that has none yet takes a free one.
    pub async fn claim(&self, store_id: &str, has_a_place: bool) -> Result<()> {
        let name = &self.name;
        if self.is_marked(store_id).await? {
            return Ok(());
        }
        if has_a_place {
            return Err(Error::Setup(format!(
                "{name} does not hold this database's blobs; give the same --blobs as before. If \
                 they are lost for good, create the empty file {MARKS}/{store_id} there"
            )));
        }
        let mut marks = self.store.list(Some(&MARKS.into()));
        while let Some(mark) = if_found(marks.try_next().await)?.flatten() {
            // A scheduler that is starting beside this one may have just left the same mark.
            if mark.location.filename() != Some(store_id) {
                return Err(Error::Setup(format!(
                    "{name} holds the blobs of another database; check --database and --blobs, or \
                     use `kernq migrate` to move a store"
                )));
            }
        }
        self.store.put(&Key::from_iter([MARKS, store_id]), PutPayload::new()).await?;
        Ok(())
    }

    pub(crate) fn spools(&self) -> &Path {
        &self.spools
    }

    pub(crate) fn spool(&self) -> Spool {
        Spool::new(self.spools.clone(), self.durable && self.root.is_some())
    }

    /// Removes the uploads that a crash cut short.
    pub fn clear_spools(&self) -> Result<()> {
        for entry in fs::read_dir(&self.spools)? {
            // Its owner may be removing it too.
            drop(fs::remove_file(entry?.path()));
        }
        Ok(())
    }

    /// A blob's file, where this is a folder.
    pub(crate) fn blob_path(&self, digest: Digest) -> Option<PathBuf> {
        Some(self.root.as_ref()?.join(blob_key(digest).as_ref()))
    }

    pub(crate) async fn put_blob(&self, digest: Digest, content: Spooled) -> Result<()> {
        let key = blob_key(digest);
        match content {
            Spooled::Memory(bytes) => drop(self.store.put(&key, bytes.into()).await?),
            Spooled::File(file) if self.root.is_some() => self.move_in(file, &key).await?,
            Spooled::File(file) => self.upload(file.reopen()?, &key).await?,
        }
        Ok(())
    }

    pub(crate) async fn put_blobs(&self, blobs: BTreeMap<Digest, Bytes>) -> Result<()> {
        #[cfg(target_os = "linux")]
        if self.root.is_some() && blobs.len() >= bulk::WORTH_IT_FROM {
            let files = blobs.into_iter().filter_map(|(d, it)| Some((self.blob_path(d)?, it)));
            let (files, spools, durable) = (files.collect(), self.spools.clone(), self.durable);
            return Ok(spawn_blocking(move || bulk::write(files, &spools, durable)).await??);
        }
        let puts = futures_util::stream::iter(blobs)
            .map(|(digest, content)| self.put_blob(digest, Spooled::Memory(content.into())));
        puts.buffer_unordered(SMALL_BLOBS_IN_FLIGHT).try_collect().await
    }

    pub(crate) async fn read_blob(&self, digest: Digest) -> Result<Option<BlobStream>> {
        let Some(found) = if_found(self.store.get(&blob_key(digest)).await)? else {
            return Ok(None);
        };
        Ok(Some(match found.payload {
            GetResultPayload::File(file, _) => read_file(file),
            GetResultPayload::Stream(stream) => stream.err_into().boxed(),
        }))
    }

    pub(crate) async fn remove_blob(&self, digest: Digest) -> Result<()> {
        if_found(self.store.delete(&blob_key(digest)).await).map(drop)
    }

    pub(crate) fn list_blobs(&self) -> BoxStream<'static, Result<Digest>> {
        let digest = |name: &str| format!("sha256:{name}").parse().ok();
        let objects = self.store.list(Some(&BLOBS.into())).err_into();
        objects
            .try_filter_map(move |it| future::ok(it.location.filename().and_then(digest)))
            .boxed()
    }

    pub async fn put_segment(&self, job: JobId, name: &str, pieces: &[Bytes]) -> Result<()> {
        let (key, content) =
            (segment_key(job, name), PutPayload::from_iter(pieces.iter().cloned()));
        let bytes = content.content_length() as u64;
        self.store.put(&key, content).await?;
        self.evict(&key, bytes);
        Ok(())
    }

    pub(crate) fn evict_blob(&self, digest: Digest, bytes: u64) {
        self.evict(&blob_key(digest), bytes);
    }

    /// Takes bulky results out of the page cache, so that the next ones are written to the same memory.
    /// Fresh memory costs more than the disk does, in a virtual machine most of all.
    fn evict(&self, key: &Key, bytes: u64) {
        if let Some(root) = self.root.as_ref().filter(|_| self.durable && bytes >= BULKY_BYTES) {
            let path = root.join(key.as_ref());
            spawn_blocking(move || drop_cached_pages(&path));
        }
    }

    /// `None` if the segment is gone, or ends before the range begins.
    pub async fn read_segment(
        &self,
        job: JobId,
        name: &str,
        range: Range<u64>,
    ) -> Result<Option<Bytes>> {
        let key = segment_key(job, name);
        match if_found(self.store.get_range(&key, range.clone()).await) {
            Err(_) if self.store.head(&key).await.is_ok_and(|it| it.size < range.end) => Ok(None),
            result => result,
        }
    }

    pub async fn remove_segment(&self, job: JobId, name: &str) -> Result<()> {
        if_found(self.store.delete(&segment_key(job, name)).await).map(drop)
    }

    /// Also those that a crash kept from being committed.
    pub async fn remove_segments(&self, job: JobId) -> Result<()> {
        let prefix = Key::from_iter([SEGMENTS, &job.to_string()]);
        let Some(root) = &self.root else {
            let keys = self.store.list(Some(&prefix)).map_ok(|object| object.location).boxed();
            return Ok(self.store.delete_stream(keys).try_for_each(|_| future::ok(())).await?);
        };
        match tokio::fs::remove_dir_all(root.join(prefix.as_ref())).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Copies every blob and segment of a folder. Returns their number and their size.
    pub async fn copy_to(&self, target: &Objects) -> Result<(u64, u64)> {
        let listed = [BLOBS, SEGMENTS].map(|prefix| self.store.list(Some(&prefix.into())));
        let mut copies = futures_util::stream::select_all(listed)
            .err_into()
            .map_ok(|object| self.copy_one(object.location, target))
            .try_buffer_unordered(COPIES_IN_FLIGHT);
        let (mut objects, mut bytes) = (0, 0);
        while let Some(copied) = copies.try_next().await? {
            objects += u64::from(copied.is_some());
            bytes += copied.unwrap_or_default();
        }
        Ok((objects, bytes))
    }

    /// The segment of a commit that failed may vanish after it was listed.
    async fn copy_one(&self, key: Key, target: &Objects) -> Result<Option<u64>> {
        let Some(found) = if_found(self.store.get(&key).await)? else { return Ok(None) };
        let GetResultPayload::File(mut file, _) = found.payload else {
            return Err(Error::Internal("only a folder of blobs can be copied".into()));
        };
        if target.root.is_some() {
            let mut copy = tempfile::NamedTempFile::new_in(&target.spools)?;
            let copy =
                spawn_blocking(move || std::io::copy(&mut file, copy.as_file_mut()).map(|_| copy));
            target.move_in(copy.await??, &key).await?;
        } else {
            target.upload(file, &key).await?;
        }
        Ok(Some(found.meta.size))
    }

    async fn move_in(&self, mut file: tempfile::NamedTempFile, key: &Key) -> Result<()> {
        if self.durable {
            file = spawn_blocking(|| file.as_file().sync_all().map(|()| file)).await??;
        }
        let name = file.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(self.store.rename(&Key::from_iter([SPOOLS, &name]), key).await?)
    }

    async fn upload(&self, file: fs::File, key: &Key) -> Result<()> {
        let bytes = file.metadata()?.len();
        let mut pieces = read_file(file);
        if bytes <= MIN_PART_BYTES {
            let pieces: Vec<Bytes> = pieces.try_collect().await?;
            self.store.put(key, pieces.into_iter().collect()).await?;
            return Ok(());
        }
        let part_bytes = MIN_PART_BYTES.max(bytes.div_ceil(MAX_PARTS)) as usize;
        let upload = self.store.put_multipart(key).await?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, part_bytes);
        while let Some(piece) = pieces.next().await {
            let room = upload.wait_for_capacity(PARTS_IN_FLIGHT).await;
            match room.map_err(Error::from).and(piece) {
                Ok(piece) => upload.put(piece),
                Err(error) => {
                    // The first error says more than one from cleaning up would.
                    drop(upload.abort().await);
                    return Err(error);
                }
            }
        }
        upload.finish().await?;
        Ok(())
    }
}

fn read_file(file: fs::File) -> BlobStream {
    ReaderStream::with_capacity(tokio::fs::File::from_std(file), READ_BYTES).err_into().boxed()
}

pub type BlobStream = BoxStream<'static, Result<Bytes>>;
