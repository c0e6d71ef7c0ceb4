//! Programs: their rules, their sources, and the headers that those include.
//!
//! Compilers see headers in one flat namespace, with no knowledge of where each file lay. So a
//! quoted include is looked up here, as a compiler would on the user's machine, and its line is
//! rewritten where the header has to go by another name.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Files, Submission, names, templates};
use crate::device::Backend;
use crate::document;
use crate::fault::Fault;
use crate::job::{Choices, Job, Program, Source, Variety};
use crate::limits::{MAX_PROGRAM_BYTES, MAX_PROGRAM_FILES};
use crate::plan::options::{self, words};
use crate::spec::{Compiler, Headers, JobSpec, OneOrMany, ProgramSpec};

pub(super) fn specs(spec: &JobSpec) -> impl Iterator<Item = (Backend, &ProgramSpec)> {
    let both = [(Backend::Opencl, &spec.opencl), (Backend::Cuda, &spec.cuda)];
    both.into_iter().filter_map(|(backend, program)| Some((backend, program.as_ref()?)))
}

fn slot(job: &mut Job, backend: Backend) -> &mut Option<Arc<Program>> {
    if backend == Backend::Cuda { &mut job.cuda } else { &mut job.opencl }
}

fn is_binary(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(".ptx") || name.ends_with(".cubin")
}

/// A program without the user's sources yet.
fn bare(job: &JobSpec, backend: Backend, spec: &ProgramSpec) -> Program {
    let mut program = Program { compiler: spec.compiler.unwrap_or_default(), ..Program::default() };
    let mut variety =
        Variety { only_nvrtc: spec.compiler == Some(Compiler::Nvrtc), ..Variety::default() };
    match spec.options.iter().any(|option| job.is_template(option)) {
        true => variety.options = spec.options.to_vec(),
        false => options::apply(&spec.options, backend, &mut program),
    }
    let sources = spec.sources.join("\n");
    variety.sources = job.is_template(&sources).then(|| Choices::new(&sources, BTreeMap::new()));
    Program { variety: (variety != Variety::default()).then(|| variety.into()), ..program }
}

pub(super) fn outline(spec: &JobSpec, job: &mut Job, faults: &mut Vec<Fault>) {
    for (backend, program) in specs(spec) {
        let mut fault = |key, message| faults.push(Fault::new(format!("{backend}{key}"), message));
        match (program.sources.is_empty(), program.code.is_none()) {
            (true, true) => fault("", "the program needs `sources` or `code`"),
            (false, false) => fault("", "`sources` and `code` both give the program; keep one"),
            _ => {}
        }
        if backend == Backend::Opencl && program.compiler.is_some() {
            fault(".compiler", "only CUDA has a choice of compiler");
        }
        if program.options.iter().any(|option| option.contains(char::is_control)) {
            fault(".options", "an option cannot hold a line break or other control character");
        }
        if program.sources.iter().any(|source| is_binary(source)) {
            if backend == Backend::Opencl || program.sources.len() > 1 {
                fault(".sources", "a `.ptx` or `.cubin` file must be the only source of `[cuda]`");
            } else if !spec.defines.is_empty() {
                fault(".sources", "this file is compiled already, so `defines` cannot reach it");
            }
        }
        *slot(job, backend) = Some(Arc::new(bare(spec, backend, program)));
    }
}

pub(super) fn load(
    submission: &Submission,
    files: &mut dyn Files,
    job: &mut Job,
    faults: &mut Vec<Fault>,
) {
    for (backend, spec) in specs(&submission.spec) {
        let program = load_one(submission, job, (backend, spec), files, faults, |_| false).0;
        *slot(job, backend) = Some(Arc::new(program));
    }
}

/// The sources and headers to send: all but those that the job's `blobs` stand for.
pub(super) fn file_names(
    submission: &Submission,
    job: &Job,
    files: &mut dyn Files,
    faults: &mut Vec<Fault>,
) -> Vec<String> {
    let uploaded = |name: &str| submission.spec.blobs.contains_key(name);
    let programs = specs(&submission.spec);
    programs
        .flat_map(|program| load_one(submission, job, program, files, faults, uploaded).1)
        .collect()
}

