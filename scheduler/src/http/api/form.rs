//! Reads a multipart submission, streaming its files into blobs.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::body::Body;
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{FromRequest, Multipart, Request};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use kernq_jobs::digest::Digest;
use kernq_jobs::{Overrides, Syntax};
use kernq_store::blobs::{Batch, Blobs, Owner};

use super::access::Caller;
use super::body;
use super::refusal::{Refused, Result};
use crate::limits;
use crate::submit::Upload;

/// A file up to this size is read whole, and stored together with others.
const SMALL_FILE_BYTES: u64 = 256 << 10;

/// How many small files stay in memory for the job's resolution.
const FILES_AT_HAND: usize = 32;

/// The parser holds a part's headers whole, so this bounds what it may take without yielding any.
const UNPARSED_BYTES: u64 = 16 << 20;

pub async fn read(caller: &Caller, request: Request, overrides: Overrides) -> Result<Upload> {
    let unparsed = Arc::new(AtomicU64::new(0));
    let mut multipart = open(request, unparsed.clone()).await?;
    let mut form = Form {
        blobs: caller.cluster.store.blobs(),
        user: &caller.token.user,
        unparsed,
        batch: Batch::default(),
        has_job: false,
        upload: Upload::new(Bytes::new(), Syntax::Toml, overrides),
    };
    while let Some(part) = multipart.next_field().await.map_err(malformed)? {
        form.take(part).await?;
    }
    // Where nobody will ask for them later, a job of one task can do without blobs.
    if caller.cluster.is_serverless && form.upload.files.len() < FILES_AT_HAND {
        form.upload.unstored = form.batch;
    } else {
        form.blobs.keep_all(form.user, form.batch).await?;
    }
    if !form.has_job {
        return Err(Refused::bad_request("the form has no part named `job`"));
    }
    Ok(form.upload)
}

async fn open(request: Request, unparsed: Arc<AtomicU64>) -> Result<Multipart> {
    let (head, body) = request.into_parts();
    let pieces = body::pieces(body, "a form", limits::BLOB_BYTES)?.and_then(move |piece| {
        let is_lost = unparsed.fetch_add(piece.len() as u64, Ordering::Relaxed) > UNPARSED_BYTES;
        let lost = || Refused::bad_request("the form's parts can't be found: check its boundary");
        std::future::ready(if is_lost { Err(lost()) } else { Ok(piece) })
    });
    let request = Request::from_parts(head, Body::from_stream(pieces));
    Multipart::from_request(request, &())
        .await
        .map_err(|error| Refused::bad_request(error.body_text()))
}

fn malformed(error: MultipartError) -> Refused {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let ours = causes.find_map(|cause| cause.downcast_ref::<Refused>()).cloned();
    ours.unwrap_or_else(|| Refused::bad_request(format!("unreadable form: {}", error.body_text())))
}

struct Form<'a> {
    blobs: Blobs,
    user: &'a str,
    unparsed: Arc<AtomicU64>,
    batch: Batch,
    has_job: bool,
    upload: Upload,
}

impl Form<'_> {
    async fn take(&mut self, mut part: Field<'_>) -> Result<()> {
        let name = part.name().ok_or_else(|| Refused::bad_request("a part has no name"))?;
        match name.to_owned() {
            name if name == "job" && self.has_job || self.upload.files.contains_key(&name) => {
                Err(Refused::bad_request(format!("the form has two parts named `{name}`")))
            }
            name if name == "job" => self.take_job(part).await,
            name if name == "blobs" => {
                let text =
                    self.whole(&mut part, "the part `blobs`", limits::BLOBS_PART_BYTES).await?;
                self.upload.claimed = serde_json::from_slice(&text).map_err(|error| {
                    Refused::bad_request(format!("the part `blobs` maps names to digests: {error}"))
                })?;
                self.check_count()
            }
            name => {
                let digest = self.store(part).await?;
                self.upload.files.insert(name, digest);
                self.check_count()
            }
        }
    }

    async fn take_job(&mut self, mut part: Field<'_>) -> Result<()> {
        let file = part.file_name().map(String::from);
        self.upload.syntax = match part.content_type() {
            Some(kind) if kind.starts_with("application/json") => Syntax::Json,
            _ => Syntax::of_file(file.as_deref().unwrap_or_default()),
        };
        self.upload.overrides.file = self.upload.overrides.file.take().or(file);
        self.upload.document = self.whole(&mut part, "a job", limits::DOCUMENT_BYTES).await?;
        self.has_job = true;
        Ok(())
    }

    fn check_count(&self) -> Result<()> {
        let most = limits::FILES_PER_JOB;
        if self.upload.files.len() + self.upload.claimed.len() <= most {
            return Ok(());
        }
        Err(Refused::bad_request(format!("a job may come with {most} files at most")))
    }

    async fn store(&mut self, mut part: Field<'_>) -> Result<Digest> {
        let start = self.start(&mut part, SMALL_FILE_BYTES).await?;
        if start.len() as u64 > SMALL_FILE_BYTES {
            let unparsed = &self.unparsed;
            let rest = part.inspect(|_| unparsed.store(0, Ordering::Relaxed));
            let rest = rest.map_err(|error| io::Error::other(malformed(error)));
            let pieces = stream::iter([Ok(start)]).chain(rest);
            let owner = Owner::User(self.user.into());
            return Ok(self.blobs.put(&owner, None, limits::BLOB_BYTES, pieces).await?.digest);
        }
        let digest = self.batch.add(start.clone());
        if self.upload.at_hand.len() < FILES_AT_HAND {
            self.upload.at_hand.insert(digest, start);
        }
        if self.batch.is_full() {
            self.blobs.keep_all(self.user, std::mem::take(&mut self.batch)).await?;
        }
        Ok(digest)
    }

    async fn whole(&mut self, part: &mut Field<'_>, what: &str, limit: u64) -> Result<Bytes> {
        let bytes = self.start(part, limit).await?;
        if bytes.len() as u64 > limit { Err(Refused::too_large(what, limit)) } else { Ok(bytes) }
    }

    /// Reads a part to its end, or until it is longer than `limit`.
    async fn start(&mut self, part: &mut Field<'_>, limit: u64) -> Result<Bytes> {
        let mut bytes = BytesMut::new();
        while bytes.len() as u64 <= limit {
            self.unparsed.store(0, Ordering::Relaxed);
            let Some(piece) = part.chunk().await.map_err(malformed)? else { break };
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes.freeze())
    }
}
