//! NumPy's `.npz` format: a zip archive of `.npy` files, stored or deflated.

use std::io;

use zip::ZipArchive;
use zip::result::ZipError;

use super::npy::Header;
use super::stream::{File, Stream, copy, damaged, read_error};
use super::{Error, Result, invalid};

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
        let names = Vec::from_iter(archive.file_names().flatten());
        super::no_member(member, names.iter().map(|name| name.trim_end_matches(".npy")))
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
