//! Carries sqlx's connections from a port on loopback to the server.
//!
//! sqlx takes no connection that is made for it, and its own TLS trusts every authority of the
//! system beside the one that it is given. So it talks plainly to this port. The way on may carry
//! a client certificate, so it is open only to who gives a secret in place of the database's name.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::digest::Digest;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::route::{ERROR, Failure, Opened, Route};
use crate::Result;
use crate::database::random_hex;

const BUFFER_BYTES: usize = 64 << 10;

/// PostgreSQL's own limit.
const MAX_STARTUP_BYTES: u32 = 10_000;

/// sqlx sends its first message at once.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);

/// After a failure to accept, which is mostly a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Takes no more connections once it is dropped. Those that are open go on.
pub struct Tunnel {
    pub address: SocketAddr,
    pub secret: String,
    _listener: AbortOnDropHandle<()>,
}

struct Way {
    route: Route,
    database: String,
    secret: Digest,
    patience: Duration,
}

impl Tunnel {
    pub fn open(route: Route, database: String, patience: Duration) -> Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        let secret = random_hex::<16>()?;
        let way =
            Arc::new(Way { route, database, secret: Digest::of(secret.as_bytes()), patience });
        let listener = tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(way.clone().carry(client))),
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                }
            }
        });
        Ok(Self { address, secret, _listener: AbortOnDropHandle::new(listener) })
    }
}

impl Way {
    /// Whatever ends this closes the connection, which is how sqlx learns of it.
    async fn carry(self: Arc<Self>, mut client: TcpStream) -> Option<()> {
        client.set_nodelay(true).ok()?;
        let startup = timeout(STARTUP_TIMEOUT, self.admit(&mut client)).await.ok()??;
        let late = Failure::Away(format!("the database did not answer in {:?}", self.patience));
        match timeout(self.patience, self.route.open(&startup)).await.unwrap_or(Err(late)) {
            Ok(Opened { mut stream, first_byte }) => {
                client.write_u8(first_byte).await.ok()?;
                let bytes = BUFFER_BYTES;
                copy_bidirectional_with_sizes(&mut client, &mut stream, bytes, bytes).await.ok()?;
            }
            Err(failure) => client.write_all(&error_message(failure)).await.ok()?,
        }
        Some(())
    }

    /// The client's first message, with the database's name where the secret was.
    async fn admit(&self, client: &mut TcpStream) -> Option<Vec<u8>> {
        let length = client.read_u32().await.ok().filter(|length| *length <= MAX_STARTUP_BYTES)?;
        let mut body = vec![0; length.checked_sub(4)? as usize];
        client.read_exact(&mut body).await.ok()?;
        let (version, texts) = body.split_at_checked(4)?;
        let mut texts = Vec::from_iter(texts.split(|byte| *byte == 0));
        *texts.iter_mut().find(|text| Digest::of(text) == self.secret)? = self.database.as_bytes();
        Some(with_length(&[version, &texts.join(&0)].concat()))
    }
}

fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// As a server would put it: that it takes no connection now, or that it refuses this client.
fn error_message(failure: Failure) -> Vec<u8> {
    let (state, text) = match failure {
        Failure::Away(text) => ("57P03", text),
        Failure::Refused(text) => ("28000", text),
    };
    let fields = format!("SFATAL\0VFATAL\0C{state}\0M{text}\0\0");
    [vec![ERROR], with_length(fields.as_bytes())].concat()
}
