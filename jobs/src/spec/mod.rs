//! A job as its user writes it, in TOML or JSON.
//!
//! The comments on these types are the descriptions in `schemas/job.schema.json`. Nearly every
//! field is optional, so that reading can go on past a fault; the rules between fields are checked
//! when the job is resolved and planned.

mod arg;
mod forms;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::arg::{Arg, TensorMap};
pub use self::forms::{
    AxisSpec, ExpectSpec, Formulas, Headers, ImageSpec, OneOrMany, Period, Size, TypeName,
};
use crate::array::Column;
use crate::array::Format;
use crate::device::Backend;
use crate::digest::Digest;
use crate::expr::Value;
use crate::task::{ErrorKind, JobId};

/// A number, a boolean, or a string that holds an expression.
pub type Formula = Value;

/// A kernq job: kernel source, buffers and steps, or else a command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "kernq job")]
pub struct JobSpec {
    /// For editors; kernq ignores it.
    #[serde(rename = "$schema")]
    pub schema: Option<String>,
    /// Free text. The default is the stem of the job's file name.
    pub name: Option<String>,
    /// Notes that the policy's rules can read.
    pub labels: BTreeMap<String, String>,
    /// A queue of the policy. The default is `default`.
    pub queue: Option<String>,
    /// Among one user's jobs, higher goes first.
    pub priority: i32,
    /// The running time allowed to each task, without waiting and compiling.
    pub timeout: Option<Period>,
    /// Fail after this long with no device that could run the job.
    pub pending_timeout: Option<Period>,
    /// Further attempts at a task that fails by its own fault.
    pub retries: u32,
    /// An expression that a device and backend must satisfy.
    pub require: Option<String>,
    /// An expression that ranks free devices; the highest wins.
    pub prefer: Option<String>,
    /// Run every point once per backend and device model, or per backend and device.
    pub each: Option<Each>,
    /// Refuse the job if `each` finds fewer targets. The default is 1.
    pub min_targets: Option<u32>,
    /// Jobs that must succeed first.
    pub after: OneOrMany<JobId>,
    /// What each task holds while it runs. The default is one whole device.
    pub resources: Resources,
    /// Named values for expressions. Strings here are plain text.
    pub params: BTreeMap<String, Value>,
    /// Named expressions, for use in other expressions, in `defines` and as `{name}`.
    pub derived: BTreeMap<String, Formula>,
    /// Axes. The job has one task for each combination of their values.
    pub sweep: BTreeMap<String, AxisSpec>,
    /// Groups of axes of equal length that advance together.
    pub zip: Vec<Vec<String>>,
    /// An expression; points where it is false are skipped.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Kinds of error that end a task as skipped rather than failed.
    pub skip_on: OneOrMany<ErrorKind>,
    /// Params, axes and derived values that become macros in the program.
    pub defines: OneOrMany<String>,
    /// Repeat the steps and report their time on the device.
    pub measure: Option<Measure>,
    /// Steps that give the right answer, for buffers to `expect`.
    pub reference: Option<ReferenceSpec>,
    /// Figures for each task to report: expressions that may also read `seconds` and device values.
    pub metrics: BTreeMap<String, Formula>,
    /// Try only the points that look best, going by the results so far.
    pub search: Option<SearchSpec>,
    /// Run under Oclgrind or NVIDIA's compute-sanitizer.
    pub sanitize: bool,
    /// Files that were uploaded beforehand: each name with its `sha256:` digest.
    #[schemars(with = "BTreeMap<String, String>")]
    pub blobs: BTreeMap<String, Digest>,
    /// The program for OpenCL devices.
    pub opencl: Option<ProgramSpec>,
    /// The program for CUDA devices.
    pub cuda: Option<ProgramSpec>,
    /// Arrays in device memory, by name.
    pub buffers: BTreeMap<String, BufferSpec>,
    /// What each task does, in order.
    pub steps: Vec<Step>,
    /// A host program and its arguments, in place of programs, buffers and steps.
    pub command: Option<Vec<String>>,
    /// Environment variables for `command`.
    pub env: BTreeMap<String, String>,
    /// Files or globs to put in the folder of `command`.
    pub inputs: OneOrMany<String>,
    /// Files or globs to keep from the folder of `command`. The default is the files that it makes.
    pub outputs: Option<OneOrMany<String>>,
    /// Files or globs that are put in the folder of a task's next attempt.
    pub checkpoint: OneOrMany<String>,
    /// The time from SIGTERM to SIGKILL when `command` is stopped. The default is 30 s.
    pub grace: Option<Period>,
    /// A folder on the node in which `command` starts, under its submitter's account.
    pub directory: Option<String>,
}

