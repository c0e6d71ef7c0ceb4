//! The form in which values are stored: a version byte, a CRC-32, then MessagePack.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 5;

/// Keeps the names of fields, so that a release can add some without a new version.
pub fn seal(value: &impl Serialize) -> Vec<u8> {
    seal_with(|out| rmp_serde::encode::write_named(out, value))
}

/// Leaves the names out, for what is stored once per task.
pub fn seal_compact(value: &impl Serialize) -> Vec<u8> {
    seal_with(|out| rmp_serde::encode::write(out, value))
}

fn seal_with(write: impl FnOnce(&mut Vec<u8>) -> Result<(), rmp_serde::encode::Error>) -> Vec<u8> {
    let mut sealed = vec![VERSION; HEADER_BYTES];
    write(&mut sealed).expect("stored values are plain data, written to memory");
    let checksum = crc32fast::hash(&sealed[HEADER_BYTES..]);
    sealed[1..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
    sealed
}

pub fn unseal<T: DeserializeOwned>(sealed: &[u8]) -> Result<T> {
    let damaged = |why: String| Error::Corrupt(format!("a record in the database {why}"));
    let Some(([version, checksum @ ..], value)) = sealed.split_first_chunk::<HEADER_BYTES>() else {
        return Err(damaged("is cut short".into()));
    };
    if *version != VERSION {
        return Err(damaged(format!("has version {version}, and this release reads {VERSION}")));
    }
    if crc32fast::hash(value).to_le_bytes() != *checksum {
        return Err(damaged("fails its checksum".into()));
    }
    rmp_serde::from_slice(value).map_err(|error| damaged(format!("can't be read: {error}")))
}

/// What a job runs. The store keeps it without looking inside.
#[derive(Clone, Debug, PartialEq)]
pub struct Body(pub(super) Bytes);

impl Body {
    pub fn encode(value: &impl Serialize) -> Self {
        Self(seal(value).into())
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        unseal(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_or_lost_tail_is_noticed() {
        let sealed = seal(&("saxpy", 1024));
        assert_eq!(unseal(&sealed), Ok(("saxpy".to_owned(), 1024)));
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(unseal::<(String, u32)>(&damaged), Err(Error::Corrupt(_))));
            assert!(matches!(unseal::<(String, u32)>(&sealed[..bit / 8]), Err(Error::Corrupt(_))));
        }
    }
}
