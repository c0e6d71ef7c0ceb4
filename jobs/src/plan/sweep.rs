//! The numbering of tasks: from an index to the value of each axis, by division alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use parking_lot::Mutex;

use super::slot::Slot;
use crate::document::suggest;
use crate::expr::{CONSTANTS, Env, Expr, Type, Value};
use crate::fault::Fault;
use crate::job::{Axis, Contents, Job, Search};
use crate::limits::{MAX_TASKS, MAX_TRIALS};
use crate::task::TaskIndex;
use crate::template;
use crate::trials::Trials;

#[derive(Debug)]
pub(super) struct Sweep {
    pub(super) params: BTreeMap<String, Value>,
    /// The derived values that depend on nothing but the point.
    pub(super) derived: BTreeMap<String, Expr<Slot>>,
    /// Sorted by name.
    pub(super) axes: Vec<PlacedAxis>,
    /// The axes that change the program, with one for each zipped group.
    pub(super) defining: Vec<usize>,
    points: u32,
    pub(super) targets: u32,
    /// Of a search, whose tasks are numbered as they are proposed.
    pub(super) trials: Option<Trials>,
    /// For each program of a search, the first task that was seen with it.
    variants: Mutex<HashMap<Vec<u32>, TaskIndex>>,
}

#[derive(Debug)]
pub(super) struct PlacedAxis {
    pub(super) name: String,
    pub(super) values: Axis,
    /// The axis that it moves in step with, which is itself unless it is zipped.
    pub(super) leader: usize,
    kind: Type,
    /// The tasks from one value to the next. Zipped axes share theirs.
    pub(super) stride: u32,
    /// At least 1, also while the axis still waits for its files.
    pub(super) count: u32,
}

/// A point of the sweep.
#[derive(Clone, Copy)]
pub(super) enum At<'a> {
    Task(TaskIndex),
    /// One for each axis.
    Positions(&'a [u32]),
}

