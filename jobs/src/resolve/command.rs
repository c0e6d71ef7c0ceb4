//! Command jobs: their rules, and the places of their inputs in a task's folder.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Files, names};
use crate::fault::Fault;
use crate::job::{Command, CommandInput, Job};
use crate::limits::{MAX_FAULTS, MAX_INPUTS};
use crate::spec::JobSpec;

pub(super) fn outline(spec: &JobSpec, job: &mut Job, faults: &mut Vec<Fault>) {
    check_kind(spec, faults);
    let Some(words) = &spec.command else { return };
    if words.first().is_none_or(String::is_empty) {
        faults.push(Fault::new("command", "the first word must name a program"));
    }
    if words.iter().any(|word| word.contains('\0')) {
        faults.push(Fault::new("command", "a word cannot hold NUL"));
    }
    for (name, value) in &spec.env {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            let message = "a variable needs a name without `=`, and cannot hold NUL";
            faults.push(Fault::new(format!("env.{name}"), message));
        }
    }
    check_dollars(spec, words, faults);
    let outputs: Vec<_> = spec.outputs.iter().map(|output| names::clean(output)).collect();
    for (position, output) in outputs.iter().enumerate() {
        let message = match glob::Pattern::new(output) {
            _ if output.is_empty() || *output != names::confined(output) => {
                "an output is a relative path inside the task's folder".into()
            }
            Err(error) => format!("bad glob `{output}`: {}", error.msg),
            Ok(_) => continue,
        };
        faults.push(Fault::new(format!("outputs[{position}]"), message));
    }
    let (words, env) = (words.clone(), spec.env.clone());
    job.command = Some(Arc::new(Command { words, env, inputs: Vec::new(), outputs }));
}

/// In `${seed}`, kernq would fill in `{seed}` and leave `$3` to the shell. Whether the value or a
/// variable of the script is meant, only the author knows.
fn check_dollars(spec: &JobSpec, words: &[String], faults: &mut Vec<Fault>) {
    let is_value = |name: &&str| {
        *name == "task" || spec.params.contains_key(*name) || spec.sweep.contains_key(*name)
    };
    let words = words.iter().enumerate().map(|(at, word)| (format!("command[{at}]"), word));
    let env = spec.env.iter().map(|(name, text)| (format!("env.{name}"), text));
    let found = words.chain(env).filter_map(|(path, text)| {
        let mut names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let name = names.find(is_value)?;
        let message = format!(
            "`${{{name}}}` would become a `$` and then the value of `{name}`; write `{{{name}}}` \
             for the value, or `${{{{{name}}}}}` for a shell variable of that name"
        );
        Some(Fault::new(path, message))
    });
    faults.extend(found.take(MAX_FAULTS));
}

/// A job has the keys of a kernel job or those of a command job, not both.
fn check_kind(spec: &JobSpec, faults: &mut Vec<Fault>) {
    let of_kernels = [
        ("opencl", spec.opencl.is_some()),
        ("cuda", spec.cuda.is_some()),
        ("buffers", !spec.buffers.is_empty()),
        ("steps", !spec.steps.is_empty()),
        ("defines", !spec.defines.is_empty()),
        ("measure", spec.measure.is_some()),
    ];
    let of_commands = [
        ("env", !spec.env.is_empty()),
        ("inputs", !spec.inputs.is_empty()),
        ("outputs", !spec.outputs.is_empty()),
    ];
    let (foreign, rule) = match spec.command {
        Some(_) => (&of_kernels[..], "does not go with `command`"),
        None => (&of_commands[..], "goes only with `command`"),
    };
    for (key, _) in foreign.iter().filter(|(_, given)| *given) {
        faults.push(Fault::new(*key, format!("`{key}` {rule}")));
    }
    if spec.command.is_none() && spec.opencl.is_none() && spec.cuda.is_none() {
        faults.push(Fault::new("", "the job needs `[opencl]`, `[cuda]` or a `command`"));
    } else if spec.command.is_none() && spec.steps.is_empty() {
        faults.push(Fault::new("", "the job needs `[[steps]]`"));
    }
}

/// As [`super::arrays::references`].
pub(super) fn references(spec: &JobSpec) -> impl Iterator<Item = (String, &str, bool)> {
    let inputs = spec.inputs.iter().enumerate();
    inputs.map(|(position, glob)| (format!("inputs[{position}]"), glob.as_str(), true))
}

pub(super) fn load(spec: &JobSpec, files: &mut dyn Files, job: &mut Job, faults: &mut Vec<Fault>) {
    let Some(command) = job.command.as_mut().map(Arc::make_mut) else { return };
    let mut taken = BTreeMap::new();
    for (key, glob, _) in references(spec) {
        let placed = names::expand(glob, files).and_then(|found| {
            found.into_iter().try_for_each(|name| {
                if let Some(path) = place(&name, &mut taken)? {
                    command.inputs.push(CommandInput { path, blob: files.blob(&name)? });
                }
                Ok(())
            })
        });
        faults.extend(placed.err().map(|message| Fault::new(key, message)));
    }
}

/// Where a file goes in the task's folder, unless it is there already.
fn place(name: &str, taken: &mut BTreeMap<String, String>) -> Result<Option<String>, String> {
    let path = names::confined(if names::is_absolute(name) { names::base(name) } else { name });
    match taken.insert(path.clone(), name.into()) {
        Some(other) if names::clean(&other) == names::clean(name) => Ok(None),
        Some(other) => Err(format!("`{other}` and `{name}` would both be `{path}` in the folder")),
        None if path.is_empty() => Err(format!("`{name}` is not the name of a file")),
        None if taken.len() > MAX_INPUTS => Err(format!("a job is limited to {MAX_INPUTS} inputs")),
        None => Ok(Some(path)),
    }
}
