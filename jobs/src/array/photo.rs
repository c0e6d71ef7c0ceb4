//! JPEG, PGM, PPM, BMP and WebP pictures, upright, with their channels last.

use std::io::{Cursor, Read};

use image::codecs::webp::WebPDecoder;
use image::metadata::Orientation::{self, *};
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};

use super::png::picture_layout;
use super::stream::{File, MAX_HELD_BYTES, PIECE_BYTES, Stream, check_size, damaged};
use super::{Error, Result, invalid};
use crate::dtype::DType;

const START_OF_SCAN: u8 = 0xda;

pub(super) fn read(mut file: File, length: u64) -> Result<Stream> {
    check_size("a picture's file", length, MAX_HELD_BYTES)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    // Pictures from the web often have another format's ending.
    let format = image::guess_format(&bytes).map_err(unreadable)?;
    check_whole(&bytes, format)?;
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.no_limits();
    let mut decoder = reader.into_decoder().map_err(unreadable)?;
    let orientation = decoder.orientation().unwrap_or(NoTransforms);
    let ((width, height), color) =
        (upright(decoder.dimensions(), orientation), decoder.color_type());
    let dtype =
        if color.bytes_per_pixel() > color.channel_count() { DType::U16 } else { DType::U8 };
    let layout = picture_layout(dtype, width, height, color.channel_count().into())?;
    Ok(Stream::new(layout, move |sink| {
        let mut picture = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
        picture.apply_orientation(orientation);
        picture.as_bytes().chunks(PIECE_BYTES).try_for_each(sink)
    }))
}

fn upright((width, height): (u32, u32), orientation: Orientation) -> (u32, u32) {
    match orientation {
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => (height, width),
        _ => (width, height),
    }
}

/// The library would fill the rest of a cut JPEG with grey, and give one frame of an animation.
fn check_whole(bytes: &[u8], format: ImageFormat) -> Result<()> {
    match format {
        ImageFormat::Jpeg if !first_scan(bytes).windows(2).any(|it| it == b"\xff\xd9") => {
            Err(damaged("it ends too soon"))
        }
        ImageFormat::WebP
            if WebPDecoder::new(Cursor::new(bytes)).is_ok_and(|it| it.has_animation()) =>
        {
            Err(invalid("this is an animation; save its frames as a TIFF stack or as `.npy`"))
        }
        _ => Ok(()),
    }
}

/// What follows the segments of a JPEG's header, which may hold a whole thumbnail.
fn first_scan(jpeg: &[u8]) -> &[u8] {
    let mut rest = jpeg.get(2..).unwrap_or_default();
    while let [0xff, marker @ 0xc0..=0xfe, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest
}

fn unreadable(error: ImageError) -> Error {
    invalid(format!("this is not a readable picture ({error})"))
}
