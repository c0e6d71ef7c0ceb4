//! The agent's ends of a child's streams on Unix, none of which it waits on for long.

use std::io::{self, PipeReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub type Channel = std::os::unix::net::UnixStream;

pub(super) fn connect(command: &mut Command, patience: Duration) -> io::Result<Channel> {
    let (channel, theirs) = Channel::pair()?;
    channel.set_read_timeout(Some(patience))?;
    channel.set_write_timeout(Some(patience))?;
    command.stdin(OwnedFd::from(theirs));
    Ok(channel)
}

/// Closes the child's input. It can still answer.
pub fn hang_up(channel: &mut Channel) {
    // This fails only if the child has gone.
    let _ = channel.shutdown(Shutdown::Write);
}

/// A pipe that a child writes to.
pub struct Output(PipeReader);

impl Output {
    pub fn new(pipe: PipeReader) -> io::Result<Self> {
        Ok(Self(pipe))
    }

    /// Fails with `WouldBlock` if nothing comes in time.
    pub fn read_within(&mut self, buffer: &mut [u8], patience: Duration) -> io::Result<usize> {
        let patience = Timespec::try_from(patience).ok();
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], patience.as_ref()) {
            Ok(1..) => self.0.read(buffer),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}
