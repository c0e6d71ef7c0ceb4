//! TIFF pictures, with the values that they store. Several pages make a stack, with one more axis.

use tiff::decoder::{Decoder, DecodingSampleType, Limits};
use tiff::tags::{PhotometricInterpretation, Tag};
use tiff::{ColorType, TiffError};

use super::file::File;
use super::png::picture_layout;
use super::stream::{MAX_HELD_BYTES, PIECE_BYTES, Sink, Stream, gather, read_error};
use super::{Error, Result, invalid};
use crate::dtype::{DType, Layout};

const MAX_PAGES: usize = 100_000;

pub(super) fn read(file: File) -> Result<Stream> {
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = MAX_HELD_BYTES as usize;
    let mut decoder = Decoder::new(file).map_err(tiff_error)?.with_limits(limits);
    let mut layout = page_layout(&mut decoder)?;
    let pages = stack(&mut decoder, &layout)?;
    if pages.len() > 1 {
        layout.shape.insert(0, pages.len() as u64);
    }
    let stream = Stream::new(layout, move |sink| {
        pages.into_iter().try_for_each(|page| {
            decoder.seek_to_image(page).map_err(tiff_error)?;
            pour_page(&mut decoder, sink)
        })
    });
    // The decoder gives the machine's byte order.
    Ok(if cfg!(target_endian = "big") { stream.swap_bytes() } else { stream })
}

/// The numbers of the pages that make up the array, which are all like the first.
fn stack(decoder: &mut Decoder<File>, first: &Layout) -> Result<Vec<usize>> {
    let mut pages = vec![0];
    for page in 1..=MAX_PAGES {
        if !decoder.more_images() {
            return Ok(pages);
        }
        decoder.next_image().map_err(tiff_error)?;
        let kind = decoder.find_tag_unsigned::<u32>(Tag::NewSubfileType).map_err(tiff_error)?;
        // Bits 0 and 2 mark thumbnails and transparency masks.
        if kind.is_some_and(|kind| kind & 0b101 != 0) {
            continue;
        }
        let layout = page_layout(decoder)?;
        if layout != *first {
            return Err(invalid(format!(
                "page {} is {layout} and page 1 is {first}; the pages of a stack must be alike",
                page + 1
            )));
        }
        pages.push(page);
    }
    Err(invalid(format!("a stack may have {MAX_PAGES} pages; save this one as `.npy`")))
}

fn page_layout(decoder: &mut Decoder<File>) -> Result<Layout> {
    let (width, height) = decoder.dimensions().map_err(tiff_error)?;
    let color = decoder.colortype().map_err(tiff_error)?;
    let sample = decoder.image_buffer_layout().map_err(tiff_error)?.sample_type;
    let dtype = match (color, sample.map(dtype_of)) {
        (ColorType::Gray(1), _) => Some(DType::Bool),
        // JPEG's luma and chroma are not the values that any other reader shows.
        (ColorType::YCbCr(_), _) => None,
        (_, dtype) => dtype.filter(|dtype| 8 * dtype.size() == usize::from(color.bit_depth())),
    };
    let inverted_floats = matches!(dtype, Some(DType::F32 | DType::F64)) && white_is_zero(decoder)?;
    let dtype =
        dtype.filter(|_| !inverted_floats).ok_or_else(|| unsupported(format!("{color:?}")))?;
    picture_layout(dtype, width, height, color.num_samples().into())
}

fn pour_page(decoder: &mut Decoder<File>, sink: Sink) -> Result<()> {
    let layout = page_layout(decoder)?;
    let stored = decoder.image_buffer_layout().map_err(tiff_error)?;
    let (height, width) = (layout.shape[0], layout.shape[1]);
    let expected =
        if layout.dtype == DType::Bool { height * width.div_ceil(8) } else { layout.bytes() };
    if stored.complete_len as u64 != expected {
        return Err(unsupported("its arrangement of samples"));
    }
    let mut samples = vec![0; stored.complete_len];
    decoder.read_image_bytes(&mut samples).map_err(tiff_error)?;
    // The decoder inverts these for display, which would turn a mask inside out.
    if white_is_zero(decoder)? {
        samples.iter_mut().for_each(|byte| *byte = !*byte);
    }
    if layout.dtype == DType::Bool {
        samples.chunks(width.div_ceil(8) as usize).try_for_each(|row| {
            let bits = (0..width as usize).map(|x| row[x / 8] >> (7 - x % 8) & 1);
            sink(&bits.collect::<Vec<_>>())
        })
    } else if stored.planes > 1 {
        let pixels = height * width;
        gather(&samples, layout.dtype, &[(pixels, 1), (stored.planes as u64, pixels)], sink)
    } else {
        samples.chunks(PIECE_BYTES).try_for_each(sink)
    }
}

fn white_is_zero(decoder: &mut Decoder<File>) -> Result<bool> {
    let meaning = decoder.find_tag_unsigned(Tag::PhotometricInterpretation).map_err(tiff_error)?;
    Ok(meaning == Some(PhotometricInterpretation::WhiteIsZero.to_u16()))
}

fn dtype_of(sample: DecodingSampleType) -> DType {
    match sample {
        DecodingSampleType::U8 => DType::U8,
        DecodingSampleType::U16 => DType::U16,
        DecodingSampleType::U32 => DType::U32,
        DecodingSampleType::U64 => DType::U64,
        DecodingSampleType::I8 => DType::I8,
        DecodingSampleType::I16 => DType::I16,
        DecodingSampleType::I32 => DType::I32,
        DecodingSampleType::I64 => DType::I64,
        DecodingSampleType::F16 => DType::F16,
        DecodingSampleType::F32 => DType::F32,
        DecodingSampleType::F64 => DType::F64,
    }
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    invalid(format!(
        "this kind of TIFF is not supported ({what}); save it as grey or RGB with no compression, \
         LZW or deflate, or as `.npy`"
    ))
}

fn tiff_error(error: TiffError) -> Error {
    match error {
        TiffError::IoError(error) => read_error(error),
        TiffError::UnsupportedError(error) => unsupported(error),
        error => invalid(format!("this is not a readable TIFF picture ({error})")),
    }
}
