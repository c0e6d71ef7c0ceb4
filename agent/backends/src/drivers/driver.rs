//! A driver: one vendor's library for one API.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// Windows' ICD loader. It counts as a driver, for those that nothing else can find.
pub const WINDOWS_LOADER: &str = "OpenCL.dll";

/// In order of preference as a source of facts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Cuda,
    #[default]
    Opencl,
    Nvml,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Driver {
    pub api: Api,
    /// The `.icd` file, or else the library.
    pub source: String,
    /// Empty where the `.icd` file can't be read or names nothing.
    pub library: String,
    /// Nobody has said that this driver is here, so its absence is no problem.
    pub guessed: bool,
}

impl Api {
    pub fn name(self) -> &'static str {
        match self {
            Api::Cuda => "cuda",
            Api::Opencl => "opencl",
            Api::Nvml => "nvml",
        }
    }
}

impl Driver {
    pub fn guess(api: Api, library: &str) -> Driver {
        Driver { api, source: library.to_owned(), library: library.to_owned(), guessed: true }
    }

    pub fn named(library: &Path) -> Driver {
        let library = anchored(&library.to_string_lossy());
        Driver { api: Api::Opencl, source: library.clone(), library, guessed: false }
    }

    /// Whether it lists the devices of every other OpenCL driver too.
    pub fn is_loader(&self) -> bool {
        self.library == WINDOWS_LOADER
    }
}

/// Executors work in another folder, where a relative path would mean something else.
fn anchored(library: &str) -> String {
    match std::path::absolute(library) {
        Ok(path) if Path::new(library).components().count() > 1 => path.display().to_string(),
        _ => library.to_owned(),
    }
}
