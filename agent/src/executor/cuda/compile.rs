//! Turns CUDA source into a cubin, through NVRTC or nvcc.
//!
//! A job names kernels as the source does, so a **probe** for each name is appended to the source.
//! It instantiates the kernel if that is a template, and leaves in the cubin both the kernel's
//! symbol and a mangled name that spells its parameter types, even for `extern "C"` kernels.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use kernq_jobs::plan::Build;
use kernq_jobs::spec::Compiler;
use kernq_jobs::task::ErrorKind;
use regex::Regex;

use super::cubin::{self, Cubin, KERNEL_PROBE, SIGNATURE, TYPE_PROBE};
use super::module::assemble;
use super::nvrtc::Nvrtc;
use crate::executor::Toolkit;
use crate::executor::driver::{Binary, Compiled, Error, Result};
use crate::executor::source::{self, BuildFolder};
use crate::process::os;

/// The file name under which the compiler reports errors in probes. Probe `i` is on line `i + 1`.
const PROBE_FILE: &str = "<kernel names>";

pub struct Output {
    pub log: String,
    /// A cubin or PTX; `None` if the program has errors.
    pub code: Option<Vec<u8>>,
}

pub struct Compilers {
    toolkit: Toolkit,
    /// Loaded on first use.
    nvrtc: Option<Nvrtc>,
    architecture: i32,
    driver_major: i32,
}

impl Compilers {
    pub fn new(toolkit: Toolkit, architecture: i32, driver_major: i32) -> Self {
        Self { toolkit, nvrtc: None, architecture, driver_major }
    }

    pub fn identity(&mut self, build: &Build) -> Result<String> {
        let compiler = match (&build.program.binary, build.program.compiler) {
            (Some(_), _) => "driver".into(),
            (None, Compiler::Nvcc) => {
                let nvcc = self.nvcc()?;
                format!("{nvcc:?} {:?}", nvcc.metadata()?.modified().ok())
            }
            (None, Compiler::Nvrtc) => {
                let nvrtc = self.nvrtc()?;
                format!("{:?} {:?}", nvrtc.installation, nvrtc.version)
            }
        };
        Ok(format!("sm_{} {compiler}", self.architecture))
    }

    /// Whether compiling may end with the driver's step from PTX to a cubin.
    pub fn gives_ptx(&mut self, build: &Build) -> Result<bool> {
        let architecture = self.architecture;
        Ok(match (&build.program.binary, build.program.compiler) {
            (Some(code), _) => !cubin::is_cubin(code),
            (None, Compiler::Nvcc) => false,
            (None, Compiler::Nvrtc) => {
                names_architecture(build) || !self.nvrtc()?.architectures.contains(&architecture)
            }
        })
    }

    pub fn compile(&mut self, build: &Build) -> Result<Compiled> {
        let mut output = match &build.program.binary {
            Some(code) => Output { log: String::new(), code: Some(code.to_vec()) },
            None => self.compile_with_probes(build)?,
        };
        if let Some(ptx) = output.code.take_if(|code| !cubin::is_cubin(code)) {
            let assembled = assemble(ptx.strip_suffix(b"\0").unwrap_or(&ptx))?;
            output = Output { log: output.log + &assembled.log, code: assembled.code };
        }
        let Output { log, code } = output;
        let binary = code.map(|code| describe(build, code)).transpose()?;
        Ok(Compiled { log, binary })
    }

    /// A name that the compiler rejects loses its probe. If it is no kernel, its launch says so.
    fn compile_with_probes(&mut self, build: &Build) -> Result<Output> {
        let mut names: Vec<_> = build.kernels.iter().map(|name| Some(name.as_str())).collect();
        let output = self.compile_text(build, &with_probes(&build.text, &names))?;
        let rejected =
            |index: usize| output.log.contains(&format!("{PROBE_FILE}({}): error", index + 1));
        if output.code.is_some() || !(0..names.len()).any(rejected) {
            return Ok(output);
        }
        (0..names.len()).filter(|index| rejected(*index)).for_each(|index| names[index] = None);
        self.compile_text(build, &with_probes(&build.text, &names))
    }

