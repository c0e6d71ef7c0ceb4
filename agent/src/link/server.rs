//! The scheduler as an HTTP server: the upgrade to a WebSocket, and blobs in both directions.
//! One client serves them all, so they share their TLS settings.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures_util::StreamExt;
use kernq_jobs::digest::Digest;
use kernq_jobs::link::{self, HEARTBEAT, MAX_FRAME_BYTES, SILENCE};
use kernq_jobs::task::JobId;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Body, Certificate, Client, Response, StatusCode, Upgraded, redirect};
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

pub struct Server {
    http: Client,
    addresses: Vec<Url>,
    current: AtomicUsize,
    /// Apart from downloads, because they stall while the scheduler's disk is full.
    pub uploads: Semaphore,
    pub downloads: Semaphore,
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
        let advice = kernq_config::certificate_advice(&error);
        let error = anyhow::Error::new(error.without_url());
        Self::Unreachable(match advice {
            Some(advice) => anyhow!("{error:#}; {advice}"),
            None => error,
        })
    }
}

impl Server {
    pub fn new(addresses: Vec<Url>, token: &str, ca: Option<&Path>) -> anyhow::Result<Self> {
        ensure!(!addresses.is_empty(), "the agent needs a scheduler's address: give --server");
        for address in &addresses {
            let is_http = matches!(address.scheme(), "http" | "https");
            ensure!(is_http, "the server `{address}` must start with http:// or https://");
        }
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the token holds characters that no token has")?;
        bearer.set_sensitive(true);
        let mut http = Client::builder()
            .default_headers(HeaderMap::from_iter([(header::AUTHORIZATION, bearer)]))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none())
            .tcp_nodelay(true)
            .http1_only()
            .no_proxy();
        if let Some(ca) = ca {
            let unusable = || format!("can't read certificates from {}", ca.display());
            http = http.tls_certs_only(certificates(ca).with_context(unusable)?);
        } else if addresses.iter().all(|address| address.scheme() == "http") {
            // Loading the system's roots takes time and memory, and some systems have none.
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            http: http.build()?,
            addresses,
            current: AtomicUsize::new(0),
            uploads: Semaphore::new(TRANSFERS),
            downloads: Semaphore::new(TRANSFERS),
        })
    }

    pub fn address(&self) -> &Url {
        &self.addresses[self.current.load(Ordering::Relaxed) % self.addresses.len()]
    }

    /// How long the scheduler may say nothing. With a standby to turn to, two lost heartbeats do.
    pub fn patience(&self) -> Duration {
        if self.addresses.len() > 1 { HEARTBEAT * 7 / 3 } else { SILENCE }
    }

    /// Turns to the next address, and tells whether all have now had their turn.
    pub fn try_next_address(&self) -> bool {
        (self.current.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(self.addresses.len())
    }

    pub async fn dial(&self) -> Result<Socket, RequestError> {
        let request = (self.http.get(self.url(link::PATH)))
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key())
            .timeout(CONNECT_TIMEOUT);
        let stream = accepted(request.send().await?).await?.upgrade().await?;
        let config = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_frame_size(Some(MAX_FRAME_BYTES))
            .max_message_size(Some(MAX_FRAME_BYTES));
        Ok(WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await)
    }

    pub async fn get_blob(&self, digest: Digest, job: JobId) -> Result<Response, RequestError> {
        accepted(promptly(self.http.get(self.blob_url(digest, job)).send()).await?).await
    }

    pub async fn put_blob(
        &self,
        digest: Digest,
        job: JobId,
        file: tokio::fs::File,
        bytes: u64,
    ) -> Result<(), RequestError> {
        let (moved, mut movement) = watch::channel(());
        let chunks = ReaderStream::with_capacity(file, CHUNK_BYTES);
        let request = (self.http.put(self.blob_url(digest, job)))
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
        format!("{}{path}", self.address().as_str().trim_end_matches('/'))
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

fn certificates(file: &Path) -> anyhow::Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(&std::fs::read(file)?)?;
    ensure!(!certificates.is_empty(), "it holds none in PEM form");
    Ok(certificates)
}
