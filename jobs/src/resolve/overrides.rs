//! Changes to a job from the command line. They travel beside its text, which keeps its lines.

use super::{names, resources};
use crate::document::suggest;
use crate::expr::Value;
use crate::fault::Fault;
use crate::job::{Axis, Contents, Job};
use crate::limits::MAX_NAME_BYTES;
use crate::spec::{AxisSpec, JobSpec, OneOrMany, Period, Range};

/// The lists hold `NAME=VALUE` as it was typed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    /// Each sets a param, or narrows an axis to one value or to several with commas.
    pub set: Vec<String>,
    pub labels: Vec<String>,
    /// Each names the job that a buffer reads.
    pub from: Vec<String>,
    pub queue: Option<String>,
    pub priority: Option<i32>,
    pub require: Option<String>,
    pub timeout: Option<String>,
    pub sanitize: bool,
    /// By their keys in `[resources]`.
    pub resources: Vec<(&'static str, String)>,
    /// The name of the job's file, which gives the job's default name and stands in build logs.
    pub file: Option<String>,
}

impl Overrides {
    pub fn to_query(&self) -> Vec<(&'static str, String)> {
        let lists = [("set", &self.set), ("label", &self.labels), ("from", &self.from)];
        let lists =
            lists.into_iter().flat_map(|(key, all)| all.iter().map(move |one| (key, one.clone())));
        let singles = [
            ("queue", self.queue.clone()),
            ("priority", self.priority.map(|priority| priority.to_string())),
            ("require", self.require.clone()),
            ("timeout", self.timeout.clone()),
            ("file", self.file.clone()),
            ("sanitize", self.sanitize.then(|| "true".into())),
        ];
        lists
            .chain(singles.into_iter().filter_map(|(key, value)| Some((key, value?))))
            .chain(self.resources.clone())
            .collect()
    }

    /// Keys that are not overrides are left to the caller.
    pub fn from_query<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, Vec<Fault>> {
        let mut overrides = Self::default();
        for (key, value) in pairs {
            match key {
                "set" => overrides.set.push(value.into()),
                "label" => overrides.labels.push(value.into()),
                "from" => overrides.from.push(value.into()),
                "queue" => overrides.queue = Some(value.into()),
                "require" => overrides.require = Some(value.into()),
                "timeout" => overrides.timeout = Some(value.into()),
                "file" => overrides.file = Some(value.into()),
                "sanitize" => {
                    overrides.sanitize = value
                        .parse()
                        .map_err(|_| vec![Fault::new("--sanitize", "expected true or false")])?
                }
                "priority" => {
                    let fault = || Fault::new("--priority", format!("`{value}` is not an integer"));
                    overrides.priority = Some(value.parse().map_err(|_| vec![fault()])?);
                }
                _ => overrides.resources.extend(
                    resources::KEYS.iter().find(|it| **it == key).map(|key| (*key, value.into())),
                ),
            }
        }
        Ok(overrides)
    }

    /// Returns the axes to [`pin`] once the job is resolved.
    pub(super) fn apply(
        &self,
        spec: &mut JobSpec,
        faults: &mut Vec<Fault>,
    ) -> Vec<(String, String)> {
        spec.queue = self.queue.clone().or(spec.queue.take());
        spec.sanitize |= self.sanitize;
        spec.priority = self.priority.unwrap_or(spec.priority);
        spec.name = spec
            .name
            .take()
            .filter(|name| !name.trim().is_empty())
            .or_else(|| self.file.as_deref().and_then(stem));
        if let Some(text) = &self.require {
            match crate::expr::placement::Predicate::compile(text) {
                Ok(_) => spec.require = Some(text.clone()),
                Err(message) => faults.push(Fault::new("--require", message)),
            }
        }
        match self.timeout.as_deref().map(|text| Period::try_from(Value::from(text))) {
            Some(Ok(period)) => spec.timeout = Some(period),
            Some(Err(message)) => faults.push(Fault::new("--timeout", message)),
            None => {}
        }
        for (key, text) in &self.resources {
            let flag = format!("--{}", key.replace('_', "-"));
            faults.extend(
                resources::set(&mut spec.resources, key, text).err().map(|it| Fault::new(flag, it)),
            );
        }
        let mut pins = Vec::new();
        for (flag, pairs) in
            [("--set", &self.set), ("--label", &self.labels), ("--from", &self.from)]
        {
            for pair in pairs {
                let applied = match (flag, pair.split_once('=')) {
                    (_, None | Some(("", _))) => Err(format!("`{pair}` is not NAME=VALUE")),
                    ("--set", Some((name, text))) => set(spec, name.trim(), text, &mut pins),
                    ("--from", Some((name, id))) => read_from(spec, name.trim(), id.trim()),
                    (_, Some((name, text))) => {
                        spec.labels.insert(name.into(), text.into());
                        Ok(())
                    }
                };
                faults.extend(applied.err().map(|message| Fault::new(flag, message)));
            }
        }
        pins
    }
}

