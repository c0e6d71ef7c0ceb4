//! The rules of command jobs.

use std::sync::Arc;

use super::names;
use crate::fault::Fault;
use crate::job::{Command, Job};
use crate::limits::MAX_FAULTS;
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
    check_directory(spec, faults);
    job.command = Some(Arc::new(Command {
        words: words.clone(),
        env: spec.env.clone(),
        inputs: Vec::new(),
        outputs: kept("outputs", spec.outputs.as_deref().unwrap_or_default(), faults),
        keeps_new_files: spec.outputs.is_none() && spec.directory.is_none(),
        checkpoint: kept("checkpoint", &spec.checkpoint, faults),
        grace: spec.grace.map(|period| period.0),
        directory: spec.directory.clone(),
        input_templates: spec.all_inputs().into_iter().filter(|it| spec.is_template(it)).collect(),
    }));
}

/// The entries of a key that selects files of the task's folder.
fn kept(key: &str, entries: &[String], faults: &mut Vec<Fault>) -> Vec<String> {
    let entries: Vec<_> = entries.iter().map(|entry| names::clean(entry)).collect();
    for (position, entry) in entries.iter().enumerate() {
        let message = match glob::Pattern::new(entry) {
            _ if entry.is_empty() || *entry != names::confined(entry) => {
                format!("`{key}` takes a relative path inside the task's folder")
            }
            Err(error) => format!("bad glob `{entry}`: {}", error.msg),
            Ok(_) => continue,
        };
        faults.push(Fault::new(format!("{key}[{position}]"), message));
    }
    entries
}

fn check_directory(spec: &JobSpec, faults: &mut Vec<Fault>) {
    let Some(directory) = &spec.directory else { return };
    if !names::is_absolute(directory) || directory.contains('\0') {
        faults.push(Fault::new("directory", "this is a full path on the node"));
    }
    let outputs = spec.outputs.as_deref().unwrap_or_default();
    for (key, entries) in
        [("inputs", &*spec.inputs), ("outputs", outputs), ("checkpoint", &spec.checkpoint)]
    {
        if !entries.is_empty() {
            let message =
                format!("with `directory`, files stay where they are, so leave `{key}` out");
            faults.push(Fault::new(key, message));
        }
    }
}

/// In `${seed}`, kernq would fill in `{seed}` and leave `$3` to the shell. Whether the value or a
/// variable of the script is meant, only the author knows.
fn check_dollars(spec: &JobSpec, words: &[String], faults: &mut Vec<Fault>) {
    let words = words.iter().enumerate().map(|(at, word)| (format!("command[{at}]"), word));
    let env = spec.env.iter().map(|(name, text)| (format!("env.{name}"), text));
    let found = words.chain(env).filter_map(|(path, text)| {
        let mut names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let name = names.find(|name| spec.is_value(name))?;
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
        ("reference", spec.reference.is_some()),
        ("metrics", !spec.metrics.is_empty()),
        ("search", spec.search.is_some()),
        ("sanitize", spec.sanitize),
    ];
    let of_commands = [
        ("env", !spec.env.is_empty()),
        ("inputs", !spec.inputs.is_empty()),
        ("outputs", spec.outputs.as_ref().is_some_and(|it| !it.is_empty())),
        ("checkpoint", !spec.checkpoint.is_empty()),
        ("grace", spec.grace.is_some()),
        ("directory", spec.directory.is_some()),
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
