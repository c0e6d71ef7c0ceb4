//! Runs a task's steps. Loops, swaps and expressions happen here; a [`Runner`] does the rest.

use std::borrow::Cow;
use std::ops::Range;

use super::args::{Arg, ArgPlan, Packer, Pointer};
use super::compiler::{Term, maybe};
use super::slot::Slot;
use super::steps::{Action, CopyPlan, LaunchPlan, LoopPlan, SetPlan, Step};
use super::{Failure, Task};
use crate::array::Scalar;
use crate::device::Backend;
use crate::dtype::Layout;
use crate::expr::{Env, Value};
use crate::task::{ErrorKind, TaskError};

/// The device's side of a task. Buffers are allocations, by their positions in
/// [`Task::buffers`], and every range is inside its buffer.
pub trait Runner {
    type Error: From<TaskError>;

    /// The grid is never empty.
    fn launch(&mut self, launch: &Launch) -> Result<(), Self::Error>;

    /// Fills these bytes of a buffer, which are some, with one element.
    fn set(&mut self, buffer: usize, bytes: Range<u64>, element: &[u8]) -> Result<(), Self::Error>;

    /// The span is not empty, and does not overlap itself.
    fn copy(&mut self, from: usize, to: usize, span: Span) -> Result<(), Self::Error>;

    /// Waits for the steps so far, then reads from `offset` bytes on.
    fn read(&mut self, buffer: usize, offset: u64, into: &mut [u8]) -> Result<(), Self::Error>;
}

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// The step's place in [`Plan::launches`](super::Plan::launches).
    pub number: usize,
    /// The step's path in the job, for messages.
    pub step: &'a str,
    pub kernel: &'a str,
    pub grid: Grid,
    /// The sum of the [`Arg::Local`] arguments.
    pub local_bytes: u64,
    pub args: &'a [Arg],
    pub values: &'a [u8],
    pub pointers: &'a [Pointer],
}

/// A launch's sizes. Those past its dimensions are 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grid {
    /// From 1 to 3.
    pub dimensions: usize,
    /// In work-items; a multiple of `local` on each axis.
    pub global: [u64; 3],
    pub local: Option<[u64; 3]>,
    pub offset: [u64; 3],
    /// In groups.
    pub cluster: Option<[u64; 3]>,
    pub cooperative: bool,
}

/// A copy's place and length, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub from_offset: u64,
    pub to_offset: u64,
    pub bytes: u64,
}

impl Task<'_> {
    /// Runs the steps from the start, in constant memory.
    pub fn walk<R: Runner>(&self, backend: Backend, runner: &mut R) -> Result<(), R::Error> {
        let mut walker = Walker::new(self, backend, runner);
        walker.steps(&self.plan.steps).map_err(Stop::into_error)
    }
}

pub(super) enum Stop<E> {
    Failed(Failure),
    Runner(E),
}

impl<E: From<TaskError>> Stop<E> {
    pub(super) fn into_error(self) -> E {
        match self {
            Self::Failed(failure) => TaskError::from(failure).into(),
            Self::Runner(error) => error,
        }
    }
}

pub(super) struct Walker<'a, R: Runner> {
    task: &'a Task<'a>,
    backend: Backend,
    runner: &'a mut R,
    pub(super) counters: Vec<i128>,
    /// Reused by every launch.
    args: Vec<Arg>,
    values: Vec<u8>,
    pointers: Vec<Pointer>,
    /// The runner's error from within an expression, which can carry only text.
    read_error: Option<R::Error>,
    pub(super) seconds: f64,
}

impl<'a, R: Runner> Walker<'a, R> {
    pub(super) fn new(task: &'a Task<'a>, backend: Backend, runner: &'a mut R) -> Self {
        task.holders.iter().enumerate().for_each(|(buffer, holder)| holder.set(buffer));
        Self::after_the_steps(task, backend, runner)
    }

    /// The buffers keep the names that the last walk has left them.
    pub(super) fn after_the_steps(task: &'a Task<'a>, backend: Backend, runner: &'a mut R) -> Self {
        let (counters, args, values, pointers) = Default::default();
        Self {
            task,
            backend,
            runner,
            counters,
            args,
            values,
            pointers,
            read_error: None,
            seconds: 0.0,
        }
    }

    /// Evaluates a step's terms. If reading the device failed, that error is the one that counts.
    pub(super) fn evaluate<T>(
        &mut self,
        terms: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Stop<R::Error>> {
        let evaluated = terms(self).map_err(Stop::Failed);
        self.read_error.take().map_or(evaluated, |error| Err(Stop::Runner(error)))
    }

    fn layout(&self, name: usize) -> &'a Layout {
        &self.task.buffers[self.task.holder(name)].layout
    }

