//! The numbering of tasks: from an index to the value of each axis, by division alone.

use std::collections::{BTreeMap, BTreeSet};

use super::slot::Slot;
use crate::document::suggest;
use crate::expr::{CONSTANTS, Env, Expr, Type, Value};
use crate::fault::Fault;
use crate::job::{Axis, Contents, Job};
use crate::limits::MAX_TASKS;
use crate::task::TaskIndex;
use crate::template;

#[derive(Debug)]
pub(super) struct Sweep {
    pub(super) params: BTreeMap<String, Value>,
    /// The derived values that depend on nothing but the point.
    pub(super) derived: BTreeMap<String, Expr<Slot>>,
    /// Sorted by name.
    axes: Vec<PlacedAxis>,
    /// The axes that change the program, with one for each zipped group.
    pub(super) defining: Vec<usize>,
    points: u32,
    targets: u32,
}

#[derive(Debug)]
struct PlacedAxis {
    name: String,
    values: Axis,
    kind: Type,
    /// The tasks from one value to the next. Zipped axes share theirs.
    stride: u32,
    /// At least 1, also while the axis still waits for its files.
    count: u32,
}

impl Sweep {
    pub(super) fn new(job: &Job, faults: &mut Vec<Fault>) -> Self {
        check_names(job, faults);
        let leaders = leaders(job, faults);
        let targets = u32::try_from(job.targets.len()).unwrap_or(u32::MAX).max(1);
        let mut strides = BTreeMap::new();
        let mut tasks = u64::from(targets);
        for (name, axis) in job.axes.iter().rev().filter(|(name, _)| !leaders.contains_key(name)) {
            strides.insert(name, tasks);
            tasks = tasks.saturating_mul(axis.count().max(1));
        }
        if tasks > MAX_TASKS.into() {
            faults.push(Fault::new("sweep", format!("a job is limited to {MAX_TASKS} tasks")));
        }
        let narrow = |wide: u64| u32::try_from(wide).unwrap_or(u32::MAX);
        let axes = job.axes.iter().map(|(name, values)| PlacedAxis {
            name: name.clone(),
            values: values.clone(),
            kind: kind(values),
            stride: narrow(strides[leaders.get(name).unwrap_or(&name)]),
            count: narrow(values.count().max(1)),
        });
        let unresolved = job.axes.values().any(|axis| axis.count() == 0);
        let points = if unresolved { 0 } else { narrow(tasks) / targets };
        let (derived, defining) = Default::default();
        Self {
            params: job.params.clone(),
            derived,
            axes: axes.collect(),
            defining,
            points,
            targets,
        }
    }

    pub(super) fn of_params(params: BTreeMap<String, Value>) -> Self {
        Self {
            params,
            derived: BTreeMap::new(),
            axes: Vec::new(),
            defining: Vec::new(),
            points: 1,
            targets: 1,
        }
    }

    pub(super) fn points(&self) -> u32 {
        self.points
    }

    pub(super) fn task_count(&self) -> u32 {
        self.points * self.targets
    }

    /// The first task of a point.
    pub(super) fn task_at(&self, point: u32) -> TaskIndex {
        point * self.targets
    }

    pub(super) fn axis_names(&self) -> impl Iterator<Item = &str> {
        self.axes.iter().map(|axis| axis.name.as_str())
    }

