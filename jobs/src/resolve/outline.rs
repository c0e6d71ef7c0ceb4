//! The part of a [`Job`] that follows from its text alone, and the rules between top-level keys.

use super::{arrays, buffers, command, names, program, reference, search};
use crate::expr::Value;
use crate::expr::placement::{Predicate, Score};
use crate::fault::Fault;
use crate::job::{Axis, Job, VERSION};
use crate::limits::{
    MAX_GRACE, MAX_MEASURED_RUNS, MAX_METRICS, MAX_NAME_BYTES, MAX_NAMES, MAX_RETRIES,
    MAX_VALUE_BYTES,
};
use crate::plan::constant;
use crate::spec::{AxisSpec, Formula, JobSpec, Range};
use crate::task::JobId;

/// Programs hold no sources yet, and axes and buffers that come from files are empty.
pub(super) fn outline(spec: &JobSpec, faults: &mut Vec<Fault>) -> Job {
    let mut job = Job {
        version: VERSION,
        name: spec.name.clone().unwrap_or_else(|| "job".into()),
        labels: spec.labels.clone(),
        queue: spec.queue().into(),
        priority: spec.priority,
        timeout: spec.timeout(),
        pending_timeout: spec.pending_timeout.map(|period| period.0),
        retries: spec.retries,
        require: spec.require.clone(),
        prefer: spec.prefer.clone(),
        each: spec.each,
        min_targets: spec.min_targets.unwrap_or(1),
        after: dependencies(spec),
        params: spec.params.clone(),
        derived: spec.derived.clone(),
        file_axes: spec.file_axes().map(|(name, _)| name.clone()).collect(),
        zip: spec.zip.clone(),
        filter: spec.filter.clone(),
        skip_on: spec.skip_on.to_vec(),
        defines: spec.defines.to_vec(),
        measure: spec.measure,
        metrics: spec.metrics.clone(),
        search: spec.search.as_ref().map(|search| search::outline(spec, search, faults)),
        sanitize: spec.sanitize,
        request: super::resources::request(spec, faults),
        steps: spec.steps.clone(),
        ..Job::default()
    };
    if let Some(fault) = past_a_limit(spec) {
        faults.push(fault);
        return Job { version: VERSION, ..Job::default() };
    }
    check_settings(spec, faults);
    for (name, values) in &spec.sweep {
        let axis = axis(values, spec).unwrap_or_else(|(key, message)| {
            faults.push(Fault::new(format!("sweep.{name}{key}"), message));
            Axis::List([].into())
        });
        job.axes.insert(name.clone(), axis);
    }
    program::outline(spec, &mut job, faults);
    buffers::outline(spec, &mut job, faults);
    command::outline(spec, &mut job, faults);
    reference::outline(spec, &mut job, faults);
    job
}

pub(super) fn dependencies(spec: &JobSpec) -> Vec<JobId> {
    let read = spec.buffers.values().flat_map(|buffer| buffer.jobs());
    let mut jobs: Vec<_> = spec.after.iter().copied().chain(read).collect();
    jobs.sort_unstable();
    jobs.dedup();
    jobs
}

/// The limits that keep all later checks cheap.
fn past_a_limit(spec: &JobSpec) -> Option<Fault> {
    let counts = [
        ("labels", spec.labels.len()),
        ("params", spec.params.len()),
        ("derived", spec.derived.len()),
        ("sweep", spec.sweep.len()),
        ("zip", spec.zip.iter().map(Vec::len).sum()),
        ("defines", spec.defines.len()),
        ("buffers", spec.buffers.len()),
        ("after", spec.after.len()),
        ("env", spec.env.len()),
        ("outputs", spec.outputs.as_ref().map_or(0, |outputs| outputs.len())),
        ("checkpoint", spec.checkpoint.len()),
    ];
    let inputs =
        spec.inputs.iter().enumerate().map(|(at, it)| (format!("inputs[{at}]"), &**it, true));
    let patterns = arrays::references(spec).chain(inputs);
    if let Some((path, ..)) =
        patterns.filter(|(_, it, many)| *many && names::is_glob(it)).nth(MAX_NAMES)
    {
        return Some(Fault::new(path, format!("a job is limited to {MAX_NAMES} globs")));
    }
    let listed = spec.sweep.iter().filter_map(|(name, axis)| match axis {
        AxisSpec::List(values) => Some(("sweep", name, values.as_slice())),
        AxisSpec::Range(_) => None,
    });
    let params =
        spec.params.iter().map(|(name, value)| ("params", name, std::slice::from_ref(value)));
    let long = |value: &Value| matches!(value, Value::Text(text) if text.len() > MAX_VALUE_BYTES);
    if let Some((table, name, _)) = params.chain(listed).find(|(.., all)| all.iter().any(long)) {
        let message = format!("a value is limited to {MAX_VALUE_BYTES} bytes");
        return Some(Fault::new(format!("{table}.{name}"), message));
    }
    let (key, _) = counts.into_iter().find(|(_, count)| *count > MAX_NAMES)?;
    Some(Fault::new(key, format!("`{key}` is limited to {MAX_NAMES} entries")))
}