impl JobSpec {
    pub fn queue(&self) -> &str {
        self.queue.as_deref().unwrap_or("default")
    }

    /// Whether `{name}` stands for something.
    pub(crate) fn is_value(&self, name: &str) -> bool {
        let is_axis = self.sweep.contains_key(name)
            || self.buffers.get(name).is_some_and(|it| it.files.is_some());
        name == "task"
            || is_axis
            || self.params.contains_key(name)
            || self.derived.contains_key(name)
    }

    pub(crate) fn is_template(&self, text: &str) -> bool {
        crate::template::names(text).any(|name| self.is_value(name))
    }

    /// The axes of `[sweep]` that are paths, with their globs.
    pub(crate) fn file_axes(&self) -> impl Iterator<Item = (&String, &[String])> {
        self.sweep.iter().filter_map(|(name, axis)| match axis {
            AxisSpec::Range(Range { files: Some(globs), .. }) => Some((name, &globs[..])),
            _ => None,
        })
    }

    /// A command also gets its own file of each such axis.
    pub(crate) fn all_inputs(&self) -> Vec<String> {
        let of_axes =
            self.file_axes().filter(|_| self.command.is_some() && self.directory.is_none());
        self.inputs.iter().cloned().chain(of_axes.map(|(name, _)| format!("{{{name}}}"))).collect()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout.map(|period| period.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Each {
    Model,
    Device,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Measure {
    /// Timed runs, each from the same initial buffers. By default, until their median is steady.
    pub runs: Option<u32>,
    /// Untimed runs before them. The default is 0 with `runs`, and else 1.
    pub warmup: Option<u32>,
    pub cache: Cache,
}

/// What the device's cache holds when a timed run starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    #[default]
    Cold,
    Warm,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReferenceSpec {
    /// The default is the job's own.
    pub opencl: Option<ProgramSpec>,
    /// The default is the job's own.
    pub cuda: Option<ProgramSpec>,
    /// They start from the same buffers as the job's own.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SearchSpec {
    /// The trials of each search.
    pub budget: Option<u32>,
    /// No trial is proposed once the job has run for this long.
    pub time: Option<Period>,
    pub seed: u64,
    /// There is one search for each value of these axes. The default is those that size the problem.
    pub by: Option<OneOrMany<String>>,
    /// An expression of `seconds`, metrics and device values. The default is `seconds`.
    pub minimize: Option<String>,
    pub maximize: Option<String>,
}

/// Where the right contents of a buffer come from, if not from a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Answer {
    /// This buffer, as the steps of `[reference]` leave it.
    pub reference: Option<String>,
    /// Another job, whose task at the same point counts.
    pub job: Option<JobId>,
    /// That job's output. The default is this buffer's own name.
    pub output: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    /// 1 by default. Several are of one model on one node, 0.25 is a share of one, and 0 is none.
    pub devices: Option<f64>,
    /// On each device. The default is the share's part of it.
    pub device_memory: Option<Size>,
    /// Cores, to which the task is pinned.
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    /// For the task's folder.
    pub disk: Option<Size>,
}

/// Integers from `start` up to, but without, `end`; or else the paths of `files`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Range {
    /// The default is 0.
    pub start: Option<Formula>,
    pub end: Option<Formula>,
    /// May be negative. The default is 1.
    pub step: Option<Formula>,
    /// Globs or files.
    pub files: Option<OneOrMany<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProgramSpec {
    /// Files, compiled in order as one unit.
    pub sources: OneOrMany<String>,
    /// The source text itself, in place of `sources`.
    pub code: Option<String>,
    /// Files for `#include`, beyond the quoted ones that lie beside the sources.
    pub headers: Headers,
    /// Compiler options, one word each.
    pub options: OneOrMany<String>,
    /// For CUDA. The default is NVRTC, and nvcc for a source that needs it.
    pub compiler: Option<Compiler>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compiler {
    #[default]
    Nvrtc,
    Nvcc,
}

/// A buffer with no `file`, `files`, `from`, `data`, `fill` or `random` starts as zeros.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BufferSpec {
    /// The type of the elements. A file's values are converted to it.
    pub dtype: Option<TypeName>,
    /// Row-major: the last axis varies fastest.
    pub shape: Option<OneOrMany<Formula>>,
    /// Another buffer, which gives the default `dtype` and `shape`.
    pub like: Option<String>,
    /// A data file to start from.
    pub file: Option<String>,
    /// Globs or files. They form an axis with the buffer's name.
    pub files: Option<OneOrMany<String>>,
    /// The array within a `.npz` or `.safetensors` file.
    pub member: Option<String>,
    /// Those of a table to read, by name or by number from 0.
    pub columns: Option<OneOrMany<Column>>,
    /// How to read the file, whatever its ending.
    pub format: Option<Format>,
    /// Another job's output to start from.
    pub from: Option<Upstream>,
    /// The values themselves, in nested lists.
    pub data: Option<Formulas>,
    /// One value for every element.
    pub fill: Option<Formulas>,
    /// A seed for uniform values from `low` up to, but without, `high`.
    pub random: Option<Formula>,
    pub low: Option<Formula>,
    pub high: Option<Formula>,
    /// Keep the final contents.
    pub output: bool,
    /// What the final contents must match.
    pub expect: Option<ExpectSpec>,
    /// The relative tolerance for `expect`. Against a file, the default is 0.
    pub rtol: Option<Formula>,
    /// The absolute tolerance for `expect`. Against a file, the default is 0.
    pub atol: Option<Formula>,
    /// On CUDA, a `__constant__` or `__device__` variable that also gets the initial contents.
    pub symbol: Option<String>,
    /// Pass the buffer as an OpenCL image, or as a CUDA texture or surface.
    pub image: ImageSpec,
}

impl BufferSpec {
    /// The keys that name one file each, with their values.
    pub(crate) fn file_names(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let expected =
            if let Some(ExpectSpec::File(file)) = &self.expect { Some(file) } else { None };
        [("file", self.file.as_ref()), ("expect", expected)]
            .into_iter()
            .filter_map(|(key, file)| Some((key, file?)))
    }

    pub(crate) fn answer(&self) -> Option<&Answer> {
        if let Some(ExpectSpec::Answer(answer)) = &self.expect { Some(answer) } else { None }
    }

    /// The jobs whose outputs it starts from or expects.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.from
            .iter()
            .filter_map(|from| from.job)
            .chain(self.answer().and_then(|answer| answer.job))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    /// The job's id. `--from BUFFER=ID` sets it too.
    pub job: Option<JobId>,
    /// The default is this buffer's own name.
    pub output: Option<String>,
    /// Stack the outputs of all its tasks in one buffer, rather than make them an axis.
    pub gather: bool,
}

/// Exactly one of `kernel`, `for`, `swap`, `set` and `copy` says what the step does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Run the step on this backend only.
    pub backend: Option<Backend>,
    /// An expression. The step runs only where it is true.
    #[serde(rename = "if")]
    pub condition: Option<Formula>,
    /// The kernel to launch, by its name in the source.
    pub kernel: Option<String>,
    pub args: Option<Vec<Arg>>,
    /// Work-items along one to three axes, the fastest first.
    pub global: Option<OneOrMany<Formula>>,
    /// Work-groups (CUDA's blocks), in place of `global`.
    pub groups: Option<OneOrMany<Formula>>,
    /// The size of a work-group.
    pub local: Option<OneOrMany<Formula>>,
    /// On CUDA, lets the whole grid synchronize.
    pub cooperative: bool,
    /// On CUDA, the size of a cluster, in groups.
    pub cluster: Option<OneOrMany<Formula>>,
    /// The name of a loop's counter.
    #[serde(rename = "for")]
    pub counter: Option<String>,
    /// The counter's first value. The default is 0.
    pub start: Option<Formula>,
    /// The loop stops before the counter reaches this.
    pub end: Option<Formula>,
    /// Added to the counter after each round. The default is 1.
    pub step: Option<Formula>,
    /// An expression, tested after each round, that ends the loop. It must hold before `end`.
    pub until: Option<Formula>,
    /// The loop's body.
    pub steps: Option<Vec<Step>>,
    /// Two buffers that trade names.
    pub swap: Option<Vec<String>>,
    /// A buffer to fill with `value`.
    pub set: Option<String>,
    pub value: Option<Formulas>,
    /// A buffer to copy into `to`.
    pub copy: Option<String>,
    pub to: Option<String>,
    /// The first element to copy or set; of a launch on OpenCL, the first work-item on each axis.
    pub offset: Option<OneOrMany<Formula>>,
    /// The first element to overwrite.
    pub to_offset: Option<Formula>,
    /// How many elements to copy or set. The default is all from `offset` on.
    pub count: Option<Formula>,
}
