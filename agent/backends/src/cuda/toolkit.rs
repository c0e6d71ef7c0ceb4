//! Finds NVIDIA's compilers and headers where the CUDA Toolkit, conda and pip put them.
//!
//! The agent searches, since it sees the operator's environment; nothing is loaded here.

use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const ROOT_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"];
const UNIX_ROOTS: [&str; 4] = ["/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr"];

/// Below `%ProgramFiles%`.
const WINDOWS_ROOTS: [&str; 1] = ["NVIDIA GPU Computing Toolkit/CUDA/v*"];

/// Below a Python prefix. CUDA 13's wheels share one root; older ones have a root each.
const PIP_ROOTS: [&str; 3] = [
    "lib/python3*/*-packages/nvidia/cu*",
    "Lib/site-packages/nvidia/cu*",
    "site-packages/nvidia/cu*",
];

// Below a root.
const NVRTC: [&str; 5] = [
    "lib64/libnvrtc.so.*",
    "lib/libnvrtc.so.*",
    "lib/*-linux-gnu/libnvrtc.so.*",
    "bin/nvrtc64_*_0.dll",
    "bin/x*64/nvrtc64_*_0.dll",
];
const NVCC: [&str; 2] = ["bin/nvcc", "bin/nvcc.exe"];
const SANITIZER: [&str; 3] = [
    "compute-sanitizer/compute-sanitizer",
    "compute-sanitizer/compute-sanitizer.exe",
    "bin/compute-sanitizer",
];
const HEADERS: [&str; 2] = ["include", "targets/*/include"];
const SIBLING_HEADERS: [&str; 3] =
    ["../cuda_runtime/include", "../cuda_nvcc/include", "../cuda_cccl/include"];

/// The installations of CUDA on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolkit {
    /// In order of preference: those that the operator named come first.
    pub(super) nvrtc: Vec<Installation>,
    pub(super) nvcc: Vec<PathBuf>,
    pub compute_sanitizer: Option<PathBuf>,
}

/// One copy of NVRTC and the headers that came with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Installation {
    pub library: PathBuf,
    pub headers: Vec<PathBuf>,
}

impl Toolkit {
    pub fn find() -> Self {
        Self::under(&roots())
    }

    pub fn has_nvrtc(&self) -> bool {
        !self.nvrtc.is_empty()
    }

    pub fn nvcc(&self) -> Option<&Path> {
        self.nvcc.first().map(PathBuf::as_path)
    }

    /// What an executor must be allowed to read and run in order to compile.
    pub fn folders(&self) -> Vec<PathBuf> {
        let libraries = self.nvrtc.iter().filter_map(|found| found.library.parent());
        let headers = self.nvrtc.iter().flat_map(|found| &found.headers).map(PathBuf::as_path);
        let nvcc = self
            .nvcc
            .iter()
            .chain(&self.compute_sanitizer)
            .filter_map(|nvcc| nvcc.ancestors().nth(2));
        // What a compiler needs of `/usr` is readable anyway, and the rest may hold secrets.
        let nvcc = nvcc.filter(|root| *root != Path::new("/usr"));
        libraries.chain(headers).chain(nvcc).map(Path::to_owned).collect()
    }

    fn under(roots: &[PathBuf]) -> Self {
        let mut toolkit = Self::default();
        for root in roots {
            if let Some(library) = matches(root, &NVRTC).next()
                && toolkit.nvrtc.iter().all(|found| found.library != library)
            {
                toolkit.nvrtc.push(Installation { library, headers: headers(root) });
            }
            let nvcc = matches(root, &NVCC).next().filter(|nvcc| !toolkit.nvcc.contains(nvcc));
            toolkit.nvcc.extend(nvcc);
            toolkit.compute_sanitizer =
                toolkit.compute_sanitizer.or_else(|| matches(root, &SANITIZER).next());
        }
        toolkit
    }
}

/// The last major version of CUDA that compiles for an architecture, such as 70 for `sm_70`.
pub(super) fn newest_cuda_for(architecture: i32) -> i32 {
    match architecture {
        ..50 => 11,
        50..75 => 12,
        _ => i32::MAX,
    }
}

fn roots() -> Vec<PathBuf> {
    let mut roots: Vec<_> = ROOT_VARIABLES.into_iter().filter_map(variable).collect();
    // Where conda puts what isn't Python's on Windows.
    roots.extend(variable("CONDA_PREFIX").map(|prefix| prefix.join("Library")));
    roots.extend(which::which("nvcc").ok().and_then(|nvcc| prefix(real_path(nvcc)?)));
    let libraries = variable("LD_LIBRARY_PATH").unwrap_or_default();
    roots.extend(env::split_paths(&libraries).filter_map(|lib| lib.parent().map(Path::to_owned)));

    // On Windows any account may make a folder `\usr`, so Unix's places must not count there.
    let (system, pythons) = if cfg!(windows) { windows_places() } else { unix_places() };
    roots.extend(system);
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    // pip puts this program beside its Python.
    let own = env::current_exe().ok().and_then(prefix);
    roots.extend(
        own.into_iter().chain(named).chain(pythons).flat_map(|python| matches(&python, &PIP_ROOTS)),
    );
    roots
}

