//! Builds OpenCL programs, and reads their kernels' signatures from the driver.

use std::cell::{Ref, RefCell};

use bytes::Bytes;
use kernq_jobs::device::Backend;
use kernq_jobs::plan::Build;
use kernq_jobs::task::ErrorKind;
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::error_codes::{self as codes, ClError};
use opencl3::kernel::{self as cl, Kernel as Handle};
use opencl3::platform::Platform;
use opencl3::program::Program;

use super::options::Options;
use super::types::Prober;
use crate::compiler::includes::Scanner;
use crate::compiler::shape::Shape;
use crate::compiler::signature::{Kind, Param, builtin_type, unchecked};
use crate::compiler::source::{self, BuildFolder};
use crate::compiler::{Binary, Compiled, Fingerprint, Kernel};
use crate::error::{Error, Result};

/// Some drivers' compilers search these unasked.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/include", "/usr/include"];

pub fn fingerprint(device: Device, build: &Build) -> Result<Fingerprint> {
    // It is in its platform's version that PoCL names its LLVM.
    let platform = Platform::new(device.platform()?).version()?;
    let names = [device.name()?, device.version()?, device.driver_version()?, platform];
    let reads = Scanner::default().reads(build, &SYSTEM_FOLDERS.map(Into::into));
    Ok(Fingerprint { compiler: names.join("\n"), reads })
}

pub fn compile(context: &Context, build: &Build) -> Result<Compiled> {
    let folder = BuildFolder::with_headers(build)?;
    let options = Options::of(build);
    let (program, outcome) = build_source(context, &build.text, &options.text, &folder)?;
    let log = program.get_build_log(context.default_device()).unwrap_or_default();
    let mut log = source::apply_line_marks(&build.text, &options.restore_in(folder.hide_in(&log)));
    match outcome {
        Ok(()) => {}
        Err(ClError(codes::CL_BUILD_PROGRAM_FAILURE)) => return Ok(Compiled { log, binary: None }),
        Err(ClError(codes::CL_INVALID_BUILD_OPTIONS)) => {
            let options = build.program.options.join(" ");
            log += &format!("\nerror: the driver refuses the options `{options}`");
            return Ok(Compiled { log, binary: None });
        }
        Err(error) => return Err(error.into()),
    }
    let habits = Habits {
        reads_floats: source::pixels_are_floats(source::texts(build), "read_image"),
        writes_floats: source::pixels_are_floats(source::texts(build), "write_image"),
    };
    let names = program.kernel_names().split(';').filter(|name| !name.is_empty());
    let kernel_names: Vec<_> = names.map(String::from).collect();
    let describe = |name: &String| describe(&program, name, habits);
    let mut kernels: Vec<_> = kernel_names.iter().map(describe).collect::<Result<_>>()?;
    // A probe's warnings are of no interest, and must not become errors.
    let quiet = options.quiet();
    let build_probe = |text: &str| {
        let (program, outcome) = build_source(context, text, &quiet, &folder).ok()?;
        outcome.ok().map(|()| program)
    };
    let prober = Prober { context, source: &build.text, build: &build_probe };
    log += &add_shapes(&mut kernels, &prober);
    // Only OpenCL C 2.0 and later, which must be asked for, let such variables change. Older
    // drivers refuse the question.
    let variables = program.get_build_global_variable_total_size(context.default_device());
    let binary = Binary {
        code: program.get_binaries().ok().and_then(|mut all| all.pop()).unwrap_or_default().into(),
        kernels,
        kernel_names,
        prints: source::texts(build).any(|text| text.contains("printf")),
        stateful: variables.is_ok_and(|bytes| bytes > 0) && options.text.contains("-cl-std="),
    };
    Ok(Compiled { log, binary: Some(binary) })
}

fn build_source(
    context: &Context,
    text: &str,
    options: &str,
    folder: &BuildFolder,
) -> Result<(Program, opencl3::Result<()>)> {
    let mut program = Program::create_from_source(context, &format!("{text}\n"))?;
    let options = format!("-cl-kernel-arg-info -I {} {options}", folder.name());
    let outcome = program.build(context.devices(), &options);
    Ok((program, outcome))
}

/// What a program's text adds to the signatures of its kernels.
#[derive(Clone, Copy)]
struct Habits {
    reads_floats: Option<bool>,
    writes_floats: Option<bool>,
}

/// Asked of a program built from source, since one loaded from a binary may not know.
fn describe(program: &Program, name: &str, habits: Habits) -> Result<Kernel> {
    let kernel = Handle::create(program, name)?;
    let param = |index| describe_param(&kernel, index, habits).unwrap_or_default();
    let params = Some((0..kernel.num_args()?).map(param).collect());
    Ok(Kernel { name: name.into(), symbol: name.into(), params, ..Kernel::default() })
}

