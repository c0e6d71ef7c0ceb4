//! A job as it is stored and sent to agents.
//!
//! Everything that a submission only names is settled here: globs are expanded, sources are text,
//! and data files are bare bytes in blobs. Expressions stay text; a [`Plan`](crate::Plan)
//! compiles them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::device::Backend;
use crate::digest::Digest;
use crate::dtype::{DType, Layout};
use crate::expr::Value;
use crate::resources::Request;
use crate::spec::{Compiler, Each, Formula, Formulas, ImageSpec, Measure, Step};
use crate::task::{ErrorKind, JobId};
use crate::trials::Trials;

/// The newest form of [`Job`] that this release understands. [`features`](crate::features) says
/// what each has added.
pub const VERSION: u32 = 2;

/// The running time allowed to a kernel task when neither its job nor its queue sets one.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

/// What a command gets instead. It is longer than any time that a job can ask for.
pub const NO_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);

pub fn default_timeout(is_command: bool) -> Duration {
    if is_command { NO_TIMEOUT } else { DEFAULT_TIMEOUT }
}

/// Store it as MessagePack with named fields: JSON would lose NaN and the infinities.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub version: u32,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub queue: String,
    pub priority: i32,
    /// Where the user gave none, the scheduler fills it in from the queue.
    pub timeout: Option<Duration>,
    pub pending_timeout: Option<Duration>,
    pub retries: u32,
    pub require: Option<String>,
    pub prefer: Option<String>,
    pub each: Option<Each>,
    pub min_targets: u32,
    /// Set by the scheduler when `each` is. Task `i` runs on target `i % targets.len()`.
    pub targets: Vec<Target>,
    /// Includes the jobs that buffers read with `from`.
    pub after: Vec<JobId>,
    pub params: BTreeMap<String, Value>,
    pub derived: BTreeMap<String, Formula>,
    /// Those of `[sweep]`, and one for each buffer that has several inputs, under its name.
    pub axes: BTreeMap<String, Axis>,
    /// The axes of `[sweep]` whose values are paths.
    pub file_axes: Vec<String>,
    pub zip: Vec<Vec<String>>,
    /// The job's `where`.
    pub filter: Option<String>,
    pub skip_on: Vec<ErrorKind>,
    pub defines: Vec<String>,
    pub measure: Option<Measure>,
    pub reference: Option<Reference>,
    pub metrics: BTreeMap<String, Formula>,
    pub search: Option<Search>,
    pub sanitize: bool,
    /// Small inputs that travel in the job itself, and are no blobs.
    pub enclosed: BTreeMap<Digest, Bytes>,
    pub request: Request,
    pub opencl: Option<Arc<Program>>,
    pub cuda: Option<Arc<Program>>,
    /// Sorted by name. A plan refers to a buffer by its position here.
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    pub command: Option<Arc<Command>>,
}

