//! The form in which values are stored: a version byte, a CRC-32, then MessagePack.
//!
//! Values are never rewritten for a new release, so every version stays readable. A type may gain
//! fields that have defaults, and variants; in a compact value the fields go last. A release that
//! does so raises [`VERSION`] and adds a migration, which earlier releases then refuse.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub const VERSION: u8 = 2;
const HEADER_BYTES: usize = 5;

/// Keeps the names of fields, so that a release can add some without a new version.
pub fn encode_record(value: &impl Serialize) -> Vec<u8> {
    seal_with(|out| rmp_serde::encode::write_named(out, value))
}

/// Leaves the names out, for what is stored once per task.
pub fn encode_compact(value: &impl Serialize) -> Vec<u8> {
    seal_with(|out| rmp_serde::encode::write(out, value))
}

fn seal_with(write: impl FnOnce(&mut Vec<u8>) -> Result<(), rmp_serde::encode::Error>) -> Vec<u8> {
    let mut encoded = vec![VERSION; HEADER_BYTES];
    write(&mut encoded).expect("stored values are plain data, written to memory");
    let checksum = checksum(VERSION, &encoded[HEADER_BYTES..]);
    encoded[1..HEADER_BYTES].copy_from_slice(&checksum);
    encoded
}

/// Covers the version too, by starting from it.
fn checksum(version: u8, value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(version.wrapping_sub(1).into());
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

pub fn decode_record<T: DeserializeOwned>(encoded: &[u8]) -> Result<T> {
    let damaged = |why: String| Error::Corrupt(format!("a record in the database {why}"));
    let Some(([version, stored @ ..], value)) = encoded.split_first_chunk::<HEADER_BYTES>() else {
        return Err(damaged("is cut short".into()));
    };
    if checksum(*version, value) != *stored {
        return Err(damaged("fails its checksum".into()));
    }
    if *version > VERSION {
        return Err(damaged(format!("has version {version}, from a newer release")));
    }
    rmp_serde::from_slice(value).map_err(|error| damaged(format!("can't be read: {error}")))
}

/// What a job runs. The store keeps it without looking inside.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body(pub(crate) Bytes);

impl Body {
    pub fn encode(value: &impl Serialize) -> Self {
        Self(encode_record(value).into())
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        decode_record(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn earlier_versions_open_and_later_ones_do_not() {
        let value = rmp_serde::to_vec(&("saxpy", 1024)).unwrap();
        let open = |version, checksum: [u8; 4]| {
            decode_record::<(String, u32)>(&[&[version], &checksum[..], &value].concat())
        };
        assert_eq!(open(1, crc32fast::hash(&value).to_le_bytes()), Ok(("saxpy".into(), 1024)));
        let later = open(VERSION + 1, checksum(VERSION + 1, &value));
        assert!(later.unwrap_err().to_string().contains("a newer release"));
    }

    #[test]
    fn any_flipped_bit_or_lost_tail_is_noticed() {
        let encoded = encode_record(&("saxpy", 1024));
        assert_eq!(decode_record(&encoded), Ok(("saxpy".to_owned(), 1024)));
        for bit in 0..encoded.len() * 8 {
            let mut damaged = encoded.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(decode_record::<(String, u32)>(&damaged), Err(Error::Corrupt(_))));
            assert!(matches!(
                decode_record::<(String, u32)>(&encoded[..bit / 8]),
                Err(Error::Corrupt(_))
            ));
        }
    }
}
