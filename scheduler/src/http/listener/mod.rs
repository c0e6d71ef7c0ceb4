//! Accepts connections and serves HTTP on them, so that no client can starve another.

mod authority;
mod identity;
mod os;
mod peers;
mod stall;
mod tls;

use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use kernq_config::SchedulerSettings;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::authority::CA_FILE;
pub use self::peers::Peer;
use self::peers::Peers;
use self::stall::StallLimit;
use self::tls::Tls;
use crate::limits;

/// Room for a whole fleet that reconnects at once.
const BACKLOG: u32 = 4096;

/// How long requests under way may take to finish at a shutdown.
const FAREWELL: Duration = Duration::from_secs(2);

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Tls,
}

impl Listener {
    pub fn bind(settings: &SchedulerSettings, data: &Path) -> anyhow::Result<Self> {
        let address = settings.address();
        settings.check_tls().map_err(anyhow::Error::msg)?;
        let tls = Tls::new(settings, data)?;
        os::allow_many_connections();
        let socket = listen(address)
            .with_context(|| format!("can't listen on {address} (--listen chooses another)"))?;
        Ok(Self { address: socket.local_addr()?, socket, tls })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_required { "https" } else { "http" }
    }

    /// Serves until `stop`, and then for as long as it takes to answer the requests under way.
    /// `https_only` answers requests in the clear, where TLS is required.
    pub async fn serve(&self, router: Router, https_only: Router, stop: CancellationToken) {
        let peers = Arc::new(Peers::default());
        let connections = TaskTracker::new();
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    let peer = peers.arrive();
                    let connection = Connection {
                        router: router.clone(),
                        https_only: https_only.clone(),
                        peer,
                        stop: stop.clone(),
                    };
                    connections.spawn(connection.run(stream, self.tls.clone()));
                }
                Err(error) => {
                    // Most likely the process is out of file descriptors.
                    tracing::debug!(%error, "can't accept a connection");
                    peers.evict_oldest_anonymous();
                    sleep(Duration::from_millis(1)).await;
                }
            }
        }
        connections.close();
        if timeout(FAREWELL, connections.wait()).await.is_err() {
            tracing::info!("stopping with {} requests unfinished", connections.len());
        }
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

struct Connection {
    router: Router,
    https_only: Router,
    peer: Arc<Peer>,
    stop: CancellationToken,
}

impl Connection {
    async fn run(self, stream: TcpStream, tls: Tls) {
        let peer = self.peer.clone();
        let serving = async {
            stream.set_nodelay(true)?;
            let (deadline, mut first) = (Instant::now() + limits::HEAD_TIME, [0]);
            let peeking = timeout_at(deadline, stream.peek(&mut first));
            let Some(peeked) = self.stop.run_until_cancelled(peeking).await else { return Ok(()) };
            peeked??;
            let stream = StallLimit::new(stream);
            if first == [TLS_HANDSHAKE] {
                self.speak_http(timeout_at(deadline, tls.acceptor.accept(stream)).await??).await
            } else if tls.is_required {
                Self { router: self.https_only.clone(), ..self }.speak_http(stream).await
            } else {
                self.speak_http(stream).await
            }
        };
        tokio::select! {
            ended = serving => if let Err(error) = ended {
                tracing::debug!(%error, "a connection failed");
            },
            () = peer.evicted() => {}
        }
    }

    async fn speak_http(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> anyhow::Result<()> {
        let router = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(self.peer.clone());
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits::HEAD_TIME)
            .max_buf_size(limits::HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        let mut connection = pin!(connection);
        tokio::select! {
            ended = &mut connection => return Ok(ended?),
            () = self.stop.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        Ok(connection.await?)
    }
}
