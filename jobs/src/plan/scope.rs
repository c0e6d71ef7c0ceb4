//! The names in a job's expressions, and their values in a task.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use super::slot::{Fact, Slot};
use super::sweep::Sweep;
use crate::document::suggest;
use crate::dtype::Layout;
use crate::expr::{Binding, Expr, Scope, Type, Value};
use crate::job::Buffer;
use crate::limits::{MAX_COSTLY_CALLS, MAX_DERIVED_DEPTH, MAX_EXPRESSION_TOTAL_BYTES};
use crate::spec::Formula;

const FACTS: [(&str, Fact); 3] =
    [("size", Fact::Size), ("shape", Fact::Shape), ("bytes", Fact::Bytes)];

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
    pub(super) derived: &'a BTreeMap<String, Formula>,
    /// Set for the expressions that follow a task's steps, which know its time too.
    pub(super) metrics: Option<&'a BTreeMap<String, Formula>>,
    /// The buffers that have been named so far.
    pub(super) named_buffers: RefCell<BTreeSet<usize>>,
    pub(super) reads_task: Cell<bool>,
    /// The derived values that are being expanded, the outermost first.
    pub(super) expanding: RefCell<Vec<String>>,
    /// The text that has been compiled so far.
    pub(super) expression_bytes: Cell<usize>,
}

impl Names<'_> {
    pub(super) fn compile(&self, formula: &Formula) -> Result<Expr<Slot>, String> {
        let Value::Text(text) = formula else { return Ok(Expr::literal(formula.clone())) };
        self.expression_bytes.update(|bytes| bytes + text.len());
        if self.expression_bytes.get() > MAX_EXPRESSION_TOTAL_BYTES {
            let limit = MAX_EXPRESSION_TOTAL_BYTES >> 20;
            return Err(format!("a job's expressions are limited to {limit} MiB in all"));
        }
        Expr::compile(text, self)
    }

    pub(super) fn find_buffer(&self, name: &str) -> Option<usize> {
        let found = self.buffers.binary_search_by(|buffer| buffer.name.as_str().cmp(name)).ok();
        self.named_buffers.borrow_mut().extend(found);
        found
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
        if name == "seconds" && self.metrics.is_some() {
            Some(Binding::Slot(Slot::Seconds, Type::Number))
        } else if let Some(depth) = self.counters.iter().position(|counter| *counter == name) {
            Some(Binding::Slot(Slot::Counter(depth), Type::Number))
        } else if let Some(value) = self.sweep.params.get(name) {
            Some(Binding::Constant(value.clone()))
        } else if let Some(axis) = self.sweep.axis(name) {
            self.read_axes.borrow_mut().insert(axis);
            Some(Binding::Slot(Slot::Axis(axis), self.sweep.kind(axis)))
        } else {
            self.reads_task.update(|it| it || name == "task");
            (name == "task").then_some(Binding::Slot(Slot::Task, Type::Number))
        }
    }

    /// It is compiled where it is used, so that it can read the counters and shapes of that place.
    fn expand(&self, name: &str) -> Option<Result<Expr<Slot>, String>> {
        let formula = self.derived.get(name).or_else(|| self.metrics?.get(name))?;
        if self.expanding.borrow().iter().any(|outer| outer == name) {
            return Some(Err(format!("`{name}` depends on itself")));
        } else if self.expanding.borrow().len() == MAX_DERIVED_DEPTH {
            return Some(Err(format!("derived values nest at most {MAX_DERIVED_DEPTH} deep")));
        }
        self.expanding.borrow_mut().push(name.into());
        let expr = self.compile(formula);
        self.expanding.borrow_mut().pop();
        Some(expr)
    }

    fn names(&self) -> Vec<String> {
        let plain = self
            .counters
            .iter()
            .copied()
            .chain(self.sweep.names())
            .chain(self.derived.keys().map(String::as_str))
            .chain(["task"]);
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
