//! Finds the files of the node that a build may read, since no compiler in a driver tells.
//!
//! Every `#include` is followed, whatever conditions surround it, into every folder that could
//! hold its file. That finds more than the compiler reads and never less, so a header that is
//! edited, appears, vanishes or shadows another always changes the result.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use kernq_jobs::digest::{Digest, Hasher};
use kernq_jobs::limits::MAX_PROGRAM_BYTES;
use kernq_jobs::plan::Build;
use regex::bytes::Regex;

const FOLDER_FLAGS: [&str; 6] =
    ["-I", "--include-path", "--include-directory", "-isystem", "-iquote", "-idirafter"];
const HEADER_FLAGS: [&str; 3] = ["-include", "--pre-include", "-imacros"];

/// These name files that hold more options, or compiled headers.
const OPAQUE_FLAGS: [&str; 5] = ["@", "-optf", "--options-file", "-include-pch", "--use-pch"];

/// Below a compiler's own folders. These libraries use macros to choose among their own files.
const SELF_CONTAINED: [&str; 4] = ["cub", "cuda", "nv", "thrust"];

/// A file's times may be this coarse, so a younger one could change again without showing it.
const SETTLING: Duration = Duration::from_secs(3);

/// What a build reads of the node's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    Nothing,
    /// It changes whenever they do.
    Files(Digest),
    /// Only the compiler could tell, as when a macro names a header.
    Unknown,
}

/// Remembers the headers that it has read, since one of a toolkit's leads to hundreds.
#[derive(Default)]
pub struct Scanner {
    known: HashMap<PathBuf, (Stamp, Rc<Header>)>,
}

/// A file's length and times.
type Stamp = (u64, Option<SystemTime>, (i64, i64));

struct Header {
    digest: Digest,
    includes: Includes,
}

#[derive(Debug, Default, PartialEq)]
struct Includes {
    names: Vec<String>,
    /// The text may read more than those.
    is_open: bool,
}

impl Scanner {
    /// The compiler adds `own_folders` to those in the options.
    pub fn reads(&mut self, build: &Build, own_folders: &[PathBuf]) -> Reads {
        let options = all_options(build);
        let Some(names) = wanted_of_node(build, &options) else { return Reads::Unknown };
        if names.is_empty() {
            return Reads::Nothing;
        }
        let named = values(&options, &FOLDER_FLAGS).map(PathBuf::from);
        let folders: Vec<_> = named.chain(own_folders.iter().cloned()).collect();
        self.follow(&names, &folders, own_folders).map_or(Reads::Unknown, Reads::Files)
    }

    fn follow(&mut self, names: &[String], folders: &[PathBuf], own: &[PathBuf]) -> Option<Digest> {
        let places = |name: &String| -> Vec<_> {
            folders.iter().map(|folder| folder.join(name)).chain([name.into()]).collect()
        };
        let mut queue: Vec<PathBuf> = names.iter().flat_map(places).collect();
        let (mut tried, mut followed, mut found) =
            (HashSet::new(), HashSet::new(), BTreeMap::new());
        while let Some(path) = queue.pop() {
            if !tried.insert(path.clone()) || !path.exists() || path.is_dir() {
                continue;
            }
            let Some(header) = self.header(&path).ok()? else { continue };
            let is_closed = |own: &PathBuf| {
                SELF_CONTAINED.iter().any(|library| path.starts_with(own.join(library)))
            };
            if header.includes.is_open && !own.iter().any(is_closed) {
                return None;
            }
            // The real folder, so that headers which include each other through `..` end somewhere.
            let beside = dunce::canonicalize(path.parent()?).ok()?;
            for name in &header.includes.names {
                queue.push(beside.join(name));
                if followed.insert(name.clone()) {
                    queue.extend(places(name));
                }
            }
            found.insert(path, header.digest);
        }
        let mut hasher = Hasher::default();
        found.iter().for_each(|entry| hasher.update(format!("{entry:?}").as_bytes()));
        Some(hasher.finish())
    }

    /// `None` for a file that the compiler can't open either, and an error for one that is no text.
    fn header(&mut self, path: &Path) -> std::io::Result<Option<Rc<Header>>> {
        let is_text = |facts: Metadata| facts.is_file() && facts.len() <= MAX_PROGRAM_BYTES as u64;
        if !is_text(path.metadata()?) {
            return Err(std::io::ErrorKind::InvalidData.into());
        }
        // Opening it also makes a network file system ask its server.
        let Ok(mut file) = File::open(path) else { return Ok(None) };
        let stamp = stamp(&file.metadata()?);
        if let Some((_, header)) = self.known.get(path).filter(|(known, _)| *known == stamp) {
            return Ok(Some(Rc::clone(header)));
        }
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        let header = Rc::new(Header { digest: Digest::of(&text), includes: Includes::of(&text) });
        if stamp.1.is_some_and(|modified| modified.elapsed().is_ok_and(|age| age > SETTLING)) {
            self.known.insert(path.into(), (stamp, Rc::clone(&header)));
        }
        Ok(Some(header))
    }
}

