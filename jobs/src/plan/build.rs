//! What a task compiles, or the command that it starts.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Write;

use serde::Serialize;

use super::sweep::Sweep;
use super::{Plan, options};
use crate::device::Backend;
use crate::digest::{Digest, Hasher};
use crate::document::suggest;
use crate::expr::Value;
use crate::fault::Fault;
use crate::job::{Axis, Job, Program};
use crate::task::{ErrorKind, TaskError, TaskIndex};
use crate::template;

/// All that a compiler needs for one variant of a program.
#[derive(Clone, Debug)]
pub struct Build<'p> {
    /// Equal for equal builds, across jobs too. It says nothing of the device or its driver.
    pub key: Digest,
    /// The job's `defines`, then the sources, with `#line` marks that name the user's files.
    /// Unlike `-D` options, macros in the text need no quoting and can't upset built-in headers.
    pub text: String,
    pub program: Cow<'p, Program>,
    /// nvcc may compile it if NVRTC can't.
    pub may_use_nvcc: bool,
    /// What the steps launch on this backend, sorted.
    pub kernels: Vec<String>,
}

impl Build<'_> {
    /// Of a text that no job has brought.
    pub fn of_text(text: &str, program: Program, kernels: &[&str]) -> Self {
        let kernels = Vec::from_iter(kernels.iter().map(|name| name.to_string()));
        let key = digest(&(text, &program, &kernels));
        Self { key, text: text.into(), program: Cow::Owned(program), may_use_nvcc: true, kernels }
    }
}

impl Plan {
    pub(super) fn program(&self, backend: Backend) -> Option<&Program> {
        self.programs.get(&backend).map(|program| &**program)
    }

    /// Sorted, and each once.
    fn kernels(&self, backend: Backend, name: impl Fn(&str) -> String) -> Vec<String> {
        let launches =
            self.launches.iter().filter(|launch| launch.backend.is_none_or(|only| only == backend));
        Vec::from_iter(BTreeSet::from_iter(launches.map(|launch| name(&launch.kernel))))
    }

    /// Whether tasks differ in what they compile.
    pub fn has_variants(&self) -> bool {
        !self.sweep.defining.is_empty()
    }

    /// With the task's values in its sources' names and its options.
    pub(super) fn program_of(
        &self,
        index: TaskIndex,
        backend: Backend,
    ) -> Result<Cow<'_, Program>, String> {
        let program =
            self.program(backend).ok_or_else(|| format!("the job has no program for {backend}"))?;
        let Some(variety) = &program.variety else { return Ok(Cow::Borrowed(program)) };
        let mut program = match &variety.sources {
            None => program.clone(),
            Some(choices) => {
                let names = self.fill_in(&choices.template, index);
                choices
                    .get(&names)
                    .ok_or_else(|| format!("`{}` is missing", names.replace('\n', "` or `")))?
                    .clone()
            }
        };
        if !variety.options.is_empty() {
            let fill = |option: &String| self.fill_in(option, index).replace(char::is_control, " ");
            options::apply(
                &Vec::from_iter(variety.options.iter().map(fill)),
                backend,
                &mut program,
            );
        }
        Ok(Cow::Owned(program))
    }

    /// The first task that compiles the same program as this one. It is cheap, unlike a build.
    pub fn variant(&self, index: TaskIndex) -> TaskIndex {
        self.sweep.variant(index)
    }

    pub fn build(&self, index: TaskIndex, backend: Backend) -> Result<Build<'_>, TaskError> {
        let program =
            self.program_of(index, backend).map_err(|why| TaskError::new(ErrorKind::Build, why))?;
        let mut text = String::new();
        for (name, value) in self.defines(index) {
            let _ = writeln!(text, "#define {name} {value}");
        }
        for source in &program.sources {
            let name = source.name.replace('\\', "/");
            let name = name.replace(|c: char| c.is_control() || c == '"', "_");
            let _ = writeln!(text, "#line {} \"{name}\"\n{}", source.first_line, source.text);
        }
        let kernels = self.kernels(backend, |name| self.fill_in(name, index));
        let named = backend.dialect().builds_by_name.then_some(&kernels);
        let variety = self.program(backend).and_then(|program| program.variety.as_ref());
        let may_use_nvcc = variety.is_none_or(|variety| !variety.only_nvrtc);
        let Program { headers, options, compiler, binary, .. } = &*program;
        let key =
            digest(&(backend, &text, headers, options, compiler, binary, named, may_use_nvcc));
        Ok(Build { key, text, program, may_use_nvcc, kernels })
    }

    /// Equal for jobs that run the same code, whatever their data and params.
    pub fn program_key(&self) -> Digest {
        let words = self.command.as_ref().map(|command| &command.words);
        // Run times are stored under this key, so its form stays as it is.
        let [opencl, cuda] = Backend::FOR_KERNELS.map(|backend| self.program(backend));
        digest(&(
            opencl,
            cuda,
            Backend::FOR_KERNELS.map(|backend| self.kernels(backend, str::to_owned)),
            words,
        ))
    }
}

/// Any device can store halves. OpenCL C computes with them only under an extension, and a program
/// that converts them as it loads or stores them is written to do without that.
pub(super) fn computes_in_fp16(program: &Program) -> bool {
    let mentions = |word| program.mentions(word);
    let conversions = ["vload_half", "vloada_half", "vstore_half", "vstorea_half"];
    mentions("cl_khr_fp16") && !conversions.into_iter().any(mentions)
}

pub(super) fn digest(parts: &impl Serialize) -> Digest {
    let mut hasher = Hasher::default();
    rmp_serde::encode::write(&mut hasher, parts).expect("plain data, written to a hasher");
    hasher.finish()
}

/// The names whose values reach the compiler.
pub(super) fn names_in_program(job: &Job) -> Vec<&str> {
    let varieties =
        [&job.opencl, &job.cuda].into_iter().flatten().filter_map(|it| it.variety.as_ref());
    let texts =
        varieties.flat_map(|it| it.options.iter().chain(it.sources.iter().map(|it| &it.template)));
    let kernels = job.all_steps().into_iter().filter_map(|step| step.kernel.as_ref());
    let between_braces = texts.chain(kernels).flat_map(|text| template::names(text));
    between_braces.chain(job.defines.iter().map(String::as_str)).collect()
}

pub(super) fn check_defines(job: &Job, sweep: &Sweep, faults: &mut Vec<Fault>) {
    let breaks_its_line = |value: &Value| matches!(value, Value::Text(text) if text.contains(['\n', '\r', '\0']) || text.ends_with('\\'));
    for (position, name) in job.defines.iter().enumerate() {
        let values = match (job.params.get(name), job.axes.get(name)) {
            (Some(value), _) => Some(std::slice::from_ref(value)),
            (_, Some(Axis::List(values))) => Some(&values[..]),
            (_, Some(Axis::Range { .. })) => Some(&[][..]),
            (None, None) => job.derived.contains_key(name).then_some(&[][..]),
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
                let known = sweep.names().chain(job.derived.keys().map(String::as_str));
                format!("unknown param or axis `{name}`{}", suggest(name, known))
            }
        };
        faults.push(Fault::new(format!("defines[{position}]"), message));
    }
}
