//! Finds NVIDIA's compilers and headers where the CUDA Toolkit, conda and pip put them.
//!
//! The agent searches, since it sees the operator's environment; nothing is loaded here.

use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const ROOT_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"];
const SYSTEM_ROOTS: [&str; 4] = ["/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr"];

/// Below a Python prefix. CUDA 13's wheels share one root; older ones have a root each.
const PIP_ROOTS: [&str; 2] = ["lib/python3*/*-packages/nvidia/cu*", "Lib/site-packages/nvidia/cu*"];

// Below a root.
const NVRTC: [&str; 5] = [
    "lib64/libnvrtc.so.*",
    "lib/libnvrtc.so.*",
    "lib/*-linux-gnu/libnvrtc.so.*",
    "bin/nvrtc64_*_0.dll",
    "bin/x64/nvrtc64_*_0.dll",
];
const NVCC: [&str; 2] = ["bin/nvcc", "bin/nvcc.exe"];
const HEADERS: [&str; 2] = ["include", "targets/*/include"];
const SIBLING_HEADERS: [&str; 3] =
    ["../cuda_runtime/include", "../cuda_nvcc/include", "../cuda_cccl/include"];

/// The installations of CUDA on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolkit {
    /// In order of preference: those that the operator named come first.
    pub(super) nvrtc: Vec<Installation>,
    nvcc: Option<PathBuf>,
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
        self.nvcc.as_deref()
    }

    /// What an executor must be allowed to read and run in order to compile.
    pub fn folders(&self) -> Vec<PathBuf> {
        let libraries = self.nvrtc.iter().filter_map(|found| found.library.parent());
        let headers = self.nvrtc.iter().flat_map(|found| &found.headers).map(PathBuf::as_path);
        let nvcc = self.nvcc.iter().filter_map(|nvcc| nvcc.ancestors().nth(2));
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
            toolkit.nvcc = toolkit.nvcc.or_else(|| matches(root, &NVCC).next());
        }
        toolkit
    }
}

fn roots() -> Vec<PathBuf> {
    let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
    let prefix = |program: PathBuf| program.ancestors().nth(2).map(Path::to_owned);

    let mut roots: Vec<_> =
        ROOT_VARIABLES.into_iter().filter_map(variable).map(PathBuf::from).collect();
    roots.extend(which::which("nvcc").ok().and_then(|nvcc| prefix(nvcc.canonicalize().ok()?)));
    let libraries = variable("LD_LIBRARY_PATH").unwrap_or_default();
    roots.extend(env::split_paths(&libraries).filter_map(|lib| lib.parent().map(Path::to_owned)));
    roots.extend(matches(Path::new(""), &SYSTEM_ROOTS));

    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).map(PathBuf::from);
    let on_path = which::which_all("python3").into_iter().flatten().filter_map(prefix);
    let home = env::home_dir().unwrap_or_default();
    let personal = matches(&home, &[".local", ".pyenv/versions/*"]);
    for python in named.chain(on_path).chain(personal).chain(["/usr/local".into()]) {
        roots.extend(matches(&python, &PIP_ROOTS));
    }
    roots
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
    searches.into_iter().flatten().flatten().filter_map(|path| path.canonicalize().ok())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn toolkits_and_split_wheels_are_found_with_their_own_headers() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap().join("odd [name]");
        for file in [
            "cuda/bin/nvcc",
            "cuda/lib64/libnvrtc.so.13",
            "cuda/include/cuda_fp16.h",
            "cuda/include/cccl/cub/cub.cuh",
            "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "nvidia/cuda_nvrtc/include/nvrtc.h",
            "nvidia/cuda_runtime/include/cuda_fp16.h",
        ] {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), "").unwrap();
        }
        let roots = ["absent", "nvidia/cuda_nvrtc", "cuda", "cuda"].map(|root| top.join(root));
        let toolkit = Toolkit::under(&roots);

        let installation = |library, headers: &[&str]| Installation {
            library: top.join(library),
            headers: headers.iter().map(|folder| top.join(folder)).collect(),
        };
        let expected = [
            installation("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", &["nvidia/cuda_runtime/include"]),
            installation("cuda/lib64/libnvrtc.so.13", &["cuda/include/cccl", "cuda/include"]),
        ];
        assert_eq!(toolkit.nvrtc, expected);
        assert_eq!(toolkit.nvcc(), Some(&*top.join("cuda/bin/nvcc")));
    }
}