    fn describe(&self, name: usize) -> String {
        format!("`{}` ({})", self.task.plan.buffers[name].name, self.layout(name))
    }

    fn steps(&mut self, steps: &[Step]) -> Result<(), Stop<R::Error>> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    pub(super) fn step(&mut self, step: &Step) -> Result<(), Stop<R::Error>> {
        if self.runs(step)? { self.act(step) } else { Ok(()) }
    }

    pub(super) fn runs(&mut self, step: &Step) -> Result<bool, Stop<R::Error>> {
        let is_here = step.backend.is_none_or(|only| only == self.backend);
        Ok(is_here
            && self.evaluate(|env| maybe(&step.condition, env, Value::to_bool))?.unwrap_or(true))
    }

    pub(super) fn act(&mut self, step: &Step) -> Result<(), Stop<R::Error>> {
        let task = self.task;
        let done = match &step.action {
            Action::Launch(plan) => return self.launch(plan, &step.path),
            Action::Loop(plan) => return self.repeat(plan, &step.path),
            Action::Swap(a, b) => {
                task.holders[*a].swap(&task.holders[*b]);
                Ok(())
            }
            Action::Set(plan) => {
                let dtype = self.layout(plan.buffer).dtype;
                let element = self.evaluate(|env| plan.value.encode(env, dtype))?;
                match self.evaluate(|walker| walker.part(plan, &step.path))? {
                    bytes if bytes.is_empty() => Ok(()),
                    bytes => self.runner.set(task.holder(plan.buffer), bytes, &element),
                }
            }
            Action::Copy(plan) => match self.evaluate(|walker| walker.span(plan, &step.path))? {
                Span { bytes: 0, .. } => Ok(()),
                span => self.runner.copy(task.holder(plan.from), task.holder(plan.to), span),
            },
        };
        done.map_err(Stop::Runner)
    }

    /// The counter's values. The bounds are evaluated once, before the first round.
    pub(super) fn rounds(
        &mut self,
        plan: &LoopPlan,
    ) -> Result<impl Iterator<Item = i128> + use<R>, Failure> {
        let int = |value: &Value| Value::checked(Some(value.to_int()?))?.to_int();
        let nonzero = |value: &Value| match int(value)? {
            0 => Err("a step of 0 never ends".into()),
            step => Ok(step),
        };
        let start = maybe(&plan.start, self, int)?.unwrap_or(0);
        let end = plan.end.to(self, int)?;
        let step = maybe(&plan.step, self, nonzero)?.unwrap_or(1);
        let counters = std::iter::successors(Some(start), move |counter| Some(counter + step));
        Ok(counters
            .take_while(move |counter| if step > 0 { *counter < end } else { *counter > end }))
    }

    pub(super) fn converged(&mut self, plan: &LoopPlan) -> Result<bool, Stop<R::Error>> {
        Ok(self.evaluate(|env| maybe(&plan.until, env, Value::to_bool))?.unwrap_or(false))
    }

    fn repeat(&mut self, plan: &LoopPlan, path: &str) -> Result<(), Stop<R::Error>> {
        let mut rounds = 0_u64;
        for counter in self.evaluate(|walker| walker.rounds(plan))? {
            self.counters.push(counter);
            self.steps(&plan.body)?;
            let converged = self.converged(plan)?;
            self.counters.pop();
            if converged {
                return Ok(());
            }
            rounds += 1;
        }
        if plan.until.is_some() {
            let message = format!("`until` is still false after {rounds} rounds; raise `end`");
            return Err(Stop::Failed(Failure::new(ErrorKind::NotConverged, path, message)));
        }
        Ok(())
    }

    fn launch(&mut self, plan: &LaunchPlan, path: &str) -> Result<(), Stop<R::Error>> {
        let Some((global, local)) = self.evaluate(|walker| walker.grid(plan, path))? else {
            return Ok(());
        };
        let local_bytes = self.evaluate(|walker| walker.pack(&plan.args))?;
        let (whole, index) = (self.task.plan, self.task.index);
        let step = &whole.launches[plan.number];
        let kernel = match step.kernel.contains('{') {
            true => Cow::Owned(whole.fill_in(&step.kernel, index)),
            false => Cow::Borrowed(&step.kernel),
        };
        let grid = Grid {
            dimensions: plan
                .grid
                .len()
                .max(plan.local.as_ref().map_or(0, Vec::len))
                .max(plan.offset.len()),
            global,
            local,
            offset: self.evaluate(|walker| walker.sizes(&plan.offset, 0))?,
            cluster: self.evaluate(|walker| {
                plan.cluster.as_ref().map(|it| walker.sizes(it, 1)).transpose()
            })?,
            cooperative: step.cooperative,
        };
        let (args, values, pointers) = (&self.args, &self.values, &self.pointers);
        let launch = Launch {
            number: plan.number,
            step: path,
            kernel: &kernel,
            grid,
            local_bytes,
            args,
            values,
            pointers,
        };
        self.runner.launch(&launch).map_err(Stop::Runner)
    }

