//! From a job's text to the stored [`Job`], in two stages.
//!
//! [`parse`] finds every fault that the text alone can show. [`resolve`] then reads the files and
//! the other jobs' outputs that the job names, which may be much later.

mod arrays;
mod axes;
mod buffers;
mod command;
mod inputs;
mod macros;
mod names;
mod reach;
mod reference;
mod search;
mod templates;

mod outline;
mod overrides;
mod program;
mod resources;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::overrides::Overrides;
use crate::array;
use crate::device::Backend;
use crate::digest::Digest;
use crate::document::{self, Document, Syntax};
use crate::fault::Fault;
use crate::job::{Input, Job};
use crate::plan::Plan;
use crate::spec::JobSpec;
use crate::task::{JobId, TaskIndex};

/// The files that come with a job, and the outputs of earlier jobs.
///
/// Names are passed as the job spells them, so they may be absolute or hold `..`. A server must
/// treat them as keys, never as paths. An error is a message for the user.
pub trait Files {
    /// The names that match a glob, in any order. Others may be among them.
    fn list(&mut self, pattern: &str) -> Result<Vec<String>, String>;

    fn has(&mut self, name: &str) -> bool;

    /// A source file or header.
    fn read(&mut self, name: &str) -> Result<Vec<u8>, String>;

    /// A data file, as bare bytes in a blob.
    fn array(&mut self, name: &str, options: &array::Options) -> Result<Input, String>;

    /// A command's input, as it is.
    fn blob(&mut self, name: &str) -> Result<Digest, String>;

    /// An output of each succeeded task of a finished job, in task order.
    fn outputs(&mut self, job: JobId, output: &str) -> Result<Vec<(TaskIndex, Input)>, String>;

    fn plan(&mut self, job: JobId) -> Result<Plan, String>;

    /// The same outputs as one array of shape `[tasks, …]`.
    fn gather(&mut self, job: JobId, output: &str) -> Result<Input, String>;
}

/// A job that is sound as far as its text shows. Store it as MessagePack, like a [`Job`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// With the overrides applied.
    pub spec: JobSpec,
    /// Axes to narrow to some of their values, once their files are known.
    pins: Vec<(String, String)>,
    /// Kept so that later faults get their lines.
    text: String,
    syntax: Syntax,
    /// Where each backend's `code` stands, for build logs: a file's name and a line.
    code_places: Vec<(Backend, String, u32)>,
    #[serde(default)]
    reference_code_places: Vec<(Backend, String, u32)>,
}

/// Reads and checks a job, reporting all faults at once.
pub fn parse(
    bytes: &[u8],
    syntax: Syntax,
    overrides: &Overrides,
) -> Result<Submission, Vec<Fault>> {
    let text = document::decode(bytes)?;
    let document = Document::parse(&text, syntax)?;
    let mut pins = Vec::new();
    let spec: JobSpec = document.read(|spec, faults| {
        pins = overrides.apply(spec, faults);
        let job = outline::outline(spec, faults);
        faults.extend(Plan::new(&job).err().into_iter().flatten());
    })?;
    let places = |spec: &JobSpec, table: &str| {
        let inline = program::specs(spec).filter(|(_, program)| program.code.is_some());
        Vec::from_iter(inline.map(|(backend, _)| {
            match (syntax, format!("{table}{backend}.code")) {
                (Syntax::Toml, path) => {
                    let file = overrides.file.as_deref().map_or("job.toml", names::base);
                    (backend, file.to_owned(), document.first_line_of(&path))
                }
                (Syntax::Json, path) => (backend, path, 1),
            }
        }))
    };
    let code_places = places(&spec, "");
    let reference_code_places =
        reference::spec_of(&spec).map(|it| places(&it, "reference.")).unwrap_or_default();
    Ok(Submission {
        spec,
        pins,
        text: text.to_string(),
        syntax,
        code_places,
        reference_code_places,
    })
}

/// Reads what the job names, and tries the tasks at both ends of its sweep.
pub fn resolve(submission: &Submission, files: &mut impl Files) -> Result<(Job, Plan), Vec<Fault>> {
    let (job, plan) = resolve_accepted(submission, files)?;
    let faults = axes::without_effect(&submission.spec, &job, &plan);
    if faults.is_empty() { Ok((job, plan)) } else { Err(submission.locate(faults)) }
}

/// As [`resolve`], for a job that was accepted and has waited for other jobs since. Its axes were
/// judged then.
pub fn resolve_accepted(
    submission: &Submission,
    files: &mut impl Files,
) -> Result<(Job, Plan), Vec<Fault>> {
    let (spec, mut faults) = (&submission.spec, Vec::new());
    let mut job = submission.outline_with_axes(files)?;
    program::load(submission, files, &mut job, &mut faults);
    reference::load(submission, files, &mut job, &mut faults);
    arrays::load(spec, files, &mut job, &mut faults);
    inputs::load(spec, files, &mut job, &mut faults);
    if faults.is_empty() {
        for (axis, value) in &submission.pins {
            faults.extend(overrides::pin(&mut job, axis, value).err());
        }
    }
    let plan = if faults.is_empty() {
        search::complete(&mut job).and_then(|()| tried_plan(&job))
    } else {
        Err(faults)
    };
    Ok((job, plan.map_err(|faults| submission.locate(faults))?))
}

