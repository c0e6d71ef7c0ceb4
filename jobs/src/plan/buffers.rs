//! Buffers: the order in which their shapes follow from each other, and their layouts and contents.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::Failure;
use super::compiler::{Compiler, ElementTerm, Term, is_complex, maybe, scalar};
use super::slot::Slot;
use super::sweep::Sweep;
use super::task::{Expected, Initial, Point, Source};
use crate::array::{Random, Tolerance};
use crate::dtype::{DType, Layout};
use crate::expr::Value;
use crate::image::Image;
use crate::job::{Against, Buffer, Choices, Contents, Expect, Input, Job};
use crate::limits::MAX_DIMENSIONS;
use crate::spec::Formulas;
use crate::task::ErrorKind;
use crate::template;

#[derive(Debug)]
pub(super) struct BufferPlan {
    pub(super) name: String,
    path: String,
    dtype: Option<DType>,
    shape: Option<Vec<Term>>,
    like: Option<usize>,
    image: Option<Image>,
    /// The layout, where all tasks have the same.
    pub(super) fixed: Option<Layout>,
    start: Start,
    expect: Option<(Expect, Option<Term>, Option<Term>)>,
    /// The buffer of the reference that it expects.
    pub(super) answer: Option<usize>,
}

#[derive(Debug)]
enum Start {
    Zeros,
    /// With the axis that chooses among them.
    Inputs(Arc<[Input]>, Option<usize>),
    Chosen(Arc<Choices<Input>>),
    /// With the shape of their nesting.
    Data(Vec<ElementTerm>, Vec<u64>),
    /// Data that is the same in every task.
    Bytes(Vec<u8>),
    Fill(ElementTerm),
    Random(Term, Option<Term>, Option<Term>),
}

/// The buffers, and an order in which to work out their layouts.
pub(super) fn compile(compiler: &mut Compiler) -> (Vec<BufferPlan>, Vec<usize>) {
    let buffers = &compiler.job.buffers;
    let mut plans: Vec<_> =
        buffers.iter().map(|buffer| BufferPlan::new(buffer, compiler)).collect();
    let order = order(&plans, compiler);
    if compiler.faults.is_empty() {
        for &position in &order {
            compiler.names.layouts[position] = plans[position].fix(&buffers[position], compiler);
            plans[position].fixed = compiler.names.layouts[position].clone();
        }
    }
    for (plan, buffer) in plans.iter_mut().zip(buffers) {
        plan.compile_contents(buffer, compiler);
    }
    (plans, order)
}

/// The axes that size or choose the problem, as against the way to solve it. A tuned size often shapes
/// scratch space and partial results, but never an input.
pub(super) fn problem_axes(
    job: &Job,
    plans: &[BufferPlan],
    order: &[usize],
    sweep: &Sweep,
) -> Vec<usize> {
    let mut shaping = vec![BTreeSet::new(); plans.len()];
    for &position in order {
        let plan = &plans[position];
        let mut axes = BTreeSet::from_iter(
            plan.shape.iter().flatten().flat_map(Term::slots).filter_map(Slot::axis),
        );
        axes.extend(plan.dependencies().into_iter().flat_map(|other| shaping[other].clone()));
        match &plan.start {
            Start::Inputs(_, axis) => axes.extend(axis),
            Start::Chosen(choices) => {
                axes.extend(sweep.axes_behind(template::names(&choices.template)))
            }
            _ => {}
        }
        shaping[position] = axes;
    }
    let of_buffers = job.buffers.iter().zip(shaping).flat_map(|(buffer, axes)| {
        let is_result = buffer.output || buffer.expect.is_some();
        let is_tuned = |axis: &usize| sweep.defining.contains(&sweep.axes[*axis].leader);
        axes.into_iter().filter(move |axis| {
            buffer.contents != Contents::Zeros || (is_result && !is_tuned(axis))
        })
    });
    Vec::from_iter(BTreeSet::from_iter(of_buffers))
}

