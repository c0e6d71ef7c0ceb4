//! NumPy's `.npy` format: a magic string, a Python dictionary, then the elements.

use std::io::Read;

use py_literal::Value;

use super::stream::{File, Stream, damaged, read_error};
use super::{Result, invalid};
use crate::dtype::{DType, Layout};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limits.
const MAX_HEADER_BYTES: usize = 10_000;
const MAX_AXES: usize = 64;

/// What goes before an array's bare bytes to make a `.npy` file, as NumPy spells it.
pub fn npy_header(layout: &Layout) -> Vec<u8> {
    let order = if layout.dtype.size() == 1 { '|' } else { '<' };
    let sides: Vec<_> = layout.shape.iter().map(u64::to_string).collect();
    let comma = if sides.len() == 1 { "," } else { "" };
    let dictionary = format!(
        "{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({}{comma}), }}",
        type_code(layout.dtype),
        sides.join(", ")
    );
    // After the magic, the version and the length, padding aligns the elements.
    let prefix = MAGIC.len() + 4;
    let length = (prefix + dictionary.len() + 1).next_multiple_of(64) - prefix;
    let text = format!("{dictionary:0$}\n", length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}

pub(super) fn read(mut file: File, length: u64) -> Result<Stream> {
    let header = Header::read(&mut file, length)?;
    header.arrange(Stream::in_place(header.layout.clone(), file, header.bytes))
}

pub(super) struct Header {
    pub layout: Layout,
    /// Its own length, which is where the elements start.
    pub bytes: u64,
    big_endian: bool,
    fortran_order: bool,
}

impl Header {
    /// Reads the header of a file of `length` bytes, and checks that the elements are all there.
    pub fn read(file: &mut impl Read, length: u64) -> Result<Self> {
        let (text, bytes) = read_text(file)?;
        let header = Self::parse(&text, bytes)?;
        let present = length.saturating_sub(bytes);
        if present < header.layout.bytes() {
            let layout = header.layout;
            return Err(damaged(format!("it ends {present} bytes into an array of {layout}")));
        }
        Ok(header)
    }

    /// Makes bare the elements that follow this header.
    pub fn arrange<'a>(&self, stream: Stream<'a>) -> Result<Stream<'a>> {
        let stream = if self.big_endian { stream.swap_bytes() } else { stream };
        if self.fortran_order { stream.transpose() } else { Ok(stream) }
    }

    fn parse(text: &str, bytes: u64) -> Result<Self> {
        // A plain array has one dictionary and one tuple. Nesting takes exponential time.
        if text.matches(['{', '(', '[']).count() > 2 {
            return Err(invalid("it holds a structured array; save each field as an array"));
        }
        // Python 2 wrote the sides of a shape as `3L`.
        let parsed = text.trim().replace("L,", ",").replace("L)", ")").parse::<Value>();
        let unreadable = || damaged("its header is unreadable");
        let Ok(Value::Dict(entries)) = parsed else { return Err(unreadable()) };
        let entry = |name: &str| {
            let found =
                entries.iter().find(|(key, _)| key.as_string().is_some_and(|key| key == name));
            found.map(|(_, value)| value)
        };
        let (
            Some(Value::String(descr)),
            Some(&Value::Boolean(fortran_order)),
            Some(Value::Tuple(sides)),
        ) = (entry("descr"), entry("fortran_order"), entry("shape"))
        else {
            return Err(unreadable());
        };
        let shape: Option<Vec<u64>> =
            sides.iter().map(|side| side.as_integer()?.try_into().ok()).collect();
        let shape = shape.filter(|shape| shape.len() <= MAX_AXES).ok_or_else(unreadable)?;
        let dtype = dtype_of(descr)?;
        let big_endian = descr.starts_with('>') && dtype.size() > 1;
        Ok(Self { layout: Layout { dtype, shape }, bytes, big_endian, fortran_order })
    }
}

/// The dictionary's text, and the length of the whole header.
fn read_text(file: &mut impl Read) -> Result<(String, u64)> {
    let mut start = Vec::new();
    file.take(8).read_to_end(&mut start).map_err(read_error)?;
    let width = match start.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        Some(_) => return Err(damaged("its `.npy` version is unknown")),
        None if start.starts_with(b"PK") => {
            return Err(invalid(
                "this is an archive from `numpy.savez`; give it the ending `.npz`",
            ));
        }
        None => return Err(invalid("this is not a `.npy` file; write it with `numpy.save`")),
    };
    let mut length = [0; 4];
    file.read_exact(&mut length[..width]).map_err(read_error)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_HEADER_BYTES {
        return Err(damaged(format!("its header claims {length} bytes")));
    }
    let mut text = vec![0; length];
    file.read_exact(&mut text).map_err(read_error)?;
    Ok((String::from_utf8_lossy(&text).into_owned(), (start.len() + width + length) as u64))
}

fn type_code(dtype: DType) -> String {
    // kernq's names start with NumPy's letters: b, i, u, f and c.
    format!("{}{}", &dtype.name()[..1], dtype.size())
}

fn dtype_of(descr: &str) -> Result<DType> {
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let found =
        DType::NAMES.iter().map(|(dtype, ..)| *dtype).find(|dtype| type_code(*dtype) == code);
    found.ok_or_else(|| {
        let what = match code.chars().next() {
            Some('O') => "Python objects",
            Some('S' | 'U') => "text",
            Some('M' | 'm') => "dates or times",
            _ => "values that kernels don't take",
        };
        invalid(format!(
            "it holds {what} (dtype {descr:.20}); convert them with `astype` to \
             numbers of at most 64 bits"
        ))
    })
}
