//! Stands between a store and one of its servers, and breaks the connection on cue.

use std::sync::Arc;

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Open,
    /// Closes every connection.
    Cut,
    /// Passes nothing on, as a frozen process would.
    Stalled,
    /// Closes the connection that next sends a commit, before or after passing that on.
    LoseCommit {
        delivered: bool,
    },
    /// Becomes `Stalled` when a commit is next sent, and holds that back too.
    StallAtCommit,
}

pub struct Relay {
    /// Leads to the server through the relay.
    pub url: String,
    mode: Arc<watch::Sender<Mode>>,
}

impl Relay {
    pub async fn to(server: &str) -> Self {
        let mut url = Url::parse(server).unwrap();
        let address = url.socket_addrs(|| None).unwrap()[0];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let mode = Arc::new(watch::Sender::new(Mode::Open));
        let relay = Self { url: url.into(), mode: mode.clone() };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(pass(
                    client,
                    TcpStream::connect(address).await.unwrap(),
                    mode.clone(),
                ));
            }
        });
        relay
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub async fn reaches(&self, mode: Mode) {
        self.mode.subscribe().wait_for(|now| *now == mode).await.unwrap();
    }
}

async fn pass(
    mut client: TcpStream,
    mut server: TcpStream,
    mode: Arc<watch::Sender<Mode>>,
) -> std::io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut up, mut down, mut modes) = (Vec::new(), Vec::new(), mode.subscribe());
    loop {
        let read = tokio::select! {
            biased;
            () = async { drop(modes.wait_for(|mode| *mode == Mode::Cut).await) } => 0,
            read = client.read_buf(&mut up) => read?,
            read = server.read_buf(&mut down) => read?,
        };
        let (commits, now) = (up.windows(8).any(|it| it == b"; COMMIT"), *mode.borrow());
        if let (true, Mode::LoseCommit { delivered }) = (commits, now) {
            mode.send_replace(Mode::Open);
            if delivered {
                server.write_all(&up).await?;
                server.read_u8().await?;
            }
            return Ok(());
        }
        if commits && now == Mode::StallAtCommit {
            mode.send_replace(Mode::Stalled);
        }
        drop(modes.wait_for(|mode| *mode != Mode::Stalled).await);
        if read == 0 {
            return Ok(());
        }
        server.write_all(&up).await?;
        client.write_all(&down).await?;
        up.clear();
        down.clear();
    }
}
