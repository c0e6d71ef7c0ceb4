//! The kinds of file that hold arrays.

use serde::{Deserialize, Serialize};

/// How a data file is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Npy,
    Npz,
    Csv,
    Tsv,
    Txt,
    Png,
    Tif,
    Raw,
    Safetensors,
    Jpeg,
    Pnm,
    Bmp,
    Webp,
}

impl Format {
    pub(super) fn is_picture(self) -> bool {
        matches!(self, Self::Png | Self::Tif | Self::Jpeg | Self::Pnm | Self::Bmp | Self::Webp)
    }

    pub(super) fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Txt)
    }

    /// By the ending of a file's name, in either case.
    pub fn of(name: &str) -> Option<Self> {
        Some(match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            "txt" => Self::Txt,
            "png" => Self::Png,
            "tif" | "tiff" => Self::Tif,
            "bin" | "raw" => Self::Raw,
            "safetensors" => Self::Safetensors,
            "jpg" | "jpeg" => Self::Jpeg,
            "pgm" | "ppm" | "pnm" => Self::Pnm,
            "bmp" => Self::Bmp,
            "webp" => Self::Webp,
            _ => return None,
        })
    }
}