/// The system's toolkits, and the prefixes of its Pythons.
fn unix_places() -> (Vec<PathBuf>, Vec<PathBuf>) {
    let on_path = which::which_all("python3").into_iter().flatten().filter_map(prefix);
    let personal = matches(&env::home_dir().unwrap_or_default(), &[".local", ".pyenv/versions/*"]);
    let pythons = on_path.chain(personal).chain(["/usr/local".into()]);
    (matches(Path::new(""), &UNIX_ROOTS).collect(), pythons.collect())
}

/// As [`unix_places`], with the newest toolkit first.
fn windows_places() -> (Vec<PathBuf>, Vec<PathBuf>) {
    let below =
        |name, patterns| variable(name).into_iter().flat_map(move |it| matches(&it, patterns));
    let mut toolkits: Vec<_> = below("ProgramFiles", &WINDOWS_ROOTS).collect();
    toolkits.reverse();
    // An installation has the program at its top, and a virtual environment in `Scripts`.
    let on_path = which::which_all("python").into_iter().flatten().filter_map(|python| {
        let folder = python.parent()?.to_owned();
        if folder.ends_with("Scripts") { prefix(python) } else { Some(folder) }
    });
    (toolkits, on_path.chain(below("APPDATA", &["Python/Python3*"])).collect())
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn prefix(program: PathBuf) -> Option<PathBuf> {
    program.ancestors().nth(2).map(Path::to_owned)
}

/// Without Windows' `\\?\`, which compilers don't understand.
fn real_path(path: PathBuf) -> Option<PathBuf> {
    dunce::canonicalize(path).ok()
}

fn headers(root: &Path) -> Vec<PathBuf> {
    let own = matches(root, &HEADERS).filter(|folder| folder.join("cuda_fp16.h").exists());
    let folders = own.take(1).chain(matches(root, &SIBLING_HEADERS));
    // CUDA 13 moved CUB, Thrust and libcu++ one level down.
    folders.flat_map(|folder| [folder.join("cccl"), folder]).filter(|path| path.is_dir()).collect()
}

/// The real paths that the patterns match below `root`.
fn matches(root: &Path, patterns: &[&str]) -> impl Iterator<Item = PathBuf> + use<> {
    let root = PathBuf::from(glob::Pattern::escape(&root.to_string_lossy()));
    let search = |pattern| glob::glob(&root.join(pattern).to_string_lossy()).ok();
    let searches: Vec<_> = patterns.iter().filter_map(search).collect();
    searches.into_iter().flatten().flatten().filter_map(real_path)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn toolkits_and_split_wheels_are_found_with_their_own_headers() {
        let folder = tempfile::tempdir().unwrap();
        let top = real_path(folder.path().into()).unwrap().join("odd [name]");
        for file in [
            "cuda/bin/nvcc",
            "cuda/lib64/libnvrtc.so.13",
            "cuda/include/cuda_fp16.h",
            "cuda/include/cccl/cub/cub.cuh",
            "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "nvidia/cuda_nvrtc/include/nvrtc.h",
            "nvidia/cuda_runtime/include/cuda_fp16.h",
            "v13.0/bin/x64/nvrtc64_130_0.alt.dll",
            "v13.0/bin/x64/nvrtc64_130_0.dll",
            "cu13/bin/x86_64/nvrtc64_130_0.dll",
        ] {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), "").unwrap();
        }
        let roots = ["absent", "nvidia/cuda_nvrtc", "cuda", "cuda", "v13.0", "cu13"]
            .map(|root| top.join(root));
        let toolkit = Toolkit::under(&roots);

        let installation = |library, headers: &[&str]| Installation {
            library: top.join(library),
            headers: headers.iter().map(|folder| top.join(folder)).collect(),
        };
        let expected = [
            installation("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", &["nvidia/cuda_runtime/include"]),
            installation("cuda/lib64/libnvrtc.so.13", &["cuda/include/cccl", "cuda/include"]),
            installation("v13.0/bin/x64/nvrtc64_130_0.dll", &[]),
            installation("cu13/bin/x86_64/nvrtc64_130_0.dll", &[]),
        ];
        assert_eq!(toolkit.nvrtc, expected);
        assert_eq!(toolkit.nvcc(), Some(&*top.join("cuda/bin/nvcc")));
    }
}
