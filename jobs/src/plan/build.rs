//! What a task compiles, or the command that it starts.

use std::fmt::Write;

use serde::Serialize;

use super::Plan;
use crate::device::Backend;
use crate::digest::{Digest, Hasher};
use crate::document::suggest;
use crate::expr::Value;
use crate::fault::Fault;
use crate::job::{Axis, Job, Program};
use crate::task::TaskIndex;

/// All that a compiler needs for one variant of a program.
#[derive(Clone, Debug)]
pub struct Build<'p> {
    /// Equal for equal builds, across jobs too. It says nothing of the device or its driver.
    pub key: Digest,
    /// The job's `defines`, then the sources, with `#line` marks that name the user's files.
    /// Unlike `-D` options, macros in the text need no quoting and can't upset built-in headers.
    pub text: String,
    pub program: &'p Program,
    /// What the steps launch on this backend, sorted.
    pub kernels: &'p [String],
}

impl Plan {
    pub(super) fn program(&self, backend: Backend) -> Option<&Program> {
        self.programs.get(&backend).map(|program| &**program)
    }

    fn kernels(&self, backend: Backend) -> &[String] {
        self.kernels.get(&backend).map_or(&[], Vec::as_slice)
    }

    /// The first task that compiles the same program as this one. It is cheap, unlike a build.
    pub fn variant(&self, index: TaskIndex) -> TaskIndex {
        self.sweep.variant(index)
    }

    /// `None` if the job has no program for the backend.
    pub fn build(&self, index: TaskIndex, backend: Backend) -> Option<Build<'_>> {
        let program = self.program(backend)?;
        let mut text = String::new();
        for name in &self.defines {
            let _ = match self.sweep.named(name, index)? {
                Value::Bool(flag) => writeln!(text, "#define {name} {}", u8::from(flag)),
                value => writeln!(text, "#define {name} {value}"),
            };
        }
        for source in &program.sources {
            let name = source.name.replace('\\', "/");
            let name = name.replace(|c: char| c.is_control() || c == '"', "_");
            let _ = writeln!(text, "#line {} \"{name}\"\n{}", source.first_line, source.text);
        }
        let kernels = self.kernels(backend);

        let named = backend.dialect().builds_by_name.then_some(kernels);
        let Program { sources: _, headers, options, compiler, binary } = program;
        let key = digest(&(backend, &text, headers, options, compiler, binary, named));
        Some(Build { key, text, program, kernels })
    }

    /// Equal for jobs that run the same code, whatever their data and params.
    pub fn program_key(&self) -> Digest {
        let words = self.command.as_ref().map(|command| &command.words);
        // Run times are stored under this key, so its form stays as it is.
        let [opencl, cuda] = Backend::FOR_KERNELS.map(|backend| self.program(backend));
        digest(&(opencl, cuda, Backend::FOR_KERNELS.map(|backend| self.kernels(backend)), words))
    }
}

/// Any device can store halves. OpenCL C computes with them only under an extension, and a program
/// that converts them as it loads or stores them is written to do without that.
pub(super) fn computes_in_fp16(program: &Program) -> bool {
    let mentions =
        |word| program.sources.iter().chain(&program.headers).any(|file| file.text.contains(word));
    let conversions = ["vload_half", "vloada_half", "vstore_half", "vstorea_half"];
    mentions("cl_khr_fp16") && !conversions.into_iter().any(mentions)
}

fn digest(parts: &impl Serialize) -> Digest {
    let mut hasher = Hasher::default();
    rmp_serde::encode::write(&mut hasher, parts).expect("plain data, written to a hasher");
    hasher.finish()
}

pub(super) fn check_defines(job: &Job, faults: &mut Vec<Fault>) {
    let breaks_its_line = |value: &Value| matches!(value, Value::Text(text) if text.contains(['\n', '\r', '\0']) || text.ends_with('\\'));
    for (position, name) in job.defines.iter().enumerate() {
        let values = match (job.params.get(name), job.axes.get(name)) {
            (Some(value), _) => Some(std::slice::from_ref(value)),
            (_, Some(Axis::List(values))) => Some(&values[..]),
            (_, Some(Axis::Range { .. })) => Some(&[][..]),
            (None, None) => None,
        };
        let message = match values {
            _ if job.defines[..position].contains(name) => format!("`{name}` is listed twice"),
            Some(values) if values.iter().any(breaks_its_line) => {
                format!("a macro is one line, but `{name}` holds a line break or ends in `\\`")
            }
            Some(_) => continue,
            None if name.contains('=') => {
                format!(
                    "`defines` lists names; put `{name}` in `params`, or `-D{name}` in `options`"
                )
            }
            None => {
                let known = job.params.keys().chain(job.axes.keys()).map(String::as_str);
                format!("unknown param or axis `{name}`{}", suggest(name, known))
            }
        };
        faults.push(Fault::new(format!("defines[{position}]"), message));
    }
}
