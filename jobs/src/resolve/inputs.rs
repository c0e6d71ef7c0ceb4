//! A command's inputs: the files that its tasks name, and their places in a task's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Files, names};
use crate::fault::Fault;
use crate::job::{CommandInput, Job};
use crate::limits::MAX_INPUTS;
use crate::plan::Plan;
use crate::spec::JobSpec;

/// A file or a glob that some task reads.
pub(super) struct Reference {
    /// Its place in the job's text.
    pub key: String,
    pub pattern: String,
    is_filled_in: bool,
}

/// An entry with a `{name}` gives one for each of its values. `job` may be an outline.
pub(super) fn references(spec: &JobSpec, job: &Job, faults: &mut Vec<Fault>) -> Vec<Reference> {
    let templates = job.command.as_ref().map_or(&[][..], |command| &command.input_templates);
    let mut references = Vec::new();
    for (position, entry) in spec.all_inputs().iter().enumerate() {
        let (key, is_filled_in) = (format!("inputs[{position}]"), templates.contains(entry));
        let patterns = if is_filled_in { fillings(job, entry) } else { Ok([entry.clone()].into()) };
        match patterns {
            Ok(patterns) => references.extend(patterns.into_iter().map(|pattern| Reference {
                key: key.clone(),
                pattern,
                is_filled_in,
            })),
            Err(message) => faults.push(Fault::new(key, message)),
        }
    }
    references
}

/// What a template becomes in the tasks that `where` admits.
fn fillings(job: &Job, template: &str) -> Result<BTreeSet<String>, String> {
    let plan = Plan::new(job).map_err(|_| "the job's sweep has faults")?;
    if plan.task_count() as usize > MAX_INPUTS {
        return Err(format!("a job with `{{name}}` in `inputs` is limited to {MAX_INPUTS} tasks"));
    }
    let admitted = (0..plan.task_count()).filter(|&task| matches!(plan.task(task), Ok(Some(_))));
    Ok(admitted.map(|task| plan.fill_in(template, task)).collect())
}

pub(super) fn load(spec: &JobSpec, files: &mut dyn Files, job: &mut Job, faults: &mut Vec<Fault>) {
    let mut references = references(spec, job, faults);
    // A file that every task gets is then never narrowed to some.
    references.sort_by_key(|reference| reference.is_filled_in);
    let Some(command) = job.command.as_mut().map(Arc::make_mut) else { return };
    let mut folder = Folder::default();
    for reference in references {
        let placed = names::expand(&reference.pattern, files).and_then(|found| {
            found.iter().try_for_each(|name| folder.add(name, &reference, files))
        });
        faults.extend(placed.err().map(|message| Fault::new(reference.key, message)));
    }
    command.inputs = folder.0.into_values().map(|(_, input)| input).collect();
}

/// By its place in a task's folder, each input and the name that the job has for it.
#[derive(Default)]
struct Folder(BTreeMap<String, (String, CommandInput)>);

impl Folder {
    fn add(&mut self, name: &str, by: &Reference, files: &mut dyn Files) -> Result<(), String> {
        let path = names::confined(if names::is_absolute(name) { names::base(name) } else { name });
        let (selector, count) = (by.is_filled_in.then(|| by.pattern.clone()), self.0.len());
        match self.0.get_mut(&path) {
            Some((other, _)) if names::clean(other) != names::clean(name) => {
                return Err(format!("`{other}` and `{name}` would both be `{path}` in the folder"));
            }
            Some((_, input)) if input.selected_by.is_empty() => {}
            Some((_, input)) => input.selected_by.extend(selector),
            None if path.is_empty() => return Err(format!("`{name}` is not the name of a file")),
            None if count >= MAX_INPUTS => {
                return Err(format!("a job is limited to {MAX_INPUTS} inputs"));
            }
            None => {
                let (blob, selected_by) = (files.blob(name)?, Vec::from_iter(selector));
                self.0
                    .insert(path.clone(), (name.into(), CommandInput { path, blob, selected_by }));
            }
        }
        Ok(())
    }
}
