//! The agent's ends of a child's streams on Windows, none of which it waits on for long.
//!
//! A pipe has no timeouts, so a thread waits on each. It ends when the child's job does.

use std::fs::File;
use std::io::{self, Cursor, PipeReader, PipeWriter, Read, Write};
use std::os::windows::io::{AsRawHandle, FromRawHandle, RawHandle};
use std::process::Child;
use std::ptr::null_mut;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle};
use windows_sys::Win32::Storage::FileSystem::ReadFile;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::check;

/// These bound what is read ahead of the lane.
const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS: usize = 4;

/// A pipe each way: a read that waits on a single one would hold up the child's writes.
pub struct Channel {
    /// Never full, and yet short: the agent waits for an answer before it asks again.
    requests: Option<Sender<Vec<u8>>>,
    replies: Output,
    patience: Duration,
}

/// Puts the pipe for replies straight into the child, and tells it the handle first thing.
/// As a standard stream, it would get whatever a driver prints.
pub(crate) fn connect(
    child: &Child,
    mut input: PipeWriter,
    patience: Duration,
) -> io::Result<Channel> {
    let (replies, theirs) = io::pipe()?;
    let (pipe, child, mut handle) = (theirs.as_raw_handle(), child.as_raw_handle(), null_mut());
    // SAFETY: both handles are open, and the new one is the child's alone.
    check(unsafe {
        DuplicateHandle(GetCurrentProcess(), pipe, child, &mut handle, 0, 0, DUPLICATE_SAME_ACCESS)
    })?;
    input.write_all(&(handle as usize).to_ne_bytes())?;
    let (requests, queue) = mpsc::channel::<Vec<u8>>();
    let write = move || queue.iter().try_for_each(|bytes| input.write_all(&bytes));
    thread::Builder::new().name("to child".into()).spawn(write)?;
    Ok(Channel { requests: Some(requests), replies: Output::new(replies)?, patience })
}

/// The child's side of [`connect`].
pub(crate) fn receive_pipe() -> io::Result<File> {
    let mut handle = [0; size_of::<usize>()];
    io::stdin().read_exact(&mut handle)?;
    // SAFETY: the agent made this handle for this process, and tells it once.
    Ok(unsafe { File::from_raw_handle(usize::from_ne_bytes(handle) as RawHandle) })
}

/// Closes the child's input. It can still answer.
pub fn hang_up(channel: &mut Channel) {
    channel.requests = None;
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.replies.read_within(buffer, self.patience)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.requests.as_ref().and_then(|requests| requests.send(bytes.into()).ok());
        sent.map(|()| bytes.len()).ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A pipe that a child writes to.
pub struct Output {
    chunks: Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
}

impl Output {
    pub fn new(mut pipe: PipeReader) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS);
        let read = move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Some(bytes) = read_some(&mut pipe, &mut buffer)
                && sender.send(buffer[..bytes].to_vec()).is_ok()
            {}
        };
        thread::Builder::new().name("from child".into()).spawn(read)?;
        Ok(Self { chunks, current: Cursor::default() })
    }

    /// Fails with `WouldBlock` if nothing comes in time.
    pub fn read_within(&mut self, buffer: &mut [u8], patience: Duration) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = match self.chunks.recv_timeout(patience) {
                Ok(chunk) => Cursor::new(chunk),
                Err(RecvTimeoutError::Timeout) => return Err(io::ErrorKind::WouldBlock.into()),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            };
        }
        self.current.read(buffer)
    }
}

/// `None` at the end. An empty write arrives as an empty read, which std would take for that.
fn read_some(pipe: &mut PipeReader, buffer: &mut [u8]) -> Option<usize> {
    let (pipe, room, mut bytes) = (pipe.as_raw_handle(), buffer.len() as u32, 0);
    while bytes == 0 {
        // SAFETY: the handle is open, and the call writes at most `room` bytes before it returns.
        check(unsafe { ReadFile(pipe, buffer.as_mut_ptr(), room, &mut bytes, null_mut()) }).ok()?;
    }
    Some(bytes as usize)
}
