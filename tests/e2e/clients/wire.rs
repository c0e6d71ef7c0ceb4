//! A listener on loopback that records what it is sent, and may pass that on to a scheduler.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

/// Stops listening when dropped.
pub struct Wire {
    pub url: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    heard: Mutex<Vec<u8>>,
    connections: AtomicUsize,
    bytes_down: AtomicUsize,
    is_closed: AtomicBool,
}

impl Wire {
    /// Answers everything with an empty list.
    pub fn impostor(address: &str) -> Self {
        Self::listen(address, |shared, mut client| {
            shared.hear(&client, &mut [0; 8192])?;
            let body = r#"{"items":[],"next":null}"#;
            write!(client, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        })
    }

    pub fn relay(url: &str) -> Self {
        Self::cutting(url, usize::MAX)
    }

    /// Cuts each connection once it has carried `limit` bytes from the scheduler.
    pub fn cutting(url: &str, limit: usize) -> Self {
        let server = address_of(url).to_owned();
        Self::listen("127.0.0.1:0", move |shared, client| {
            let server = TcpStream::connect(&server)?;
            thread::scope(|scope| {
                scope.spawn(|| {
                    let _ = shared.carry_up(&client, &server);
                    server.shutdown(Shutdown::Write)
                });
                let carried = shared.carry_down(&server, &client, limit);
                let _ = server.shutdown(Shutdown::Both);
                client.shutdown(Shutdown::Both).and(carried)
            })
        })
    }

    fn listen(
        address: &str,
        serve: impl Fn(&Shared, TcpStream) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let this = Self { url, shared: Arc::default() };
        let shared = this.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.is_closed.load(SeqCst) {
                    return;
                }
                shared.connections.fetch_add(1, SeqCst);
                let (shared, serve) = (shared.clone(), serve.clone());
                thread::spawn(move || serve(&shared, client));
            }
        });
        this
    }

    pub fn times_heard(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.shared.heard.lock().unwrap()).matches(text).count()
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    pub fn bytes_up(&self) -> usize {
        self.shared.heard.lock().unwrap().len()
    }

    pub fn bytes_down(&self) -> usize {
        self.shared.bytes_down.load(SeqCst)
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        drop(TcpStream::connect(address_of(&self.url)));
    }
}

impl Shared {
    fn hear(&self, mut client: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        let length = client.read(buffer)?;
        self.heard.lock().unwrap().extend(&buffer[..length]);
        Ok(length)
    }

    fn carry_up(&self, client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
        server.set_nodelay(true)?;
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = self.hear(client, &mut buffer)? {
            server.write_all(&buffer[..length])?;
        }
        Ok(())
    }

    fn carry_down(
        &self,
        server: &TcpStream,
        mut client: &TcpStream,
        limit: usize,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (mut server, mut buffer) = (server.take(limit as u64), vec![0; 64 << 10]);
        while let length @ 1.. = server.read(&mut buffer)? {
            self.bytes_down.fetch_add(length, SeqCst);
            client.write_all(&buffer[..length])?;
        }
        Ok(())
    }
}

pub fn address_of(url: &str) -> &str {
    url.split_once("://").unwrap().1
}
