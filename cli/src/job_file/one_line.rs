//! A command job that is typed on the command line, with no file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

#[derive(clap::Args)]
#[command(next_help_heading = "A command with no job file")]
pub struct OneLine {
    /// A file, folder or glob to put in the task's folder, beyond the files that the words name
    #[arg(long, value_name = "PATH", conflicts_with = "file")]
    input: Vec<String>,
    /// A file, folder or glob to keep [default: the files that the command makes]
    #[arg(long, value_name = "PATH", conflicts_with = "file")]
    output: Vec<String>,
    /// A file, folder or glob that follows a task to its next attempt
    #[arg(long, value_name = "PATH", conflicts_with = "file")]
    checkpoint: Vec<String>,
    /// The time from SIGTERM to SIGKILL when the command is stopped [default: 30s]
    #[arg(long, value_name = "DURATION", conflicts_with = "file")]
    grace: Option<String>,
    /// A variable for the command
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "file")]
    env: Vec<String>,
    /// Run a task for each value, which stands for {NAME} in the words
    #[arg(long, value_name = "NAME=A,B", conflicts_with = "file")]
    sweep: Vec<String>,
    /// Start in the current folder, on a node that shares it and runs with --as-submitter
    #[arg(long, conflicts_with_all = ["file", "input", "output", "checkpoint"])]
    here: bool,
    /// The program and its arguments
    #[arg(last = true, value_name = "WORDS", conflicts_with = "file")]
    pub words: Vec<String>,
}

impl OneLine {
    /// The job, as JSON.
    pub fn text(&self) -> Result<Vec<u8>> {
        let here = std::env::current_dir()?;
        let sweep = BTreeMap::from_iter(
            pairs("--sweep", &self.sweep)?
                .map(|(name, list)| (name, Vec::from_iter(list.split(',').map(str::trim)))),
        );
        ensure!(
            sweep.len() == self.sweep.len(),
            "--sweep names an axis twice; list its values with commas"
        );
        let mut job = json!({
            "name": name(&self.words),
            "command": self.words,
            "env": BTreeMap::from_iter(pairs("--env", &self.env)?),
            "sweep": Map::from_iter(sweep.iter().map(|(name, values)| (name.to_string(), axis(values)))),
            "checkpoint": self.checkpoint,
        });
        if self.here {
            job["directory"] = json!(here);
        } else {
            let mut inputs = Vec::from_iter(self.input.iter().map(|input| whole(input)));
            let words = self.words.iter().map(|word| take_file(word, &here, &sweep, &mut inputs));
            job["command"] = words.collect();
            job["inputs"] = json!(inputs);
        }
        if !self.output.is_empty() {
            job["outputs"] = json!(self.output);
        }
        if let Some(grace) = &self.grace {
            job["grace"] = json!(grace);
        }
        Ok(serde_json::to_vec_pretty(&job)?)
    }
}

fn pairs<'a>(
    flag: &str,
    given: &'a [String],
) -> Result<impl Iterator<Item = (&'a str, &'a str)> + use<'a>> {
    let split = |pair: &'a String| {
        pair.split_once('=').with_context(|| format!("{flag} takes NAME=VALUE, not `{pair}`"))
    };
    Ok(given.iter().map(split).collect::<Result<Vec<_>>>()?.into_iter())
}

/// That of the script, if there seems to be one, or else of the program.
fn name(words: &[String]) -> Option<&str> {
    let script = words
        .iter()
        .take(3)
        .find(|word| Path::new(word).is_relative() && Path::new(word).is_file());
    Path::new(script.or(words.first())?).file_stem()?.to_str()
}

/// Values are numbers only if each would reach the command just as it was typed.
fn axis(values: &[&str]) -> Value {
    let number = |text: &&str| {
        let value = text
            .parse()
            .map(kernq_jobs::expr::Value::Int)
            .or(text.parse().map(kernq_jobs::expr::Value::Float));
        serde_json::from_str::<serde_json::Number>(text)
            .ok()
            .filter(|_| value.is_ok_and(|it| it.to_string() == *text))
    };
    values.iter().map(number).collect::<Option<Vec<_>>>().map_or(json!(values), |all| json!(all))
}

fn whole(input: &str) -> String {
    match Path::new(input).is_dir() {
        true => format!("{}/**/*", glob::Pattern::escape(input.trim_end_matches('/'))),
        false => input.into(),
    }
}

/// If the word, or its part after `=`, names a file below `here`, that becomes an input. Gives the
/// word as the command must get it.
fn take_file(
    word: &str,
    here: &Path,
    sweep: &BTreeMap<&str, Vec<&str>>,
    inputs: &mut Vec<String>,
) -> String {
    let after_equals = word.split_once('=').map(|(_, value)| value);
    for path in [word].into_iter().chain(after_equals) {
        let start = &word[..word.len() - path.len()];
        let relative = Path::new(path)
            .strip_prefix(here)
            .ok()
            .and_then(Path::to_str)
            .map_or(path.into(), |it| format!("./{it}"));
        let fill = |text: String, (name, values): (&&str, &Vec<&str>)| {
            text.replace(&format!("{{{name}}}"), values[0])
        };
        let first = PathBuf::from(sweep.iter().fold(relative.clone(), fill));
        if first.is_absolute() || !first.is_file() {
            continue;
        }
        // A program of a virtual environment works only where it lies.
        let is_installed = first
            .ancestors()
            .skip(1)
            .any(|it| it.join("pyvenv.cfg").exists() || it.join("conda-meta").exists());
        if is_installed || first.starts_with("..") {
            return format!("{start}{}", here.join(path).display());
        }
        inputs.push(relative.clone());
        return format!("{start}{relative}");
    }
    word.into()
}
