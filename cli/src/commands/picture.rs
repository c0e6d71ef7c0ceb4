//! Outputs as pictures, for `--png`.

use std::collections::HashSet;
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::Result;
use kernq_jobs::array::{self, Scalar};
use kernq_jobs::dtype::{DType, Layout};
use png::{BitDepth, ColorType};

use crate::out_folder::OutFolder;
use crate::show;

/// What a PNG file can hold, and a limit on memory.
const MOST_VALUES: u64 = 1 << 30;

pub struct Pictures {
    /// Tasks' folders have names, and each picture is also saved under its folder's name.
    pub are_named: bool,
    pub has_one_output: bool,
    pub notes: HashSet<String>,
}

impl Pictures {
    /// Saves a `.npy` file of pixels as a `.png`, and gives the files that it has made.
    pub fn save(&mut self, folder: &mut OutFolder, name: &str) -> Result<Vec<PathBuf>> {
        let Some(stem) = name.strip_suffix(".npy") else { return Ok(Vec::new()) };
        let (task, output) = stem.split_once('/').unwrap_or(("", stem));
        let picture = match self.encode(File::open(folder.path(name))?, output) {
            Ok(picture) => picture,
            Err(why) => {
                self.note(format!("`{output}` is not saved as a picture: {why}"));
                return Ok(Vec::new());
            }
        };
        let named = if self.has_one_output {
            task.into()
        } else {
            format!("{task}-{}", output.replace('/', "-"))
        };
        let stems =
            [stem].into_iter().chain((self.are_named && !task.is_empty()).then_some(&*named));
        stems
            .map(|stem| folder.save(&format!("{stem}.png"), |file| Ok(file.write_all(&picture)?)))
            .collect()
    }

    fn note(&mut self, text: String) {
        if self.notes.len() < 20 && self.notes.insert(text.clone()) {
            show::note(&format!("note: {text}"));
        }
    }

    fn encode(&mut self, file: File, output: &str) -> Result<Vec<u8>> {
        let array = array::open(BufReader::new(file), "output.npy", &array::Options::default())?;
        let (dtype, (height, width, colour)) = (array.layout.dtype, geometry(&array.layout)?);
        let (mut pixels, mut picture) = (Vec::new(), Vec::new());
        array.write_to(&mut pixels)?;
        match dtype {
            DType::U8 => {}
            DType::U16 => pixels.chunks_exact_mut(2).for_each(<[u8]>::reverse),
            _ => pixels = self.shades(dtype, &pixels, output),
        }
        let mut encoder = png::Encoder::new(&mut picture, width.try_into()?, height.try_into()?);
        encoder.set_color(colour);
        encoder.set_depth(if dtype == DType::U16 { BitDepth::Sixteen } else { BitDepth::Eight });
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(picture)
    }

    /// Filters overshoot, so a range counts as 0 to 1, or as 0 to 255, if it comes close. NaN is black.
    fn shades(&mut self, dtype: DType, bytes: &[u8], output: &str) -> Vec<u8> {
        let values =
            || bytes.chunks_exact(dtype.size()).map(|it| Scalar::decode(dtype, it).parts().0);
        let finite = values().filter(|value| value.is_finite());
        let (least, most) =
            finite.fold((f64::MAX, f64::MIN), |(least, most), it| (least.min(it), most.max(it)));
        let fits = |white: &f64| least >= -0.5 * white && most <= 1.5 * white;
        let (black, white, how) = match [1.0, 255.0].into_iter().find(fits) {
            Some(1.0) => (0.0, 1.0, None),
            Some(white) if least > -1.0 || most > 64.0 => (0.0, white, Some("0 to 255")),
            _ => (least, most, Some("its least value to its greatest")),
        };
        if let Some(how) = how {
            self.note(format!("a picture of `{output}` shows {how} as black to white"));
        }
        values().map(|value| ((value - black) / (white - black) * 255.0).round() as u8).collect()
    }
}

fn geometry(layout: &Layout) -> Result<(u64, u64, ColorType)> {
    let is_plain = layout.fields.is_none() && !matches!(layout.dtype, DType::C64 | DType::C128);
    anyhow::ensure!(is_plain, "it holds no real numbers");
    anyhow::ensure!((1..=MOST_VALUES).contains(&layout.elements()), "it is empty or too large");
    Ok(match layout.shape[..] {
        [height, width] | [height, width, 1] => (height, width, ColorType::Grayscale),
        [height, width, 2] => (height, width, ColorType::GrayscaleAlpha),
        [height, width, 3] => (height, width, ColorType::Rgb),
        [height, width, 4] => (height, width, ColorType::Rgba),
        _ => anyhow::bail!(
            "its shape is {:?}, and not [height, width] with up to 4 channels",
            layout.shape
        ),
    })
}
