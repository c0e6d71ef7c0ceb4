//! Turns CUDA source into a cubin, through NVRTC or nvcc.

use std::collections::HashMap;
use std::sync::LazyLock;

use kernq_jobs::digest::Digest;
use kernq_jobs::plan::Build;
use kernq_jobs::spec::Compiler;
use kernq_jobs::task::NEEDS_NVCC;
use regex::Regex;

use super::cubin::{self, Cubin};
use super::dwarf::Types;
use super::module::assemble;
use super::nvcc::Nvcc;
use super::nvrtc::Nvrtc;
use super::probes::{self, Probes};
use super::target::{Gpu, Output};
use super::toolkit::Toolkit;
use super::{standard, textures};
use crate::compiler::includes::{Reads, Scanner};
use crate::compiler::signature::{Kind, Param, unchecked};
use crate::compiler::source::{self, BuildFolder};
use crate::compiler::{Binary, Compiled, Fingerprint, Kernel};
use crate::error::Result;

/// What NVRTC says of a source that nvcc may well compile.
const SIGNS_OF_HOST_CODE: [&str; 5] = [
    "open source file",
    "host function",
    "__host__ function",
    "A function without execution",
    "kernel launch",
];
const SIGNS_OF_MISSING_NAMES: [&str; 5] = [
    "is undefined",
    "has no member",
    "must be a class or namespace name",
    "is not a template",
    "host variables",
];

const DEBUG_OPTIONS: [&str; 4] = ["-G", "--device-debug", "-lineinfo", "--generate-line-info"];

pub struct Compilers {
    toolkit: Toolkit,
    gpu: Gpu,
    /// Each is chosen on first use.
    nvrtc: Option<Nvrtc>,
    nvcc: Option<Nvcc>,
    scanner: Scanner,
    /// For a sanitizer, which then names the lines of the source.
    pub wants_lines: bool,
    /// The sources that NVRTC has failed on, and whether nvcc has compiled one of their variants.
    for_nvcc: HashMap<Digest, bool>,
}

impl Compilers {
    pub fn new(toolkit: Toolkit, architecture: i32, driver_major: i32) -> Self {
        let gpu = Gpu { architecture, driver_major };
        Self {
            toolkit,
            gpu,
            nvrtc: None,
            nvcc: None,
            scanner: Scanner::default(),
            wants_lines: false,
            for_nvcc: HashMap::new(),
        }
    }

    fn compiler_of(&self, build: &Build) -> Compiler {
        match build.may_use_nvcc
            && !self.for_nvcc.is_empty()
            && self.for_nvcc.contains_key(&sources_of(build))
        {
            true => Compiler::Nvcc,
            false => build.program.compiler,
        }
    }

    /// A failure of NVRTC may hand the sources to nvcc, which changes their fingerprint.
    fn judge_compiler(&mut self, build: &Build, output: &mut Output) {
        let sources = sources_of(build);
        if let Some(is_proven) = self.for_nvcc.get_mut(&sources).filter(|_| build.may_use_nvcc) {
            *is_proven |= output.code.is_some();
            self.for_nvcc.retain(|_, is_proven| *is_proven);
        } else if build.program.compiler == Compiler::Nvrtc && may_need_host(output) {
            if build.may_use_nvcc && self.nvcc().is_ok() {
                self.for_nvcc.insert(sources, false);
            } else if SIGNS_OF_HOST_CODE.iter().any(|sign| output.log.contains(sign))
                || output.log.contains("\"std\"")
            {
                let remedy = if build.may_use_nvcc {
                    NEEDS_NVCC
                } else {
                    "leave `compiler` out, so that nvcc can compile it"
                };
                output.log += &format!(
                    "\nhint: NVRTC takes device code only. If the source needs the host's code or headers, {remedy}\n"
                );
            }
        }
    }

    pub fn fingerprint(&mut self, build: &Build) -> Result<Fingerprint> {
        let (compiler, reads) = match (&build.program.binary, self.compiler_of(build)) {
            (Some(_), _) => ("driver".into(), Reads::Nothing),
            (None, Compiler::Nvcc) => {
                let folder = BuildFolder::with_headers(build)?;
                let options = self.options(build, &folder)?;
                let nvcc = self.nvcc()?;
                (nvcc.path.display().to_string(), nvcc.reads(build, &folder, &options)?)
            }
            (None, Compiler::Nvrtc) => {
                let Nvrtc { installation, release, .. } = self.nvrtc()?;
                let (name, headers) =
                    (format!("{installation:?} {release}"), installation.headers.clone());
                (name, self.scanner.reads(build, &headers))
            }
        };
        Ok(Fingerprint {
            compiler: format!("sm_{} {compiler} {}", self.gpu.architecture, self.wants_lines),
            reads,
        })
    }

