//! Compiles steps, and checks that each has the keys of exactly one kind.

use std::collections::{BTreeMap, BTreeSet};

use super::args::{self, ArgPlan};
use super::compiler::{Compiler, ElementTerm, Term};
use super::sweep::name_fault;
use crate::device::Backend;
use crate::expr::Type;
use crate::limits::MAX_STEPS;
use crate::spec;

#[derive(Debug)]
pub(super) struct Step {
    pub(super) path: String,
    pub(super) backend: Option<Backend>,
    pub(super) action: Action,
}

/// Buffers are given by the positions of their names.
#[derive(Debug)]
pub(super) enum Action {
    Launch(LaunchPlan),
    Loop(Box<LoopPlan>),
    Swap(usize, usize),
    Set(usize, ElementTerm),
    Copy(Box<CopyPlan>),
}

#[derive(Debug)]
pub(super) struct LaunchPlan {
    pub(super) kernel: String,
    pub(super) grid: Vec<Term>,
    /// Whether `grid` counts groups rather than work-items.
    pub(super) in_groups: bool,
    pub(super) local: Option<Vec<Term>>,
    pub(super) args: Vec<ArgPlan>,
}

#[derive(Debug)]
pub(super) struct LoopPlan {
    pub(super) start: Option<Term>,
    pub(super) end: Term,
    pub(super) step: Option<Term>,
    pub(super) until: Option<Term>,
    pub(super) body: Vec<Step>,
}

#[derive(Debug)]
pub(super) struct CopyPlan {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) offset: Option<Term>,
    pub(super) to_offset: Option<Term>,
    pub(super) count: Option<Term>,
}

pub(super) struct Compiled {
    pub(super) steps: Vec<Step>,
    pub(super) swaps: bool,
    /// Sorted names, for OpenCL and for CUDA.
    pub(super) kernels: BTreeMap<Backend, Vec<String>>,
}

pub(super) fn compile(compiler: &mut Compiler) -> Compiled {
    let mut all = Vec::new();
    flatten(&compiler.job.steps, &mut all);
    if all.len() > MAX_STEPS {
        compiler.fault("steps", format!("a job is limited to {MAX_STEPS} steps; use a loop"));
        return Compiled { steps: Vec::new(), swaps: false, kernels: Default::default() };
    }
    let swapped: Vec<_> = all.iter().flat_map(|step| step.swap.iter().flatten()).collect();
    let swapped: Vec<_> =
        swapped.iter().filter_map(|name| compiler.names.find_buffer(name)).collect();
    // A name's shape follows what it holds, so it is constant only if swaps can't change it.
    let layouts = &mut compiler.names.layouts;
    if swapped.windows(2).any(|pair| layouts[pair[0]] != layouts[pair[1]]) {
        swapped.iter().for_each(|buffer| layouts[*buffer] = None);
    }
    compiler.names.in_steps = true;
    let job = compiler.job;
    let mut steps = Steps { compiler, kernels: Default::default() };
    let compiled = steps.list(&job.steps, "", None);
    let kernels = steps
        .kernels
        .into_iter()
        .map(|(backend, names)| (backend, Vec::from_iter(names)))
        .collect();
    Compiled { steps: compiled, swaps: !swapped.is_empty(), kernels }
}

fn flatten<'a>(steps: &'a [spec::Step], all: &mut Vec<&'a spec::Step>) {
    for step in steps {
        all.push(step);
        flatten(step.steps.as_deref().unwrap_or_default(), all);
    }
}