impl Job {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(default_timeout(self.command.is_some()))
    }

    pub fn program(&self, backend: Backend) -> Option<&Arc<Program>> {
        match backend {
            Backend::Cuda => self.cuda.as_ref(),
            Backend::Opencl => self.opencl.as_ref(),
            Backend::Command => None,
        }
    }

    /// The same job, with the reference's steps and programs in place of its own.
    pub fn as_reference(&self) -> Option<Self> {
        let mut job = self.reference.as_ref().map(|_| self.clone())?;
        let Reference { opencl, cuda, steps, .. } = job.reference.take()?;
        (job.opencl, job.cuda) =
            (job.opencl.map(|own| opencl.unwrap_or(own)), job.cuda.map(|own| cuda.unwrap_or(own)));
        job.buffers.iter_mut().for_each(|buffer| buffer.expect = None);
        job.search.iter_mut().for_each(|search| search.objective = None);
        Some(Self { steps, metrics: BTreeMap::new(), ..job })
    }

    pub fn trials(&self) -> Option<&Trials> {
        self.search.as_ref().map(|search| &search.trials)
    }

    /// Those inside loops too.
    pub fn all_steps(&self) -> Vec<&Step> {
        fn add<'a>(steps: &'a [Step], all: &mut Vec<&'a Step>) {
            for step in steps {
                all.push(step);
                add(step.steps.as_deref().unwrap_or_default(), all);
            }
        }
        let mut all = Vec::new();
        add(&self.steps, &mut all);
        all
    }

    /// The backends that the job can run on.
    pub fn backends(&self) -> Vec<Backend> {
        let for_kernels =
            Backend::FOR_KERNELS.into_iter().rev().filter(|it| self.program(*it).is_some());
        for_kernels.chain(self.command.as_ref().map(|_| Backend::Command)).collect()
    }

    /// Every blob that some task reads, each once, sorted.
    pub fn blobs(&self) -> Vec<Digest> {
        let arrays = self.buffers.iter().flat_map(|buffer| {
            let expected = buffer.expect.iter().flat_map(Expect::inputs);
            buffer.contents.inputs().iter().chain(expected).map(|input| input.blob)
        });
        let files = self.command.iter().flat_map(|command| &command.inputs).map(|file| file.blob);
        let mut blobs: Vec<_> = arrays.chain(files).collect();
        blobs.sort_unstable();
        blobs.dedup();
        blobs
    }
}

/// The steps that give the right answer, and the programs that are not the job's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub opencl: Option<Arc<Program>>,
    pub cuda: Option<Arc<Program>>,
    pub steps: Vec<Step>,
    /// Those of the job's `defines` that can change what these steps compute.
    pub defines: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// For each value of the `by` axes, and each target.
    pub budget: u32,
    pub time: Option<Duration>,
    pub seed: u64,
    /// `None` only in an outline.
    pub by: Option<Vec<String>>,
    /// `None` for the kernels' time.
    pub objective: Option<String>,
    pub maximizes: bool,
    /// They travel and are stored apart from the job, since they grow.
    #[serde(skip)]
    pub trials: Trials,
}

/// Where the tasks of an `each` job run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    pub model: String,
    /// The device's id, with `each = "device"`.
    pub device: Option<String>,
    pub backend: Backend,
}

/// The values of one axis of a sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    Range { start: i64, step: i64, count: u64 },
    List(Arc<[Value]>),
}

impl Axis {
    pub(crate) fn count(&self) -> u64 {
        match self {
            Self::Range { count, .. } => *count,
            Self::List(values) => values.len() as u64,
        }
    }

    /// The value at a position below `count`.
    pub(crate) fn get(&self, position: u32) -> Value {
        match self {
            Self::Range { start, step, .. } => {
                Value::Int(i128::from(*start) + i128::from(*step) * i128::from(position))
            }
            Self::List(values) => values[position as usize].clone(),
        }
    }
}

/// The code for one backend.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    /// Compiled in order, as one unit. Empty where there is a `binary`.
    pub sources: Vec<Source>,
    /// By the names that `#include` uses, which are relative and never leave their folder.
    pub headers: Vec<Source>,
    pub options: Vec<String>,
    pub compiler: Compiler,
    /// A `.ptx` or `.cubin` file, to be loaded as it is.
    pub binary: Option<Bytes>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub variety: Option<Box<Variety>>,
}

/// The ways in which a program is not one fixed text for any compiler. They stand apart because run
/// times are stored under the digest of a [`Program`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variety {
    /// The job names NVRTC, so nvcc may not stand in.
    pub only_nvrtc: bool,
    /// All of the job's options, where some hold a `{name}`.
    pub options: Vec<String>,
    /// Where `sources` holds a `{name}`, the sources and headers for each of its values.
    pub sources: Option<Choices<Program>>,
}

/// What a text with a `{name}` stands for in each task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choices<T> {
    pub template: String,
    /// The template, filled in. They are sorted.
    pub texts: Vec<String>,
    /// One for each text.
    pub items: Vec<T>,
}

impl<T> Choices<T> {
    pub fn new(template: &str, items: BTreeMap<String, T>) -> Self {
        let (texts, items) = items.into_iter().unzip();
        Self { template: template.into(), texts, items }
    }

