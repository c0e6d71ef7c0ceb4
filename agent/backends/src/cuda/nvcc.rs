//! nvcc, for sources that also hold host code.

use std::fs;
use std::path::PathBuf;
use std::process::{self, Command, Stdio};

use kernq_jobs::digest::Digest;
use kernq_jobs::plan::Build;
use kernq_jobs::task::ErrorKind;

use super::target::{Gpu, Output};
use crate::compiler::includes::{Reads, has_opaque_flag};
use crate::compiler::source::BuildFolder;
use crate::error::{Error, Result};

/// Expands to the full versions of nvcc and of the host's compiler.
const VERSIONS: &str =
    "__CUDACC_VER_MAJOR__ __CUDACC_VER_MINOR__ __CUDACC_VER_BUILD__ __VERSION__ _MSC_FULL_VER";

pub struct Nvcc {
    pub path: PathBuf,
    /// Empty for one that is too old to tell.
    pub architectures: Vec<i32>,
}

impl Nvcc {
    /// The first that hasn't dropped the GPU.
    pub fn choose(installed: &[PathBuf], gpu: Gpu) -> Result<Self> {
        let mut refusals = String::new();
        for path in installed {
            let mut nvcc = Self { path: path.clone(), architectures: Vec::new() };
            nvcc.architectures = nvcc.list_architectures();
            match gpu.dropped_by(&nvcc.architectures) {
                None => return Ok(nvcc),
                Some(why) => refusals += &format!(" {} {why}.", nvcc.path.display()),
            }
        }
        let message = format!(
            "this node has no usable nvcc.{refusals} Install CUDA Toolkit {}, set CUDA_HOME if it \
             is in an unusual place, and restart the agent",
            gpu.newest_cuda()
        );
        Err(Error::task(ErrorKind::Build, message))
    }

    fn list_architectures(&self) -> Vec<i32> {
        let listed = self.run(["--list-gpu-arch"]).map(|ended| ended.stdout).unwrap_or_default();
        let number = |line: &str| line.trim().strip_prefix("compute_")?.parse().ok();
        String::from_utf8_lossy(&listed).lines().filter_map(number).collect()
    }

    /// Its preprocessor tells exactly, and knows the host compiler's folders too.
    pub fn reads(&self, build: &Build, folder: &BuildFolder, options: &[String]) -> Result<Reads> {
        let source = unit(folder, "cu");
        fs::write(&source, format!("{}\n\n{VERSIONS}\n", build.text))?;
        let ended = self.run(options.iter().map(String::as_str).chain(["-E", &source]))?;
        if !ended.status.success() || has_opaque_flag(options) {
            return Ok(Reads::Unknown);
        }
        let text = String::from_utf8_lossy(&ended.stdout).replace(&folder.name(), "");
        Ok(Reads::Files(Digest::of(text.as_bytes())))
    }

    pub fn compile(
        &self,
        folder: &BuildFolder,
        text: &str,
        name: &str,
        options: &[String],
    ) -> Result<Output> {
        let [source, cubin] = ["cu", "cubin"].map(|ending| unit(folder, ending));
        fs::write(&source, text)?;
        let options = options.iter().map(String::as_str);
        let ended =
            self.run(["-cubin", "-o", &cubin].into_iter().chain(options).chain([&*source]))?;
        let log =
            String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).replace(&source, name);
        Ok(Output {
            log: folder.hide_in(&log),
            code: fs::read(&cubin).ok().filter(|_| ended.status.success()),
        })
    }

    fn run<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Result<process::Output> {
        let mut command = Command::new(&self.path);
        command.args(args).stdin(Stdio::null());
        kernq_os::hide_console(&mut command);
        command.output().map_err(|error| {
            Error::task(ErrorKind::Build, format!("cannot run {}: {error}", self.path.display()))
        })
    }
}

fn unit(folder: &BuildFolder, ending: &str) -> String {
    format!("{}/kernq-unit.{ending}", folder.name())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn an_nvcc_that_has_dropped_the_gpu_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let installed = [("13", "75 80 90"), ("12", "50 70 75 90")].map(|(name, architectures)| {
            let path = folder.path().join(name);
            // A child writes it, so that no other test's child holds it open when it is run.
            let script = format!("#!/bin/sh\nprintf 'compute_%s\\n' {architectures}");
            let mut write = Command::new("sh");
            write.args(["-c", r#"printf %s "$0" >"$1" && chmod +x "$1""#, &script]).arg(&path);
            assert!(write.status().unwrap().success());
            path
        });
        let choose = |installed, architecture| {
            Nvcc::choose(installed, Gpu { architecture, driver_major: 13 }).map(|nvcc| nvcc.path)
        };
        assert_eq!(choose(&installed, 75).unwrap(), installed[0]);
        assert_eq!(choose(&installed, 70).unwrap(), installed[1]);
        let refusal = choose(&installed[..1], 70).unwrap_err().to_string();
        assert!(refusal.contains("sm_70") && refusal.contains("CUDA Toolkit 12"), "{refusal}");
    }
}