    /// Whether compiling may end with the driver's step from PTX to a cubin.
    pub fn gives_ptx(&mut self, build: &Build) -> Result<bool> {
        let architecture = self.gpu.architecture;
        Ok(match (&build.program.binary, self.compiler_of(build)) {
            (Some(code), _) => !cubin::is_cubin(code),
            (None, Compiler::Nvcc) => false,
            (None, Compiler::Nvrtc) => {
                names_architecture(build) || !self.nvrtc()?.architectures.contains(&architecture)
            }
        })
    }

    pub fn compile(&mut self, build: &Build) -> Result<Compiled> {
        let names = build.kernels.iter().map(|name| Some(name.as_str())).collect();
        let mut output = match &build.program.binary {
            Some(code) => assembled(Output { log: String::new(), code: Some(code.to_vec()) })?,
            None => self.compile_with_probes(build, Probes::Symbols, names)?,
        };
        self.judge_compiler(build, &mut output);
        let Output { mut log, code } = output;
        let Some(code) = code else { return Ok(Compiled { log, binary: None }) };
        let cubin = Cubin::read(&code)?;
        let mut binary = describe(build, &cubin, code);
        if build.program.binary.is_none() {
            log += &self.add_shapes(build, &cubin, &mut binary.kernels)?;
            binary.kernels.iter_mut().for_each(|kernel| textures::mark_params(build, kernel));
        }
        Ok(Compiled { log, binary: Some(binary) })
    }

    /// Completes the parameters whose types a symbol only names, and gives lines for the log.
    fn add_shapes(
        &mut self,
        build: &Build,
        cubin: &Cubin,
        kernels: &mut [Kernel],
    ) -> Result<String> {
        let name = |kernel: &Kernel| match build.kernels.binary_search(&kernel.name) {
            _ if !kernel.params.iter().flatten().any(lacks_shape) => None,
            Ok(probe) if cubin.has_probe(probe) => Some(kernel.name.clone()),
            _ => Some(cubin::source_name(&kernel.symbol)),
        };
        let names: Vec<_> = kernels.iter().map(name).collect();
        if names.iter().all(Option::is_none) {
            return Ok(String::new());
        }
        let names = names.iter().map(Option::as_deref).collect();
        let code = self.compile_with_probes(build, Probes::Shapes, names)?.code;
        let (types, mut log) = (code.and_then(|code| Types::read(&code)), String::new());
        for (probe, kernel) in kernels.iter_mut().enumerate() {
            let shapes = types.as_ref().and_then(|types| types.shapes(probe)).unwrap_or_default();
            let params = kernel.params.iter_mut().flatten().enumerate();
            for (position, param) in params.filter(|(_, param)| lacks_shape(param)) {
                match (&mut param.kind, shapes.get(position).cloned().flatten()) {
                    (Kind::Pointer(shape) | Kind::Value(shape), found @ Some(_)) => *shape = found,
                    _ => log += &unchecked(&param.declaration),
                }
            }
        }
        Ok(log)
    }

    /// A name that the compiler rejects loses its probe. If it is no kernel, its launch says so.
    fn compile_with_probes(
        &mut self,
        build: &Build,
        probes: Probes,
        mut names: Vec<Option<&str>>,
    ) -> Result<Output> {
        let mut output = self.compile_text(build, probes, &names)?;
        let rejected = |probe: &usize| probes::is_rejected(*probe, &output.log);
        let rejected: Vec<_> = (0..names.len()).filter(rejected).collect();
        if output.code.is_none() && !rejected.is_empty() && !may_need_host(&output) {
            rejected.into_iter().for_each(|probe| names[probe] = None);
            output = self.compile_text(build, probes, &names)?;
        }
        assembled(output)
    }

    fn options(&mut self, build: &Build, folder: &BuildFolder) -> Result<Vec<String>> {
        let mut options = vec![format!("-I{}", folder.name())];
        options.extend(build.program.options.iter().cloned());
        let (gpu, architecture) = (self.gpu, self.gpu.architecture);
        let mut target;
        if self.compiler_of(build) == Compiler::Nvcc {
            target = gpu.option(&self.nvcc()?.architectures);
        } else {
            let nvrtc = self.nvrtc()?;
            target = gpu.option(&nvrtc.architectures);
            // An NVRTC older than the device writes PTX, which the driver then compiles.
            let known = nvrtc.architectures.iter().rfind(|known| **known <= architecture);
            if let Some(older) = known.filter(|known| **known < architecture) {
                target = format!("-arch=compute_{older}");
            }
            let headers = nvrtc.installation.headers.iter();
            options.extend(headers.map(|folder| format!("-I{}", folder.display())));
        }
        options.extend((!names_architecture(build)).then_some(target));
        let has_lines = options.iter().any(|option| DEBUG_OPTIONS.contains(&option.as_str()));
        options.extend((self.wants_lines && !has_lines).then(|| "-lineinfo".into()));
        Ok(options)
    }