    fn compile_text(&mut self, build: &Build, text: &str) -> Result<Output> {
        let folder = BuildFolder::with_headers(build)?;
        let mut options = vec![format!("-I{}", folder.name())];
        options.extend(build.program.options.iter().cloned());
        let name = build.program.sources.first().map_or("code", |source| &source.name);
        let architecture = self.architecture;
        if build.program.compiler == Compiler::Nvcc {
            options
                .extend((!names_architecture(build)).then(|| format!("-arch=sm_{architecture}")));
            return run_nvcc(self.nvcc()?, &folder, text, name, &options);
        }
        let nvrtc = self.nvrtc()?;
        if !names_architecture(build) {
            // An NVRTC older than the device writes PTX, which the driver then compiles.
            options.push(match nvrtc.architectures.iter().rfind(|known| **known <= architecture) {
                Some(older) if *older < architecture => format!("-arch=compute_{older}"),
                _ => format!("-arch=sm_{architecture}"),
            });
        }
        let headers = nvrtc.installation.headers.iter();
        options.extend(headers.map(|folder| format!("-I{}", folder.display())));
        let mut output = nvrtc.compile(text, name, &options)?;
        output.log = folder.hide_in(&output.log);
        let signs_of_host_code =
            ["open source file", "host function", "A function without execution"];
        if output.code.is_none() && signs_of_host_code.iter().any(|sign| output.log.contains(sign))
        {
            output.log += "\nhint: NVRTC takes device code only. For a file with host code or the host's \
                           headers, set `compiler = \"nvcc\"` under [cuda].\n";
        }
        Ok(output)
    }

    fn nvrtc(&mut self) -> Result<&Nvrtc> {
        let loaded = self.nvrtc.take().map(Ok);
        let nvrtc =
            loaded.unwrap_or_else(|| Nvrtc::open(&self.toolkit.nvrtc, self.driver_major))?;
        Ok(self.nvrtc.insert(nvrtc))
    }

    fn nvcc(&self) -> Result<&Path> {
        let missing = "this node has no nvcc; install the CUDA Toolkit, or set CUDA_HOME to it";
        self.toolkit.nvcc().ok_or_else(|| Error::task(ErrorKind::Build, missing))
    }
}

fn names_architecture(build: &Build) -> bool {
    let spellings = ["-arch", "--gpu-architecture", "-gencode", "--generate-code"];
    build.program.options.iter().any(|option| spellings.iter().any(|name| option.starts_with(name)))
}

fn with_probes(text: &str, names: &[Option<&str>]) -> String {
    let mut text = format!(
        "{text}\n\ntemplate <class> __global__ void {SIGNATURE}() {{}}\n#line 1 \"{PROBE_FILE}\"\n"
    );
    for (index, name) in names.iter().enumerate() {
        if let Some(name) = name.map(|name| name.replace(['\n', '\r'], " ")) {
            let _ = write!(
                text,
                "extern \"C\" {{ __device__ decltype(&{name}) {KERNEL_PROBE}{index} = &{name}; \
                 __device__ void (*{TYPE_PROBE}{index})() = &{SIGNATURE}<decltype(&{name})>; }}"
            );
        }
        text.push('\n');
    }
    text
}

fn run_nvcc(
    nvcc: &Path,
    folder: &BuildFolder,
    text: &str,
    name: &str,
    options: &[String],
) -> Result<Output> {
    let [source, cubin] =
        ["cu", "cubin"].map(|ending| format!("{}/kernq-unit.{ending}", folder.name()));
    fs::write(&source, text)?;
    let mut command = Command::new(nvcc);
    command.args(["-cubin", "-o", &cubin]).args(options).arg(&source).stdin(Stdio::null());
    os::hide_console(&mut command);
    let ended = command.output().map_err(|error| {
        Error::task(ErrorKind::Build, format!("cannot run {}: {error}", nvcc.display()))
    })?;
    let log =
        String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).replace(&source, name);
    Ok(Output {
        log: folder.hide_in(&log),
        code: fs::read(&cubin).ok().filter(|_| ended.status.success()),
    })
}

