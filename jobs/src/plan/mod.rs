//! A job compiled for running: what each of its tasks is, at a cost of about a microsecond.
//!
//! A plan's size and the time to make it follow the job's text, never its number of tasks.

mod args;
mod buffers;
mod build;
mod command;
mod compiler;
mod derived;
mod figures;
pub(crate) mod options;
mod reference;
mod scope;
mod slot;
mod space;
mod steps;
mod sweep;
mod task;
#[cfg(test)]
mod tests;
mod trial;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::args::{Arg, Pointer, ValueKind};
use self::buffers::BufferPlan;
pub use self::build::Build;
pub use self::command::Invocation;
pub(crate) use self::compiler::constant;
use self::compiler::{Compiler, Term};
use self::figures::Figures;
pub(crate) use self::reference::in_reference;
use self::reference::{Reference, StepsRead};
use self::slot::Slot;
pub use self::space::{Count, Filtered, Space, Subspace};
pub use self::steps::LaunchStep;
use self::steps::Step;
use self::sweep::Sweep;
pub use self::task::{Expected, Initial, Source, Task, TaskBuffer};
pub use self::trial::Memory;
pub use self::walk::{Grid, Launch, Runner, Span};
use crate::device::Backend;
use crate::dtype::DType;
use crate::expr::{Type, Value};
use crate::fault::Fault;
use crate::job::Contents;
use crate::job::{Command, Job, Program, Target, VERSION};
use crate::spec;
use crate::task::{ErrorKind, TaskError, TaskIndex};
use crate::template;

/// Methods that take a task's index expect it below [`Plan::task_count`].
#[derive(Debug)]
pub struct Plan {
    sweep: Sweep,
    /// The axes that the expressions of buffers and steps read.
    read_axes: BTreeSet<usize>,
    targets: Vec<Target>,
    filter: Option<Term>,
    /// Whether `where` reads a buffer's shape, and so has to wait for the shapes.
    filter_reads_buffers: bool,
    skip_on: Vec<ErrorKind>,
    buffers: Vec<BufferPlan>,
    /// The buffers, each after those that its shape depends on.
    buffer_order: Vec<usize>,
    steps: Vec<Step>,
    swaps: bool,
    launches: Vec<LaunchStep>,
    /// The derived values that macros and texts show.
    shown: Vec<String>,
    defines: Vec<String>,
    programs: BTreeMap<Backend, Arc<Program>>,
    command: Option<Arc<Command>>,
    needs: Needs,
    steps_read: StepsRead,
    reference: Option<Box<Reference>>,
    figures: Figures,
    /// The axes within whose values tasks compete with each other.
    problem_axes: Vec<usize>,
}

/// What a job asks of a lane without saying so.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Needs {
    pub fp64: bool,
    pub fp16: bool,
    /// Of OpenCL lanes only.
    pub images: bool,
    /// Of CUDA lanes only.
    pub nvcc: bool,
}