    fn compile_text(
        &mut self,
        build: &Build,
        probes: Probes,
        names: &[Option<&str>],
    ) -> Result<Output> {
        let (folder, text) =
            (BuildFolder::with_headers(build)?, &probes.append(&build.text, names));
        let mut options = self.options(build, &folder)?;
        if probes == Probes::Shapes {
            // The compilers refuse to be told this twice, or together with lesser forms of it.

            options.retain(|option| !DEBUG_OPTIONS.contains(&option.as_str()));
            options.extend(["-G".into(), "-w".into()]);
        }
        let name = build.program.sources.first().map_or("code", |source| &source.name);
        if self.compiler_of(build) == Compiler::Nvcc {
            return self.nvcc()?.compile(&folder, text, name, &options);
        }
        let is_brought =
            |name: &str| build.program.headers.iter().any(|header| header.name == name);
        let headers = Vec::from_iter(standard::headers().filter(|(name, _)| !is_brought(name)));
        let mut output = self.nvrtc()?.compile(text, name, &options, &headers)?;
        if may_need_host(&output) {
            options.extend(standard::LENIENT.map(String::from));
            let second = self.nvrtc()?.compile(text, name, &options, &headers)?;
            let errors = |output: &Output| output.log.matches("error").count();
            if second.code.is_some() || errors(&second) < errors(&output) {
                output = second;
            }
        }
        output.log = folder.hide_in(&output.log);
        Ok(output)
    }

    fn nvrtc(&mut self) -> Result<&Nvrtc> {
        let loaded = self.nvrtc.take().map(Ok);
        let nvrtc = loaded.unwrap_or_else(|| Nvrtc::open(&self.toolkit.nvrtc, self.gpu))?;
        Ok(self.nvrtc.insert(nvrtc))
    }

    fn nvcc(&mut self) -> Result<&Nvcc> {
        let chosen = self.nvcc.take().map(Ok);
        let nvcc = chosen.unwrap_or_else(|| Nvcc::choose(&self.toolkit.nvcc, self.gpu))?;
        Ok(self.nvcc.insert(nvcc))
    }
}

/// A kernel's name that the source lacks is no sign of that.
fn may_need_host(output: &Output) -> bool {
    let mut errors =
        output.log.lines().filter(|line| line.contains("error") && !probes::is_about_one(line));
    let signs = || SIGNS_OF_HOST_CODE.iter().chain(&SIGNS_OF_MISSING_NAMES);
    output.code.is_none() && errors.any(|line| signs().any(|sign| line.contains(sign)))
}

/// The same for all variants of a program.
fn sources_of(build: &Build) -> Digest {
    let files = build.program.sources.iter().filter(|source| source.name != "options");
    Digest::of(
        String::from_iter(files.chain(&build.program.headers).map(|it| &*it.text)).as_bytes(),
    )
}

fn names_architecture(build: &Build) -> bool {
    let spellings = ["-arch", "--gpu-architecture", "-gencode", "--generate-code"];
    build.program.options.iter().any(|option| spellings.iter().any(|name| option.starts_with(name)))
}

/// Has the driver make a cubin of PTX.
fn assembled(mut output: Output) -> Result<Output> {
    let Some(ptx) = output.code.take_if(|code| !cubin::is_cubin(code)) else { return Ok(output) };
    let Output { log, code } = assemble(ptx.strip_suffix(b"\0").unwrap_or(&ptx))?;
    Ok(Output { log: output.log + &log, code })
}

fn lacks_shape(param: &Param) -> bool {
    matches!(param.kind, Kind::Pointer(None) | Kind::Value(None))
        && !["void*", "void const*"].contains(&param.declaration.as_str())
}