impl From<TaskIndex> for At<'_> {
    fn from(task: TaskIndex) -> Self {
        Self::Task(task)
    }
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
        if let Some(search) = &job.search {
            tasks = count_trials(job, search, &leaders, faults).saturating_mul(targets.into());
            if tasks > MAX_TRIALS.into() {
                faults.push(Fault::new(
                    "search",
                    format!("a job is limited to {MAX_TRIALS} trials in all"),
                ));
            }
        } else if tasks > MAX_TASKS.into() {
            faults.push(Fault::new(
                "sweep",
                format!(
                    "a job is limited to {MAX_TASKS} tasks; `[search]` can take a larger space"
                ),
            ));
        }
        let narrow = |wide: u64| u32::try_from(wide).unwrap_or(u32::MAX);
        let axes = job.axes.iter().map(|(name, values)| PlacedAxis {
            name: name.clone(),
            values: values.clone(),
            leader: job
                .axes
                .keys()
                .position(|it| it == *leaders.get(name).unwrap_or(&name))
                .unwrap_or(0),
            kind: kind(values),
            stride: narrow(strides[leaders.get(name).unwrap_or(&name)]),
            count: narrow(values.count().max(1)),
        });
        let unresolved = job.axes.values().any(|axis| axis.count() == 0);
        let points = if unresolved { 0 } else { narrow(tasks) / targets };
        let (derived, defining, variants) = Default::default();
        Self {
            params: job.params.clone(),
            derived,
            axes: axes.collect(),
            defining,
            points,
            targets,
            trials: job.trials().cloned(),
            variants,
        }
    }

    pub(super) fn of_params(params: BTreeMap<String, Value>) -> Self {
        Self::new(&Job { params, ..Job::default() }, &mut Vec::new())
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

    pub(super) fn position<'a>(&self, axis: usize, at: impl Into<At<'a>>) -> u32 {
        let PlacedAxis { stride, count, .. } = self.axes[axis];
        let position = match (at.into(), &self.trials) {
            (At::Positions(positions), _) => positions[axis],
            (At::Task(task), None) => task / stride,
            (At::Task(task), Some(trials)) => {
                trials.positions(task).and_then(|it| it.get(axis).copied()).unwrap_or(0)
            }
        };
        position % count
    }

    /// False for a trial that is yet to be proposed.
    pub(super) fn knows(&self, task: TaskIndex) -> bool {
        self.trials.as_ref().is_none_or(|trials| trials.positions(task).is_some())
    }

    pub(super) fn value<'a>(&self, axis: usize, index: impl Into<At<'a>>) -> Value {
        match &self.axes[axis].values {
            Axis::List(values) if values.is_empty() => "".into(),
            values => values.get(self.position(axis, index)),
        }
    }

    /// The value of a param, an axis or a derived name.
    pub(super) fn named<'a>(&self, name: &str, index: impl Into<At<'a>> + Copy) -> Option<Value> {
        let of_axis = || Some(self.value(self.axis(name)?, index));
        self.params.get(name).cloned().or_else(of_axis).or_else(|| self.derive(name, index)?.ok())
    }

    pub(super) fn derive<'a>(
        &self,
        name: &str,
        index: impl Into<At<'a>>,
    ) -> Option<Result<Value, String>> {
        Some(self.derived.get(name)?.eval(&mut Axes(self, index.into())))
    }

    pub(super) fn fill_in<'a>(&self, text: &str, at: impl Into<At<'a>> + Copy) -> String {
        template::fill_in(text, &|name| match (name, at.into()) {
            ("task", At::Task(task)) => Some(Value::Int(task.into())),
            ("task", At::Positions(positions)) => {
                let leaders = self
                    .axes
                    .iter()
                    .zip(positions)
                    .enumerate()
                    .filter(|(at, (axis, _))| axis.leader == *at);
                Some(Value::Int(
                    leaders
                        .map(|(_, (axis, position))| {
                            i128::from(axis.stride) * i128::from(*position)
                        })
                        .sum(),
                ))
            }
            _ => self.named(name, at),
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
        let leaders = BTreeSet::from_iter(
            self.axes_behind(names).into_iter().map(|axis| self.axes[axis].leader),
        );
        leaders.into_iter().filter(|axis| self.axes[*axis].count > 1).collect()
    }

    /// The positions of a point for each combination of these axes, and how many there are.
    pub(super) fn across(&self, axes: Vec<usize>) -> (u64, impl Iterator<Item = Vec<u32>>) {
        let count = axes
            .iter()
            .fold(1_u64, |count, axis| count.saturating_mul(self.axes[*axis].count.into()));
        let point = move |mut number: u64| {
            let mut positions = vec![0; self.axes.len()];
            for &axis in axes.iter().rev() {
                let count = u64::from(self.axes[axis].count);
                (positions[axis], number) = ((number % count) as u32, number / count);
            }
            Vec::from_iter(self.axes.iter().map(|axis| positions[axis.leader]))
        };
        (count, (0..count).map(point))
    }

    pub(super) fn values(&self, index: TaskIndex) -> Vec<(&str, Value)> {
        let is_known = |name| self.knows(index) || self.params.contains_key(name);
        let named = |name| Some((name, self.named(name, index).filter(|_| is_known(name))?));
        let mut values: Vec<_> = self.names().filter_map(named).collect();
        values.sort_unstable_by_key(|(name, _)| *name);
        values
    }

    /// The first task that has the same values as this one on the axes that change the program.
    pub(super) fn variant(&self, index: TaskIndex) -> TaskIndex {
        let positions = self.defining.iter().map(|axis| self.position(*axis, index));
        match self.trials {
            None => positions
                .zip(&self.defining)
                .map(|(position, axis)| position * self.axes[*axis].stride)
                .sum(),
            Some(_) => *self.variants.lock().entry(positions.collect()).or_insert(index),
        }
    }
}

pub(super) struct Axes<'a>(pub &'a Sweep, pub At<'a>);

impl Env<Slot> for Axes<'_> {
    fn get(&self, slot: Slot) -> Value {
        self.0.value(slot.axis().expect("a point's values read only axes"), self.1)
    }
}

/// Of one target.
fn count_trials(
    job: &Job,
    search: &Search,
    leaders: &BTreeMap<&String, &String>,
    faults: &mut Vec<Fault>,
) -> u64 {
    let bits: f64 = job.axes.values().map(|axis| (axis.count().max(1) as f64).log2()).sum();
    if bits > 120.0 || job.axes.values().any(|axis| axis.count() > MAX_TASKS.into()) {
        faults.push(Fault::new(
            "sweep",
            format!("a search is limited to 2^120 points, and {MAX_TASKS} values on an axis"),
        ));
    }
    let by = BTreeSet::from_iter(
        search.by.iter().flatten().map(|name| *leaders.get(name).unwrap_or(&name)),
    );
    by.into_iter().fold(search.budget.into(), |trials: u64, name| match job.axes.get(name) {
        Some(axis) => trials.saturating_mul(axis.count().max(1)),
        None => {
            let suggestion = suggest(name, job.axes.keys().map(String::as_str));
            faults.push(Fault::new("search.by", format!("unknown axis `{name}`{suggestion}")));
            trials
        }
    })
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