fn describe(build: &Build, code: Vec<u8>) -> Result<Binary> {
    let cubin = Cubin::read(&code)?;
    let find = |(index, name): (usize, &String)| cubin.kernel(index, name);
    let mut kernel_names = cubin.kernel_names();
    kernel_names.extend(source::texts(build).flat_map(kernel_templates));
    kernel_names.sort();
    kernel_names.dedup();
    Ok(Binary {
        kernels: build.kernels.iter().enumerate().filter_map(find).collect(),
        kernel_names,
        prints: cubin.prints,
        stateful: !cubin.variables.is_empty(),
        code: code.into(),
    })
}

/// A template that nothing instantiates leaves no trace in the cubin.
fn kernel_templates(text: &str) -> impl Iterator<Item = String> {
    static TEMPLATE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"template\s*(<[^;{}()]+>)[\w\s]*__global__(?:[\w\s]*__\([^)]*\))?[\w\s]*\s(\w+)\s*\(",
        )
        .expect("a valid pattern")
    });
    TEMPLATE.captures_iter(text).map(|found| format!("{}{}", &found[2], &found[1]))
}

#[cfg(test)]
mod tests {
    use kernq_jobs::digest::Digest;
    use kernq_jobs::job::Program;

    use super::*;

    const SOURCE: &str = r#"#line 1 "k.cu"
        #include <cooperative_groups.h>
        #include <cub/block/block_scan.cuh>
        typedef float real;
        __constant__ float taps[4];
        namespace tools { __device__ int counter; __global__ void count(int *y) { *y = counter++; } }
        extern "C" __global__ void scale(real a, const real *__restrict__ x, real *y) {
            *y = sinf(a) * *x * taps[1];
        }
        template <class T, unsigned N> __global__ void put(T *y) { static_assert(N > 0, "no N"); *y = N; }
    "#;

    /// Needs no GPU: the compilers only have to be told of one.
    fn compile(compiler: Compiler, names: &[&str]) -> Compiled {
        let kernels: &Vec<_> = &names.iter().map(|name| name.to_string()).collect();
        let program = &Program { compiler, ..Program::default() };
        let build = Build { key: Digest([0; 32]), text: SOURCE.into(), program, kernels };
        Compilers::new(Toolkit::find(), 90, i32::MAX).compile(&build).unwrap()
    }

    #[test]
    #[ignore = "needs NVRTC and nvcc"]
    fn nvidia_compilers_give_kernels_by_source_name_with_their_types() {
        for compiler in [Compiler::Nvrtc, Compiler::Nvcc] {
            let compiled = compile(compiler, &["scale", "typo", "put<double, 2 * 4>", "count"]);
            let binary = compiled.binary.unwrap_or_else(|| panic!("{}", compiled.log));
            let signature = |kernel: &crate::executor::driver::Kernel| {
                let params = kernel.params.iter().flatten().map(|param| &*param.declaration);
                format!("{}({})", kernel.symbol, params.collect::<Vec<_>>().join(", "))
            };
            assert_eq!(
                binary.kernels.iter().map(signature).collect::<Vec<_>>(),
                [
                    "scale(float, float const*, float*)",
                    "_Z3putIdLj8EEvPT_(double*)",
                    "_ZN5tools5countEPi(int*)"
                ]
            );
            assert!(binary.kernels[0].params.as_ref().unwrap()[1].read_only);
            let variables = Cubin::read(&binary.code).unwrap().variables;
            let mut variables: Vec<_> = variables.iter().map(|variable| &variable.name).collect();
            variables.sort();
            assert_eq!(variables, ["taps", "tools::counter"]);

            let failed = compile(compiler, &["put<int, 0>"]);
            assert!(failed.binary.is_none() && failed.log.contains("k.cu(9)"), "{}", failed.log);
        }
    }

    #[test]
    fn templates_are_listed_with_their_parameters() {
        let text = "template <class T, int N>\n__global__ void sum(T *x) {}\n\
                    template<int N> static __global__ void __launch_bounds__(N) scan (int *x) {}\n\
                    template <class T> __device__ T twice(T x) { return 2 * x; }\n\
                    __global__ void plain(int *x) {}";
        assert_eq!(
            kernel_templates(text).collect::<Vec<_>>(),
            ["sum<class T, int N>", "scan<int N>"]
        );
    }
}
