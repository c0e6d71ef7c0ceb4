//! Axes of files, and the names of files that hold a `{name}`.

use std::collections::BTreeSet;

use super::{Files, names};
use crate::fault::Fault;
use crate::job::{Axis, Job};
use crate::limits::MAX_INPUTS;
use crate::plan::Plan;
use crate::spec::JobSpec;
use crate::template;

/// Gives these axes their values, on which the names of other files may depend.
pub(super) fn load_axes(
    spec: &JobSpec,
    files: &mut dyn Files,
    job: &mut Job,
    faults: &mut Vec<Fault>,
) {
    let texts = spec.buffers.values().flat_map(|buffer| buffer.file_names());
    let named = BTreeSet::from_iter(texts.flat_map(|(_, text)| template::names(text)));
    let of_buffers = spec.buffers.iter().filter(|(name, _)| named.contains(name.as_str()));
    let of_buffers = of_buffers
        .filter_map(|(name, buffer)| Some(("buffers", (name, &buffer.files.as_ref()?[..]))));
    for (table, (name, globs)) in spec.file_axes().map(|axis| ("sweep", axis)).chain(of_buffers) {
        let found: Result<Vec<_>, _> =
            globs.iter().map(|glob| names::expand(glob, files)).collect();
        match found.map(|found| found.concat()) {
            Ok(paths) if paths.len() <= MAX_INPUTS => {
                let values = paths.iter().map(|path| path.as_str().into());
                job.axes.insert(name.clone(), Axis::List(values.collect()));
            }
            found => {
                let message =
                    found.err().unwrap_or(format!("an axis is limited to {MAX_INPUTS} files"));
                faults.push(Fault::new(format!("{table}.{name}.files"), message));
            }
        }
    }
}

/// What a text stands for across the sweep. Each of its lines names a file. A point that `where`
/// leaves out needs none, so with `where` a missing file fails only the tasks that want it.
pub(super) fn fillings(
    job: &Job,
    text: &str,
    files: &mut dyn Files,
) -> Result<BTreeSet<String>, String> {
    let plan = Plan::new(job).map_err(|_| "the job's sweep has faults")?;
    let mut texts = plan.fillings(text)?;
    let mut is_there = |text: &String| text.lines().all(|name| files.has(name));
    if job.filter.is_some() && texts.iter().any(&mut is_there) {
        texts.retain(is_there);
    }
    Ok(texts)
}