fn tried_plan(job: &Job) -> Result<Plan, Vec<Fault>> {
    let plan = Plan::new(job)?;
    let faults = plan.certain_faults();
    if faults.is_empty() { Ok(plan) } else { Err(faults) }
}

impl Submission {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The job without the contents of its files. It tells the name, queue, limits and backends,
    /// but it cannot run.
    pub fn outline(&self) -> Job {
        outline::outline(&self.spec, &mut Vec::new())
    }

    fn of_reference(&self) -> Option<Self> {
        let spec = reference::spec_of(&self.spec)?;
        Some(Self { spec, code_places: self.reference_code_places.clone(), ..self.clone() })
    }

    fn outline_with_axes(&self, files: &mut impl Files) -> Result<Job, Vec<Fault>> {
        let (mut job, mut faults) = (self.outline(), Vec::new());
        templates::load_axes(&self.spec, files, &mut job, &mut faults);
        if faults.is_empty() { Ok(job) } else { Err(self.locate(faults)) }
    }

    /// The jobs that must succeed first, from `after` and `from`.
    pub fn dependencies(&self) -> Vec<JobId> {
        outline::dependencies(&self.spec)
    }

    /// Whether a buffer reads another job's outputs, so that [`resolve`] must wait for the dependencies.
    pub fn reads_jobs(&self) -> bool {
        self.spec.buffers.values().any(|buffer| buffer.jobs().next().is_some())
    }

    /// Gives faults the lines of their paths in the job's text.
    pub fn locate(&self, faults: Vec<Fault>) -> Vec<Fault> {
        if faults.is_empty() {
            return faults;
        }
        document::locate(self.text.as_bytes(), self.syntax, faults)
    }

    /// What can be judged of a job that cannot be resolved yet.
    pub fn check_unresolved(&self, files: &mut impl Files) -> Result<(), Vec<Fault>> {
        self.file_names(files)?;
        let mut job = self.outline_with_axes(files)?;
        // A source that is missing by now is among the job's `blobs`, and out of a client's reach.
        program::load(self, files, &mut job, &mut Vec::new());
        let faults = Plan::new(&job).map(|plan| axes::without_effect(&self.spec, &job, &plan));
        let faults = faults.unwrap_or_else(|faults| faults);
        if faults.is_empty() { Ok(()) } else { Err(self.locate(faults)) }
    }

    /// Every file that must come with the job, less those in its `blobs`. Only sources are read.
    pub fn file_names(&self, files: &mut impl Files) -> Result<Vec<String>, Vec<Fault>> {
        let (spec, mut faults) = (&self.spec, Vec::new());
        let (job, mut wanted) = (self.outline_with_axes(files)?, BTreeSet::new());
        let inputs = inputs::references(spec, &job, &mut faults).into_iter();
        let mut references = Vec::from_iter(inputs.map(|input| (input.key, input.pattern, true)));
        for (name, globs) in spec.file_axes() {
            references
                .extend(globs.iter().map(|glob| (format!("sweep.{name}"), glob.clone(), true)));
        }
        for (path, pattern, is_glob) in arrays::references(spec) {
            match (!is_glob && spec.is_template(pattern))
                .then(|| templates::fillings(&job, pattern, files))
            {
                None => references.push((path, pattern.into(), is_glob)),
                Some(Ok(names)) => {
                    references.extend(names.into_iter().map(|name| (path.clone(), name, false)))
                }
                Some(Err(message)) => faults.push(Fault::new(path, message)),
            }
        }
        for (path, pattern, is_glob) in references {
            let pattern = pattern.as_str();
            let uploaded =
                || names::is_glob(pattern) && names::matches_any(pattern, spec.blobs.keys());
            if spec.blobs.contains_key(pattern) || (is_glob && uploaded()) {
                continue;
            }
            let found = match is_glob {
                true => names::expand(pattern, files),
                false => names::require(pattern, files).map(|()| vec![pattern.to_owned()]),
            };
            match found {
                Ok(found) => wanted.extend(found),
                Err(message) => faults.push(Fault::new(path, message)),
            }
        }
        wanted.extend(program::file_names(self, &job, files, &mut faults));
        if let Some(reference) = self.of_reference() {
            let mut own_faults = Vec::new();
            wanted.extend(program::file_names(&reference, &job, files, &mut own_faults));
            faults.extend(crate::plan::in_reference(own_faults));
        }
        if faults.is_empty() { Ok(wanted.into_iter().collect()) } else { Err(self.locate(faults)) }
    }
}
