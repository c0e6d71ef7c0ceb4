//! Fills a place in the input cache from the scheduler, however long that is away.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use kernq_jobs::digest::{Digest, Hasher};
use kernq_jobs::task::JobId;
use reqwest::{Response, StatusCode};
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::Cache;
use super::inputs::{Pinned, stamp};
use crate::client::{Backoff, Client, RequestError, promptly};

/// How often the scheduler may answer with something else than the blob.
const BAD_ANSWERS: u32 = 8;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// The scheduler no longer expects the job's tasks from this node.
    #[error("{0}")]
    Disowned(String),
    #[error("the scheduler can't deliver the input {0}: {1}; submit the job again")]
    Damaged(Digest, String),
    #[error("can't store an input: {error}")]
    Disk { error: io::Error, bytes: u64 },
}

enum Setback {
    Unreachable(anyhow::Error),
    /// Final if it happens too often.
    Answered(FetchError),
    Final(FetchError),
}

pub async fn fetch(
    client: Arc<Client>,
    cache: Arc<Cache>,
    job: JobId,
    pinned: Pinned,
) -> Result<(), FetchError> {
    let mut good = pinned.fill_lock.lock().await;
    if good.is_some() && *good == stamp(&pinned.path) {
        return Ok(());
    }
    if let Some(file) = client.neighbour.as_ref().and_then(|it| it.path(pinned.digest))
        && link(&file, &pinned).is_ok()
    {
        *good = stamp(&pinned.path);
        cache.inputs.reserve(&pinned, good.map_or(0, |(bytes, _)| bytes));
        return Ok(());
    }
    let _permit = client.downloads.acquire().await;
    let cached = pinned.clone();
    *good = spawn_blocking(move || cached.verify()).await.ok().flatten();
    let (mut backoff, mut bad_answers, mut part) = (Backoff::default(), 0, None);
    let mut furthest = 0;
    while good.is_none() {
        match download(&client, &cache, job, &pinned, &mut part).await {
            Ok(()) => {
                *good = stamp(&pinned.path);
                continue;
            }
            Err(Setback::Unreachable(error)) => {
                tracing::debug!("an input of job {job} must wait: {error:#}");
            }
            Err(Setback::Answered(_)) if bad_answers < BAD_ANSWERS => bad_answers += 1,
            Err(Setback::Answered(error) | Setback::Final(error)) => return Err(error),
        }
        if arrived(&part) > furthest {
            (furthest, backoff, bad_answers) = (arrived(&part), Backoff::default(), 0);
        }
        backoff.pause().await;
    }
    Ok(())
}

fn link(file: &Path, pinned: &Pinned) -> io::Result<()> {
    pinned.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::hard_link(file, &pinned.path)
}

/// What has arrived of a blob.
struct Part {
    file: NamedTempFile,
    hasher: Hasher,
    bytes: u64,
}

/// Goes on from `part`, and leaves there what a cut has spared.
async fn download(
    client: &Client,
    cache: &Cache,
    job: JobId,
    pinned: &Pinned,
    part: &mut Option<Part>,
) -> Result<(), Setback> {
    let damaged = |why: String| Setback::Answered(FetchError::Damaged(pinned.digest, why));
    let asked = client.get_blob(pinned.digest, job, arrived(part)).await;
    let response = asked.map_err(|error| match error {
        RequestError::Unreachable(error) => Setback::Unreachable(error),
        RequestError::Refused { status: StatusCode::NOT_FOUND, detail } => damaged(detail),
        RequestError::Failed(detail) => damaged(detail),
        RequestError::Refused { detail, .. } => Setback::Answered(FetchError::Disowned(detail)),
    })?;
    let start = part.take().filter(|_| response.status() == StatusCode::PARTIAL_CONTENT);
    let rest = response.content_length().unwrap_or_default();
    let bytes = rest.saturating_add(arrived(&start));
    let unwritable = |error| Setback::Final(FetchError::Disk { error, bytes });
    cache.make_room(rest).map_err(unwritable)?;
    cache.inputs.reserve(pinned, bytes);

    let start = start.map_or_else(|| Part::new(cache), Ok).map_err(unwritable)?;
    let (chunks, arriving) = mpsc::channel(8);
    let writer = spawn_blocking(move || start.extend(arriving));
    let received = receive(response, chunks).await;
    let got = writer.await.map_err(io::Error::from).flatten().map_err(unwritable)?;
    if got.hasher.clone().finish() == pinned.digest {
        pinned.path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(unwritable)?;
        return got.file.persist(&pinned.path).map(drop).map_err(|error| unwritable(error.error));
    }
    let Err(cut) = received else {
        return Err(damaged("its contents differ from its digest".into()));
    };
    // The scheduler also breaks off a blob that it finds to be corrupt, and says so when asked again.
    *part = Some(got);
    Err(Setback::Unreachable(cut.into()))
}

fn arrived(part: &Option<Part>) -> u64 {
    part.as_ref().map_or(0, |part| part.bytes)
}

async fn receive(mut response: Response, chunks: mpsc::Sender<Bytes>) -> Result<(), RequestError> {
    while let Some(chunk) = promptly(response.chunk()).await?
        && chunks.send(chunk).await.is_ok()
    {}
    Ok(())
}

impl Part {
    fn new(cache: &Cache) -> io::Result<Self> {
        let file = NamedTempFile::new_in(&cache.folders.work)?;
        Ok(Self { file, hasher: Hasher::default(), bytes: 0 })
    }

    fn extend(mut self, mut chunks: mpsc::Receiver<Bytes>) -> io::Result<Self> {
        while let Some(chunk) = chunks.blocking_recv() {
            self.hasher.update(&chunk);
            self.file.write_all(&chunk)?;
            self.bytes += chunk.len() as u64;
        }
        Ok(self)
    }
}
