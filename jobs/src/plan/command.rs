//! What a task of a command job starts, and the files that it takes and leaves.

use std::fmt::Write;

use super::Plan;
use crate::expr::Value;
use crate::job::CommandInput;
use crate::task::TaskIndex;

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
        fill_in(text, &|name| match name {
            "task" => Some(Value::Int(index.into())),
            _ => self.sweep.named(name, index),
        })
    }
}

/// Replaces `{name}`, and turns `{{name}}` into `{name}`. Braces around all else stay as they are,
/// since they may be a script's own.
fn fill_in(word: &str, value: &impl Fn(&str) -> Option<Value>) -> String {
    let mut pieces = word.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    let mut after_brace = false;
    for piece in pieces {
        let known = piece.split_once('}').and_then(|(name, rest)| Some((name, value(name)?, rest)));
        let _ = match known {
            Some((name, _, rest)) if after_brace && rest.starts_with('}') => {
                write!(filled, "{name}{rest}")
            }
            Some((_, value, rest)) => write!(filled, "{value}{rest}"),
            None => write!(filled, "{{{piece}"),
        };
        after_brace = piece.is_empty();
    }
    filled
}