/// The keys that a step has, each with the key that names its kind of step.
fn keys(step: &spec::Step) -> impl Iterator<Item = (&'static str, &'static str)> + Clone {
    let keys = [
        ("kernel", "kernel", step.kernel.is_some()),
        ("args", "kernel", step.args.is_some()),
        ("global", "kernel", step.global.is_some()),
        ("groups", "kernel", step.groups.is_some()),
        ("local", "kernel", step.local.is_some()),
        ("for", "for", step.counter.is_some()),
        ("start", "for", step.start.is_some()),
        ("end", "for", step.end.is_some()),
        ("step", "for", step.step.is_some()),
        ("until", "for", step.until.is_some()),
        ("steps", "for", step.steps.is_some()),
        ("swap", "swap", step.swap.is_some()),
        ("set", "set", step.set.is_some()),
        ("value", "set", step.value.is_some()),
        ("copy", "copy", step.copy.is_some()),
        ("to", "copy", step.to.is_some()),
        ("offset", "copy", step.offset.is_some()),
        ("to_offset", "copy", step.to_offset.is_some()),
        ("count", "copy", step.count.is_some()),
    ];
    keys.into_iter().filter(|(.., given)| *given).map(|(key, kind, _)| (key, kind))
}

struct Steps<'c, 'a> {
    compiler: &'c mut Compiler<'a>,

    kernels: BTreeMap<Backend, BTreeSet<String>>,
}