fn describe_param(kernel: &Handle, index: u32, habits: Habits) -> opencl3::Result<Param> {
    let c_type = kernel.get_arg_type_name(index)?;
    let builtin = builtin_type(&innermost(&c_type), Backend::Opencl);
    let shape = builtin.map(|builtin| Shape::builtin(builtin, Backend::Opencl));
    let is_const =
        kernel.get_arg_type_qualifier(index)? & u64::from(cl::CL_KERNEL_ARG_TYPE_CONST) != 0;
    let access = kernel.get_arg_access_qualifier(index)?;
    let (qualifiers, kind, read_only) = match kernel.get_arg_address_qualifier(index)? {
        _ if c_type == "sampler_t" => ("", Kind::Sampler, false),
        _ if access != cl::CL_KERNEL_ARG_ACCESS_NONE && !c_type.ends_with('*') => {
            let floats = match access {
                cl::CL_KERNEL_ARG_ACCESS_READ_ONLY => habits.reads_floats,
                cl::CL_KERNEL_ARG_ACCESS_WRITE_ONLY => habits.writes_floats,
                _ => None,
            };
            let kind = match c_type.as_str() {
                "image1d_t" => Kind::Image { dimensions: Some(1), floats },
                "image2d_t" => Kind::Image { dimensions: Some(2), floats },
                "image3d_t" => Kind::Image { dimensions: Some(3), floats },
                _ => Kind::Unknown,
            };
            ("", kind, access == cl::CL_KERNEL_ARG_ACCESS_READ_ONLY)
        }
        cl::CL_KERNEL_ARG_ADDRESS_GLOBAL if is_const => {
            ("global const ", Kind::Pointer(shape), true)
        }
        cl::CL_KERNEL_ARG_ADDRESS_GLOBAL => ("global ", Kind::Pointer(shape), false),
        cl::CL_KERNEL_ARG_ADDRESS_CONSTANT => ("constant ", Kind::Pointer(shape), true),
        cl::CL_KERNEL_ARG_ADDRESS_LOCAL => ("local ", Kind::Local, false),
        _ => ("", Kind::Value(shape), false),
    };
    let declaration = format!("{qualifiers}{c_type} {}", kernel.get_arg_name(index)?);
    Ok(Param { declaration, kind, bytes: None, read_only })
}

/// The type that a pointer, or a pointer to arrays, leads to.
fn innermost(c_type: &str) -> String {
    let element = c_type.split(['*', '[']).next().unwrap_or_default();
    let is_qualifier = |word: &&str| {
        ["global", "constant", "const", "volatile"].contains(&word.trim_start_matches('_'))
    };
    element.split_whitespace().filter(|word| !is_qualifier(word)).collect::<Vec<_>>().join(" ")
}

/// Completes the parameters whose types the driver has only named, and gives lines for the log.
fn add_shapes(kernels: &mut [Kernel], prober: &Prober) -> String {
    let mut unknown = Vec::new();
    for param in kernels.iter_mut().flat_map(|kernel| kernel.params.iter_mut().flatten()) {
        let c_type = param.declaration.rsplit_once(' ').map_or("", |(c_type, _name)| c_type);
        if let Kind::Pointer(shape @ None) | Kind::Value(shape @ None) = &mut param.kind {
            unknown.push((innermost(c_type), shape));
        }
    }
    let mut names: Vec<_> = unknown.iter().map(|(name, _)| name.as_str()).collect();
    names.retain(|name| *name != "void");
    names.sort_unstable();
    names.dedup();
    let shapes = prober.shapes(&names);
    let log = names.into_iter().filter(|name| !shapes.contains_key(*name)).map(unchecked).collect();
    for (name, shape) in unknown {
        *shape = shapes.get(&name).cloned().flatten();
    }
    log
}

pub struct Loaded {
    kernels: RefCell<Vec<Handle>>,
    symbols: Vec<String>,
    code: Bytes,
    options: String,
}

impl Loaded {
    pub fn new(context: &Context, build: &Build, binary: &mut Binary) -> Result<Self> {
        let options = Options::of(build);
        let loaded = Self {
            kernels: RefCell::default(),
            symbols: binary.kernels.iter().map(|kernel| kernel.symbol.clone()).collect(),
            code: binary.code.clone(),
            options: options.text.clone(),
        };
        // A driver may give out no binaries, or refuse its own.
        if binary.code.is_empty() || loaded.reload(context).is_err() {
            let (program, outcome) = build_source(
                context,
                &build.text,
                &options.text,
                &BuildFolder::with_headers(build)?,
            )?;
            outcome.map_err(unloadable)?;
            loaded.take_kernels(&program)?;
        }
        let device = context.default_device();
        // A kernel's own limit is no guide: NVIDIA says 256 of those that run with 1,024.
        let max_group_size = Device::new(device).max_work_group_size()? as u64;
        for (kernel, handle) in binary.kernels.iter_mut().zip(loaded.kernels.borrow().iter()) {
            kernel.max_group_size = max_group_size;
            kernel.local_bytes = handle.get_local_mem_size(device)?;
            if let [x @ (1..), y, z] = handle.get_compile_work_group_size(device)?[..] {
                kernel.required_group = Some([x, y, z].map(|side| side as u64));
            }
        }
        Ok(loaded)
    }

    pub fn kernel(&self, index: usize) -> Ref<'_, Handle> {
        Ref::map(self.kernels.borrow(), |kernels| &kernels[index])
    }

    pub fn reload(&self, context: &Context) -> Result<()> {
        let program = Program::create_and_build_from_binary(context, &[&self.code], &self.options);
        self.take_kernels(&program.map_err(unloadable)?)
    }

    /// Kernels keep their program alive.
    fn take_kernels(&self, program: &Program) -> Result<()> {
        let kernels = self.symbols.iter().map(|symbol| Handle::create(program, symbol));
        self.kernels.replace(kernels.collect::<opencl3::Result<_>>().map_err(unloadable)?);
        Ok(())
    }
}

fn unloadable(error: ClError) -> Error {
    Error::task(ErrorKind::Build, format!("the driver cannot load the compiled program ({error})"))
}