fn order(plans: &[BufferPlan], compiler: &mut Compiler) -> Vec<usize> {
    let needs: Vec<_> = plans.iter().map(BufferPlan::dependencies).collect();
    let (mut order, mut placed) = (Vec::new(), vec![false; plans.len()]);
    loop {
        let before = order.len();
        for (position, needs) in needs.iter().enumerate() {
            if !placed[position] && needs.iter().all(|needed| placed[*needed]) {
                placed[position] = true;
                order.push(position);
            }
        }
        if order.len() == before {
            break;
        }
    }
    // Following unplaced dependencies for long enough ends inside a cycle.
    let next = |position: &usize| needs[*position].iter().copied().find(|needed| !placed[*needed]);
    let trail = std::iter::successors(placed.iter().position(|placed| !placed), next);
    if let Some(looped) = trail.take(plans.len()).last() {
        compiler.fault(&plans[looped].path, "the buffer's shape depends on itself");
    }
    order
}

impl BufferPlan {
    /// All but the contents that may use other buffers' layouts.
    fn new(buffer: &Buffer, compiler: &mut Compiler) -> Self {
        let path = format!("buffers.{}", buffer.name);
        let like = buffer.like.as_ref().and_then(|name| {
            compiler.buffer(name, &path, ".like");
            compiler.names.find_buffer(name)
        });
        if buffer.shape.as_ref().is_some_and(|shape| shape.len() > MAX_DIMENSIONS) {
            compiler.fault(&path, format!("a shape has at most {MAX_DIMENSIONS} dimensions"));
        }
        let start = match &buffer.contents {
            Contents::Inputs(inputs) => {
                Start::Inputs(inputs.clone(), compiler.names.sweep.axis(&buffer.name))
            }
            Contents::Chosen(choices) => Start::Chosen(choices.clone()),
            Contents::Data(data) => {
                let mut shape = nesting(data);
                // The innermost pairs of complex data are its elements.
                if buffer.dtype.is_some_and(is_complex) && shape.len() > 1 {
                    shape.pop_if(|side| *side == 2);
                }
                Start::Data(Vec::new(), shape)
            }
            _ => Start::Zeros,
        };
        Self {
            name: buffer.name.clone(),
            shape: buffer.shape.as_ref().map(|shape| compiler.sizes(shape, &path, ".shape")),
            path,
            dtype: buffer.dtype,
            like,
            image: buffer.image.get(),
            fixed: None,
            start,
            expect: None,
            answer: match buffer.expect.as_ref().map(|it| &it.against) {
                Some(Against::Reference(name)) => {
                    Some(compiler.buffer(name, &format!("buffers.{}", buffer.name), ".expect"))
                }
                _ => None,
            },
        }
    }

    fn dependencies(&self) -> Vec<usize> {
        let slots = self.shape.iter().flatten().flat_map(Term::slots);
        let read =
            slots.filter_map(|slot| if let Slot::Buffer(it, _) = slot { Some(it) } else { None });
        let mut buffers: Vec<_> = read.chain(self.like).collect();
        buffers.sort_unstable();
        buffers.dedup();
        buffers
    }

    /// The layout, if it is the same in every task. One that fails is left to fail in each.
    fn fix(&mut self, buffer: &Buffer, compiler: &mut Compiler) -> Option<Layout> {
        if let (Some(terms), Some(formulas)) = (&mut self.shape, &buffer.shape) {
            if !terms.iter().all(Term::is_constant) {
                // The layouts that it reads may be constants by now.
                *terms = compiler.sizes(formulas, &self.path, ".shape");
            }
            terms.iter().all(Term::is_constant).then_some(())?;
        }
        if let Start::Inputs(..) | Start::Chosen(_) = &self.start {
            let inputs = buffer.contents.inputs();
            let first = inputs.first()?;
            inputs.iter().all(|input| input.layout == first.layout).then_some(())?;
        }
        let like = match self.like {
            Some(like) => Some(compiler.names.layouts[like].as_ref()?),
            None => None,
        };
        self.work_out(&mut compiler.nowhere(), like).ok()
    }