fn check_settings(spec: &JobSpec, faults: &mut Vec<Fault>) {
    let mut refuse = |broken: bool, path: &str, message: std::fmt::Arguments| {
        if broken {
            faults.push(Fault::new(path, message.to_string()));
        }
    };
    let names = [("name", &spec.name), ("queue", &spec.queue)];
    let names = names.into_iter().filter_map(|(path, name)| Some((path, name.as_ref()?)));
    let labels = spec.labels.iter().flat_map(|(key, value)| [("labels", key), ("labels", value)]);
    for (path, text) in names.chain(labels) {
        let limit = format_args!("names and labels are limited to {MAX_NAME_BYTES} bytes");
        refuse(text.len() > MAX_NAME_BYTES, path, limit);
        refuse(text.contains('\0'), path, format_args!("names and labels cannot hold NUL"));
    }
    let instant = spec.timeout.is_some_and(|period| period.0.is_zero());
    refuse(instant, "timeout", format_args!("no task can run in no time"));
    refuse(
        spec.grace.is_some_and(|it| it.0 > MAX_GRACE),
        "grace",
        format_args!("the limit is 10 minutes"),
    );
    refuse(spec.retries > MAX_RETRIES, "retries", format_args!("the limit is {MAX_RETRIES}"));
    refuse(spec.metrics.len() > MAX_METRICS, "metrics", format_args!("the limit is {MAX_METRICS}"));
    let stray = spec.min_targets.is_some() && spec.each.is_none();
    refuse(stray, "min_targets", format_args!("`min_targets` goes only with `each`"));
    refuse(spec.min_targets == Some(0), "min_targets", format_args!("the least is 1"));
    if let Some(measure) = spec.measure {
        let limit = format_args!("the limit is {MAX_MEASURED_RUNS}");
        refuse(measure.runs == Some(0), "measure.runs", format_args!("the least is 1"));
        refuse(measure.runs > Some(MAX_MEASURED_RUNS), "measure.runs", limit);
        refuse(measure.warmup > Some(MAX_MEASURED_RUNS), "measure.warmup", limit);
    }
    let require = spec.require.as_deref().and_then(|text| Predicate::compile(text).err());
    let prefer = spec.prefer.as_deref().and_then(|text| Score::compile(text).err());
    faults.extend(require.map(|message| Fault::new("require", message)));
    faults.extend(prefer.map(|message| Fault::new("prefer", message)));
}

/// The end of the path to the key at fault, and the message.
type AxisFault = (&'static str, String);

fn axis(axis: &AxisSpec, spec: &JobSpec) -> Result<Axis, AxisFault> {
    let axis = match axis {
        AxisSpec::List(values) => Axis::List(values.as_slice().into()),
        AxisSpec::Range(Range { files: Some(globs), start: None, end: None, step: None })
            if (1..=MAX_NAMES).contains(&globs.len()) =>
        {
            return Ok(Axis::List([].into()));
        }
        AxisSpec::Range(Range { files: Some(_), .. }) => {
            return Err((
                ".files",
                format!("an axis of files has from 1 to {MAX_NAMES} globs, and no other key"),
            ));
        }
        AxisSpec::Range(range) => span(range, spec)?,
    };
    if axis.count() == 0 { Err(("", "the axis has no values".into())) } else { Ok(axis) }
}

fn span(range: &Range, spec: &JobSpec) -> Result<Axis, AxisFault> {
    let bound = |key, formula: &Option<Formula>| {
        let Some(formula) = formula else { return Ok(None) };
        let value = constant(formula, spec).map_err(|message| (key, message))?;
        let int = value.to_int().ok().and_then(|int| i64::try_from(int).ok());
        int.map(Some).ok_or_else(|| {
            let remedy = "list other values, or scale the axis where it is used (`i * 0.1`)";
            (key, format!("a range holds 64-bit integers, not {value}; {remedy}"))
        })
    };
    let start = bound(".start", &range.start)?.unwrap_or(0);
    let end = bound(".end", &range.end)?.ok_or(("", "the range needs an `end`".into()))?;
    let step = bound(".step", &range.step)?.unwrap_or(1);
    if step == 0 {
        return Err((".step", "a step of 0 never ends".into()));
    }
    let ahead = if step > 0 { end > start } else { end < start };
    let count = if ahead { end.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
    Ok(Axis::Range { start, step, count })
}
