//! NumPy's `.npy` format: a magic string, a Python dictionary, then the elements.

use std::io::Read;

use py_literal::Value;

use super::stream::{File, Stream, damaged, read_error};
use super::{Result, invalid};
use crate::dtype::{DType, Fields, Layout, Member};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limits.
const MAX_HEADER_BYTES: usize = 10_000;
const MAX_AXES: usize = 64;

/// Enough for a struct that holds a struct of arrays.
const MAX_DEPTH: i32 = 6;
const MAX_STRUCT_BYTES: usize = 4096;

/// What goes before an array's bare bytes to make a `.npy` file, as NumPy spells it.
pub fn npy_header(layout: &Layout) -> Vec<u8> {
    let dtype = layout.dtype.saved();
    let plain = || format!("'{}{}'", if dtype.size() == 1 { '|' } else { '<' }, type_code(dtype));
    let descr = layout.fields.as_ref().map_or_else(plain, |fields| fields.descr.clone());
    let sides: Vec<_> = layout.shape.iter().map(u64::to_string).collect();
    let comma = if sides.len() == 1 { "," } else { "" };
    let dictionary = format!(
        "{{'descr': {descr}, 'fortran_order': False, 'shape': ({}{comma}), }}",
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
        let depths = text.chars().scan(0_i32, |depth, c| {
            *depth += i32::from("{([".contains(c)) - i32::from("})]".contains(c));
            Some(*depth)
        });
        // Brackets in names could hide depth from the count, and the parser's time doubles with each level.
        let hides = text
            .split(['\'', '"'])
            .skip(1)
            .step_by(2)
            .any(|name| name.contains(['}', ')', ']', '\\']));
        if depths.max() > Some(MAX_DEPTH) || (hides && text.matches(['{', '(', '[']).count() > 2) {
            return Err(invalid(
                "its fields nest too deeply or have brackets in their names; simplify them",
            ));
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
        let (Some(descr), Some(&Value::Boolean(fortran_order)), Some(Value::Tuple(sides))) =
            (entry("descr"), entry("fortran_order"), entry("shape"))
        else {
            return Err(unreadable());
        };
        let shape: Option<Vec<u64>> =
            sides.iter().map(|side| side.as_integer()?.try_into().ok()).collect();
        let shape = shape.filter(|shape| shape.len() <= MAX_AXES).ok_or_else(unreadable)?;
        let Value::String(descr) = descr else {
            if fortran_order {
                return Err(invalid(
                    "its structs are in Fortran order; save `numpy.ascontiguousarray` of it",
                ));
            }
            let layout = Layout { dtype: DType::U8, shape, fields: Some(fields_of(descr)?.into()) };
            return Ok(Self { layout, bytes, big_endian: false, fortran_order });
        };
        let dtype = dtype_of(descr)?;
        let big_endian = descr.starts_with('>') && dtype.size() > 1;
        Ok(Self { layout: Layout::new(dtype, shape), bytes, big_endian, fortran_order })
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
    let found = DType::NAMES
        .iter()
        .map(|(dtype, ..)| *dtype)
        .find(|it| it.saved() == *it && type_code(*it) == code);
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

fn fields_of(descr: &Value) -> Result<Fields> {
    let text = descr.format_ascii().map_err(damaged)?;
    let mut fields = Fields { descr: text, bytes: 0, members: Vec::new() };
    add_members(descr, &mut fields)?;
    if fields.members.is_empty() || fields.descr.len() > MAX_HEADER_BYTES {
        return Err(invalid("its structs hold no numbers, or have too many fields"));
    }
    Ok(fields)
}

/// A type is a code, or a list of fields. Each field is a name, a type and perhaps a shape.
fn add_members(descr: &Value, fields: &mut Fields) -> Result<()> {
    let unreadable = || damaged("its fields are unreadable");
    match descr {
        Value::String(code) if let Some(padding) = code.strip_prefix("|V") => {
            fields.bytes += usize::from(padding.parse::<u16>().map_err(|_| unreadable())?.max(1));
        }
        Value::String(code) if code.starts_with('>') => {
            return Err(invalid("its fields are big-endian; convert them with `astype`"));
        }
        Value::String(code) => {
            let dtype = dtype_of(code)?;
            fields.members.push(Member { offset: fields.bytes, dtype });
            fields.bytes += dtype.size();
        }
        Value::List(list) if !list.is_empty() => {
            for field in list {
                let [_, inner, shape @ ..] = &field.as_tuple().ok_or_else(unreadable)?[..] else {
                    return Err(unreadable());
                };
                let mut sides = shape.iter().filter_map(Value::as_tuple).flatten();
                let count = sides.try_fold(1_usize, |count, side| {
                    count.checked_mul(side.as_integer()?.try_into().ok().filter(|side| *side > 0)?)
                });
                (0..count.ok_or_else(unreadable)?).try_for_each(|_| add_members(inner, fields))?;
            }
        }
        _ => return Err(unreadable()),
    }
    match fields.bytes {
        ..=MAX_STRUCT_BYTES => Ok(()),
        _ => Err(invalid(format!("a struct is limited to {MAX_STRUCT_BYTES} bytes"))),
    }
}
