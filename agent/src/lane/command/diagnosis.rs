//! Says why a command did not start, and when the sandbox is the likely cause of its failure.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use kernq_os::sandbox::{Grants, ISOLATED_SCRATCH, Role};

const LAST_LINES: usize = 12;
const NO_NETWORK: [&str; 5] = [
    "Network is unreachable",
    "failure in name resolution",
    "Could not resolve host",
    "Name or service not known",
    "Failed to establish a new connection",
];
const NOT_THERE: [&str; 5] =
    ["No such file", "not found", "Permission denied", "Directory nonexistent", "does not exist"];

/// `found` is where the program lies on the node, outside the task's folder.
pub fn why_not_started(
    name: &str,
    found: &Option<PathBuf>,
    folder: &Path,
    error: &io::Error,
) -> String {
    use io::ErrorKind::{NotFound, PermissionDenied};
    let file = found.clone().unwrap_or_else(|| folder.join(name));
    let is_path = found.is_some() || name.contains(std::path::is_separator);
    match (error.kind(), interpreter(&file)) {
        _ if !folder.is_dir() => format!("there is no folder {}", folder.display()),
        (NotFound, _) if !is_path && file.is_file() => {
            format!("write `./{name}` for the task's own file")
        }
        (NotFound, _) if !is_path => {
            "it is not on the node's PATH, and a command runs with no shell".into()
        }
        (NotFound, Some(line)) if line.ends_with('\r') => {
            "its lines end as on Windows; save it with Unix line endings".into()
        }
        (NotFound, Some(line)) => {
            format!("its interpreter `{line}` is missing, or needs a --command-read")
        }
        (NotFound, None) if file.exists() => {
            "it is built for a system or a C library that this node lacks".into()
        }
        (NotFound | PermissionDenied, _) if found.is_some() => {
            format!(
                "the sandbox keeps {} from commands; --command-read opens its folder",
                file.display()
            )
        }
        (NotFound, None) if Path::new(name).is_relative() => {
            "it is not among the job's `inputs`".into()
        }
        (PermissionDenied, _) if file.is_dir() => "it is a folder".into(),
        (PermissionDenied, _) if file.is_file() => "it is not marked as executable".into(),
        _ => error.to_string(),
    }
}

fn interpreter(script: &Path) -> Option<String> {
    let mut line = String::new();
    let script = File::open(script.canonicalize().ok().filter(|it| it.is_file())?).ok()?;
    BufReader::new(script.take(256)).read_line(&mut line).ok()?;
    Some(line.strip_prefix("#!")?.trim_start().trim_end_matches('\n').into())
}

/// The flag that would most likely have let the command succeed.
pub fn sandbox_hint(log: &str, grants: &Grants) -> Option<&'static str> {
    let says = |line: &str, phrases: [&str; 5]| phrases.iter().any(|phrase| line.contains(phrase));
    log.lines().rev().take(LAST_LINES).find_map(|line| {
        if !grants.network && says(line, NO_NETWORK) {
            Some("a command has no network unless --command-network gives it one")
        } else if line.contains("Read-only file system") {
            Some("a command writes outside its folder only where --command-write allows")
        } else if grants.role == Role::Command && says(line, NOT_THERE) && names_outer_path(line) {
            Some("a command sees folders of the node only where --command-read or --command-write allows")
        } else {
            None
        }
    })
}

/// A message often begins with the path of the program that prints it.
fn names_outer_path(line: &str) -> bool {
    let is_common =
        |word: &str| [ISOLATED_SCRATCH, "/usr/bin/", "/bin/"].iter().any(|it| word.starts_with(it));
    line.split([' ', '\'', '"', '‘', '`']).any(|word| word.starts_with('/') && !is_common(word))
}
