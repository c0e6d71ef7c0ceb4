//! The `.safetensors` format: a length, a table of tensors in JSON, then their elements.

use std::io::{Read, Seek, SeekFrom};

use safetensors::tensor::{Dtype, Metadata};

use super::stream::{File, Stream, damaged, read_error};
use super::{Result, invalid, no_member};
use crate::dtype::{DType, Layout};
use crate::limits::MAX_DIMENSIONS;

const MAX_TABLE_BYTES: u64 = 16 << 20;

/// A file of one tensor needs no `member`.
pub(super) fn read<'a>(
    mut file: File<'a>,
    length: u64,
    member: Option<&str>,
) -> Result<Stream<'a>> {
    let mut size = [0; 8];
    file.read_exact(&mut size).map_err(read_error)?;
    let table_bytes = u64::from_le_bytes(size);
    if table_bytes > MAX_TABLE_BYTES {
        return Err(invalid(
            "this is not a `.safetensors` file; if it came through Git, run `git lfs pull`",
        ));
    }
    let table: Metadata =
        serde_json::from_reader(file.by_ref().take(table_bytes)).map_err(damaged)?;
    let names = table.offset_keys();
    let name = member.or(names.first().filter(|_| names.len() == 1).map(String::as_str));
    let tensor = name.and_then(|name| table.info(name));
    let tensor = tensor.ok_or_else(|| no_member(member, names.iter().map(String::as_str)))?;
    let layout = Layout::new(
        dtype_of(tensor.dtype)?,
        tensor.shape.iter().map(|side| *side as u64).collect(),
    );
    let start = (8 + table_bytes).saturating_add(tensor.data_offsets.0 as u64);
    if start.saturating_add(layout.bytes()) > length || layout.shape.len() > MAX_DIMENSIONS {
        return Err(damaged("it ends before its tensor does"));
    }
    file.seek(SeekFrom::Start(start))?;
    Ok(Stream::in_place(layout, file, start))
}

/// The format's names are kernq's, in capitals and with a `_` in those of 8-bit floats.
fn dtype_of(dtype: Dtype) -> Result<DType> {
    let name = dtype.to_string().to_lowercase().replace('_', "");
    DType::named(&name)
        .ok_or_else(|| invalid(format!("it holds {dtype}, which is no dtype of kernq")))
}
