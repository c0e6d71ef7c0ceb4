//! The `.icd` files that register OpenCL drivers, and the variables that replace them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::drivers::driver::{Api, Driver};

/// The second is where NixOS keeps them.
const VENDORS_FOLDERS: [&str; 2] = ["/etc/OpenCL/vendors", "/run/opengl-driver/etc/OpenCL/vendors"];

/// The ICD loaders to try, in order.
const LOADERS: &str = "OPENCL_DYLIB_PATH";

const WHEELS_LIBRARIES: &str = "pyopencl/.libs";

pub fn opencl_drivers(named: Vec<Driver>) -> Vec<Driver> {
    let mut drivers = match chosen_vendors() {
        Some(chosen) if chosen.is_dir() => listed_in(&chosen),
        Some(chosen) if is_icd_file(&chosen) => {
            let listed = vendors_folders().into_iter().map(|folder| folder.join(&chosen));
            let file = [chosen.clone()].into_iter().chain(listed).find(|file| file.exists());
            vec![from_icd_file(&file.unwrap_or(chosen))]
        }
        Some(library) => vec![Driver::named(&library)],
        None => registered(),
    };
    add_new(&mut drivers, named);

    // Containers often have NVIDIA's OpenCL library, but no file that registers it.
    let is_registered = drivers.iter().any(|driver| driver.library.contains("nvidia-opencl"));
    if !is_registered && chosen_vendors().is_none() {
        drivers.push(Driver::guess(Api::Opencl, "libnvidia-opencl.so.1"));
    }
    if chosen_vendors().is_none() && !drivers.iter().any(|it| it.library.contains("libpocl")) {
        drivers.extend(from_pip("libpocl*.so").map(|library| Driver::named(&library)));
    }
    drivers
}

/// The variables that make an ICD loader see this driver alone. It keeps a file in `folder`.
pub fn isolate(driver: &Driver, folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
    let vendors = std::path::absolute(folder.join("icd"))?;
    fs::create_dir_all(&vendors)?;
    let stem = Path::new(&driver.source).file_stem().unwrap_or_default();
    let mut file = vendors.join(stem).into_os_string();
    file.push(".icd");
    fs::write(file, format!("{}\n", driver.library))?;
    // Older loaders from Khronos add no separator between the folder and the file.
    let mut variables = vec![("OCL_ICD_VENDORS".into(), vendors.join("").into())];
    if driver.library.contains(WHEELS_LIBRARIES) {
        // The wheel's old hwloc starts by opening the root folder, which the sandbox forbids.
        for name in ["proc", "sys"].into_iter().filter(|name| !vendors.join(name).is_symlink()) {
            std::os::unix::fs::symlink(Path::new("/").join(name), vendors.join(name))?;
        }
        variables.push(("HWLOC_FSROOT".into(), vendors.into()));
        variables.push(("HWLOC_THISSYSTEM".into(), "1".into()));
    }
    if let Some(loader) = from_pip("libOpenCL*").filter(|_| variable(LOADERS).is_none()) {
        variables.push((LOADERS.into(), format!("libOpenCL.so.1;{}", loader.display()).into()));
    }
    Ok(variables)
}

/// A library of the wheels of PyOpenCL and PoCL, in the environment where pip has put this program.
fn from_pip(name: &str) -> Option<PathBuf> {
    let prefix = glob::Pattern::escape(env::current_exe().ok()?.ancestors().nth(2)?.to_str()?);
    glob::glob(&format!("{prefix}/lib/python3*/*-packages/{WHEELS_LIBRARIES}/{name}"))
        .ok()?
        .flatten()
        .next()
}

/// Set where the user has picked the OpenCL drivers by hand.
pub fn chosen_vendors() -> Option<PathBuf> {
    variable("OCL_ICD_VENDORS").map(PathBuf::from)
}

fn vendors_folders() -> Vec<PathBuf> {
    match variable("OPENCL_VENDOR_PATH") {
        Some(folder) => vec![folder.into()],
        None => VENDORS_FOLDERS.map(PathBuf::from).into(),
    }
}

fn registered() -> Vec<Driver> {
    let mut drivers = Vec::new();
    vendors_folders().iter().for_each(|folder| add_new(&mut drivers, listed_in(folder)));
    drivers
}

/// One folder may be a copy of another, and a variable may name a registered library again.
fn add_new(drivers: &mut Vec<Driver>, mut more: Vec<Driver>) {
    more.retain(|driver| drivers.iter().all(|known| known.library != driver.library));
    drivers.extend(more);
}

fn listed_in(folder: &Path) -> Vec<Driver> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| is_icd_file(file)).map(|file| from_icd_file(&file)).collect()
}

fn is_icd_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "icd")
}

fn from_icd_file(file: &Path) -> Driver {
    let text = fs::read_to_string(file).unwrap_or_default();
    let library = text.trim_start_matches('\u{feff}').trim().lines().next().unwrap_or_default();
    Driver { source: file.display().to_string(), ..Driver::named(Path::new(library.trim())) }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
