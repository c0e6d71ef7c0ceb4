//! Outputs as pictures, for `--png`.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::Result;
use kernq_jobs::array;
use kernq_jobs::dtype::DType;
use png::ColorType;

use crate::out_folder::OutFolder;

/// Saves a `.npy` file of pixels as a `.png`, and leaves any other file alone.
pub fn save_beside(folder: &mut OutFolder, name: &str) -> Result<Option<PathBuf>> {
    let Some(stem) = name.strip_suffix(".npy") else { return Ok(None) };
    let file = BufReader::new(File::open(folder.path(name))?);
    let Ok(pixels) = array::open(file, "output.npy", &array::Options::default()) else {
        return Ok(None);
    };
    let (height, width, colour) = match (pixels.layout.dtype, pixels.layout.shape.as_slice()) {
        _ if pixels.layout.elements() == 0 => return Ok(None),
        (DType::U8, &[height, width] | &[height, width, 1]) => {
            (height, width, ColorType::Grayscale)
        }
        (DType::U8, &[height, width, 3]) => (height, width, ColorType::Rgb),
        (DType::U8, &[height, width, 4]) => (height, width, ColorType::Rgba),
        _ => return Ok(None),
    };
    let path = folder.save(&format!("{stem}.png"), |file| {
        let mut encoder = png::Encoder::new(file, width.try_into()?, height.try_into()?);
        encoder.set_color(colour);
        let mut writer = encoder.write_header()?;
        let mut rows = writer.stream_writer()?;
        pixels.write_to(&mut rows)?;
        rows.finish()?;
        Ok(writer.finish()?)
    })?;
    Ok(Some(path))
}
