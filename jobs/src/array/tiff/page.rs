//! One page: what its header says, and its samples put together from strips or tiles.

use tiff::decoder::ChunkType;
use tiff::tags::{CompressionMethod, PhotometricInterpretation, Tag};

use super::lens::{self, View};
use super::{Decoder, unsupported};
use crate::array::png::picture_layout;
use crate::array::stream::{
    MAX_HELD_BYTES, PIECE_BYTES, Sink, check_size, damaged, gather, read_error,
};
use crate::array::{Result, Scalar, fill};
use crate::dtype::{DType, Layout};

const IMAGE_DEPTH: Tag = Tag::Unknown(32997);
const GDAL_NODATA: Tag = Tag::Unknown(42113);

const MAX_TEXT_BYTES: u64 = 1 << 20;

pub(super) struct Page {
    pub index: usize,
    /// Where its header lies.
    pub header: u64,
    /// Of one picture, upright.
    pub layout: Layout,
    /// More than 1 where the header stands for several.
    pub pictures: u64,
    pub compression: CompressionMethod,
    /// The rest is as stored: each of `planes` has `samples` values for each pixel.
    width: usize,
    height: usize,
    /// Of a strip or a tile.
    chunk_width: usize,
    planes: usize,
    samples: usize,
    orientation: u16,
    reversed_bits: bool,
}

impl Page {
    /// The decoder's current page, in a file of `length` bytes.
    pub fn read(decoder: &mut Decoder, index: usize) -> Result<Self> {
        check_kind(decoder)?;
        let (width, height) = decoder.dimensions()?;
        let bands = number(decoder, Tag::SamplesPerPixel, 1)?;
        let dtype = dtype(decoder, bands)?;
        let orientation = number(decoder, Tag::Orientation, 1)?;
        let layout = match orientation {
            5..=8 => picture_layout(dtype, height, width, bands.into())?,
            _ => picture_layout(dtype, width, height, bands.into())?,
        };
        let is_planar = number(decoder, Tag::PlanarConfiguration, 1)? == 2;
        let (planes, samples) = if is_planar { (bands, 1) } else { (1, bands) };
        let compression =
            CompressionMethod::from_u16_exhaustive(number(decoder, Tag::Compression, 1)?);
        let page = Self {
            index,
            header: decoder.ifd_pointer().map_or(0, |pointer| pointer.0),
            layout,
            pictures: 1,
            compression,
            width: width as usize,
            height: height as usize,
            chunk_width: decoder.chunk_dimensions().0 as usize,
            planes: planes.into(),
            samples: samples.into(),
            orientation,
            reversed_bits: number(decoder, Tag::FillOrder, 1)? == 2
                && compression != CompressionMethod::ModernJPEG,
        };
        if decoder.get_chunk_type() == ChunkType::Tile {
            let (across, down) = decoder.chunk_dimensions();
            let bytes = (page.stored_row(across as usize) as u64).saturating_mul(down.into());
            check_size("a tile", bytes, MAX_HELD_BYTES)?;
        }

        Ok(page)
    }

    /// The bytes of one picture without compression.
    pub fn stored_bytes(&self) -> u64 {
        (self.stored_row(self.width) * self.height * self.planes) as u64
    }

    fn stored_row(&self, pixels: usize) -> usize {
        if self.layout.dtype == DType::Bool { pixels.div_ceil(8) } else { pixels * self.pixel() }
    }

    /// The bytes of a pixel in one plane.
    fn pixel(&self) -> usize {
        self.samples * self.layout.dtype.size()
    }

    pub fn pour(&self, decoder: &mut Decoder, sink: Sink) -> Result<()> {
        self.show_as_grey(decoder)?;
        let is_tiled = decoder.get_chunk_type() == ChunkType::Tile;
        let offsets =
            decoder.get_tag_u64_vec(if is_tiled { Tag::TileOffsets } else { Tag::StripOffsets })?;
        let mut whole = vec![0; self.layout.bytes() as usize];
        if offsets.contains(&0) {
            self.fill_with_no_data(decoder, &mut whole)?;
        }
        for picture in 0..self.pictures {
            let (shift, reversed_bits) = (picture * self.stored_bytes(), self.reversed_bits);
            decoder.inner().view = View::Samples { shift, reversed_bits };
            for (chunk, _) in (0..).zip(&offsets).filter(|(_, offset)| **offset != 0) {
                self.read_chunk(decoder, chunk, &mut whole)?;
            }
            self.pour_upright(&whole, sink)?;
        }
        Ok(())
    }

    /// Makes this the decoder's page, as a grey one whose tiles end with its right edge.
    fn show_as_grey(&self, decoder: &mut Decoder) -> Result<()> {
        let grey = PhotometricInterpretation::BlackIsZero.to_u16();
        let width = u32::try_from(self.width.next_multiple_of(self.chunk_width))
            .map_err(|_| damaged("its tiles are too wide"))?;
        let tags = [(Tag::PhotometricInterpretation, grey.into()), (Tag::ImageWidth, width)];
        decoder.inner().view = lens::with_tags(decoder, self.header, &tags).map_err(read_error)?;
        decoder.seek_to_image(self.index)?;
        let shown = (number(decoder, Tag::PhotometricInterpretation, 0)?, decoder.dimensions()?.0);
        if shown == (grey, width) { Ok(()) } else { Err(damaged("its header contradicts itself")) }
    }