impl Plan {
    /// Faults have paths but no lines. A job that [`resolve`](crate::resolve) made has none, unless
    /// its targets take it past the limit on tasks.
    pub fn new(job: &Job) -> Result<Self, Vec<Fault>> {
        if job.version > VERSION {
            let message = format!("a newer kernq wrote this job (format {}); upgrade", job.version);
            return Err(vec![Fault::new("", message)]);
        }
        let mut faults = Vec::new();
        let (sweep, in_texts) = sweep_of(job, &mut faults)?;
        let shown =
            job.derived.keys().filter(|name| in_texts.contains(name.as_str())).cloned().collect();
        let mut compiler = Compiler::new(job, &sweep, faults);
        let (buffers, buffer_order) = buffers::compile(&mut compiler);
        // `where` only chooses among the points, so what it reads makes no task differ.
        let read_by_buffers = compiler.names.read_axes.take();
        let filter = job
            .filter
            .as_deref()
            .map(|text| compiler.term(&text.into(), Type::Bool, "where".into()));
        StepsRead::take(&compiler.names);
        let steps::Compiled { steps, swaps, launches } = steps::compile(&mut compiler);
        let steps_read = StepsRead::take(&compiler.names);
        let figures = Figures::compile(&mut compiler);
        space::check(job, filter.as_ref(), &mut compiler);
        if !compiler.faults.is_empty() {
            return Err(compiler.faults);
        }
        let reference = Reference::of(job, buffers.iter().filter_map(|buffer| buffer.answer))?;
        let problem_axes = match job.search.as_ref().and_then(|search| search.by.as_ref()) {
            Some(by) => Vec::from_iter(sweep.axes_behind(by.iter().map(String::as_str))),
            None => buffers::problem_axes(job, &buffers, &buffer_order, &sweep),
        };
        let mut read_axes = &read_by_buffers | &steps_read.axes;
        read_axes.extend(compiler.names.read_axes.take());
        read_axes.extend(sweep.axes_behind(in_texts.into_iter()));
        let slots = filter.iter().flat_map(Term::slots);
        Ok(Self {
            filter_reads_buffers: slots.into_iter().any(|slot| matches!(slot, Slot::Buffer(..))),
            sweep,
            read_axes,
            targets: job.targets.clone(),
            filter,
            skip_on: job.skip_on.clone(),
            buffers,
            buffer_order,
            steps,
            swaps,
            launches,
            shown,
            defines: job.defines.clone(),
            programs: job
                .backends()
                .into_iter()
                .filter_map(|it| Some((it, job.program(it)?.clone())))
                .collect(),
            command: job.command.clone(),
            needs: needs(job),
            steps_read,
            reference,
            figures,
            problem_axes,
        })
    }

    /// The points of the sweep, times the targets of `each`.
    pub fn task_count(&self) -> u32 {
        self.sweep.task_count()
    }

    pub fn points(&self) -> u32 {
        self.sweep.points()
    }

    pub fn target(&self, index: TaskIndex) -> Option<&Target> {
        self.targets.get((index as usize).checked_rem(self.targets.len())?)
    }

    /// Sorted.
    pub fn axis_names(&self) -> Vec<&str> {
        self.sweep.axis_names().collect()
    }

    pub(crate) fn varying_axes(&self) -> impl Iterator<Item = &str> {
        self.sweep.axes.iter().filter(|axis| axis.count > 1).map(|axis| &*axis.name)
    }

    /// Whether an expression of a buffer or a step reads the axis.
    pub(crate) fn reads_axis(&self, name: &str) -> bool {
        self.sweep.axis(name).is_some_and(|axis| self.read_axes.contains(&axis))
    }

    /// A search's `by`, or else the axes that size or choose the problem. Sorted.
    pub fn problem_axes(&self) -> Vec<&str> {
        self.problem_axes.iter().map(|axis| &*self.sweep.axes[*axis].name).collect()
    }

    /// Equal for tasks that solve the same problem.
    pub fn problem(&self, index: TaskIndex) -> Vec<u32> {
        self.problem_axes.iter().map(|axis| self.sweep.position(*axis, index)).collect()
    }

    /// False for a trial that is yet to be proposed.
    pub fn knows(&self, index: TaskIndex) -> bool {
        self.sweep.knows(index)
    }

    /// The macros of a task's program, with their values.
    pub fn defines(&self, index: TaskIndex) -> impl Iterator<Item = (&str, Value)> {
        self.defines.iter().filter_map(move |name| match self.sweep.named(name, index)? {
            Value::Bool(flag) => Some((&**name, Value::Int(flag.into()))),
            value => Some((&**name, value)),
        })
    }

    /// How many values one of [`Self::axis_names`] has.
    pub fn axis_length(&self, axis: usize) -> u32 {
        self.sweep.axes[axis].count
    }

    /// The place of a task's value on one of [`Self::axis_names`].
    pub fn position(&self, axis: usize, index: TaskIndex) -> u32 {
        self.sweep.position(axis, index)
    }

    /// The params and axes of a task, sorted by name.
    pub fn params(&self, index: TaskIndex) -> Vec<(&str, Value)> {
        self.sweep.values(index)
    }

