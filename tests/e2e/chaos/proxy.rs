//! A stretch of network on loopback, whose connections can be cut, stalled and slowed.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Up,
    Down,
    Both,
}

/// Stops listening when dropped.
pub struct Proxy {
    address: SocketAddr,
    wire: Arc<Wire>,
}

#[derive(Default)]
struct Wire {
    stalled: Mutex<Option<Way>>,
    resumed: Condvar,
    /// Of each connection towards the server. Zero is no limit.
    bytes_per_second: AtomicU32,
    connections: Mutex<Vec<Weak<Connection>>>,
}

/// The client's socket and the server's.
struct Connection([TcpStream; 2]);

impl Proxy {
    pub fn to(url: &str) -> Self {
        let server: SocketAddr = url.trim_start_matches("http://").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), wire: Arc::default() };
        let wire = Arc::downgrade(&proxy.wire);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(wire) = wire.upgrade() else { return };
                thread::spawn(move || wire.carry(client, server));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Breaks every connection, with what is under way on it, and tells how many there were.
    pub fn cut(&self) -> usize {
        let connections = std::mem::take(&mut *self.wire.connections.lock().unwrap());
        connections.iter().filter_map(Weak::upgrade).map(|connection| connection.close()).count()
    }

    pub fn slow_uploads_to(&self, bytes_per_second: u32) {
        self.wire.bytes_per_second.store(bytes_per_second, SeqCst);
    }

    /// Holds bytes back, on new connections too. `None` lets them arrive, however late.
    pub fn stall(&self, way: Option<Way>) {
        *self.wire.stalled.lock().unwrap() = way;
        self.wire.resumed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.stall(None);
        // The listener learns that the wire is gone from its next client.
        self.wire = Arc::default();
        drop(TcpStream::connect(self.address));
    }
}

impl Wire {
    fn carry(&self, client: TcpStream, server: SocketAddr) {
        let Ok(server) = TcpStream::connect(server) else { return };
        let connection = Arc::new(Connection([client, server]));
        self.connections.lock().unwrap().push(Arc::downgrade(&connection));
        let [client, server] = &connection.0;
        thread::scope(|scope| {
            for (way, from, to) in [(Way::Up, client, server), (Way::Down, server, client)] {
                let connection = &connection;
                scope.spawn(move || self.pump(way, from, to).map_err(|_| connection.close()));
            }
        });
    }

    fn pump(&self, way: Way, mut from: &TcpStream, mut to: &TcpStream) -> std::io::Result<()> {
        to.set_nodelay(true)?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            let read = from.read(&mut buffer);
            let is_stalled = |now: &mut Option<Way>| [Some(way), Some(Way::Both)].contains(now);
            drop(self.resumed.wait_while(self.stalled.lock().unwrap(), is_stalled));
            let length @ 1.. = read? else { return to.shutdown(Shutdown::Write) };
            if let (Way::Up, rate @ 1..) = (way, self.bytes_per_second.load(SeqCst)) {
                thread::sleep(Duration::from_secs(length as u64) / rate);
            }
            to.write_all(&buffer[..length])?;
        }
    }
}

impl Connection {
    fn close(&self) {
        for socket in &self.0 {
            // Its peer may have closed it first.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