impl<'a> Steps<'_, 'a> {
    /// `only` is the backend of an enclosing loop. Steps at fault are left out.
    fn list(&mut self, steps: &'a [spec::Step], parent: &str, only: Option<Backend>) -> Vec<Step> {
        let compiled = steps.iter().enumerate().filter_map(|(position, step)| {
            let path = format!("{parent}steps[{position}]");
            let action = self.action(step, &path, step.backend.or(only))?;
            Some(Step { path, backend: step.backend, action })
        });
        compiled.collect()
    }

    fn action(
        &mut self,
        step: &'a spec::Step,
        path: &str,
        only: Option<Backend>,
    ) -> Option<Action> {
        if step.backend == Some(Backend::Command) {
            self.compiler.fault(&format!("{path}.backend"), "expected \"opencl\" or \"cuda\"");
        }
        let named = keys(step).find(|(key, kind)| key == kind);
        let Some((_, kind)) = named.or_else(|| keys(step).next()) else {
            return self
                .refuse(path, "a step needs one of `kernel`, `for`, `swap`, `set` and `copy`");
        };
        for (key, other) in keys(step).filter(|(_, other)| *other != kind) {
            let message = match key == other {
                true => format!("`{kind}` and `{key}` are two steps; write them apart"),
                false => format!("`{key}` goes with `{other}`, not with `{kind}`"),
            };
            self.compiler.fault(&format!("{path}.{key}"), message);
        }
        match kind {
            "kernel" => self.launch(step, path, only),
            "for" => self.repeat(step, path, only),
            "swap" => self.swap(step, path),
            "set" => self.set(step, path),
            _ => self.copy(step, path),
        }
    }

    fn refuse<T>(&mut self, path: &str, message: &str) -> Option<T> {
        self.compiler.fault(path, message);
        None
    }

    fn need<'s, T>(&mut self, value: &'s Option<T>, path: &str, key: &str) -> Option<&'s T> {
        value.as_ref().or_else(|| self.refuse(path, &format!("the step needs `{key}`")))
    }

    fn sizes(&mut self, sizes: &[spec::Formula], path: &str, key: &str) -> Vec<Term> {
        if !(1..=3).contains(&sizes.len()) {
            self.compiler.fault(&[path, key].concat(), "expected one, two or three sizes");
        }
        self.compiler.sizes(sizes, path, key)
    }

    fn launch(&mut self, step: &spec::Step, path: &str, only: Option<Backend>) -> Option<Action> {
        let args = args::compile(step.args.as_deref().unwrap_or_default(), path, self.compiler);
        let local = step.local.as_ref().map(|sizes| self.sizes(sizes, path, ".local"));
        let global = step.global.as_ref().map(|sizes| self.sizes(sizes, path, ".global"));
        let groups = step.groups.as_ref().map(|sizes| self.sizes(sizes, path, ".groups"));
        let grid = match (global, groups) {
            (Some(_), Some(_)) => {
                self.refuse(path, "`global` and `groups` both give the grid; keep one")
            }
            (None, None) => self.refuse(path, "a launch needs `global` or `groups`"),
            (None, _) if local.is_none() => {
                self.refuse(path, "`groups` needs `local`, the size of a group")
            }
            (global, groups) => global.or(groups),
        };
        let kernel = self.need(&step.kernel, path, "kernel")?.trim().to_owned();
        if kernel.is_empty() || kernel.contains(char::is_control) {
            return self.refuse(&format!("{path}.kernel"), "expected the name of a kernel");
        }
        for backend in
            Backend::FOR_KERNELS.into_iter().filter(|it| only.is_none_or(|only| only == *it))
        {
            self.kernels.entry(backend).or_default().insert(kernel.clone());
        }
        let in_groups = step.groups.is_some();
        Some(Action::Launch(LaunchPlan { kernel, grid: grid?, in_groups, local, args }))
    }

    fn repeat(
        &mut self,
        step: &'a spec::Step,
        path: &str,
        only: Option<Backend>,
    ) -> Option<Action> {
        let start = self.compiler.optional(&step.start, path, ".start");
        let end =
            self.need(&step.end, path, "end").map(|end| self.compiler.number(end, path, ".end"));
        let stride = self.compiler.optional(&step.step, path, ".step");
        let counter = self.need(&step.counter, path, "for")?;
        let names = &self.compiler.names;
        let taken =
            names.counters.iter().copied().chain(names.sweep.names()).any(|it| it == counter);
        let taken =
            taken.then(|| format!("`{counter}` names a param, an axis or an outer counter"));
        if let Some(message) = name_fault(counter).or(taken) {
            self.compiler.fault(&format!("{path}.for"), message);
        }
        self.compiler.names.counters.push(counter);
        let body = self.need(&step.steps, path, "steps");
        let body = body.map(|body| self.list(body, &format!("{path}."), only));
        let until = step
            .until
            .as_ref()
            .map(|until| self.compiler.term(until, Type::Bool, format!("{path}.until").into()));
        self.compiler.names.counters.pop();
        Some(Action::Loop(Box::new(LoopPlan {
            start,
            end: end?,
            step: stride,
            until,
            body: body?,
        })))
    }

    fn swap(&mut self, step: &spec::Step, path: &str) -> Option<Action> {
        match step.swap.as_deref()? {
            [a, b] if a != b => {
                let a = self.compiler.buffer(a, path, ".swap[0]");
                Some(Action::Swap(a, self.compiler.buffer(b, path, ".swap[1]")))
            }
            _ => {
                self.refuse(&format!("{path}.swap"), "expected the names of two different buffers")
            }
        }
    }

    fn set(&mut self, step: &spec::Step, path: &str) -> Option<Action> {
        let name = self.need(&step.set, path, "set")?;
        let buffer = self.compiler.buffer(name, path, ".set");
        let value = self.need(&step.value, path, "value")?;
        let known = self.compiler.names.find_buffer(name);
        let dtype = known.and_then(|it| Some(self.compiler.names.layouts[it].as_ref()?.dtype));
        Some(Action::Set(
            buffer,
            self.compiler.element(value, dtype, format!("{path}.value").into()),
        ))
    }

    fn copy(&mut self, step: &spec::Step, path: &str) -> Option<Action> {
        let from =
            self.need(&step.copy, path, "copy").map(|it| self.compiler.buffer(it, path, ".copy"));
        let to = self.need(&step.to, path, "to").map(|it| self.compiler.buffer(it, path, ".to"));
        let sizes =
            [(&step.offset, ".offset"), (&step.to_offset, ".to_offset"), (&step.count, ".count")];
        let [offset, to_offset, count] =
            sizes.map(|(size, key)| size.as_ref().map(|size| self.compiler.size(size, path, key)));
        Some(Action::Copy(Box::new(CopyPlan { from: from?, to: to?, offset, to_offset, count })))
    }
}