    /// By the numbers that [`Launch::number`] gives.
    pub fn launches(&self) -> &[LaunchStep] {
        &self.launches
    }

    pub fn needs(&self) -> Needs {
        self.needs
    }

    /// The task's buffers, ready for its steps; `None` where `where` is false.
    pub fn task(&self, index: TaskIndex) -> Result<Option<Task<'_>>, TaskError> {
        Ok(Task::new(self, index)?)
    }
}

/// With the names that macros and texts show.
fn sweep_of<'j>(
    job: &'j Job,
    faults: &mut Vec<Fault>,
) -> Result<(Sweep, BTreeSet<&'j str>), Vec<Fault>> {
    let mut sweep = Sweep::new(job, faults);
    sweep.derived = derived::of_points(job, &sweep, faults);
    if !faults.is_empty() && !job.derived.is_empty() {
        // Each use of a faulty name would repeat its fault.
        return Err(std::mem::take(faults));
    }
    build::check_defines(job, &sweep, faults);
    let in_program = build::names_in_program(job);
    sweep.defining = sweep.free_axes(in_program.iter().copied());
    let in_texts = BTreeSet::from_iter(in_program.into_iter().chain(names_in_texts(job)));
    for name in job
        .derived
        .keys()
        .filter(|name| in_texts.contains(name.as_str()) && !sweep.derived.contains_key(*name))
    {
        faults.push(Fault::new(
            format!("derived.{name}"),
            "a macro or a `{name}` can depend only on params and axes",
        ));
    }
    Ok((sweep, in_texts))
}

/// The names between braces in a job's files and in its command.
fn names_in_texts(job: &Job) -> impl Iterator<Item = &str> {
    let files = job.buffers.iter().flat_map(|buffer| {
        let read =
            if let Contents::Chosen(choices) = &buffer.contents { Some(choices) } else { None };
        read.into_iter()
            .chain(buffer.expect.iter().flat_map(|it| &it.choices))
            .map(|it| &it.template)
    });
    let command = job.command.iter().flat_map(|it| {
        it.words
            .iter()
            .chain(it.env.values())
            .chain(&it.outputs)
            .chain(&it.checkpoint)
            .chain(&it.input_templates)
    });
    files.chain(command).flat_map(|text| template::names(text))
}

fn needs(job: &Job) -> Needs {
    let holds = |wanted: &[DType]| {
        job.buffers.iter().any(|buffer| {
            let read = buffer.contents.inputs().iter().map(|input| input.layout.dtype);
            read.chain(buffer.dtype).any(|dtype| wanted.contains(&dtype))
        })
    };
    let of_reference = job.reference.iter().flat_map(|reference| &reference.cuda);
    let mut compiled =
        job.cuda.iter().chain(of_reference).filter(|program| program.binary.is_none());
    Needs {
        fp64: holds(&[DType::F64, DType::C128]),
        fp16: holds(&[DType::F16]) && job.opencl.as_deref().is_some_and(build::computes_in_fp16),
        images: job.buffers.iter().any(|buffer| buffer.image.get().is_some()),
        nvcc: compiled.any(|program| program.compiler == spec::Compiler::Nvcc),
    }
}

/// Why a task can't go on, and the key of the job that is to blame.
#[derive(Debug)]
struct Failure(ErrorKind, Box<Fault>);

impl Failure {
    fn new(kind: ErrorKind, path: &str, message: impl Into<String>) -> Self {
        Self(kind, Box::new(Fault::new(path, message)))
    }
}

impl From<Failure> for TaskError {
    fn from(Failure(kind, fault): Failure) -> Self {
        Self::new(kind, fault.to_string())
    }
}

/// For an agent. The scheduler has made this plan too, so a fault means that the two releases differ.
pub fn plan_of(job: &Job) -> Result<Plan, TaskError> {
    Plan::new(job).map_err(|faults| {
        let faults: Vec<_> = faults.iter().map(ToString::to_string).collect();
        let message = format!("this agent can't read the job: {}", faults.join("; "));
        TaskError::new(ErrorKind::Expression, message)
    })
}
