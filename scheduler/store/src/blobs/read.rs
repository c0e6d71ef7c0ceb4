//! Reads blobs, and checks them against their digests on the way.
//!
//! A blob that fails is no longer found, so the next client that has its content sends it again.

use std::fs::File;
use std::io::{self, BufReader, Seek as _};
use std::path::PathBuf;

use bytes::Bytes;
use futures_util::{StreamExt as _, TryStreamExt as _, future, stream};
use kernq_jobs::digest::{Digest, Hasher};
use tokio::io::AsyncWriteExt as _;
use tokio::task::spawn_blocking;

use super::Blobs;
use crate::database::commit::WhenFull;
use crate::database::sql::sql;
use crate::objects::BlobStream;
use crate::objects::spool::BUFFER_BYTES;
use crate::{Error, Result};

/// Stays one piece behind its source, so that a damaged blob never arrives whole.
struct Checked {
    blobs: Blobs,
    digest: Digest,
    source: BlobStream,
    hasher: Hasher,
    held: Option<Bytes>,
}

impl Checked {
    /// The next piece, and what gives the rest unless that was the last.
    async fn next(mut self) -> Result<(Bytes, Option<Self>)> {
        while let Some(piece) = self.source.try_next().await? {
            self.hasher.update(&piece);
            if let Some(earlier) = self.held.replace(piece) {
                return Ok((earlier, Some(self)));
            }
        }
        if self.hasher.finish() != self.digest {
            return Err(self.blobs.condemn(self.digest).await);
        }
        Ok((self.held.unwrap_or_default(), None))
    }
}

impl Blobs {
    /// Asks for no owner: [`Blobs::find`] does.
    pub async fn read(&self, digest: Digest) -> Result<BlobStream> {
        let Some(source) = self.0.objects.read_blob(digest).await? else {
            return Err(self.condemn(digest).await);
        };
        let checked =
            Checked { blobs: self.clone(), digest, source, hasher: Hasher::default(), held: None };
        // A small blob thus fails here, while the caller can still answer with an error.
        let (first, rest) = checked.next().await?;
        let rest = stream::try_unfold(rest, |rest| async {
            match rest {
                Some(checked) => checked.next().await.map(Some),
                None => Ok(None),
            }
        });
        Ok(stream::iter([Ok(first)]).chain(rest).boxed())
    }

    /// The whole blob, checked, for readers that have to seek.
    pub async fn open(&self, digest: Digest) -> Result<File> {
        let Some(path) = self.0.objects.blob_path(digest) else {
            return self.download(digest).await;
        };
        match self.open_checked(digest, path).await? {
            Some(file) => Ok(file),
            None => Err(self.condemn(digest).await),
        }
    }

    /// Takes back the damaged blobs whose files an operator has restored.
    pub(crate) async fn recheck_damaged(&self) -> Result<()> {
        for digest in self.digests(sql("SELECT digest FROM blobs WHERE damaged = 1")).await? {
            let whole = async { self.read(digest).await?.try_for_each(|_| future::ok(())).await };
            if whole.await.is_ok() {
                let mend = sql("UPDATE blobs SET damaged = 0 WHERE digest = ?").bind(digest);
                self.write(WhenFull::Refuse, [mend]).await?;
            }
        }
        Ok(())
    }

    /// A bucket keeps checksums of its own, and is taken at its word.
    pub(super) async fn seems_sound(&self, digest: Digest) -> bool {
        let Some(path) = self.0.objects.blob_path(digest) else { return true };
        matches!(self.open_checked(digest, path).await, Ok(Some(_)))
    }

    /// Spares a file that was hashed on its way in from being hashed again at once.
    pub(super) fn note_written(&self, digest: Digest) {
        let path = self.0.objects.blob_path(digest);
        if let Some(changed) = path.and_then(|path| path.metadata().ok()?.modified().ok()) {
            self.0.verified.lock().insert(digest, changed);
        }
    }

    /// `None` if the file is gone or altered.
    async fn open_checked(&self, digest: Digest, path: PathBuf) -> Result<Option<File>> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let (verified, changed) = (&self.0.verified, file.metadata()?.modified()?);
        if verified.lock().get(&digest) == Some(&changed) {
            return Ok(Some(file));
        }
        let checked = spawn_blocking(move || {
            let mut hasher = Hasher::default();
            io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, &file), &mut hasher)?;
            file.rewind().map(|()| (hasher.finish() == digest).then_some(file))
        });
        let checked = checked.await??;
        if checked.is_some() {
            verified.lock().insert(digest, changed);
        }
        Ok(checked)
    }

    async fn download(&self, digest: Digest) -> Result<File> {
        let mut pieces = self.read(digest).await?;
        let mut file = tokio::fs::File::from(tempfile::tempfile_in(self.0.objects.spools())?);
        while let Some(piece) = pieces.try_next().await? {
            file.write_all(&piece).await?;
        }
        file.flush().await?;
        let mut file = file.into_std().await;
        file.rewind()?;
        Ok(file)
    }

    async fn condemn(&self, digest: Digest) -> Error {
        if self.is_listed(digest).await == Ok(false) {
            return Error::MissingBlob(digest);
        }
        // With a file system unmounted or a bucket renamed, every blob looks lost.
        if self.0.objects.is_marked(&self.0.store_id).await != Ok(true) {
            return Error::Unavailable("the place of the blobs is empty or gone".into());
        }
        tracing::error!(%digest, "a blob is missing or does not match its digest");
        self.0.verified.lock().remove(&digest);
        let mark = sql("UPDATE blobs SET damaged = 1 WHERE digest = ?").bind(digest);
        // Unmarked, it fails its next check just the same.
        drop(self.write(WhenFull::UseReserve, [mark]).await);
        Error::Corrupt(format!("the blob {digest} is missing or altered; upload it again"))
    }
}
