//! NumPy's `.npz` format: a zip archive of `.npy` files, stored or deflated.

use std::io;

use zip::ZipArchive;
use zip::result::ZipError;

use super::npy::Header;
use super::stream::{File, Stream, copy, damaged, read_error};
use super::{Error, Result, invalid};

/// A message lists no more members than this.
const MAX_LISTED: usize = 20;

pub(super) fn read<'a>(file: File<'a>, member: Option<&str>) -> Result<Stream<'a>> {
    let mut archive = ZipArchive::new(file).map_err(zip_error)?;
    let index = find(&archive, member)?;
    let header = {
        let mut entry = archive.by_index(index).map_err(zip_error)?;
        let length = entry.size();
        Header::read(&mut entry, length)?
    };
    let (skipped, bytes) = (header.bytes, header.layout.bytes());
    // No more is inflated than the header announces, whatever the archive holds.
    header.arrange(Stream::new(header.layout.clone(), move |sink| {
        let mut entry = archive.by_index(index).map_err(zip_error)?;
        copy(&mut entry, skipped, &mut |_| Ok(()))?;
        copy(&mut entry, bytes, sink)?;
        // The checksum is tested on reading past the end.
        match io::Read::read(&mut entry, &mut [0]).map_err(read_error)? {
            0 => Ok(()),
            _ => Err(damaged("the member is longer than its array")),
        }
    }))
}

/// An archive of one array needs no `member`.
fn find(archive: &ZipArchive<File>, member: Option<&str>) -> Result<usize> {
    let found = match member {
        Some(name) => {
            archive.index_for_name(&format!("{name}.npy")).or(archive.index_for_name(name))
        }
        None => (archive.len() == 1).then_some(0),
    };
    found.ok_or_else(|| {
        let names = archive.file_names().flatten().take(MAX_LISTED);
        let names: Vec<_> =
            names.map(|name| format!("`{:.80}`", name.trim_end_matches(".npy"))).collect();
        let names = names.join(", ") + if archive.len() > MAX_LISTED { " and more" } else { "" };
        invalid(match member {
            _ if archive.is_empty() => "the archive holds no arrays".into(),
            Some(name) => format!("it has no member `{name}`; it holds {names}"),
            None => format!("choose one of its arrays with `member`; it holds {names}"),
        })
    })
}

fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => read_error(error),
        error => invalid(format!(
            "this is not a readable `.npz` file ({error}); write it with `numpy.savez` or \
             `numpy.savez_compressed`"
        )),
    }
}
