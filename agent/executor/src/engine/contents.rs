//! A buffer's first contents where the host supplies them, read piece by piece.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use kernq_backends::error::{Error, Result};
use kernq_jobs::array::Random;
use kernq_jobs::digest::Digest;
use kernq_jobs::job::{Input, Job};

#[derive(Clone, Copy)]
pub enum Contents<'a> {
    Input(&'a Input),
    Data(&'a [u8]),
    Random { random: &'a Random, element_bytes: usize },
}

/// Equal keys mean equal bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub source: Digest,
    pub offset: u64,
    pub bytes: u64,
}

pub enum Reader<'a> {
    File(File, Digest),
    Data(&'a [u8]),
    Random { random: &'a Random, element_bytes: usize, next: u64 },
}

impl<'a> Contents<'a> {
    pub fn of_input(input: &'a Input, job: &'a Job) -> Self {
        let bytes =
            job.enclosed.get(&input.blob).and_then(|file| file.get(input.offset as usize..));
        bytes.map_or(Self::Input(input), Self::Data)
    }

    pub fn key(self, bytes: u64) -> Key {
        let (source, offset) = match self {
            Self::Input(input) => (input.blob, input.offset),
            Self::Data(data) => (Digest::of(data), 0),
            // No blob is this long, so none can pass for the generator.
            Self::Random { random, .. } => (Digest::of(format!("{random:?}").as_bytes()), u64::MAX),
        };
        Key { source, offset, bytes }
    }

    pub fn open(self, blobs: &Path) -> Result<Reader<'a>> {
        Ok(match self {
            Self::Input(Input { blob, offset, .. }) => {
                let mut file =
                    File::open(blobs.join(blob.hex())).map_err(|error| unreadable(*blob, error))?;
                file.seek(SeekFrom::Start(*offset))?;
                Reader::File(file, *blob)
            }
            Self::Data(data) => Reader::Data(data),
            Self::Random { random, element_bytes } => {
                Reader::Random { random, element_bytes, next: 0 }
            }
        })
    }
}

impl Reader<'_> {
    /// Fills `piece` with the next whole elements.
    pub fn read(&mut self, piece: &mut [u8]) -> Result<()> {
        match self {
            Self::File(file, blob) => {
                file.read_exact(piece).map_err(|error| unreadable(*blob, error))
            }
            Self::Data(rest) => Ok(rest.read_exact(piece)?),
            Self::Random { random, element_bytes, next } => {
                random.fill(*next, piece);
                *next += (piece.len() / *element_bytes) as u64;
                Ok(())
            }
        }
    }
}

fn unreadable(blob: Digest, error: std::io::Error) -> Error {
    Error::Broken(format!("the executor cannot read the blob {blob}: {error}"))
}
