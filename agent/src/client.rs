//! The scheduler as an HTTP server: the upgrade to a WebSocket, and blobs in both directions.
//! One client serves them all, so they share their TLS settings.

use crate::neighbour::Neighbour;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::StreamExt;
use kernq_config::{AgentSettings, Schedulers, Trust};
use kernq_jobs::digest::Digest;
use kernq_jobs::link::{self, HEARTBEAT, MAX_FRAME_BYTES, SILENCE};
use kernq_jobs::task::{JobId, TaskIndex};
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Body, Response, StatusCode, Upgraded};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_util::io::ReaderStream;
use url::Url;

/// An address that doesn't answer must not keep the agent from the others for long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How many blobs travel at once in each direction.
const TRANSFERS: usize = 8;

/// A transfer that stands still for this long starts again.
const STALL: Duration = Duration::from_secs(30);

const SLOW_DISK_BYTES_PER_SECOND: u64 = 50 << 20;

const CHUNK_BYTES: usize = 512 << 10;

pub type Socket = WebSocketStream<Upgraded>;

pub struct Client {
    http: reqwest::Client,
    schedulers: Schedulers,
    current: AtomicUsize,
    /// Apart from downloads, because they stall while the scheduler's disk is full.
    pub uploads: Semaphore,
    pub downloads: Semaphore,
    pub neighbour: Option<Box<dyn Neighbour>>,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// Worth trying again as it is.
    #[error("{0:#}")]
    Unreachable(anyhow::Error),
    /// The scheduler ran into a fault of its own.
    #[error("{0}")]
    Failed(String),
    #[error("{detail} ({status})")]
    Refused { status: StatusCode, detail: String },
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(error.without_url().into())
    }
}

impl Client {
    pub fn new(
        settings: &AgentSettings,
        token: &str,
        neighbour: Option<Box<dyn Neighbour>>,
    ) -> anyhow::Result<Self> {
        let schedulers = Trust::read(settings.local_cert.as_deref(), settings.ca.as_deref())
            .and_then(|trust| Schedulers::new(settings.server.clone(), trust))
            .map_err(anyhow::Error::msg)?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the token holds characters that no token has")?;
        bearer.set_sensitive(true);
        let http = (schedulers.http()?)
            .default_headers(HeaderMap::from_iter([(header::AUTHORIZATION, bearer)]))
            .connect_timeout(CONNECT_TIMEOUT)
            // A connection that died unnoticed with the link would stall the transfer that reused it.
            .pool_idle_timeout(SILENCE)
            .tcp_nodelay(true)
            .http1_only()
            .no_proxy();
        Ok(Self {
            http: http.build()?,
            schedulers,
            current: AtomicUsize::new(0),
            uploads: Semaphore::new(TRANSFERS),
            downloads: Semaphore::new(TRANSFERS),
            neighbour,
        })
    }

    pub fn address(&self) -> &Url {
        self.schedulers.address(self.current.load(Ordering::Relaxed))
    }

    /// How long the scheduler may say nothing. With a standby to turn to, two lost heartbeats do.
    pub fn patience(&self) -> Duration {
        if self.schedulers.count() > 1 { HEARTBEAT * 7 / 3 } else { SILENCE }
    }

    /// Turns to the next address, and tells whether all have now had their turn.
    pub fn try_next_address(&self) -> bool {
        (self.current.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(self.schedulers.count())
    }

    pub async fn dial(&self) -> Result<Socket, RequestError> {
        let request = (self.http.get(self.url(link::PATH)))
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key())
            .timeout(CONNECT_TIMEOUT);
        let answer =
            request.send().await.map_err(|error| match self.schedulers.advice(&error) {
                Some(advice) => {
                    RequestError::Unreachable(anyhow!("{}; {advice}", RequestError::from(error)))
                }
                None => error.into(),
            })?;
        let stream = accepted(answer).await?.upgrade().await?;
        let config = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_frame_size(Some(MAX_FRAME_BYTES))
            .max_message_size(Some(MAX_FRAME_BYTES));
        Ok(WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await)
    }

    /// The answer is 206 if it starts at `from`, and 200 if it is the whole.
    pub async fn get_blob(
        &self,
        digest: Digest,
        job: JobId,
        from: u64,
    ) -> Result<Response, RequestError> {
        let mut request = self.http.get(self.blob_url(digest, job));
        if from > 0 {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        // The scheduler checks the part that it leaves out.
        let patience = STALL + Duration::from_secs(from / SLOW_DISK_BYTES_PER_SECOND);
        accepted(timeout(patience, request.send()).await.map_err(|_| stalled())??).await
    }

    pub async fn put_blob(
        &self,
        digest: Digest,
        job: JobId,
        checkpoint_of: Option<TaskIndex>,
        file: tokio::fs::File,
        bytes: u64,
    ) -> Result<(), RequestError> {
        let (moved, mut movement) = watch::channel(());
        let chunks = ReaderStream::with_capacity(file, CHUNK_BYTES);
        let task = checkpoint_of.map(|task| format!("&task={task}")).unwrap_or_default();
        let request = (self.http.put(self.blob_url(digest, job) + &task))
            .header(header::CONTENT_LENGTH, bytes)
            .body(Body::wrap_stream(chunks.inspect(move |_| moved.send_replace(()))));
        let stall = async {
            while let Ok(Ok(())) = timeout(STALL, movement.changed()).await {}
            // After the last chunk, the scheduler has the whole blob to sync.
            sleep(STALL + Duration::from_secs(bytes / SLOW_DISK_BYTES_PER_SECOND)).await;
        };
        tokio::select! {
            response = request.send() => accepted(response?).await.map(drop),
            () = stall => Err(stalled()),
        }
    }

    fn blob_url(&self, digest: Digest, job: JobId) -> String {
        self.url(&format!("/v1/blobs/{digest}?job={job}"))
    }

    fn url(&self, path: &str) -> String {
        self.schedulers.url(self.current.load(Ordering::Relaxed), path)
    }
}

/// Gives up on a step of a download that has stalled.
pub async fn promptly<T>(
    step: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, RequestError> {
    Ok(timeout(STALL, step).await.map_err(|_| stalled())??)
}

fn stalled() -> RequestError {
    RequestError::Unreachable(anyhow!("the scheduler stopped answering"))
}

async fn accepted(response: Response) -> Result<Response, RequestError> {
    let status = response.status();
    if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response);
    }
    let problem: serde_json::Value = promptly(response.json()).await.unwrap_or_default();
    let detail = problem["detail"].as_str().unwrap_or("the request was refused").to_owned();
    if status == StatusCode::INTERNAL_SERVER_ERROR {
        return Err(RequestError::Failed(detail));
    }
    let passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    if passing || status.is_server_error() {
        return Err(RequestError::Unreachable(anyhow!("{detail} ({status})")));
    }
    Err(RequestError::Refused { status, detail })
}

/// Pauses that grow, with jitter so that a fleet doesn't come back all at once. They stay under a
/// second, so that a restarted scheduler hears from every agent within its grace period.
pub struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_jitter().without_max_times();
        Self(
            pauses
                .with_min_delay(Duration::from_millis(25))
                .with_max_delay(Duration::from_millis(500))
                .build(),
        )
    }
}

impl Backoff {
    pub async fn pause(&mut self) {
        sleep(self.0.next().unwrap_or_default()).await;
    }
}