/// Also gives the names of the files that it has read.
fn load_one(
    submission: &Submission,
    job: &Job,
    (backend, spec): (Backend, &ProgramSpec),
    files: &mut dyn Files,
    faults: &mut Vec<Fault>,
    skip: impl Fn(&str) -> bool,
) -> (Program, Vec<String>) {
    let mut program = bare(&submission.spec, backend, spec);
    let Some(template) = program.choices().map(|choices| choices.template.clone()) else {
        return Loader::new(backend, spec, files, faults, 0).load(submission, program, skip);
    };
    let fillings = templates::fillings(job, &template, files).unwrap_or_else(|message| {
        faults.push(Fault::new(format!("{backend}.sources"), message));
        Default::default()
    });
    let (mut programs, mut all_read, mut bytes) = (BTreeMap::new(), Vec::new(), 0);
    for names in fillings.into_iter() {
        let spec = ProgramSpec {
            sources: OneOrMany(names.lines().map(String::from).collect()),
            ..spec.clone()
        };
        let start = Program { variety: None, ..program.clone() };
        let (chosen, read) =
            Loader::new(backend, &spec, files, faults, bytes).load(submission, start, &skip);
        bytes +=
            chosen.sources.iter().chain(&chosen.headers).map(|it| it.text.len()).sum::<usize>();
        programs.insert(names, chosen);
        all_read.extend(read);
        if !faults.is_empty() {
            break;
        }
    }
    program.variety.get_or_insert_default().sources = Some(Choices::new(&template, programs));
    (program, all_read)
}

struct Loader<'a> {
    backend: Backend,
    spec: &'a ProgramSpec,
    files: &'a mut dyn Files,
    faults: &'a mut Vec<Fault>,
    /// The files that were read, and their total size.
    read: Vec<String>,
    bytes: usize,
    /// Each header's name for the compiler, and its file. It grows as includes are found.
    headers: Vec<(String, String)>,
    /// For the names under `headers` in the job, the positions in `headers`.
    declared: BTreeMap<String, usize>,
    /// Where `-I` options say to look.
    folders: Vec<String>,
}

impl<'a> Loader<'a> {
    fn new(
        backend: Backend,
        spec: &'a ProgramSpec,
        files: &'a mut dyn Files,
        faults: &'a mut Vec<Fault>,
        bytes: usize,
    ) -> Self {
        let (read, headers, declared) = Default::default();
        let folders = include_folders(&words(&spec.options));
        Self { backend, spec, files, faults, read, bytes, headers, declared, folders }
    }

    fn load(
        mut self,
        submission: &Submission,
        mut program: Program,
        skip: impl Fn(&str) -> bool,
    ) -> (Program, Vec<String>) {
        let spec = self.spec;
        self.declare_headers();
        for (position, name) in spec.sources.iter().enumerate().filter(|(_, name)| !skip(name)) {
            let Some(bytes) = self.read(&format!("sources[{position}]"), name) else { break };
            if is_binary(name) {
                program.binary = Some(bytes.into());
            } else {
                let text = self.follow_includes(
                    &without_pragma_once(&document::text(&bytes)),
                    names::folder(name),
                );
                program.sources.push(Source { name: name.clone(), text, first_line: 1 });
            }
        }
        let place = submission.code_places.iter().find(|(backend, ..)| *backend == self.backend);
        if let (Some(code), Some((_, name, first_line))) = (&spec.code, place) {
            let text = self.follow_includes(code, "");
            program.sources.push(Source { name: name.clone(), text, first_line: *first_line });
        }
        let mut next = 0;
        while let Some((name, file)) = self.headers.get(next).cloned() {
            next += 1;
            if !skip(&file) {
                let Some(bytes) = self.read("headers", &file) else { break };
                let text = self.follow_includes(&document::text(&bytes), names::folder(&file));
                program.headers.push(Source { name, text, first_line: 1 });
            }
        }
        (program, self.read)
    }

    /// A file that can't be read is a fault and counts as empty. `None` is past the limits.
    fn read(&mut self, key: &str, name: &str) -> Option<Vec<u8>> {
        let read = names::require(name, self.files).and_then(|()| self.files.read(name));
        let mut fault = |message| {
            self.faults.push(Fault::new(format!("{}.{key}", self.backend), message));
        };
        let bytes = read.map_err(&mut fault).unwrap_or_default();
        self.read.push(name.into());
        self.bytes += bytes.len();
        if self.bytes > MAX_PROGRAM_BYTES || self.read.len() > MAX_PROGRAM_FILES {
            let size = MAX_PROGRAM_BYTES >> 20;
            fault(format!("a program is limited to {MAX_PROGRAM_FILES} files and {size} MiB"));
            return None;
        }
        Some(bytes)
    }

