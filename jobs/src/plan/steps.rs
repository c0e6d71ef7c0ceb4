//! Compiles steps, and checks that each has the keys of exactly one kind.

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
    pub(super) condition: Option<Term>,
    pub(super) action: Action,
}

/// Buffers are given by the positions of their names.
#[derive(Debug)]
pub(super) enum Action {
    Launch(Box<LaunchPlan>),
    Loop(Box<LoopPlan>),
    Swap(usize, usize),
    Set(Box<SetPlan>),
    Copy(Box<CopyPlan>),
}

#[derive(Debug)]
pub(super) struct LaunchPlan {
    /// Its place among the plan's launches.
    pub(super) number: usize,
    pub(super) grid: Vec<Term>,
    /// Whether `grid` counts groups rather than work-items.
    pub(super) in_groups: bool,
    pub(super) local: Option<Vec<Term>>,
    pub(super) offset: Vec<Term>,
    pub(super) cluster: Option<Vec<Term>>,
    pub(super) args: Vec<ArgPlan>,
}

/// A step that launches a kernel.
#[derive(Debug)]
pub struct LaunchStep {
    pub path: String,
    /// It may hold a `{name}`.
    pub kernel: String,
    /// The only one on which it runs.
    pub backend: Option<Backend>,
    pub cooperative: bool,
}

#[derive(Debug)]
pub(super) struct SetPlan {
    pub(super) buffer: usize,
    pub(super) value: ElementTerm,
    pub(super) offset: Option<Term>,
    pub(super) count: Option<Term>,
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
    pub(super) launches: Vec<LaunchStep>,
}

pub(super) fn compile(compiler: &mut Compiler) -> Compiled {
    let all = compiler.job.all_steps();
    if all.len() > MAX_STEPS {
        compiler.fault("steps", format!("a job is limited to {MAX_STEPS} steps; use a loop"));
        return Compiled { steps: Vec::new(), swaps: false, launches: Vec::new() };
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
    let mut steps = Steps { compiler, launches: Vec::new() };
    let compiled = steps.list(&job.steps, "", None);
    Compiled { steps: compiled, swaps: !swapped.is_empty(), launches: steps.launches }
}

/// The keys that a step has, each with the key that names its kind of step.
fn keys(step: &spec::Step) -> impl Iterator<Item = (&'static str, &'static str)> + Clone {
    let ranged = if step.set.is_some() { "set" } else { "copy" };
    let keys = [
        ("kernel", "kernel", step.kernel.is_some()),
        ("args", "kernel", step.args.is_some()),
        ("global", "kernel", step.global.is_some()),
        ("groups", "kernel", step.groups.is_some()),
        ("local", "kernel", step.local.is_some()),
        ("cooperative", "kernel", step.cooperative),
        ("cluster", "kernel", step.cluster.is_some()),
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
        ("offset", if step.kernel.is_some() { "kernel" } else { ranged }, step.offset.is_some()),
        ("to_offset", "copy", step.to_offset.is_some()),
        ("count", ranged, step.count.is_some()),
    ];
    keys.into_iter().filter(|(.., given)| *given).map(|(key, kind, _)| (key, kind))
}

struct Steps<'c, 'a> {
    compiler: &'c mut Compiler<'a>,

    launches: Vec<LaunchStep>,
}

impl<'a> Steps<'_, 'a> {
    /// `only` is the backend of an enclosing loop. Steps at fault are left out.
    fn list(&mut self, steps: &'a [spec::Step], parent: &str, only: Option<Backend>) -> Vec<Step> {
        let compiled = steps.iter().enumerate().filter_map(|(position, step)| {
            let path = format!("{parent}steps[{position}]");
            let action = self.action(step, &path, step.backend.or(only))?;
            let condition = step
                .condition
                .as_ref()
                .map(|it| self.compiler.term(it, Type::Bool, format!("{path}.if").into()));
            Some(Step { path, backend: step.backend, condition, action })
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
        self.check_backends(step, path, only);
        let offset = step
            .offset
            .as_ref()
            .map(|sizes| self.sizes(sizes, path, ".offset"))
            .unwrap_or_default();
        let cluster = step.cluster.as_ref().map(|sizes| self.sizes(sizes, path, ".cluster"));
        let (number, in_groups) = (self.launches.len(), step.groups.is_some());
        self.launches.push(LaunchStep {
            path: path.into(),
            kernel,
            backend: only,
            cooperative: step.cooperative,
        });
        Some(Action::Launch(Box::new(LaunchPlan {
            number,
            grid: grid?,
            in_groups,
            local,
            offset,
            cluster,
            args,
        })))
    }

    /// A backend that passed over what it doesn't know would compute something else.
    fn check_backends(&mut self, step: &spec::Step, path: &str, only: Option<Backend>) {
        let keys = [
            (step.cooperative, "`cooperative`", Backend::Cuda),
            (step.cluster.is_some(), "`cluster`", Backend::Cuda),
            (step.offset.is_some(), "a launch's `offset`", Backend::Opencl),
        ];
        let keys =
            keys.into_iter().filter(|(given, ..)| *given).map(|(_, what, backend)| (what, backend));
        let mut backends = self.compiler.job.backends();
        backends.retain(|backend| only.is_none_or(|only| only == *backend));
        for (what, backend) in keys.chain(step.args.iter().flatten().filter_map(args::speciality)) {
            if backends.iter().any(|other| *other != backend) {
                let message = format!(
                    "{what} works only on {backend}; limit the step with `backend = \"{backend}\"`"
                );
                self.compiler.fault(path, message);
            }
        }
    }

    /// The `offset` and the `count` of a step that works on part of a buffer.
    fn part(&mut self, step: &spec::Step, path: &str) -> [Option<Term>; 2] {
        if step.offset.as_ref().is_some_and(|offset| offset.len() != 1) {
            self.compiler.fault(&format!("{path}.offset"), "expected one position, in elements");
        }
        let sizes = [
            (step.offset.as_ref().and_then(|it| it.first()), ".offset"),
            (step.count.as_ref(), ".count"),
        ];
        sizes.map(|(size, key)| size.map(|size| self.compiler.size(size, path, key)))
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
        let value = self.compiler.element(value, dtype, format!("{path}.value").into());
        let [offset, count] = self.part(step, path);
        Some(Action::Set(Box::new(SetPlan { buffer, value, offset, count })))
    }

    fn copy(&mut self, step: &spec::Step, path: &str) -> Option<Action> {
        let from =
            self.need(&step.copy, path, "copy").map(|it| self.compiler.buffer(it, path, ".copy"));
        let to = self.need(&step.to, path, "to").map(|it| self.compiler.buffer(it, path, ".to"));
        let [offset, count] = self.part(step, path);
        let to_offset =
            step.to_offset.as_ref().map(|size| self.compiler.size(size, path, ".to_offset"));
        Some(Action::Copy(Box::new(CopyPlan { from: from?, to: to?, offset, to_offset, count })))
    }
}
