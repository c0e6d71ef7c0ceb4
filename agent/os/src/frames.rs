//! Messages between the agent and a child: each a length, and then MessagePack or bare bytes.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_FRAME_BYTES: usize = 128 << 20;

pub fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = Vec::with_capacity(4096);
    frame.extend([0; 4]);
    rmp_serde::encode::write_named(&mut frame, message).map_err(io::Error::other)?;
    let length = checked_length(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    pipe.write_all(&frame)
}

/// For bulk, which a message would copy once on each side.
pub fn send_bare(pipe: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    pipe.write_all(&(checked_length(bytes.len())? as u32).to_le_bytes())?;
    pipe.write_all(bytes)
}

/// Fails with `UnexpectedEof` once the other side has gone.
pub fn receive<M: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<M> {
    kernq_jobs::link::unpack(&receive_bare(pipe)?)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

pub fn receive_bare(pipe: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    pipe.read_exact(&mut length)?;
    let mut frame = vec![0; checked_length(u32::from_le_bytes(length) as usize)?];
    pipe.read_exact(&mut frame)?;
    Ok(frame)
}

fn checked_length(bytes: usize) -> io::Result<usize> {
    if bytes > MAX_FRAME_BYTES {
        let message = format!("a message of {bytes} bytes is above the limit of {MAX_FRAME_BYTES}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(bytes)
}