fn stamp(facts: &Metadata) -> Stamp {
    // Unlike the time of modification, the time of change can't be set back.
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (facts.ctime(), facts.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = (0, 0);
    (facts.len(), facts.modified().ok(), changed)
}

/// The job's options, and those that drivers take from variables such as `POCL_EXTRA_BUILD_FLAGS`.
fn all_options(build: &Build) -> Vec<String> {
    static INHERITED: LazyLock<Vec<String>> = LazyLock::new(|| {
        let values = std::env::vars_os().filter_map(|(_, value)| value.into_string().ok());
        let options: Vec<_> = values.filter(|value| value.trim_start().starts_with('-')).collect();
        let words = options.iter().flat_map(|value| value.split_whitespace());
        words.map(|word| word.replace('"', "")).collect()
    });
    [&build.program.options[..], &INHERITED].concat()
}

/// The values of these flags, whether in the flag's word or in the next.
fn values<'a>(options: &'a [String], flags: &'a [&str]) -> impl Iterator<Item = &'a str> {
    options.iter().enumerate().filter_map(|(at, word)| {
        match flags.iter().find_map(|flag| word.strip_prefix(flag))? {
            "" => options.get(at + 1).map(String::as_str),
            rest => Some(rest.strip_prefix('=').unwrap_or(rest)),
        }
    })
}

/// The headers that the job names and doesn't bring, unless they can't be told.
fn wanted_of_node(build: &Build, options: &[String]) -> Option<Vec<String>> {
    let headers = &build.program.headers;
    let mut names: Vec<_> = values(options, &HEADER_FLAGS).map(String::from).collect();
    let mut looks_further = false;
    for text in headers.iter().map(|header| &header.text).chain([&build.text]) {
        let includes = Includes::of(text.as_bytes());
        if includes.is_open {
            return None;
        }
        looks_further |= text.contains("include_next");
        names.extend(includes.names);
    }
    // The job's own headers come first in every compiler's search.
    names.retain(|name| looks_further || headers.iter().all(|header| header.name != *name));
    // Such a name may be relative to a folder of the driver's own choosing.
    let climbs = |name: &String| Path::new(name).is_relative() && name.contains("..");
    (!names.iter().any(climbs) && !has_opaque_flag(options)).then_some(names)
}

pub fn has_opaque_flag(options: &[String]) -> bool {
    values(options, &OPAQUE_FLAGS).next().is_some()
}

impl Includes {
    fn of(text: &[u8]) -> Self {
        static SPLICE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)\\[ \t]*\r?\n").expect("a valid pattern"));
        static READING: LazyLock<Regex> = LazyLock::new(|| {
            let gap = r"(?:[ \t\f\v]|/\*(?:[^*]|\*+[^*/])*\*+/)*";
            let start = r"(?:^|\*/|\xEF\xBB\xBF)[ \t\f\v]*(?:#|%:|\?\?=)";
            let directive = format!(r"{start}{gap}(?:include|include_next|import|embed)\b");
            let question = format!(r"__has_(?:include|include_next|embed){gap}\(");
            let name = r#"(?:"([^"\n]*)"|<([^>\n]*)>)?"#;
            let others = r"\.incbin|\b__(?:DATE|TIME|TIMESTAMP)__\b";
            Regex::new(&format!("(?mR-u)(?:{directive}|{question}){gap}{name}|{others}"))
                .expect("a valid pattern")
        });
        let mut includes = Self::default();
        // Most kernels hold none of this, and are spared the making of the patterns.
        let words: [&[u8]; 7] =
            [b"inc", b"import", b"embed", b"__DATE", b"__TIME", b"\\\n", b"\\\r"];
        if !(0..text.len()).any(|at| words.iter().any(|word| text[at..].starts_with(word))) {
            return includes;
        }
        for found in READING.captures_iter(&SPLICE.replace_all(text, &b""[..])) {
            match found.get(1).or(found.get(2)).map(|name| str::from_utf8(name.as_bytes())) {
                Some(Ok(name)) => includes.names.push(name.into()),
                _ => includes.is_open = true,
            }
        }
        includes
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use kernq_jobs::job::{Program, Source};

    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_found() {
        let text = "\u{feff}#include <a>\r\n  # /* x */ include\"b\"\n#inc\\\nlude <c>\n\
                    /* y */ %:include_next <d>\n#if __has_include (\"e\")\n// #include F\n";
        let names = ["a", "b", "c", "d", "e"].map(String::from).into();
        assert_eq!(Includes::of(text.as_bytes()), Includes { names, is_open: false });
        for text in ["#include NAME", "#define HAS(x) __has_include(x)", "char *t = __TIME__;"] {
            assert!(Includes::of(text.as_bytes()).is_open, "{text}");
        }
    }

    fn reads(scanner: &mut Scanner, text: &str, options: &[String]) -> Reads {
        let own = Source { name: "own.h".into(), text: String::new(), first_line: 1 };
        let program = Program { options: options.into(), headers: vec![own], ..Program::default() };
        scanner.reads(&Build::of_text(text, program, &[]), &[])
    }

    #[test]
    fn a_job_that_brings_its_headers_reads_nothing() {
        let options = ["-I/usr/include".into(), "-cl-std=CL2.0".into()];
        assert_eq!(reads(&mut Scanner::default(), "#include \"own.h\"", &options), Reads::Nothing);
    }

    #[test]
    fn an_edit_shows_even_if_it_keeps_the_length_and_the_time() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::write(&path, text).unwrap();
            File::options()
                .write(true)
                .open(path)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH)
                .unwrap();
        };
        fs::create_dir(folder.path().join("lib")).unwrap();
        write("lib/a.h", "#include \"../lib/a.h\"\n#include \"b.h\"");
        write("lib/b.h", "1");
        let options = [
            format!("--include-path={}", folder.path().display()),
            "-include".into(),
            "lib/a.h".into(),
        ];
        let scanner = &mut Scanner::default();
        let before = reads(scanner, "", &options);
        assert!(matches!(before, Reads::Files(_)));
        assert_eq!(reads(scanner, "", &options), before);
        // Longer than a tick of the file system's clock.
        std::thread::sleep(Duration::from_millis(20));
        write("lib/b.h", if cfg!(unix) { "2" } else { "22" });
        assert_ne!(reads(scanner, "", &options), before);
    }
}
