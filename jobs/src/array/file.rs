//! Opening a buffer's `file`: choosing its reader, then applying `dtype` and `shape`.

use std::io::{BufReader, Read, Seek, SeekFrom, Write};

use super::format::Format;
use super::stream::{File, MAX_DECODED_BYTES, ReadSeek, Stream, check_size};
use super::{Column, Error, Result, invalid, npy, npz, photo, png, safetensors, table, tiff};
use crate::dtype::{DType, Layout};
use crate::image::Image;

/// The keys of a buffer that bear on how its file is read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// The array within a `.npz` or `.safetensors` file.
    pub member: Option<String>,
    /// Overrides the ending of the name.
    pub format: Option<Format>,
    /// Values are converted to it.
    pub dtype: Option<DType>,
    /// Another shape for the same elements.
    pub shape: Option<Vec<u64>>,
    /// Those of a table to read. With none, all are.
    pub columns: Vec<Column>,
    pub image: Option<Image>,
}

/// An opened file. A damaged body or a value that doesn't fit shows only in [`Self::write_to`].
pub struct Decoded<'a> {
    pub layout: Layout,
    /// Where the bare bytes start, if the file already holds them and needs no decoding.
    pub offset: Option<u64>,
    name: String,
    stream: Stream<'a>,
}

impl Decoded<'_> {
    /// Writes the bare bytes, `layout.bytes()` in all.
    pub fn write_to(self, out: &mut impl Write) -> Result<()> {
        (self.stream.pour)(&mut |piece| Ok(out.write_all(piece)?))
            .map_err(|error| blame(&self.name, error))
    }
}

pub fn open<'a>(file: impl Read + Seek + 'a, name: &str, options: &Options) -> Result<Decoded<'a>> {
    let stream = read(Box::new(file), name, options).map_err(|error| blame(name, error))?;
    Ok(Decoded { layout: stream.layout.clone(), offset: stream.offset, name: name.into(), stream })
}

fn read<'a>(mut file: Box<dyn ReadSeek + 'a>, name: &str, options: &Options) -> Result<Stream<'a>> {
    let format = options.format.or(Format::of(name)).ok_or_else(|| {
        invalid(
            "this ending is not one of .npy, .npz, .safetensors, .csv, .tsv, .txt, .png, .jpg, .tif, \
             .pgm, .ppm, .bmp, .webp, .bin and .raw; \
             convert the file, or name its `format` (\"raw\" for bare values, with `dtype`)",
        )
    })?;
    if options.member.is_some() && !matches!(format, Format::Npz | Format::Safetensors) {
        return Err(invalid("only a `.npz` or `.safetensors` file has members; remove `member`"));
    }
    if !options.columns.is_empty() && !format.is_table() {
        return Err(invalid("only a table has columns; remove `columns`"));
    }
    let length = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let file = BufReader::new(file);
    let mut stream = match format {
        Format::Npy => npy::read(file, length),
        Format::Npz => npz::read(file, options.member.as_deref()),
        Format::Csv | Format::Tsv | Format::Txt => {
            table::read(file, length, format, options.dtype, &options.columns)
        }
        Format::Safetensors => safetensors::read(file, length, options.member.as_deref()),
        Format::Jpeg | Format::Pnm | Format::Bmp | Format::Webp => photo::read(file, length),
        Format::Png => png::read(file),
        Format::Tif => tiff::read(file, length),
        Format::Raw => read_raw(file, length, options.dtype),
    }?;
    stream = adapt(stream, format, options)?;
    if stream.offset.is_none() {
        check_size("a decoded array", stream.layout.bytes(), MAX_DECODED_BYTES)?;
    }
    if let Some(shape) = &options.shape {
        stream.layout = reshape(&stream.layout, shape)?;
    }
    Ok(stream)
}

/// Gives the elements the channels and the dtype that the buffer asks for.
fn adapt<'a>(mut stream: Stream<'a>, format: Format, options: &Options) -> Result<Stream<'a>> {
    if stream.layout.fields.is_some() && (options.dtype.is_some() || options.image.is_some()) {
        return Err(invalid(
            "it holds structs, which keep their own types; remove `dtype` and `image`",
        ));
    }
    let image = options.image.unwrap_or_default();
    if let Some(channels) = image.channels {
        stream = stream.with_channels(channels.into(), format.is_picture());
    }
    Ok(
        match options
            .dtype
            .or((stream.layout.dtype == DType::Bool && image.normalized).then_some(DType::U8))
        {
            Some(dtype) if image.normalized => stream.rescale(dtype),
            Some(dtype) => stream.convert(dtype),
            None => stream,
        },
    )
}

fn read_raw(file: File, length: u64, dtype: Option<DType>) -> Result<Stream> {
    let dtype =
        dtype.ok_or_else(|| invalid("a raw file doesn't say what it holds; add `dtype`"))?;
    let size = dtype.size() as u64;
    if !length.is_multiple_of(size) {
        return Err(invalid(format!(
            "{length} bytes are not a whole number of {dtype} values, of {size} bytes each; \
             check `dtype`"
        )));
    }
    Ok(Stream::in_place(Layout::new(dtype, vec![length / size]), file, 0))
}

fn reshape(layout: &Layout, shape: &[u64]) -> Result<Layout> {
    let wanted = layout.reshaped(shape.to_vec());
    if wanted.elements() != layout.elements() {
        return Err(invalid(format!(
            "it holds {} elements as {:?}, but the shape {shape:?} needs {}",
            layout.elements(),
            layout.shape,
            wanted.elements()
        )));
    }
    Ok(wanted)
}

fn blame(name: &str, error: Error) -> Error {
    match error {
        Error::Invalid(message) => invalid(format!("{name}: {message}")),
        error => error,
    }
}