    fn sizes(&mut self, terms: &[Term], absent: u64) -> Result<[u64; 3], Failure> {
        let mut sizes = [absent; 3];
        for (size, term) in sizes.iter_mut().zip(terms) {
            *size = term.size(self)?;
        }
        Ok(sizes)
    }

    /// The global and local sizes; `None` for an empty grid.
    fn grid(&mut self, plan: &LaunchPlan, path: &str) -> Result<Option<Sizes>, Failure> {
        let mut global = self.sizes(&plan.grid, 1)?;
        if global.contains(&0) {
            return Ok(None);
        }
        // Drivers multiply the sides unchecked.
        let huge = || Failure::new(ErrorKind::Limit, path, "the grid has 2^64 work-items or more");
        let counted = |global: [u64; 3], local| {
            let items = global.into_iter().try_fold(1, u64::checked_mul);
            items.map(|_| Some((global, local))).ok_or_else(huge)
        };
        let Some(terms) = &plan.local else { return counted(global, None) };
        let local = self.sizes(terms, 1)?;
        for (axis, (items, group)) in global.iter_mut().zip(local).enumerate() {
            if group == 0 {
                return Err(terms[axis].failure("a group's size is at least 1"));
            } else if plan.in_groups {
                *items = items.checked_mul(group).ok_or_else(huge)?;
            } else if *items % group != 0 {
                let message = format!(
                    "`global` size {items} is not a multiple of `local` size {group}; use \
                     `round_up(n, {group})` if the kernel checks its bounds, or leave `local` out"
                );
                return Err(Failure::new(ErrorKind::Argument, path, message));
            }
        }
        counted(global, Some(local))
    }

    /// Fills `args` and `values`, and returns the bytes of local memory.
    fn pack(&mut self, plans: &[ArgPlan]) -> Result<u64, Failure> {
        let (mut values, mut local_bytes) = (std::mem::take(&mut self.values), 0_u64);
        values.clear();
        self.args.clear();
        self.pointers.clear();
        self.args.reserve(plans.len());
        for plan in plans {
            let arg = match plan {
                ArgPlan::Buffer { buffer, offset, cast } => {
                    let offset =
                        offset.as_ref().map_or(Ok(0), |term| self.offset(*buffer, term))?;
                    Arg::Buffer { buffer: self.task.holder(*buffer), offset, cast: *cast }
                }
                ArgPlan::Value(value) => {
                    let backend = self.backend;
                    value.pack(self, backend, &mut values)?
                }
                ArgPlan::Local(term) => {
                    let bytes = term.size(self)?;
                    local_bytes = local_bytes.saturating_add(bytes);
                    Arg::Local(bytes)
                }
                ArgPlan::Null => Arg::Null,
                ArgPlan::Sampler(sampler) => Arg::Sampler(*sampler),
                ArgPlan::TensorMap { buffer, sides, swizzle } => Arg::TensorMap {
                    buffer: self.task.holder(*buffer),
                    sides: sides.iter().map(|side| side.size(self)).collect::<Result<_, _>>()?,
                    swizzle: swizzle.size(self)?,
                },
            };
            self.args.push(arg);
        }
        self.values = values;
        Ok(local_bytes)
    }

    /// A position in elements as one in bytes. It may be the buffer's very end.
    fn offset(&mut self, name: usize, term: &Term) -> Result<u64, Failure> {
        let (offset, layout) = (term.size(self)?, self.layout(name));
        if offset > layout.elements() {
            let Failure(_, fault) =
                term.failure(format!("{offset} is past {}", self.describe(name)));
            return Err(Failure(ErrorKind::Argument, fault));
        }
        Ok(offset.saturating_mul(layout.element_bytes() as u64))
    }

