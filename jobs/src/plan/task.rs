//! One point of a sweep, with its buffers worked out.

use std::borrow::Cow;
use std::cell::Cell;

use super::slot::Slot;
use super::sweep::Sweep;
use super::{Failure, Plan};
use crate::array::{Element, Random, Tolerance};
use crate::digest::Digest;
use crate::dtype::{DType, Layout};
use crate::expr::{Env, Value};
use crate::job::Input;
use crate::limits::MAX_TASK_BYTES;
use crate::task::{ErrorKind, TaskIndex};

/// Each buffer of the job is one allocation, which keeps its position through every swap.
#[derive(Debug)]
pub struct Task<'p> {
    pub(super) plan: &'p Plan,
    pub(super) index: TaskIndex,
    pub(super) buffers: Vec<TaskBuffer<'p>>,
    /// The allocation that each name holds now. Empty if the job never swaps.
    pub(super) holders: Vec<Cell<usize>>,
}

#[derive(Clone, Debug)]
pub struct TaskBuffer<'p> {
    pub layout: Cow<'p, Layout>,
    pub initial: Initial<'p>,
    /// Applies to what the buffer's name holds at the end; see [`Task::holder`].
    pub expect: Option<Expected<'p>>,
}

/// What a buffer holds before the first step.
#[derive(Clone, Debug)]
pub enum Initial<'p> {
    Zeros,
    /// As many bytes as the buffer has, though its shape may differ.
    Input(&'p Input),
    Data(Cow<'p, [u8]>),
    Fill(Element),
    Random(Random),
}

#[derive(Clone, Copy, Debug)]
pub struct Expected<'p> {
    pub source: Source<'p>,
    /// `None` where it is to follow the dtype and the scale of the right values.
    pub tolerance: Option<Tolerance>,
}

/// Where the right values are.
#[derive(Clone, Copy, Debug)]
pub enum Source<'p> {
    Input(&'p Input),
    /// In the buffer of this name, once the reference has run.
    Reference(usize),
}

impl<'p> Expected<'p> {
    pub fn input(&self) -> Option<&'p Input> {
        if let Source::Input(input) = self.source { Some(input) } else { None }
    }
}

impl<'p> Task<'p> {
    pub(super) fn new(plan: &'p Plan, index: TaskIndex) -> Result<Option<Self>, Failure> {
        let Some(mut task) = Self::shaped(plan, index)? else { return Ok(None) };
        for (position, buffer) in plan.buffers.iter().enumerate() {
            let dtype = task.buffers[position].layout.dtype;
            task.buffers[position].initial = buffer.initial(&mut task.point(), dtype)?;
            task.buffers[position].expect = buffer.expected(&mut task.point())?;
        }
        if plan.swaps {
            task.holders = (0..plan.buffers.len()).map(Cell::new).collect();
        }
        Ok(Some(task))
    }

    /// As far as `where` and the layouts.
    pub(super) fn shaped(plan: &'p Plan, index: TaskIndex) -> Result<Option<Self>, Failure> {
        static PENDING: Layout = Layout::new(DType::U8, Vec::new());
        if !plan.sweep.knows(index) {
            return Err(Failure::new(
                ErrorKind::Expression,
                "search",
                "the trial has not been proposed",
            ));
        }
        let mut task = Self { plan, index, buffers: Vec::new(), holders: Vec::new() };
        // `where` goes first if it can, since it may be there to guard the shapes.
        if !plan.filter_reads_buffers && !task.passes()? {
            return Ok(None);
        }
        for name in &plan.shown {
            if let Some(Err(message)) = plan.sweep.derive(name, index) {
                return Err(Failure::new(
                    ErrorKind::Expression,
                    &format!("derived.{name}"),
                    message,
                ));
            }
        }
        let layout = Cow::Borrowed(&PENDING);
        task.buffers.resize(
            plan.buffers.len(),
            TaskBuffer { layout, initial: Initial::Zeros, expect: None },
        );
        for &position in &plan.buffer_order {
            task.buffers[position].layout = plan.buffers[position].layout(&mut task.point())?;
        }
        if plan.filter_reads_buffers && !task.passes()? {
            return Ok(None);
        }
        if task.memory() > MAX_TASK_BYTES {
            return Err(task.too_large());
        }
        Ok(Some(task))
    }

    /// Blames the largest buffer.
    fn too_large(&self) -> Failure {
        let buffers = self.plan.buffers.iter().zip(&self.buffers);
        let largest = buffers.max_by_key(|(_, buffer)| buffer.layout.bytes());
        let (plan, buffer) = largest.expect("some buffer takes the memory");
        plan.failure(format!(
            "{} is too large: with it, a task's buffers take over {} TiB, which no device holds",
            buffer.layout,
            MAX_TASK_BYTES >> 40
        ))
    }

    fn passes(&self) -> Result<bool, Failure> {
        let filter = self.plan.filter.as_ref();
        filter.map_or(Ok(true), |filter| filter.to(&mut self.point(), Value::to_bool))
    }

    pub(super) fn point(&self) -> Point<'_> {
        Point { sweep: &self.plan.sweep, index: self.index, buffers: &self.buffers }
    }

    pub fn index(&self) -> TaskIndex {
        self.index
    }

    /// In the order of the job's buffers.
    pub fn buffers(&self) -> &[TaskBuffer<'p>] {
        &self.buffers
    }

    /// The bytes of all buffers.
    pub fn memory(&self) -> u64 {
        self.buffers.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.layout.bytes()))
    }

    /// The arrays that the task reads, as contents or to compare with.
    pub fn inputs(&self) -> impl Iterator<Item = &'p Input> {
        self.buffers.iter().flat_map(|buffer| {
            let contents =
                if let Initial::Input(input) = buffer.initial { Some(input) } else { None };
            contents.into_iter().chain(buffer.expect.and_then(|expected| expected.input()))
        })
    }

    /// The blobs of [`Self::inputs`]. One may come twice.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.inputs().map(|input| input.blob)
    }

    /// The allocation that a buffer's name holds, after the swaps of the latest walk.
    pub fn holder(&self, buffer: usize) -> usize {
        self.holders.get(buffer).map_or(buffer, Cell::get)
    }
}

/// A task before its first step.
pub(super) struct Point<'a> {
    pub(super) sweep: &'a Sweep,
    pub(super) index: TaskIndex,
    pub(super) buffers: &'a [TaskBuffer<'a>],
}

impl Env<Slot> for Point<'_> {
    fn get(&self, slot: Slot) -> Value {
        match slot {
            Slot::Task => Value::Int(self.index.into()),
            Slot::Axis(axis) => self.sweep.value(axis, self.index),
            Slot::Buffer(buffer, fact) => fact.of(&self.buffers[buffer].layout),
            Slot::Counter(_) | Slot::Seconds => unreachable!("these are in scope only on a device"),
        }
    }
}