fn stem(file: &str) -> Option<String> {
    let base = names::base(file);
    let stem = base.rsplit_once('.').map_or(base, |(stem, _)| stem);
    (!stem.is_empty()).then(|| stem[..stem.floor_char_boundary(MAX_NAME_BYTES)].into())
}

fn set(
    spec: &mut JobSpec,
    name: &str,
    text: &str,
    pins: &mut Vec<(String, String)>,
) -> Result<(), String> {
    let buffer = spec.buffers.get_mut(name);
    let reads_tasks = buffer.as_ref().and_then(|it| it.from.as_ref()).is_some_and(|it| !it.gather);
    let is_zipped = spec.zip.iter().flatten().any(|axis| axis == name);
    if let Some(value) = spec.params.get_mut(name) {
        match &values_like(std::slice::from_ref(value), text)?[..] {
            [one] => *value = one.clone(),
            several => {
                spec.params.remove(name);
                spec.sweep.insert(name.into(), AxisSpec::List(several.into()));
            }
        }
    } else if reads_tasks || is_zipped {
        pins.retain(|(axis, _)| axis != name);
        pins.push((name.into(), text.into()));
    } else if let Some(axis) = spec.sweep.get_mut(name) {
        match axis {
            AxisSpec::Range(Range { files: Some(files), .. }) => *files = paths(text),
            AxisSpec::Range(_) => *axis = AxisSpec::List(values_like(&[Value::Int(0)], text)?),
            AxisSpec::List(known) => *known = values_like(known, text)?,
        }
    } else if let Some(files) = buffer.and_then(|buffer| buffer.files.as_mut()) {
        *files = paths(text);
    } else {
        let with_files = spec.buffers.iter().filter(|(_, buffer)| buffer.files.is_some());
        let known = spec.params.keys().chain(spec.sweep.keys()).chain(with_files.map(|it| it.0));
        let suggestion = suggest(name, known.map(String::as_str));
        return Err(format!("the job has no param or axis `{name}`{suggestion}"));
    }
    Ok(())
}

/// Text may hold commas, so it is cut there only if each part is one of the values that it replaces.
fn values_like(known: &[Value], text: &str) -> Result<Vec<Value>, String> {
    let whole = typed_like(known, text);
    let parts: Result<Vec<_>, _> =
        text.split(',').map(|part| typed_like(known, part.trim())).collect();
    let is_new_text = |value: &Value| matches!(value, Value::Text(_)) && !known.contains(value);
    // `1,000` is more likely a thousand than 1 and 0.
    let is_grouped = text
        .split(',')
        .skip(1)
        .any(|part| part.len() == 3 && part.starts_with('0') && !part.contains('.'));
    match parts {
        Ok(parts)
            if !is_grouped
                && !parts.iter().any(is_new_text)
                && !whole.as_ref().is_ok_and(|it| known.contains(it)) =>
        {
            Ok(parts)
        }
        _ => Ok(vec![whole?]),
    }
}