    fn declare_headers(&mut self) {
        let declared: Vec<_> = match &self.spec.headers {
            Headers::Files(files) => files.iter().map(|file| (file, file)).collect(),
            Headers::Named(named) => named.iter().collect(),
        };
        for &(name, file) in declared.iter().take(MAX_PROGRAM_FILES + 1) {
            let position = self.add_header(name, file);
            self.declared.insert(names::clean(name), position);
        }
    }

    /// The position of the header, under `name` or as near to it as is safe and free.
    fn add_header(&mut self, name: &str, file: &str) -> usize {
        let mut name = names::confined(name);
        loop {
            match self.headers.iter().position(|(taken, _)| *taken == name) {
                Some(known) if names::clean(&self.headers[known].1) == names::clean(file) => {
                    return known;
                }
                None if !name.is_empty() => break,
                _ => name.insert(0, '_'),
            }
        }
        self.headers.push((name, file.into()));
        self.headers.len() - 1
    }

    /// Queues the headers that `text` includes, and returns it with their names as they will be.
    fn follow_includes(&mut self, text: &str, folder: &str) -> String {
        let mut rewritten = String::with_capacity(text.len());
        for line in text.split_inclusive('\n') {
            let header = included(line).and_then(|span| {
                let quoted = line[..span.start].ends_with('"');
                Some((self.find(&line[span.clone()], quoted.then_some(folder))?, span))
            });
            match header {
                Some((position, span)) => {
                    rewritten.extend([
                        &line[..span.start],
                        &self.headers[position].0,
                        &line[span.end..],
                    ]);
                }
                None => rewritten.push_str(line),
            }
        }
        rewritten
    }

    /// Looks among the declared headers, beside the includer if quoted, then in the `-I` folders.
    /// Last, `a.h` stands for a declared `lib/a.h`, if there is just one such.
    fn find(&mut self, name: &str, beside: Option<&str>) -> Option<usize> {
        if let Some(position) = self.declared.get(&names::clean(name)) {
            return Some(*position);
        }
        // An absolute include is the node's to grant or refuse; no file is sent for it unasked.
        if names::is_absolute(name) || self.headers.len() > MAX_PROGRAM_FILES {
            return None;
        }
        let spec = self.spec;
        let first = spec.sources.first().map_or("", |source| names::folder(source));
        let near = beside.into_iter().flat_map(|folder| [folder, first, ""]);
        let file = near.chain(self.folders.iter().map(String::as_str)).find_map(|folder| {
            let file = names::clean(&if folder.is_empty() {
                name.into()
            } else {
                format!("{folder}/{name}")
            });
            self.files.has(&file).then_some(file)
        });
        if let Some(file) = file {
            return Some(self.add_header(&file, &file));
        }
        let ending = format!("/{}", names::clean(name));
        let mut alike = self.declared.iter().filter(|(declared, _)| declared.ends_with(&ending));
        alike.next().filter(|_| alike.next().is_none()).map(|(_, position)| *position)
    }
}

/// The relative folders of `-I` options. An absolute one is the node's, not the user's.
fn include_folders(options: &[String]) -> Vec<String> {
    const MAX_FOLDERS: usize = 16;
    let folders = options.iter().filter_map(|option| option.strip_prefix("-I"));
    folders.filter(|it| !names::is_absolute(it)).take(MAX_FOLDERS).map(String::from).collect()
}

/// Where the name stands in a line of the form `#include "name"` or `#include <name>`.
fn included(line: &str) -> Option<Range<usize>> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
    let rest = rest.trim_start();
    let length = match rest.as_bytes().first()? {
        b'"' => rest[1..].find('"')?,
        b'<' => rest[1..].find('>')?,
        _ => return None,
    };
    let start = line.len() - rest.len() + 1;
    Some(start..start + length)
}

/// In a header that serves as a source it has no effect, but for a warning.
fn without_pragma_once(text: &str) -> String {
    let is_once = |line: &str| {
        line.replace('#', "# ").split_whitespace().take(3).eq(["#", "pragma", "once"])
            && !line.contains("/*")
    };
    text.split_inclusive('\n')
        .map(|line| if line.contains("once") && is_once(line) { "\n" } else { line })
        .collect()
}
