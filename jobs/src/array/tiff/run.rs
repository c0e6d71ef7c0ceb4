//! Stacks that have one header for many pictures, which then follow each other in the file.
//! ImageJ saves large stacks so, MetaMorph all of them, and tifffile when asked to truncate.

use serde::Deserialize;
use tiff::decoder::ChunkType;
use tiff::tags::{CompressionMethod, Tag};

use super::page::{Page, text};
use super::{Decoder, unsupported};
use crate::array::Result;
use crate::array::stream::damaged;

/// MetaMorph's tag with an entry for each picture.
const UIC2: Tag = Tag::Unknown(33629);

/// tifffile's description.
#[derive(Deserialize)]
struct Shaped {
    shape: Vec<u64>,
    truncated: bool,
}

/// How many pictures the decoder's current header stands for, in a file of `length` bytes.
pub(super) fn pictures(decoder: &mut Decoder, page: &Page, length: u64) -> Result<u64> {
    let is_plain =
        page.compression == CompressionMethod::None && decoder.get_chunk_type() == ChunkType::Strip;
    let is_alone = page.index == 0 && !decoder.more_images();
    let description = text(decoder, Tag::ImageDescription)?;
    let declared = if description.starts_with("ImageJ=") {
        // ImageJ neither compresses nor tiles. Other programs copy its description to single pages.
        imagej_pictures(&description).filter(|_| is_plain && is_alone)
    } else if let Ok(Shaped { shape, truncated: true }) = serde_json::from_str(&description) {
        Some(product(shape) / page.layout.elements())
    } else {
        decoder.image_ifd().find_entry(UIC2).filter(|_| is_alone).map(|entry| entry.count())
    };
    let Some(count @ 2..) = declared else { return Ok(1) };
    if !is_plain {
        return Err(unsupported(format!("{count} compressed pictures share one header")));
    }
    let strips = decoder.get_tag_u64_vec(Tag::StripOffsets)?;
    let start = strips.first().copied().unwrap_or(0);
    let end = start.saturating_add(page.stored_bytes().saturating_mul(count));
    let are_together = strips.iter().all(|at| at.wrapping_sub(start) < page.stored_bytes());
    if end > length || !are_together || (start..end).contains(&page.header) {
        return Err(damaged(format!("its header describes {count} pictures, but it holds fewer")));
    }
    Ok(count)
}

fn imagej_pictures(description: &str) -> Option<u64> {
    let number = |key| {
        description.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok())
    };
    let sides = ["channels=", "slices=", "frames="].into_iter().filter_map(number);
    number("images=").or(Some(product(sides)))
}

fn product(sides: impl IntoIterator<Item = u64>) -> u64 {
    sides.into_iter().fold(1, u64::saturating_mul)
}