    fn compile_contents(&mut self, buffer: &Buffer, compiler: &mut Compiler) {
        let (path, dtype) = (&self.path, self.fixed.as_ref().map(|it| it.dtype).or(self.dtype));
        match (&buffer.contents, &mut self.start) {
            (Contents::Fill(value), start) => {
                *start = Start::Fill(compiler.element(value, dtype, format!("{path}.fill").into()));
            }
            (Contents::Random { seed, low, high }, start) => {
                let seed = compiler.size(seed, path, ".random");
                let low = compiler.optional(low, path, ".low");
                *start = Start::Random(seed, low, compiler.optional(high, path, ".high"));
            }
            (Contents::Data(data), Start::Data(terms, shape)) => {
                let path: Arc<str> = format!("{path}.data").into();
                let mut element =
                    |value: &_| terms.push(compiler.element(value, dtype, path.clone()));
                if !flatten(data, shape, &mut element) {
                    compiler.fault(&path, "the rows differ in length or depth");
                } else if let Some(layout) = &self.fixed
                    && terms.iter().all(ElementTerm::is_constant)
                    && let Ok(bytes) = encode(terms, &mut compiler.nowhere(), layout.dtype)
                {
                    self.start = Start::Bytes(bytes);
                }
            }
            _ => {}
        }
        self.expect = buffer.expect.as_ref().map(|expect| {
            let rtol = compiler.optional(&expect.rtol, path, ".rtol");
            (expect.clone(), rtol, compiler.optional(&expect.atol, path, ".atol"))
        });
    }

