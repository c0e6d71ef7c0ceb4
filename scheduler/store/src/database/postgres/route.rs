//! Opens a connection to the server over TCP, with or without TLS as `sslmode` says.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::options::{Mistake, Options};
use super::tls::{Mode, Tls};

/// A length of 8, and the code that asks for TLS.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// The type of the message with which a server refuses.
pub const ERROR: u8 = b'E';

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection on which the server has begun to answer.
pub struct Opened {
    pub stream: Box<dyn Stream>,
    pub first_byte: u8,
}

pub enum Failure {
    /// A later try may succeed.
    Away(String),
    Refused(Mistake),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            Some(why) => Self::Refused(format!(
                "TLS with the server failed ({why}); check sslmode, sslrootcert and the host's name"
            )),
            None => Self::Away(format!("the database does not answer: {error}")),
        }
    }
}

pub struct Route {
    pub host: String,
    /// Where to connect, instead of looking `host` up.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub tls: Tls,
    pub liveness: Liveness,
}

/// How the system finds out that a server is gone.
pub struct Liveness {
    keepalive: Option<TcpKeepalive>,
    /// Only Linux has it, for libpq too.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    unacknowledged: Option<Duration>,
}

impl Liveness {
    pub fn take(options: &mut Options) -> Result<Self, Mistake> {
        let is_on = options.parsed::<u32>("keepalives", "0 or 1")? != Some(0);
        // Zero leaves a value to the system.
        let mut number = |key| -> Result<_, Mistake> {
            Ok(options.parsed::<u32>(key, "a whole number")?.filter(|number| *number > 0))
        };
        let mut keepalive = TcpKeepalive::new();
        if let Some(seconds) = number("keepalives_idle")? {
            keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
        }
        if let Some(seconds) = number("keepalives_interval")? {
            keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
        }
        if let Some(count) = number("keepalives_count")? {
            keepalive = keepalive.with_retries(count);
        }
        let unacknowledged = number("tcp_user_timeout")?.map(|ms| Duration::from_millis(ms.into()));
        Ok(Self { keepalive: is_on.then_some(keepalive), unacknowledged })
    }

    fn apply(&self, socket: &TcpStream) -> io::Result<()> {
        let socket = SockRef::from(socket);
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(self.unacknowledged)?;
        self.keepalive.iter().try_for_each(|keepalive| socket.set_tcp_keepalive(keepalive))
    }
}

impl Route {
    /// Sends the `startup` message. With `allow` and `prefer`, a refusal is followed by a try the
    /// other way, and stands unless that one succeeds.
    pub async fn open(&self, startup: &[u8]) -> Result<Opened, Failure> {
        let mode = self.tls.mode;
        let first = self.attempt(mode >= Mode::Prefer, startup).await;
        let is_refused = match &first {
            Ok(opened) => opened.first_byte == ERROR,
            Err(failure) => matches!(failure, Failure::Refused(_)),
        };
        if is_refused
            && matches!(mode, Mode::Allow | Mode::Prefer)
            && let Ok(second) = self.attempt(mode == Mode::Allow, startup).await
            && second.first_byte != ERROR
        {
            return Ok(second);
        }
        first
    }

    async fn attempt(&self, with_tls: bool, startup: &[u8]) -> Result<Opened, Failure> {
        let socket = match self.address {
            Some(address) => TcpStream::connect((address, self.port)).await?,
            None => TcpStream::connect((self.host.as_str(), self.port)).await?,
        };
        socket.set_nodelay(true)?;
        let unfit = |error| Failure::Refused(format!("the keepalives can't be set: {error}"));
        self.liveness.apply(&socket).map_err(unfit)?;
        let mut stream = if with_tls { self.secure(socket).await? } else { Box::new(socket) };
        stream.write_all(startup).await?;
        stream.flush().await?;
        Ok(Opened { first_byte: stream.read_u8().await?, stream })
    }

    async fn secure(&self, mut socket: TcpStream) -> Result<Box<dyn Stream>, Failure> {
        socket.write_all(&TLS_REQUEST).await?;
        match socket.read_u8().await? {
            b'S' => {}
            b'N' if self.tls.mode == Mode::Prefer => return Ok(Box::new(socket)),
            b'N' => return Err(Failure::Refused("sslmode needs TLS; the server has none".into())),
            _ => return Err(Failure::Away("the database takes no connection".into())),
        }
        let name = ServerName::try_from(self.host.clone())
            .map_err(|_| Failure::Refused("the host's name can't be used with TLS".into()))?;
        let config = self.tls.config().map_err(Failure::Refused)?;
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, socket).await?))
    }
}
