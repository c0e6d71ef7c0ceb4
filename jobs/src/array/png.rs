//! PNG pictures, as `[height, width]` or `[height, width, channels]`.

use png::{BitDepth, ColorType, Decoder, DecodingError, Info, Transformations};

use super::stream::{File, MAX_HELD_BYTES, PIECE_BYTES, Stream, check_size, read_error};
use super::{Error, Result, invalid};
use crate::dtype::{DType, Layout};

pub(super) fn read(file: File) -> Result<Stream> {
    let mut decoder = Decoder::new(file);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let info = decoder.read_header_info().map_err(png_error)?;
    let (width, height) = info.size();
    let (color, depth) = (info.color_type, info.bit_depth);
    if color == ColorType::Indexed || (depth as u8) < 8 {
        decoder.set_transformations(Transformations::EXPAND);
    }
    let mut reader = decoder.read_info().map_err(png_error)?;
    check_still(reader.info())?;

    let dtype = match (color, depth) {
        (ColorType::Grayscale, BitDepth::One) => DType::Bool,
        (_, BitDepth::Sixteen) => DType::U16,
        _ => DType::U8,
    };
    // Expanding turns a transparent shade of grey into a channel that the picture doesn't have.
    let decoded = reader.output_color_type().0.samples();
    let channels = if color == ColorType::Grayscale { 1 } else { decoded };
    let layout = picture_layout(dtype, width, height, channels as u64)?;
    let bytes = layout.bytes() as usize / channels * decoded;
    let stream = Stream::new(layout, move |sink| {
        let mut pixels = vec![0; bytes];
        reader.next_frame(&mut pixels).map_err(png_error)?;
        if decoded > channels {
            pixels = pixels.into_iter().step_by(decoded).collect();
        }
        if dtype == DType::Bool {
            pixels.iter_mut().for_each(|pixel| *pixel &= 1);
        }
        pixels.chunks(PIECE_BYTES).try_for_each(sink)
    });
    Ok(if dtype == DType::U16 { stream.swap_bytes() } else { stream })
}

/// An animation's frames are drawn over each other, so they are no stack of stored values.
fn check_still(info: &Info) -> Result<()> {
    let Some(animation) = info.animation_control else { return Ok(()) };
    // The first picture is a frame only if a frame's header comes before it.
    match u64::from(animation.num_frames) + u64::from(info.frame_control.is_none()) {
        ..2 => Ok(()),
        frames => Err(invalid(format!(
            "this is an animation of {frames} frames; save them as a TIFF stack or as `.npy`"
        ))),
    }
}

/// The layout of a picture that is small enough to decode.
pub(super) fn picture_layout(
    dtype: DType,
    width: u32,
    height: u32,
    channels: u64,
) -> Result<Layout> {
    let mut layout = Layout::new(dtype, vec![height.into(), width.into()]);
    layout.shape.extend((channels > 1).then_some(channels));
    check_size("a picture", layout.bytes(), MAX_HELD_BYTES)?;
    Ok(layout)
}

fn png_error(error: DecodingError) -> Error {
    match error {
        DecodingError::IoError(error) => read_error(error),
        error => invalid(format!("this is not a readable PNG picture ({error})")),
    }
}