/// A comma parts two paths if there is a file's ending or a glob on each side.
fn paths(text: &str) -> OneOrMany<String> {
    let are_several = text.split(',').all(|part| names::base(part).contains(['.', '*']));
    OneOrMany(if are_several {
        text.split(',').map(|it| it.trim().into()).collect()
    } else {
        vec![text.into()]
    })
}

/// Reads `text` as the same sort of value as those that it replaces.
fn typed_like(known: &[Value], text: &str) -> Result<Value, String> {
    let all = |is: fn(&Value) -> bool| known.iter().all(is);
    let word = text.trim().replace('_', "");
    let int = word.parse().ok().and_then(|int| Value::checked(Some(int)).ok());
    let float = word.parse().ok().map(Value::Float);
    let flag = word.to_ascii_lowercase().parse().ok().map(Value::Bool);
    let (value, wanted) = if all(|value| matches!(value, Value::Text(_))) {
        (Some(text.into()), "text")
    } else if all(|value| matches!(value, Value::Bool(_))) {
        (flag, "true or false")
    } else if all(|value| matches!(value, Value::Float(_))) {
        (float, "a number")
    } else if all(|value| matches!(value, Value::Int(_) | Value::Float(_))) {
        (int.or(float), "a number")
    } else {
        (int.or(float).or(flag).or(Some(text.into())), "a value")
    };
    value.ok_or_else(|| format!("`{text}` is not {wanted}"))
}

fn read_from(spec: &mut JobSpec, name: &str, id: &str) -> Result<(), String> {
    let id = id.parse().map_err(|_| format!("`{id}` is not a job's id"))?;
    let Some(buffer) = spec.buffers.get_mut(name) else {
        let suggestion = suggest(name, spec.buffers.keys().map(String::as_str));
        return Err(format!("the job has no buffer `{name}`{suggestion}"));
    };
    buffer.from.get_or_insert_default().job = Some(id);
    (buffer.file, buffer.files, buffer.member, buffer.format) = (None, None, None, None);
    (buffer.data, buffer.fill, buffer.columns) = (None, None, None);
    (buffer.random, buffer.low, buffer.high) = (None, None, None);
    Ok(())
}

/// Narrows an axis, and those zipped with it, to the positions of some of its values.
pub(super) fn pin(job: &mut Job, name: &str, text: &str) -> Result<(), Fault> {
    let find = |axis| {
        position_of(axis, text)
            .map(|it| vec![it])
            .or_else(|| text.split(',').map(|it| position_of(axis, it.trim())).collect())
    };
    let positions: Vec<_> = job.axes.get(name).and_then(find).ok_or_else(|| {
        Fault::new("--set", format!("`{text}` is not among the values of the axis `{name}`"))
    })?;
    let zipped = job.zip.iter().find(|group| group.iter().any(|axis| axis == name));
    for name in zipped.cloned().unwrap_or_else(|| vec![name.into()]) {
        let Some(axis) = job
            .axes
            .get_mut(&name)
            .filter(|axis| positions.iter().all(|it| axis.count() > u64::from(*it)))
        else {
            return Err(Fault::new(
                "zip",
                format!("`{name}` is shorter than the axes zipped with it"),
            ));
        };
        *axis = Axis::List(positions.iter().map(|position| axis.get(*position)).collect());
        let contents =
            job.buffers.iter_mut().find(|buffer| buffer.name == name).map(|it| &mut it.contents);
        if let Some(Contents::Inputs(inputs)) = contents {
            *inputs = positions.iter().filter_map(|it| inputs.get(*it as usize)).cloned().collect();
        }
    }
    Ok(())
}

fn position_of(axis: &Axis, text: &str) -> Option<u32> {
    match axis {
        Axis::List(values) => {
            let wanted = typed_like(values, text).ok()?;
            values.iter().position(|value| value.equals(&wanted))?.try_into().ok()
        }
        Axis::Range { start, step, count } => {
            let distance = i128::from(text.trim().parse::<i64>().ok()?) - i128::from(*start);
            let position = u32::try_from(distance / i128::from(*step)).ok()?;
            (distance % i128::from(*step) == 0 && u64::from(position) < *count).then_some(position)
        }
    }
}
