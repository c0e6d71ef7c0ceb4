//! The file as the decoder is shown it.
//!
//! The decoder prepares pictures for display: it drops bands that are no colour, and inverts values
//! where white is zero. It also stumbles over the padding of tiles. Only from a grey page of whole
//! tiles does it give all samples as they are stored, so every page is shown to it as one.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};

use tiff::tags::{ByteOrder, Tag, Type};

use super::Decoder;

pub(super) struct Lens<R> {
    file: R,
    position: u64,
    pub(super) view: View,
}

pub(super) enum View {
    Plain,
    /// With other bytes at some offsets.
    Patched(BTreeMap<u64, u8>),
    /// For samples that lie `shift` bytes past where the header says, or have their lowest bit first.
    Samples {
        shift: u64,
        reversed_bits: bool,
    },
}

impl<R> Lens<R> {
    pub(super) fn new(file: R) -> Self {
        Self { file, position: 0, view: View::Plain }
    }
}

impl<R: Read> Read for Lens<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        let read = &mut buffer[..count];
        match &self.view {
            View::Patched(patches) => {
                for (at, byte) in patches.range(self.position..self.position + count as u64) {
                    read[(at - self.position) as usize] = *byte;
                }
            }
            View::Samples { reversed_bits: true, .. } => {
                read.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
            }
            View::Plain | View::Samples { .. } => {}
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl<R: Seek> Seek for Lens<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let shift = if let View::Samples { shift, .. } = self.view { shift } else { 0 };
        self.position = self.file.seek(match to {
            SeekFrom::Start(offset) => SeekFrom::Start(offset.saturating_add(shift)),
            relative => relative,
        })?;
        Ok(self.position.saturating_sub(shift))
    }
}

/// The view in which the page whose header is at `header` has these values for tags of its own.
pub(super) fn with_tags(
    decoder: &mut Decoder,
    header: u64,
    tags: &[(Tag, u32)],
) -> io::Result<View> {
    const BIG_TIFF: u16 = 43;
    decoder.inner().view = View::Plain;
    decoder.goto_offset_u64(2)?;
    let is_big = decoder.read_short()? == BIG_TIFF;
    decoder.goto_offset_u64(header)?;
    let (entries, word) =
        if is_big { (decoder.read_long8()?, 8) } else { (decoder.read_short()?.into(), 4) };
    let order = decoder.byte_order();
    let number = |value: u32, width: usize| match order {
        ByteOrder::LittleEndian => u64::from(value).to_le_bytes()[..width].to_vec(),
        ByteOrder::BigEndian => u64::from(value).to_be_bytes()[8 - width..].to_vec(),
    };
    // An entry is a tag, and then a type, a count and a value.
    let (mut patches, mut rest) = (BTreeMap::new(), vec![0; 2 + 2 * word]);
    for _ in 0..entries {
        let found = decoder.read_short()?;
        if let Some((_, value)) = tags.iter().find(|(tag, _)| tag.to_u16() == found) {
            let entry = [number(Type::LONG.to_u16().into(), 2), number(1, word), number(*value, 4)];
            patches.extend((decoder.inner().position..).zip(entry.concat()));
        }
        decoder.inner().read_exact(&mut rest)?;
    }
    Ok(View::Patched(patches))
}
