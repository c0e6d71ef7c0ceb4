//! The folder in which each task's outputs are saved.

use std::collections::HashSet;
use std::path::Path;

use kernq_jobs::Plan;
use kernq_jobs::job::{Axis, Job};
use kernq_jobs::task::TaskIndex;

use super::{Error, Result};

/// Leaves room for a task's number within the 255 bytes that file systems allow.
const NAME_BYTES: usize = 200;

pub enum Folders {
    /// A job's only task needs none.
    None,
    ByNumber,
    ByAxis(Box<AxisNames>),
}

pub struct AxisNames {
    plan: Plan,
    axis: String,
    /// The values are paths, and their stems are the names.
    are_files: bool,
    /// Set where two tasks would else share a folder.
    adds_number: bool,
}

impl Folders {
    pub fn by_axis(job: &Job, plan: Plan, axis: &str) -> Result<Self> {
        let Some(values) = job.axes.get(axis) else {
            let axes: Vec<_> = job.axes.keys().map(|name| format!("`{name}`")).collect();
            let axes = if axes.is_empty() { "none".into() } else { axes.join(", ") };
            return Err(Error::Unfit(format!("the job has no axis `{axis}`; it has {axes}")));
        };
        let tasks = plan.task_count();
        let are_files = job
            .buffers
            .iter()
            .map(|buffer| &buffer.name)
            .chain(&job.file_axes)
            .any(|it| it == axis);
        let mut names = AxisNames { plan, axis: axis.into(), are_files, adds_number: false };
        names.adds_number = match values {
            Axis::Range { count, .. } => *count != u64::from(tasks),
            Axis::List(_) => {
                // Some file systems ignore case.
                let mut seen = HashSet::new();
                !(0..tasks).all(|task| seen.insert(names.of(task).to_lowercase()))
            }
        };
        Ok(Self::ByAxis(Box::new(names)))
    }

    /// With a slash at its end, or empty.
    pub fn of(&self, task: TaskIndex) -> String {
        match self {
            Self::None => String::new(),
            Self::ByNumber => format!("{task}/"),
            Self::ByAxis(names) if names.adds_number => format!("{}-{task}/", names.of(task)),
            Self::ByAxis(names) => format!("{}/", names.of(task)),
        }
    }
}

impl AxisNames {
    fn of(&self, task: TaskIndex) -> String {
        let params = self.plan.params(task);
        let value = params.iter().find(|(name, _)| *name == self.axis);
        let text = value.map(|(_, value)| value.to_string()).unwrap_or_default();
        let stem = Path::new(&text).file_stem().filter(|_| self.are_files);
        folder_name(stem.and_then(|stem| stem.to_str()).unwrap_or(&text))
    }
}

/// One component of a path, on any system.
fn folder_name(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(NAME_BYTES)];
    let name = text.replace(|c: char| c.is_control() || r#"/\:*?"<>|"#.contains(c), "_");
    if name.trim_matches(['.', ' ']).is_empty() { format!("_{name}_") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_names_one_folder() {
        let names = ["0.5", "../up", "..", "", "C:\\x", "a\nb"].map(folder_name);
        assert_eq!(names, ["0.5", ".._up", "_.._", "__", "C__x", "a_b"]);
    }
}
