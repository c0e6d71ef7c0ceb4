//! The names in a job's expressions, and their values in a task.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use super::sweep::Sweep;
use crate::document::suggest;
use crate::dtype::Layout;
use crate::expr::{Binding, Scope, Type, Value};
use crate::job::Buffer;
use crate::limits::MAX_COSTLY_CALLS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Slot {
    Task,
    Axis(usize),
    /// By the depth of its loop.
    Counter(usize),
    Buffer(usize, Fact),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fact {
    Shape,
    Size,
    Bytes,
}

const FACTS: [(&str, Fact); 3] =
    [("size", Fact::Size), ("shape", Fact::Shape), ("bytes", Fact::Bytes)];

impl Fact {
    pub(super) fn of(self, layout: &Layout) -> Value {
        match self {
            Self::Shape => Value::List(layout.shape.iter().map(|side| (*side).into()).collect()),
            Self::Size => layout.elements().into(),
            Self::Bytes => layout.bytes().into(),
        }
    }
}

/// What is in scope at one place in a job.
pub(super) struct Names<'a> {
    pub(super) sweep: &'a Sweep,
    pub(super) buffers: &'a [Buffer],
    /// For each buffer, its layout if that is the same in every task and at every step.
    pub(super) layouts: Vec<Option<Layout>>,
    /// Those of the enclosing loops, the outermost first.
    pub(super) counters: Vec<&'a str>,
    pub(super) in_steps: bool,
    pub(super) costly_calls: Cell<usize>,
    /// The axes that expressions have named so far.
    pub(super) read_axes: RefCell<BTreeSet<usize>>,
}

impl Names<'_> {
    pub(super) fn find_buffer(&self, name: &str) -> Option<usize> {
        self.buffers.binary_search_by(|buffer| buffer.name.as_str().cmp(name)).ok()
    }

    pub(super) fn buffer(&self, name: &str) -> Result<usize, String> {
        self.find_buffer(name).ok_or_else(|| {
            let known = self.buffers.iter().map(|buffer| buffer.name.as_str());
            format!("unknown buffer `{name}`{}", suggest(name, known))
        })
    }
}

impl Scope for Names<'_> {
    type Slot = Slot;

    fn look_up(&self, name: &str, field: Option<&str>) -> Option<Binding<Slot>> {
        if let Some(field) = field {
            let (_, fact) = FACTS.into_iter().find(|(known, _)| *known == field)?;
            let buffer = self.find_buffer(name)?;
            let kind = if fact == Fact::Shape { Type::List } else { Type::Number };
            return Some(match &self.layouts[buffer] {
                Some(layout) => Binding::Constant(fact.of(layout)),
                None => Binding::Slot(Slot::Buffer(buffer, fact), kind),
            });
        }
        if let Some(depth) = self.counters.iter().position(|counter| *counter == name) {
            Some(Binding::Slot(Slot::Counter(depth), Type::Number))
        } else if let Some(value) = self.sweep.params.get(name) {
            Some(Binding::Constant(value.clone()))
        } else if let Some(axis) = self.sweep.axis(name) {
            self.read_axes.borrow_mut().insert(axis);
            Some(Binding::Slot(Slot::Axis(axis), self.sweep.kind(axis)))
        } else {
            (name == "task").then_some(Binding::Slot(Slot::Task, Type::Number))
        }
    }

    fn names(&self) -> Vec<String> {
        let plain = self.counters.iter().copied().chain(self.sweep.names()).chain(["task"]);
        let facts = self
            .buffers
            .iter()
            .flat_map(|buffer| FACTS.iter().map(|(fact, _)| format!("{}.{fact}", buffer.name)));
        plain.map(String::from).chain(facts).collect()
    }

    fn admit_costly_call(&self) -> Result<(), String> {
        match self.costly_calls.replace(self.costly_calls.get() + 1) {
            ..MAX_COSTLY_CALLS => Ok(()),
            _ => Err(format!("a job is limited to {MAX_COSTLY_CALLS} patterns and comprehensions")),
        }
    }

    fn readable(&self, name: &str) -> Result<usize, String> {
        match self.in_steps {
            true => self.buffer(name),
            false => Err(format!("`{name}.at` reads the device, so it works only inside steps")),
        }
    }
}
