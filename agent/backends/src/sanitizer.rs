//! Reads what Oclgrind and compute-sanitizer print.

use std::sync::LazyLock;

use kernq_jobs::task::{ErrorKind, TaskError};
use regex::Regex;

/// The first fault in a task's log, with its place in the source.
pub fn finding(log: &str) -> Option<TaskError> {
    static FORMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let oclgrind = r"(?m)^(?<what>\S.*)\n\tKernel: +(?<kernel>.*)(?:\n[\t\n].*)*?(?:\n\tAt line (?<line>\d+) .*of (?<file>.*):|\n\S|\z)";
        let nvidia = r"(?m)^=+ (?<what>\S.*)\n=+ +at (?<kernel>.*?)(?:\+0x\w+)?(?: in (?<file>.*):(?<line>\d+))?$";
        [oclgrind, nvidia].map(|form| Regex::new(form).expect("a valid pattern"))
    });
    let found = FORMS.iter().find_map(|form| form.captures(log))?;
    let place = found.name("file").zip(found.name("line")).map(|(file, line)| {
        format!(
            "{}:{}: ",
            file.as_str().rsplit(['/', '\\']).next().unwrap_or_default(),
            line.as_str()
        )
    });
    let message =
        format!("{}{}, in `{}`", place.unwrap_or_default(), &found["what"], &found["kernel"]);
    Some(TaskError::new(ErrorKind::Sanitizer, message))
}