    /// GDAL leaves out the chunks that hold no data, and gives them the offset 0.
    fn fill_with_no_data(&self, decoder: &mut Decoder, whole: &mut [u8]) -> Result<()> {
        let text = text(decoder, GDAL_NODATA)?;
        let value = if text.is_empty() { Some(0.0) } else { text.trim().parse().ok() };
        let element = value.and_then(|value| Scalar::Float(value).encode(self.layout.dtype).ok());
        fill(whole, &element.ok_or_else(|| damaged("its no-data value fits no sample"))?);
        Ok(())
    }

    /// Puts a strip or a tile in its place. The decoder's own assembly lets the padding of one
    /// plane's tiles run into the next plane.
    fn read_chunk(&self, decoder: &mut Decoder, chunk: u32, whole: &mut [u8]) -> Result<()> {
        let width = self.chunk_width;
        let full_height = decoder.chunk_dimensions().1 as usize;
        let height = decoder.chunk_data_dimensions(chunk).1 as usize;
        let (across, down) = (self.width.div_ceil(width), self.height.div_ceil(full_height));
        let number = chunk as usize;
        let (plane, left) = (number / (across * down), number % across * width);
        let top = number / across % down * full_height;
        let (columns, rows) = (width.min(self.width - left), height.min(self.height - top));

        let line = self.width * self.pixel();
        let place = &mut whole[(plane * self.height + top) * line..][..rows * line];
        let is_packed = self.layout.dtype == DType::Bool;
        if width == self.width && rows == height && !is_packed {
            return Ok(decoder.read_chunk_bytes(chunk, place)?);
        }
        let mut stored = vec![0; self.stored_row(width) * height];
        decoder.read_chunk_bytes(chunk, &mut stored)?;
        for (line, row) in place.chunks_mut(line).zip(stored.chunks(self.stored_row(width))) {
            let part = &mut line[left * self.pixel()..][..columns * self.pixel()];
            if is_packed {
                part.iter_mut()
                    .enumerate()
                    .for_each(|(x, bit)| *bit = row[x / 8] >> (7 - x % 8) & 1);
            } else {
                part.copy_from_slice(&row[..part.len()]);
            }
        }
        Ok(())
    }

    fn pour_upright(&self, whole: &[u8], sink: Sink) -> Result<()> {
        if self.planes == 1 && !matches!(self.orientation, 2..=8) {
            return whole.chunks(PIECE_BYTES).try_for_each(sink);
        }
        let sign = |flipped: [u16; 4]| if flipped.contains(&self.orientation) { -1 } else { 1 };
        let (width, height) = (self.width as i64, self.height as i64);
        let rows = (height as u64, sign([3, 4, 6, 7]) * width * self.samples as i64);
        let columns = (width as u64, sign([2, 3, 7, 8]) * self.samples as i64);
        let bands = match self.planes {
            1 => (self.samples as u64, 1),
            planes => (planes as u64, width * height),
        };
        let axes = match self.orientation {
            5..=8 => [columns, rows, bands],
            _ => [rows, columns, bands],
        };
        gather(whole, self.layout.dtype, &axes, sink)
    }
}

/// Refuses pages whose stored values are not the picture that other programs show.
fn check_kind(decoder: &mut Decoder) -> Result<()> {
    use PhotometricInterpretation::{BlackIsZero, CMYK, RGB, RGBPalette, WhiteIsZero};
    let colours = number(decoder, Tag::PhotometricInterpretation, 1)?;
    match PhotometricInterpretation::from_u16(colours) {
        Some(BlackIsZero | WhiteIsZero | RGB | CMYK) => {}
        Some(RGBPalette) => return Err(unsupported("its colours come from a palette")),
        Some(other) => return Err(unsupported(format!("its colours are {other:?}"))),
        None => return Err(unsupported(format!("its colours are of kind {colours}"))),
    }
    match decoder.find_tag_unsigned::<u64>(IMAGE_DEPTH)? {
        Some(depth @ 2..) => Err(unsupported(format!("a page is a volume of {depth} slices"))),
        _ => Ok(()),
    }
}

fn dtype(decoder: &mut Decoder, bands: u16) -> Result<DType> {
    let mut first = |tag| -> Result<u16> {
        Ok(decoder.find_tag_unsigned_vec(tag)?.and_then(|all| all.first().copied()).unwrap_or(1))
    };
    let (format, bits) = (first(Tag::SampleFormat)?, first(Tag::BitsPerSample)?);
    let letter = match format {
        1 if bits == 1 && bands == 1 => return Ok(DType::Bool),
        1 => 'u',
        2 => 'i',
        3 => 'f',
        _ => return Err(unsupported("its samples are complex or untyped")),
    };
    DType::named(&format!("{letter}{bits}"))
        .ok_or_else(|| unsupported(format!("it has {bits}-bit samples")))
}

fn number(decoder: &mut Decoder, tag: Tag, default: u16) -> Result<u16> {
    Ok(decoder.find_tag_unsigned(tag)?.unwrap_or(default))
}

/// Empty if the tag is absent. The decoder itself refuses text that is not UTF-8.
pub(super) fn text(decoder: &mut Decoder, tag: Tag) -> Result<String> {
    let mut tags = decoder.image_ifd();
    let length = tags.find_entry(tag).map_or(0, |entry| entry.count().min(MAX_TEXT_BYTES));
    let mut bytes = vec![0; length as usize];
    tags.find_tag_bytes(tag, &mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
}
