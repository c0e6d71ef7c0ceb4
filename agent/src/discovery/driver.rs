//! Which drivers are installed, and how a child process is made to load just one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use super::os;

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
    /// Every driver worth probing, as the ICD loaders' variables have it.
    pub fn installed() -> Vec<Driver> {
        let mut drivers = match chosen_vendors() {
            Some(chosen) if chosen.is_dir() => listed_in(&chosen),
            Some(chosen) if is_icd_file(&chosen) => {
                let file = if chosen.exists() { chosen } else { vendors_folder().join(chosen) };
                vec![Driver::from_icd_file(&file)]
            }
            Some(library) => vec![Driver::named(&library)],
            None => listed_in(&vendors_folder()),
        };
        let named = variable("OCL_ICD_FILENAMES").unwrap_or_default();
        let named = env::split_paths(&named).filter(|library| !library.as_os_str().is_empty());
        drivers.extend(named.map(|library| Driver::named(&library)));

        // Containers often have NVIDIA's OpenCL library, but no file that registers it.
        let registered = drivers.iter().any(|driver| driver.library.contains("nvidia-opencl"));
        if !registered && chosen_vendors().is_none() {
            drivers.push(Driver::guess(Api::Opencl, os::NVIDIA_OPENCL_LIBRARY));
        }
        drivers.push(Driver::guess(Api::Cuda, os::CUDA_LIBRARY));
        drivers.push(Driver::guess(Api::Nvml, os::NVML_LIBRARY));
        drivers.sort();
        drivers.dedup();
        drivers
    }

    pub fn guess(api: Api, library: &str) -> Driver {
        Driver { api, source: library.to_owned(), library: library.to_owned(), guessed: true }
    }

    fn named(library: &Path) -> Driver {
        let library = anchored(&library.to_string_lossy());
        Driver { api: Api::Opencl, source: library.clone(), library, guessed: false }
    }

    fn from_icd_file(file: &Path) -> Driver {
        let text = fs::read_to_string(file).unwrap_or_default();
        let library = text.trim_start_matches('\u{feff}').trim().lines().next().unwrap_or_default();
        Driver { source: file.display().to_string(), ..Driver::named(Path::new(library.trim())) }
    }

    /// The variables that make an ICD loader see this driver alone. It keeps a file in `folder`.
    pub fn isolate(&self, folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
        if self.api != Api::Opencl {
            return Ok(Vec::new());
        }
        let vendors = std::path::absolute(folder.join("icd"))?;
        fs::create_dir_all(&vendors)?;
        let stem = Path::new(&self.source).file_stem().unwrap_or_default();
        let mut file = vendors.join(stem).into_os_string();
        file.push(".icd");
        fs::write(file, format!("{}\n", self.library))?;
        // Older loaders from Khronos add no separator between the folder and the file.
        Ok(vec![("OCL_ICD_VENDORS".into(), vendors.join("").into())])
    }
}

/// Set where the user has picked the OpenCL drivers by hand.
pub fn chosen_vendors() -> Option<PathBuf> {
    variable("OCL_ICD_VENDORS").map(PathBuf::from)
}

fn vendors_folder() -> PathBuf {
    variable("OPENCL_VENDOR_PATH").map_or_else(|| os::ICD_FOLDER.into(), PathBuf::from)
}

fn listed_in(folder: &Path) -> Vec<Driver> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| is_icd_file(file)).map(|file| Driver::from_icd_file(&file)).collect()
}

fn is_icd_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "icd")
}

/// Executors work in another folder, where a relative path would mean something else.
fn anchored(library: &str) -> String {
    match std::path::absolute(library) {
        Ok(path) if Path::new(library).components().count() > 1 => path.display().to_string(),
        _ => library.to_owned(),
    }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
