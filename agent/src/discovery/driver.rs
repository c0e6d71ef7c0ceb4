//! Which drivers are installed, and how a child process is made to load just one.

use std::ffi::OsString;
use std::path::Path;
use std::{env, io};

use serde::{Deserialize, Serialize};

use super::{environment, os};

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
    /// Every driver worth probing.
    pub fn installed() -> Vec<Driver> {
        let named = env::var_os("OCL_ICD_FILENAMES").unwrap_or_default();
        let named = env::split_paths(&named).filter(|library| !library.as_os_str().is_empty());
        let mut drivers = os::opencl_drivers(named.map(|file| Driver::named(&file)).collect());
        drivers.extend(os::LIBRARIES.map(|(api, library)| Driver::guess(api, library)));
        drivers.sort();
        drivers.dedup();
        drivers
    }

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

    /// The variables that a child needs to load this driver alone, starting from none. They may
    /// name a file in `folder`.
    pub fn environment(&self, folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
        let mut variables = environment::inherited();
        if self.api == Api::Opencl {
            variables.extend(os::isolate(self, folder)?);
        }
        Ok(variables)
    }
}

/// Executors work in another folder, where a relative path would mean something else.
fn anchored(library: &str) -> String {
    match std::path::absolute(library) {
        Ok(path) if Path::new(library).components().count() > 1 => path.display().to_string(),
        _ => library.to_owned(),
    }
}