    pub(super) fn layout(&self, point: &mut Point) -> Result<Cow<'_, Layout>, Failure> {
        match &self.fixed {
            Some(layout) => Ok(Cow::Borrowed(layout)),
            None => {
                let like = self.like.map(|like| &*point.buffers[like].layout);
                self.work_out(point, like).map(Cow::Owned)
            }
        }
    }

    /// `dtype` and `shape` come first, then `like`, then the contents' own layout.
    fn work_out(&self, point: &mut Point, like: Option<&Layout>) -> Result<Layout, Failure> {
        let (own, own_shape) = match &self.start {
            Start::Inputs(..) | Start::Chosen(_) => {
                let layout = &self.input(point)?.layout;
                (Some(layout), Some(&layout.shape))
            }
            Start::Data(_, shape) => (None, Some(shape)),
            _ => (None, None),
        };
        let own_dtype = own.map(|own| own.dtype);
        let shape = match &self.shape {
            Some(terms) => {
                Some(terms.iter().map(|term| term.size(point)).collect::<Result<_, _>>()?)
            }
            None => like.map(|like| &like.shape).or(own_shape).cloned(),
        };
        let dtype = self.dtype.or(like.map(|like| like.dtype)).or(own_dtype);
        let (Some(dtype), Some(shape)) = (dtype, shape) else {
            return Err(self.failure("the buffer needs a dtype and a shape".into()));
        };
        let fields = own.or(like.filter(|_| self.dtype.is_none())).and_then(|it| it.fields.clone());
        if fields.is_some()
            && matches!(self.start, Start::Data(..) | Start::Fill(_) | Start::Random(..))
        {
            return Err(self.failure("structs start as zeros, or from a file".into()));
        }
        let layout = Layout { dtype, shape, fields };
        if let Some(own) = own_dtype.filter(|own| *own != dtype) {
            return Err(self.failure(format!("the buffer is {dtype}, but its input is {own}")));
        }
        if let Some(own) = own_shape.filter(|own| **own != layout.shape) {
            let (given, wanted) = (Layout::new(dtype, own.clone()).elements(), layout.elements());
            if given != wanted {
                let sizes =
                    format!("{layout} holds {wanted} elements, but its contents have {given}");
                return Err(self.failure(sizes));
            }
        }
        if let Some(message) = self.image.and_then(|image| image.fault(&layout)) {
            return Err(self.failure(message));
        }
        Ok(layout)
    }

    pub(super) fn failure(&self, message: String) -> Failure {
        Failure::new(ErrorKind::Expression, &self.path, message)
    }

    fn input(&self, point: &Point) -> Result<&Input, Failure> {
        let (inputs, axis) = match &self.start {
            Start::Inputs(inputs, axis) => (inputs, axis),
            Start::Chosen(choices) => return self.choose(choices, point),
            _ => unreachable!("callers match first"),
        };
        let position =
            axis.filter(|_| inputs.len() > 1).map(|it| point.sweep.position(it, point.index));
        let input = inputs.get(position.unwrap_or(0) as usize);
        input.ok_or_else(|| self.failure("the buffer's input is not resolved".into()))
    }

    fn choose<'a>(&self, choices: &'a Choices<Input>, point: &Point) -> Result<&'a Input, Failure> {
        let name = point.sweep.fill_in(&choices.template, point.index);
        choices.get(&name).ok_or_else(|| self.failure(format!("the file `{name}` is missing")))
    }

    pub(super) fn initial(&self, point: &mut Point, dtype: DType) -> Result<Initial<'_>, Failure> {
        Ok(match &self.start {
            Start::Zeros => Initial::Zeros,
            Start::Inputs(..) | Start::Chosen(_) => Initial::Input(self.input(point)?),
            Start::Bytes(bytes) => Initial::Data(Cow::Borrowed(bytes)),
            Start::Data(terms, _) => Initial::Data(encode(terms, point, dtype)?.into()),
            Start::Fill(term) => Initial::Fill(term.encode(point, dtype)?),
            Start::Random(seed, low, high) => {
                let (low, high) = (maybe(low, point, scalar)?, maybe(high, point, scalar)?);
                let random = Random::new(dtype, seed.size(point)?, low, high);
                Initial::Random(random.map_err(|error| self.failure(error.to_string()))?)
            }
        })
    }

    pub(super) fn expected(&self, point: &mut Point) -> Result<Option<Expected<'_>>, Failure> {
        let Some((expect, rtol, atol)) = &self.expect else { return Ok(None) };
        let chosen = match (&expect.choices, &expect.against) {
            (Some(choices), Against::Job(job)) => {
                Some(self.choose(choices, point).map_err(|_| {
                    let place = point.sweep.fill_in(&choices.template, point.index);
                    self.failure(format!("job {job} has no succeeded task with {place}"))
                })?)
            }
            (choices, _) => {
                choices.as_ref().map(|choices| self.choose(choices, point)).transpose()?
            }
        };
        let source = chosen
            .or(expect.input.as_ref())
            .map(Source::Input)
            .or(self.answer.map(Source::Reference));
        let Some(source) = source else { return Ok(None) };
        let tolerance = |value: &Value| match value.to_float()? {
            tolerance @ 0.0.. => Ok(tolerance),
            _ => Err(format!("a tolerance is 0 or more, not {value}")),
        };
        let is_given = rtol.is_some() || atol.is_some() || expect.against == Against::File;
        let rtol = maybe(rtol, point, tolerance)?.unwrap_or(0.0);
        let atol = maybe(atol, point, tolerance)?.unwrap_or(0.0);
        Ok(Some(Expected {
            source,
            tolerance: is_given.then_some(Tolerance { rtol, atol, least_missed: None }),
        }))
    }
}

/// The lengths of nested lists, going by the first of each.
fn nesting(mut data: &Formulas) -> Vec<u64> {
    let mut shape = Vec::new();
    while let Formulas::Many(rows) = data {
        shape.push(rows.len() as u64);
        let Some(first) = rows.first() else { break };
        data = first;
    }
    shape
}

/// Visits the elements in row-major order. False if the nesting is not `shape` throughout.
fn flatten(data: &Formulas, shape: &[u64], visit: &mut impl FnMut(&Formulas)) -> bool {
    match (data, shape) {
        (element, []) => {
            visit(element);
            true
        }
        (Formulas::Many(rows), [length, inner @ ..]) if rows.len() as u64 == *length => {
            rows.iter().all(|row| flatten(row, inner, visit))
        }
        _ => false,
    }
}

fn encode(terms: &[ElementTerm], point: &mut Point, dtype: DType) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::with_capacity(terms.len() * dtype.size());
    for term in terms {
        bytes.extend_from_slice(&term.encode(point, dtype)?);
    }
    Ok(bytes)
}