    pub fn get(&self, text: &str) -> Option<&T> {
        self.items.get(self.texts.binary_search_by(|it| it.as_str().cmp(text)).ok()?)
    }
}

impl Program {
    /// Itself, or each of the programs that its `sources` may stand for.
    pub fn each(&self) -> &[Self] {
        self.choices().map_or(std::slice::from_ref(self), |choices| &choices.items)
    }

    pub fn choices(&self) -> Option<&Choices<Self>> {
        self.variety.as_ref()?.sources.as_ref()
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.each()
            .iter()
            .flat_map(|it| it.sources.iter().chain(&it.headers))
            .any(|file| file.text.contains(word))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// The line of the file `name` on which the text starts: 1, except for a job's own `code`.
    pub first_line: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Buffer {
    pub name: String,
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Formula>>,
    pub like: Option<String>,
    pub contents: Contents,
    pub output: bool,
    pub expect: Option<Expect>,
    pub symbol: Option<String>,
    pub image: ImageSpec,
}

/// What a buffer holds when a task starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contents {
    #[default]
    Zeros,
    /// One for all tasks, or one for each value of the axis that has the buffer's name.
    Inputs(Arc<[Input]>),
    /// From a `file` with a `{name}`.
    Chosen(Arc<Choices<Input>>),
    Data(Formulas),
    Fill(Formulas),
    Random {
        seed: Formula,
        low: Option<Formula>,
        high: Option<Formula>,
    },
}

impl Contents {
    pub fn inputs(&self) -> &[Input] {
        match self {
            Self::Inputs(inputs) => inputs,
            Self::Chosen(choices) => &choices.items,
            _ => &[],
        }
    }
}

/// An array as `layout.bytes()` bare bytes, little-endian and row-major, inside a blob.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Input {
    pub blob: Digest,
    pub offset: u64,
    pub layout: Layout,
}

/// What a buffer must hold when a task ends. Its dtype may differ from the buffer's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expect {
    /// `None` in an outline, and where each task has its own.
    pub input: Option<Input>,
    #[serde(default)]
    pub choices: Option<Arc<Choices<Input>>>,
    #[serde(default)]
    pub against: Against,
    pub rtol: Option<Formula>,
    pub atol: Option<Formula>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Against {
    #[default]
    File,
    Job(JobId),
    /// This buffer of it.
    Reference(String),
}

impl Expect {
    pub fn inputs(&self) -> &[Input] {
        self.choices.as_ref().map_or(self.input.as_slice(), |choices| &choices.items)
    }
}

/// A host program that stands in place of programs, buffers and steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Command {
    pub words: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub inputs: Vec<CommandInput>,
    /// Files or globs, relative to the task's folder and inside it.
    pub outputs: Vec<String>,
    /// The job names no outputs, and keeps whatever a task makes.
    pub keeps_new_files: bool,
    pub checkpoint: Vec<String>,
    pub grace: Option<Duration>,
    pub directory: Option<String>,
    /// The entries of the job's `inputs` that hold a `{name}`.
    pub input_templates: Vec<String>,
}

impl Command {
    /// Globs that select the outputs of every task, whatever its values.
    pub fn output_patterns(&self) -> impl Iterator<Item = String> {
        let widen = |entry: &String| {
            let mut pieces = entry.split('{');
            let start = pieces.next().unwrap_or_default().to_owned();
            pieces.fold(start, |glob, piece| match piece.split_once('}') {
                Some((_, rest)) => {
                    format!("{}*{}", glob.trim_end_matches('*'), rest.trim_start_matches('*'))
                }
                None => format!("{glob}{{{piece}"),
            })
        };
        self.outputs.iter().map(widen)
    }
}

/// A whole blob, to be copied into a command's folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandInput {
    /// Relative, with `/` between its parts, and never leaving the folder.
    pub path: String,
    pub blob: Digest,
    /// The filled-in templates that select it. With none, every task gets it.
    #[serde(default)]
    pub selected_by: Vec<String>,
}
