//! Hashes a file on a thread of its own, as it is written. Tasks that follow need not wait for that.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::mpsc;
use std::thread::JoinHandle;

use kernq_jobs::digest::{Digest, Hasher};

const BUFFER_BYTES: usize = 256 << 10;

pub struct Digesting {
    written: mpsc::Sender<u64>,
    thread: JoinHandle<io::Result<Digest>>,
}

impl Digesting {
    /// `file` reads from a position of its own.
    pub fn start(file: File) -> io::Result<Self> {
        let (written, counts) = mpsc::channel();
        let thread = std::thread::Builder::new().name("digest".into()).spawn(move || {
            let (mut file, mut hasher) =
                (BufReader::with_capacity(BUFFER_BYTES, file), Hasher::default());
            for bytes in counts {
                io::copy(&mut file.by_ref().take(bytes), &mut hasher)?;
            }
            Ok(hasher.finish())
        })?;
        Ok(Self { written, thread })
    }

    pub fn on_written(&self, bytes: usize) {
        // If the thread has failed, `finish` says why.
        let _ = self.written.send(bytes as u64);
    }

    pub fn finish(self) -> io::Result<Digest> {
        drop(self.written);
        self.thread.join().map_err(|_| io::Error::other("hashing an output has failed"))?
    }
}
