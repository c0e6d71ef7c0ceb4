//! Arrays: reading them from files, making them up, and comparing them.
//!
//! An array's *bare* bytes are its elements in row-major order, little-endian, with no header.
//! Everything here takes or gives bare bytes, and [`open`] turns each kind of file into them.

mod compare;
mod file;
mod format;
mod npy;
mod npz;
mod photo;
mod pixels;
mod png;
mod random;
mod safetensors;
mod scalar;
mod stream;
mod table;
mod tiff;

/// For a file of several arrays, of which `member` names none.
fn no_member<'a>(member: Option<&str>, names: impl ExactSizeIterator<Item = &'a str>) -> Error {
    const MAX_LISTED: usize = 20;
    let more = if names.len() > MAX_LISTED { " and more" } else { "" };
    let names = Vec::from_iter(names.take(MAX_LISTED).map(|name| format!("`{name:.80}`")))
        .join(", ")
        + more;
    invalid(match member {
        _ if names.is_empty() => "the archive holds no arrays".into(),
        Some(name) => format!("it has no member `{name}`; it holds {names}"),
        None => format!("choose one of its arrays with `member`; it holds {names}"),
    })
}

#[cfg(test)]
mod tests;

pub use self::format::Format;
pub use compare::{Comparison, Mismatch, Scale, Tolerance};
pub use file::{Decoded, Options, open};
pub use npy::npy_header;
pub use random::{BadRange, Random, Recipe};
pub use scalar::{Element, Scalar, Unfit, fill, to_saved};
pub use table::Column;

/// Why a file gives no array.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file or the options are at fault. The message names the file.
    #[error("{0}")]
    Invalid(String),
    /// The reader or the writer failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;

fn invalid(message: impl Into<String>) -> Error {
    Error::Invalid(message.into())
}

/// The index of the element at `position` in row-major order.
fn unravel(mut position: u64, shape: &[u64]) -> Vec<u64> {
    let mut index = vec![0; shape.len()];
    for (place, side) in index.iter_mut().zip(shape).rev() {
        *place = position % side;
        position /= side;
    }
    index
}
