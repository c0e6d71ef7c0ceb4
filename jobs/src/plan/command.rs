//! What a task of a command job starts, and the files that it takes and leaves.

use std::collections::BTreeSet;

use super::Plan;
use super::sweep::At;
use crate::job::CommandInput;
use crate::limits::MAX_INPUTS;
use crate::task::TaskIndex;
use crate::template;

/// A command with a task's values filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub words: Vec<String>,
    pub env: Vec<(String, String)>,
    pub directory: Option<String>,
    pub inputs: Vec<CommandInput>,
    pub outputs: Vec<String>,
    pub checkpoint: Vec<String>,
}

impl Plan {
    /// `None` for a kernel job.
    pub fn command(&self, index: TaskIndex) -> Option<Invocation> {
        let command = self.command.as_ref()?;
        let fill = |text: &String| self.fill_in(text, index);
        let fill_all = |texts: &[String]| Vec::from_iter(texts.iter().map(fill));
        let wanted = fill_all(&command.input_templates);
        let is_own = |input: &&CommandInput| {
            input.selected_by.is_empty() || wanted.iter().any(|it| input.selected_by.contains(it))
        };
        Some(Invocation {
            words: fill_all(&command.words),
            env: command.env.iter().map(|(name, text)| (name.clone(), fill(text))).collect(),
            directory: command.directory.as_ref().map(fill),
            inputs: command.inputs.iter().filter(is_own).cloned().collect(),
            outputs: fill_all(&command.outputs),
            checkpoint: fill_all(&command.checkpoint),
        })
    }

    /// The text with a task's values in place of `{name}`.
    pub fn fill_in(&self, text: &str, index: TaskIndex) -> String {
        self.sweep.fill_in(text, index)
    }

    /// What a text becomes at the points of the sweep, those that `where` leaves out among them.
    pub(crate) fn fillings(&self, text: &str) -> Result<BTreeSet<String>, String> {
        let (count, points) = self.sweep.across(self.sweep.free_axes(template::names(text)));
        if count > MAX_INPUTS as u64 {
            return Err(format!("a name with `{{name}}` is limited to {MAX_INPUTS} values"));
        }
        Ok(points.map(|point| self.sweep.fill_in(text, At::Positions(&point))).collect())
    }
}
