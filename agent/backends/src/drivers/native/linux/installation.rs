//! The files that make up a driver, for the sandbox to open.
//!
//! A driver may be installed in any prefix, and its libraries in others, as with conda, Spack or
//! Guix. A prefix may also hold people's own files, or be their home, so it is never opened whole.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::drivers::driver::Driver;

/// What drivers read and run as they compile, below their prefix or that of their LLVM.
const COMPILER_PARTS: &[&str] = &[
    "amdgcn",
    "bin/clang*",
    "bin/ld",
    "bin/ld.*",
    "bin/*-ld",
    "bin/lld",
    "bin/llvm-*",
    "include/clc",
    "include/oclgrind",
    "lib*/clang",
    "lib*/clc",
    "share/clc",
    "share/drirc.d",
    "share/libdrm",
    "share/pocl",
];

/// For a process that has loaded the driver.
pub fn driver_files(driver: &Driver) -> Vec<PathBuf> {
    let mut files = loaded_libraries();
    let prefixes: BTreeSet<_> = files.iter().filter_map(|it| lib_folder(it)?.parent()).collect();
    let parts: Vec<_> = prefixes.into_iter().flat_map(compiler_parts).collect();
    let mut folders = own_folders(Path::new(&driver.library), &files);
    // A wheel keeps a driver's other parts beside the libraries that it brings.
    folders.extend(
        files
            .iter()
            .filter_map(|it| it.parent().filter(|it| it.ends_with(".libs")).map(Path::to_owned)),
    );
    files.retain(|file| !folders.iter().any(|folder| file.starts_with(folder)));
    files.extend(folders.into_iter().chain(parts));
    // A report is JSON, which holds only text.
    files.into_iter().filter(|file| file.to_str().is_some()).collect()
}

fn loaded_libraries() -> BTreeSet<PathBuf> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    files.filter(|file| stem(file).is_some()).map(Path::to_owned).collect()
}

/// Where the driver finds the libraries that it loads only when it needs them.
fn own_folders(library: &Path, loaded: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let files: Vec<PathBuf> = if library.is_absolute() {
        library.canonicalize().into_iter().chain([library.into()]).collect()
    } else {
        loaded.iter().filter(|file| stem(file) == stem(library)).cloned().collect()
    };
    files.iter().filter_map(|file| lib_folder(file).or(file.parent())).map(Path::to_owned).collect()
}

/// A library's name, up to its `.so`.
fn stem(library: &Path) -> Option<&str> {
    Some(library.file_name()?.to_str()?.split_once(".so")?.0)
}

/// The `lib` that holds a library, directly or in a folder such as `x86_64-linux-gnu`.
fn lib_folder(library: &Path) -> Option<&Path> {
    let mut folders = library.ancestors().skip(1).take(2);
    folders.find(|folder| folder.ends_with("lib") || folder.ends_with("lib64"))
}

fn compiler_parts(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let prefix = PathBuf::from(glob::Pattern::escape(&prefix.to_string_lossy()));
    let search = move |part| glob::glob(&prefix.join(part).to_string_lossy());
    COMPILER_PARTS.iter().flat_map(search).flatten().flatten()
}
