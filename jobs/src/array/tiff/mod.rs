//! TIFF pictures, upright and with every value that they store. Several pages make a stack, with
//! one more axis.

mod lens;
mod page;
mod run;

use tiff::TiffError;
use tiff::decoder::Limits;
use tiff::tags::Tag;

use self::lens::Lens;
use self::page::Page;
use super::stream::{File, MAX_HELD_BYTES, Stream, read_error};
use super::{Error, Result, invalid};

const MAX_PAGES: u64 = 100_000;

type Decoder<'a> = tiff::decoder::Decoder<Lens<File<'a>>>;

pub(super) fn read(file: File, length: u64) -> Result<Stream> {
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = MAX_HELD_BYTES as usize;
    let mut decoder = Decoder::new(Lens::new(file))?.with_limits(limits);
    let pages = stack(&mut decoder, length)?;
    let mut layout = pages[0].layout.clone();
    let pictures = pages.iter().map(|page| page.pictures).sum();
    if pictures > 1 {
        layout.shape.insert(0, pictures);
    }
    let stream = Stream::new(layout, move |sink| {
        pages.iter().try_for_each(|page| page.pour(&mut decoder, sink))
    });
    // The decoder gives the machine's byte order.
    Ok(if cfg!(target_endian = "big") { stream.swap_bytes() } else { stream })
}

/// The pages that make up the array: at least one, and all alike.
fn stack(decoder: &mut Decoder, length: u64) -> Result<Vec<Page>> {
    let (mut pages, mut pictures) = (Vec::<Page>::new(), 0_u64);
    for index in 0..MAX_PAGES as usize {
        if !is_auxiliary(decoder)? {
            let page = read_page(decoder, index, length)?;
            if let Some(first) = pages.first().filter(|first| first.layout != page.layout) {
                return Err(unlike(first, &page));
            }
            pictures = pictures.saturating_add(page.pictures);
            pages.push(page);
        }
        if pictures > MAX_PAGES {
            break;
        } else if !decoder.more_images() {
            return if pages.is_empty() { only_preview(decoder, length) } else { Ok(pages) };
        }
        decoder.next_image()?;
    }
    Err(invalid(format!("a stack may have {MAX_PAGES} pages; save this one as `.npy`")))
}

/// Whether the page is a thumbnail, a level of a pyramid, or a transparency mask.
fn is_auxiliary(decoder: &mut Decoder) -> Result<bool> {
    let flags = decoder.find_tag_unsigned::<u32>(Tag::NewSubfileType)?.unwrap_or(0);
    Ok(flags & 0b101 != 0 || decoder.find_tag_unsigned::<u32>(Tag::SubfileType)? == Some(2))
}

/// A level that was cut out of a pyramid keeps its mark, and is then the picture. A camera's raw
/// file starts with a thumbnail too, but keeps the picture below it.
fn only_preview(decoder: &mut Decoder, length: u64) -> Result<Vec<Page>> {
    decoder.seek_to_image(0)?;
    if decoder.image_ifd().find_entry(Tag::SubIfd).is_some() {
        return Err(unsupported("its pages are thumbnails, and the picture lies in a SubIFD"));
    }
    Ok(vec![read_page(decoder, 0, length)?])
}

fn read_page(decoder: &mut Decoder, index: usize, length: u64) -> Result<Page> {
    let mut page = Page::read(decoder, index)?;
    page.pictures = run::pictures(decoder, &page, length)?;
    Ok(page)
}

fn unlike(first: &Page, other: &Page) -> Error {
    let describe = |page: &Page| format!("page {} is {}", page.index + 1, page.layout);
    let (first, other) = (describe(first), describe(other));
    invalid(format!("{other} and {first}; the pages of a stack must be alike"))
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    invalid(format!(
        "this kind of TIFF is not supported ({what}); save it as grey or RGB with no compression, \
         LZW or deflate, or as `.npy`"
    ))
}

impl From<TiffError> for Error {
    fn from(error: TiffError) -> Self {
        match error {
            TiffError::IoError(error) => read_error(error),
            TiffError::UnsupportedError(error) => unsupported(error),
            error => invalid(format!("this is not a readable TIFF picture ({error})")),
        }
    }
}