fn describe(build: &Build, cubin: &Cubin, code: Vec<u8>) -> Binary {
    let find = |(index, name): (usize, &String)| cubin.kernel(index, name);
    let mut kernel_names = cubin.kernel_names();
    kernel_names.extend(source::texts(build).flat_map(kernel_templates));
    kernel_names.sort();
    kernel_names.dedup();
    Binary {
        kernels: build.kernels.iter().enumerate().filter_map(find).collect(),
        kernel_names,
        prints: cubin.prints,
        stateful: !cubin.variables.is_empty(),
        code: code.into(),
    }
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
        let build = Build::of_text(SOURCE, Program { compiler, ..Program::default() }, names);
        Compilers::new(Toolkit::find(), 90, i32::MAX).compile(&build).unwrap()
    }

    #[test]
    #[ignore = "needs NVRTC and nvcc"]
    fn nvidia_compilers_give_kernels_by_source_name_with_their_types() {
        for compiler in [Compiler::Nvrtc, Compiler::Nvcc] {
            let compiled = compile(compiler, &["scale", "typo", "put<double, 2 * 4>", "count"]);
            let binary = compiled.binary.unwrap_or_else(|| panic!("{}", compiled.log));
            let signature = |kernel: &crate::compiler::Kernel| {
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
    #[ignore = "needs NVRTC and nvcc"]
    fn nvidia_compilers_give_the_shapes_of_classes() {
        let text = "#include <cuda_bf16.h>
            #include <cuda_fp16.h>
            enum class Mode : short { A };
            struct Base { char tag; };
            class Rich : Base { float3 at[2]; __half h; Mode m; const float *p; public: __device__ Rich(const Rich &) {} };
            struct Loose { int a; union { int i; float f; }; int bits : 3; };
            struct Bits { unsigned short bits; };
            template <class T> struct Pair { T a, b; };
            struct Opaque;
            namespace in { __global__ void k(Loose, Opaque *, void *, const float (*)[2], Bits *, __nv_bfloat162 *) {} }
            template <class T> __global__ void t(const Rich *__restrict__, Pair<T> *, Pair<__half2>) {}";

        let shown = |param: &Param| match &param.kind {
            Kind::Pointer(Some(shape)) | Kind::Value(Some(shape)) => {
                format!("{shape}{}", if shape.may_wrap_halves { " or halves" } else { "" })
            }
            _ => "?".into(),
        };
        let expected = [
            "12 bytes (i32 at 0, …)",
            "?",
            "?",
            "8 bytes (2 f32 at 0)",
            "2 bytes (i16 at 0) or halves",
            "4 bytes (2 bf16 at 0)",
            "40 bytes (i8 at 0, 6 f32 at 4, f16 at 28, i16 at 30, u64 at 32)",
            "16 bytes (2 f64 at 0)",
            "8 bytes (4 f16 at 0)",
        ];
        for (compiler, architecture) in
            [(Compiler::Nvrtc, 90), (Compiler::Nvrtc, 120), (Compiler::Nvcc, 90)]
        {
            let build = Build::of_text(
                text,
                Program { compiler, ..Program::default() },
                &["k", "t<double>"],
            );
            let compiled =
                Compilers::new(Toolkit::find(), architecture, i32::MAX).compile(&build).unwrap();
            let kernels = compiled.binary.unwrap_or_else(|| panic!("{}", compiled.log)).kernels;
            let params = kernels.iter().flat_map(|kernel| kernel.params.iter().flatten());
            assert_eq!(params.map(shown).collect::<Vec<_>>(), expected, "{compiler:?}");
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

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvidia_standard_headers_need_no_nvcc() {
        let toolkit = Toolkit { nvcc: Vec::new(), ..Toolkit::find() };
        let compile = |text: &str| {
            let build = Build::of_text(text, Program::default(), &["k"]);
            Compilers::new(toolkit.clone(), 90, i32::MAX).compile(&build).unwrap()
        };
        let includes = "algorithm cassert cfloat climits cmath cstdint cstdio cstdlib cublas_v2.h limits math.h stdint.h type_traits";
        let includes =
            String::from_iter(includes.split(' ').map(|name| format!("#include <{name}>\n")));
        let kernel = "__global__ void k(float *y, std::uint64_t n, uint m) {
        static_assert(std::is_integral_v<decltype(n)>);
        assert(n < INT_MAX);
        y[m] = std::max(std::sqrt(*y), -INFINITY) + M_PI + std::numeric_limits<float>::min() + (m ? NAN : FLT_MAX);
    }";
        let unasked = "int half_of(int n) { return n / 2; } __global__ void k(uint32_t *y) { *y = half_of(*y) * M_PI; }";
        let own_types = "typedef long int64_t; typedef long long ulong; __global__ void k(int64_t *y, ulong n) { *y = n; }";
        for text in [&(includes + kernel), unasked, own_types] {
            let Compiled { log, binary } = compile(text);
            assert!(binary.is_some() && log.trim().is_empty(), "{text}\n{log}");
        }
        let with_host = compile("__global__ void k(int *y) {} int main() { k<<<1, 1>>>(0); }");
        assert!(with_host.log.trim().ends_with(NEEDS_NVCC), "{}", with_host.log);
        assert!(!compile("__global__ void k(int *y) { *y = typo; }").log.contains(NEEDS_NVCC));
    }
}