    /// The bytes that a `set` fills.
    fn part(&mut self, plan: &SetPlan, path: &str) -> Result<Range<u64>, Failure> {
        let layout = self.layout(plan.buffer);
        let start = plan.offset.as_ref().map_or(Ok(0), |it| self.offset(plan.buffer, it))?;
        let Some(count) = maybe(&plan.count, self, Value::to_size)? else {
            return Ok(start..layout.bytes());
        };
        let end = start.saturating_add(count.saturating_mul(layout.element_bytes() as u64));
        if end > layout.bytes() {
            let message = format!(
                "cannot set {count} elements of {}: that writes past the end",
                self.describe(plan.buffer)
            );
            return Err(Failure::new(ErrorKind::Argument, path, message));
        }
        Ok(start..end)
    }

    fn span(&mut self, plan: &CopyPlan, path: &str) -> Result<Span, Failure> {
        let (from, to) = (self.layout(plan.from), self.layout(plan.to));
        let from_offset = plan.offset.as_ref().map_or(Ok(0), |it| self.offset(plan.from, it))?;
        let to_offset = plan.to_offset.as_ref().map_or(Ok(0), |it| self.offset(plan.to, it))?;
        let size = from.element_bytes() as u64;
        let rest = from.bytes() - from_offset;
        let bytes =
            maybe(&plan.count, self, Value::to_size)?.map_or(rest, |it| it.saturating_mul(size));
        let cause = if (from.dtype, &from.fields) != (to.dtype, &to.fields) {
            "their dtypes differ"
        } else if bytes > rest {
            "that reads past the end"
        } else if bytes > to.bytes() - to_offset {
            "that writes past the end"
        } else if plan.from == plan.to && from_offset.abs_diff(to_offset) < bytes {
            "the two ranges overlap"
        } else {
            return Ok(Span { from_offset, to_offset, bytes });
        };
        let (count, from, to) = (bytes / size, self.describe(plan.from), self.describe(plan.to));
        let message = format!("cannot copy {count} elements from {from} to {to}: {cause}");
        Err(Failure::new(ErrorKind::Argument, path, message))
    }
}

type Sizes = ([u64; 3], Option<[u64; 3]>);

impl<R: Runner> Packer for Walker<'_, R> {
    fn point_to(&mut self, name: usize, offset: Option<&Term>, at: usize) -> Result<(), Failure> {
        let offset = offset.map_or(Ok(0), |term| self.offset(name, term))?;
        self.pointers.push(Pointer { at, buffer: self.task.holder(name), offset });
        Ok(())
    }
}

impl<R: Runner> Env<Slot> for Walker<'_, R> {
    fn get(&self, slot: Slot) -> Value {
        match slot {
            Slot::Seconds => Value::Float(self.seconds),
            Slot::Counter(depth) => Value::Int(self.counters[depth]),
            Slot::Buffer(name, fact) => fact.of(self.layout(name)),
            Slot::Task | Slot::Axis(_) => self.task.point().get(slot),
        }
    }

    fn element(&mut self, name: usize, index: &Value) -> Result<Value, String> {
        let layout = self.layout(name);
        if layout.fields.is_some() {
            return Err(format!("`at` reads numbers, and {} holds structs", self.describe(name)));
        }
        let index = u64::try_from(index.to_int()?)
            .ok()
            .filter(|it| *it < layout.elements())
            .ok_or_else(|| format!("{} has no element {index}", self.describe(name)))?;
        let bytes = &mut [0; 16][..layout.dtype.size()];
        let offset = index.saturating_mul(bytes.len() as u64);
        if let Err(error) = self.runner.read(self.task.holder(name), offset, bytes) {
            self.read_error.get_or_insert(error);
            return Err("the device could not be read".into());
        }
        Ok(match Scalar::decode(layout.dtype, bytes) {
            Scalar::Bool(flag) => Value::Bool(flag),
            Scalar::Int(int) => Value::Int(int),
            Scalar::Float(float) => Value::Float(float),
            Scalar::Complex(real, imaginary) => {
                Value::List([real, imaginary].map(Value::Float).into())
            }
        })
    }
}

/// A runner that runs nothing, and reads through a function.
pub(super) struct Onlooker<F>(pub F);

impl<E: From<TaskError>, F: FnMut(usize, u64, &mut [u8]) -> Result<(), E>> Runner for Onlooker<F> {
    type Error = E;

    fn launch(&mut self, _: &Launch) -> Result<(), E> {
        Ok(())
    }

    fn set(&mut self, _: usize, _: Range<u64>, _: &[u8]) -> Result<(), E> {
        Ok(())
    }

    fn copy(&mut self, _: usize, _: usize, _: Span) -> Result<(), E> {
        Ok(())
    }

    fn read(&mut self, buffer: usize, offset: u64, into: &mut [u8]) -> Result<(), E> {
        self.0(buffer, offset, into)
    }
}