    /// The names of the params and axes.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.params.keys().map(String::as_str).chain(self.axis_names())
    }

    pub(super) fn axis(&self, name: &str) -> Option<usize> {
        self.axes.binary_search_by(|axis| axis.name.as_str().cmp(name)).ok()
    }

    pub(super) fn kind(&self, axis: usize) -> Type {
        self.axes[axis].kind
    }

    pub(super) fn position(&self, axis: usize, index: TaskIndex) -> u32 {
        index / self.axes[axis].stride % self.axes[axis].count
    }

    pub(super) fn value(&self, axis: usize, index: TaskIndex) -> Value {
        match &self.axes[axis].values {
            Axis::List(values) if values.is_empty() => "".into(),
            values => values.get(self.position(axis, index)),
        }
    }

    /// The value of a param, an axis or a derived name.
    pub(super) fn named(&self, name: &str, index: TaskIndex) -> Option<Value> {
        let of_axis = || Some(self.value(self.axis(name)?, index));
        self.params.get(name).cloned().or_else(of_axis).or_else(|| self.derive(name, index)?.ok())
    }

    pub(super) fn derive(&self, name: &str, index: TaskIndex) -> Option<Result<Value, String>> {
        Some(self.derived.get(name)?.eval(&mut Axes(self, index)))
    }

    pub(super) fn fill_in(&self, text: &str, index: TaskIndex) -> String {
        template::fill_in(text, &|name| match name {
            "task" => Some(Value::Int(index.into())),
            _ => self.named(name, index),
        })
    }

    /// The axes on which the values of these names depend.
    pub(super) fn axes_behind<'a>(&self, names: impl Iterator<Item = &'a str>) -> BTreeSet<usize> {
        let behind = |name: &str| match (name, self.derived.get(name)) {
            ("task", _) => (0..self.axes.len()).collect(),
            (_, Some(expr)) => expr.slots().into_iter().filter_map(Slot::axis).collect(),
            _ => Vec::from_iter(self.axis(name)),
        };
        names.flat_map(behind).collect()
    }

    /// As [`Self::axes_behind`], less those that never change, and with one for each zipped group.
    pub(super) fn free_axes<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<usize> {
        let mut axes = Vec::from_iter(
            self.axes_behind(names).into_iter().filter(|it| self.axes[*it].count > 1),
        );
        axes.sort_by_key(|axis| self.axes[*axis].stride);
        axes.dedup_by_key(|axis| self.axes[*axis].stride);
        axes
    }

    /// A task for each combination of the values of these names.
    pub(super) fn tasks_across<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> impl ExactSizeIterator<Item = TaskIndex> {
        let axes = Vec::from_iter(self.free_axes(names).into_iter().map(|axis| &self.axes[axis]));
        (0..axes.iter().map(|axis| axis.count).product()).map(move |mut number| {
            let place = |axis: &&PlacedAxis| {
                let position = number % axis.count;
                number /= axis.count;
                position * axis.stride
            };
            axes.iter().map(place).sum()
        })
    }

    pub(super) fn values(&self, index: TaskIndex) -> Vec<(&str, Value)> {
        let named = |name| Some((name, self.named(name, index)?));
        let mut values: Vec<_> = self.names().filter_map(named).collect();
        values.sort_unstable_by_key(|(name, _)| *name);
        values
    }

    /// The first task that has the same values as this one on the axes that change the program.
    pub(super) fn variant(&self, index: TaskIndex) -> TaskIndex {
        self.defining.iter().map(|axis| self.position(*axis, index) * self.axes[*axis].stride).sum()
    }
}

struct Axes<'a>(&'a Sweep, TaskIndex);

impl Env<Slot> for Axes<'_> {
    fn get(&self, slot: Slot) -> Value {
        self.0.value(slot.axis().expect("a point's values read only axes"), self.1)
    }
}

fn kind(axis: &Axis) -> Type {
    match axis {
        Axis::Range { .. } => Type::Number,
        Axis::List(values) => values.iter().map(Value::kind).reduce(Type::or).unwrap_or(Type::Any),
    }
}

/// Why a param, an axis or a loop's counter can't have this name.
pub(super) fn name_fault(name: &str) -> Option<String> {
    let word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !word || name.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) {
        Some("a name is made of letters, digits and `_`, and starts with no digit".into())
    } else if ["task", "true", "false"].contains(&name) || CONSTANTS.iter().any(|it| it.0 == name) {
        Some(format!("`{name}` has a meaning in expressions already; choose another name"))
    } else {
        None
    }
}

fn check_names(job: &Job, faults: &mut Vec<Fault>) {
    let of_buffer = |name: &String| {
        job.buffers.iter().any(|it| it.name == *name && matches!(it.contents, Contents::Inputs(_)))
    };
    let params = job.params.keys().map(|name| ("params", name));
    let axes = job.axes.keys().filter(|name| !of_buffer(name)).map(|name| ("sweep", name));
    for (table, name) in params.chain(axes) {
        let twice = table == "params" && job.axes.contains_key(name);
        let twice = twice.then(|| format!("`{name}` is both a param and an axis"));
        let message = name_fault(name).or(twice);
        faults.extend(message.map(|message| Fault::new(format!("{table}.{name}"), message)));
    }
}

/// For each zipped axis but the first of its group by name, that first one.
fn leaders<'a>(job: &'a Job, faults: &mut Vec<Fault>) -> BTreeMap<&'a String, &'a String> {
    let (mut leaders, mut seen) = (BTreeMap::new(), Vec::new());
    for (number, group) in job.zip.iter().enumerate() {
        let mut members = Vec::new();
        for (position, name) in group.iter().enumerate() {
            let mut fault = |message| {
                faults.push(Fault::new(format!("zip[{number}][{position}]"), message));
            };
            match job.axes.get(name) {
                Some(_) if seen.contains(&name) => fault(format!("`{name}` is zipped twice")),
                Some(axis) => members.push((name, axis.count())),
                None => {
                    let suggestion = suggest(name, job.axes.keys().map(String::as_str));
                    fault(format!("unknown axis `{name}`{suggestion}"));
                }
            }
            seen.push(name);
        }
        members.sort_unstable();
        let mut known = members.iter().filter(|(_, count)| *count > 0);
        if let Some((first, count)) = known.next()
            && let Some((other, differing)) = known.find(|(_, other)| other != count)
        {
            let message = format!("`{first}` has length {count} but `{other}` has {differing}");
            faults.push(Fault::new(format!("zip[{number}]"), message));
        }
        leaders.extend(members.iter().skip(1).map(|(name, _)| (*name, members[0].0)));
    }
    leaders
}
