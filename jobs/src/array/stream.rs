//! Elements on their way out of a file, and the changes that make them bare.
//!
//! A reader looks at a file's header and returns a [`Stream`]. Its layout is known at once, so
//! every limit is checked before any data is read.

use std::io::{self, BufReader, Read, Seek};

use bytesize::ByteSize;

use super::scalar::{Scalar, component};
use super::{Error, Result, invalid, unravel};
use crate::dtype::{DType, Layout};

/// A multiple of every element size.
pub(super) const PIECE_BYTES: usize = 64 << 10;

/// The most that a file may decode to. An array that is used in place has no such limit.
pub(super) const MAX_DECODED_BYTES: u64 = 8 << 30;

/// The most that is held in memory at once, for the forms that can't be streamed.
pub(super) const MAX_HELD_BYTES: u64 = 2 << 30;

/// Takes the pieces of a stream in order. No element is split between pieces.
pub(super) type Sink<'s> = &'s mut dyn FnMut(&[u8]) -> Result<()>;

type Pour<'a> = Box<dyn FnOnce(Sink) -> Result<()> + 'a>;

pub(super) struct Stream<'a> {
    pub layout: Layout,
    /// Where the file holds the very bytes that `pour` gives.
    pub offset: Option<u64>,
    pub pour: Pour<'a>,
}

impl<'a> Stream<'a> {
    pub fn new(layout: Layout, pour: impl FnOnce(Sink) -> Result<()> + 'a) -> Self {
        Self { layout, offset: None, pour: Box::new(pour) }
    }

    /// The elements that `file` holds from its present position, which is `offset`.
    pub fn in_place(layout: Layout, mut file: impl Read + 'a, offset: u64) -> Self {
        let bytes = layout.bytes();
        Self { offset: Some(offset), ..Self::new(layout, move |sink| copy(&mut file, bytes, sink)) }
    }

    /// For a stream whose elements are big-endian.
    pub fn swap_bytes(self) -> Self {
        let Self { layout, pour, .. } = self;
        let width = component(layout.dtype).size();
        Self::new(layout, move |sink| {
            pour(&mut |piece| {
                let mut swapped = piece.to_vec();
                swapped.chunks_exact_mut(width).for_each(<[u8]>::reverse);
                sink(&swapped)
            })
        })
    }

    /// For a stream whose first axis varies fastest.
    pub fn transpose(self) -> Result<Self> {
        let Layout { dtype, shape, .. } = self.layout.clone();
        if self.layout.elements() == 0 || shape.iter().filter(|side| **side > 1).count() < 2 {
            return Ok(self);
        }
        check_size("an array in Fortran order", self.layout.bytes(), MAX_HELD_BYTES)?;
        let strides =
            shape.iter().scan(1, |stride, side| Some(std::mem::replace(stride, *stride * side)));
        let axes: Vec<_> = shape.iter().copied().zip(strides.map(u64::cast_signed)).collect();
        Ok(Self::new(self.layout, move |sink| {
            let mut whole = Vec::new();
            (self.pour)(&mut |piece| {
                whole.extend_from_slice(piece);
                Ok(())
            })?;
            gather(&whole, dtype, &axes, sink)
        }))
    }

    pub fn convert(self, to: DType) -> Self {
        let Layout { dtype: from, shape, .. } = self.layout.clone();
        if from == to {
            return self;
        }
        Self::new(Layout::new(to, shape.clone()), move |sink| {
            let mut out = Pieces::new(sink);
            let mut position = 0;
            (self.pour)(&mut |piece| {
                for element in piece.chunks_exact(from.size()) {
                    let converted = Scalar::decode(from, element).encode(to).map_err(|unfit| {
                        invalid(format!("element {:?}: {unfit}", unravel(position, &shape)))
                    })?;
                    out.push(&converted)?;
                    position += 1;
                }
                Ok(())
            })?;
            out.finish()
        })
    }
}

/// Collects single elements into pieces.
pub(super) struct Pieces<'s> {
    piece: Vec<u8>,
    sink: Sink<'s>,
}

impl<'s> Pieces<'s> {
    pub fn new(sink: Sink<'s>) -> Self {
        Self { piece: Vec::new(), sink }
    }

    pub fn push(&mut self, element: &[u8]) -> Result<()> {
        self.piece.extend_from_slice(element);
        if self.piece.len() >= PIECE_BYTES {
            (self.sink)(&self.piece)?;
            self.piece.clear();
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        (self.sink)(&self.piece)
    }
}

pub(super) fn copy(reader: &mut impl Read, mut bytes: u64, sink: Sink) -> Result<()> {
    let mut buffer = vec![0; PIECE_BYTES];
    while bytes > 0 {
        let piece = &mut buffer[..bytes.min(PIECE_BYTES as u64) as usize];
        reader.read_exact(piece).map_err(read_error)?;
        sink(piece)?;
        bytes -= piece.len() as u64;
    }
    Ok(())
}

/// Pours the elements of `whole` in row-major order. Each axis is a length, which is not 0, and a
/// stride in elements. With a negative stride, the axis runs from its far end.
pub(super) fn gather(whole: &[u8], dtype: DType, axes: &[(u64, i64)], sink: Sink) -> Result<()> {
    fn walk(whole: &[u8], size: usize, axes: &[(u64, i64)], out: &mut Pieces) -> Result<()> {
        let Some((&(length, stride), inner)) = axes.split_first() else {
            return out.push(&whole[..size]);
        };
        let mut positions = (0..length).map(|i| if stride < 0 { length - 1 - i } else { i });
        positions.try_for_each(|i| {
            walk(&whole[(i * stride.unsigned_abs()) as usize * size..], size, inner, out)
        })
    }
    let mut out = Pieces::new(sink);
    walk(whole, dtype.size(), axes, &mut out)?;
    out.finish()
}

pub(super) fn check_size(what: &str, bytes: u64, limit: u64) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(invalid(format!(
        "{what} may take {}, and this takes {}; a plain `.npy` file in C order and in the buffer's \
         dtype has no such limit",
        ByteSize(limit),
        ByteSize(bytes)
    )))
}

/// Only the operating system's errors are the reader's fault. The rest come from decoders.
pub(super) fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged("it ends too soon"),
        // A seek to an absurd offset is refused by the system, but the offset is the file's.
        io::ErrorKind::InvalidInput => damaged(error),
        _ if error.raw_os_error().is_some() => Error::Io(error),
        _ => damaged(error),
    }
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid(format!("the file is damaged ({cause}); save or copy it again"))
}

/// Boxed, so that each decoder is compiled once.
pub(super) type File<'a> = BufReader<Box<dyn ReadSeek + 'a>>;

pub(super) trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}
