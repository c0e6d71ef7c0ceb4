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
}

impl Format {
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
            _ => return None,
        })
    }
}
