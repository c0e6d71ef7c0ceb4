//! Fills a place in the input cache from the scheduler, however long that is away.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use kernq_jobs::digest::{Digest, Hasher};
use kernq_jobs::task::JobId;
use reqwest::{Response, StatusCode};
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::disk;
use super::inputs::{Pinned, stamp};
use crate::agent::Agent;
use crate::link::{Backoff, RequestError, promptly};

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

pub async fn fetch(agent: Arc<Agent>, job: JobId, pinned: Pinned) -> Result<(), FetchError> {
    let mut good = pinned.slot.lock().await;
    if good.is_some() && *good == stamp(&pinned.path) {
        return Ok(());
    }
    let _permit = agent.server.downloads.acquire().await;
    let cached = pinned.clone();
    *good = spawn_blocking(move || cached.verify()).await.ok().flatten();
    let (mut backoff, mut bad_answers) = (Backoff::default(), 0);
    while good.is_none() {
        match download(&agent, job, &pinned).await {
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
        backoff.pause().await;
    }
    Ok(())
}

async fn download(agent: &Agent, job: JobId, pinned: &Pinned) -> Result<(), Setback> {
    let damaged = |why: String| Setback::Answered(FetchError::Damaged(pinned.digest, why));
    let response =
        agent.server.get_blob(pinned.digest, job).await.map_err(|error| match error {
            RequestError::Unreachable(error) => Setback::Unreachable(error),
            RequestError::Refused { status: StatusCode::NOT_FOUND, detail } => damaged(detail),
            RequestError::Failed(detail) => damaged(detail),
            RequestError::Refused { detail, .. } => Setback::Answered(FetchError::Disowned(detail)),
        })?;
    let bytes = response.content_length().unwrap_or_default();
    let unwritable = |error| Setback::Final(FetchError::Disk { error, bytes });
    disk::make_room(agent, bytes).map_err(unwritable)?;
    agent.inputs.reserve(pinned, bytes);

    let file = NamedTempFile::new_in(&agent.folders.work).map_err(unwritable)?;
    let (chunks, arriving) = mpsc::channel(8);
    let writer = spawn_blocking(move || write_and_hash(file, arriving));
    let received = receive(response, chunks).await;
    let (file, digest) = writer.await.map_err(io::Error::from).flatten().map_err(unwritable)?;
    // The scheduler breaks off a blob that it finds to be corrupt.
    received.map_err(|error| damaged(error.to_string()))?;
    if digest != pinned.digest {
        return Err(damaged("its contents differ from its digest".into()));
    }
    pinned.path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(unwritable)?;
    file.persist(&pinned.path).map(drop).map_err(|error| unwritable(error.error))
}

async fn receive(mut response: Response, chunks: mpsc::Sender<Bytes>) -> Result<(), RequestError> {
    while let Some(chunk) = promptly(response.chunk()).await?
        && chunks.send(chunk).await.is_ok()
    {}
    Ok(())
}

fn write_and_hash(
    mut file: NamedTempFile,
    mut chunks: mpsc::Receiver<Bytes>,
) -> io::Result<(NamedTempFile, Digest)> {
    let mut hasher = Hasher::default();
    while let Some(chunk) = chunks.blocking_recv() {
        hasher.update(&chunk);
        file.write_all(&chunk)?;
    }
    Ok((file, hasher.finish()))
}
