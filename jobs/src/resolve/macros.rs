//! Which of some names a program treats as macros, as far as its text shows without a compiler.

use std::collections::BTreeMap;
use std::fmt;

use crate::job::{Program, Source};

#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    file: &'a str,
    line: usize,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

pub(super) struct Macros<'a> {
    names: BTreeMap<&'a str, Mentions<'a>>,
    /// The headers that have not been read yet.
    headers: BTreeMap<&'a str, &'a Source>,
}

#[derive(Default)]
struct Mentions<'a> {
    any: bool,
    /// Its value is read, which `#ifdef` and `#undef` don't do.
    is_read: bool,
    as_macro: Option<Place<'a>>,
    replaced: Option<Place<'a>>,
}

/// A file that is being read.
struct Open<'a> {
    source: &'a Source,
    lines: std::vec::IntoIter<Line>,
    /// The `#if`s around the next line, those around the file's `#include` among them.
    conditions: usize,
}

impl<'a> Macros<'a> {
    pub(super) fn find(program: &'a Program, names: impl Iterator<Item = &'a str>) -> Self {
        let names: BTreeMap<_, _> = names.map(|name| (name, Mentions::default())).collect();
        let headers = program.headers.iter().map(|header| (header.name.as_str(), header)).collect();
        let mut macros = Self { names, headers };
        if !macros.names.is_empty() {
            program.sources.iter().for_each(|source| macros.read(source, 0));
            // A macro or the node's own headers may include the rest.
            while let Some((_, header)) = macros.headers.pop_first() {
                macros.read(header, 1);
            }
        }
        macros
    }

    /// Where the name is first defined or tested.
    pub(super) fn used(&self, name: &str) -> Option<Place<'a>> {
        self.names.get(name)?.as_macro
    }

    /// Where the name is defined or undefined under no condition, before anything reads it.
    pub(super) fn replaced(&self, name: &str) -> Option<Place<'a>> {
        self.names.get(name)?.replaced
    }

    /// Reads a file and what it includes, in the compiler's order.
    fn read(&mut self, source: &'a Source, conditions: usize) {
        let mut files = vec![self.open(source, conditions)];
        while let Some(file) = files.last_mut() {
            let Some(line) = file.lines.next() else {
                files.pop();
                continue;
            };
            let (directive, rest) = line.directive();
            file.conditions = line.conditions_after(file.conditions);
            let (source, conditions) = (file.source, file.conditions);
            if directive == "include" {
                let header = self.headers.remove(rest.trim().trim_matches(['"', '<', '>']));
                files.extend(header.map(|header| self.open(header, conditions)));
            } else {
                let place =
                    Place { file: &source.name, line: source.first_line as usize + line.number };
                self.note(directive, rest, place, conditions == 0);
            }
        }
    }

    fn open(&self, source: &'a Source, conditions: usize) -> Open<'a> {
        let mut lines = lines(&source.text);
        // An include guard is no condition, the first time through.
        if let [first, second, ..] = lines.as_slice()
            && let (("ifndef", tested), ("define", defined)) =
                (first.directive(), second.directive())
            && tested.trim() == defined.trim()
            && !self.names.contains_key(tested.trim())
            && is_one_block(&lines)
        {
            lines.pop();
            lines.remove(0);
        }
        Open { source, lines: lines.into_iter(), conditions }
    }

    fn note(&mut self, directive: &str, rest: &str, place: Place<'a>, is_certain: bool) {
        let is_test = ["if", "ifdef", "ifndef", "elif", "elifdef", "elifndef"].contains(&directive);
        let words = rest.split(|c| !is_word(c)).filter(|word| !word.is_empty());
        // An axis cannot stand for a macro with parameters, such as `rep(i, n)`.
        let sets = ["define", "undef"].contains(&directive)
            && !rest.trim_start().trim_start_matches(is_word).starts_with('(');
        for (position, word) in words.enumerate() {
            let Some(mentions) = self.names.get_mut(word) else { continue };
            let is_set = sets && position == 0;
            let is_unread = !mentions.any || (directive == "define" && !mentions.is_read);
            if is_set && is_certain && is_unread {
                mentions.replaced.get_or_insert(place);
            }
            mentions.is_read |= !is_set && !directive.ends_with("def");
            if is_set || is_test {
                mentions.as_macro.get_or_insert(place);
            }
            mentions.any = true;
        }
    }
}

pub(super) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A line as the preprocessor sees it: joined with its continuations, and without comments.
#[derive(Default)]
pub(super) struct Line {
    /// Of its first part, from 0.
    number: usize,
    text: String,
}

impl Line {
    /// The word after `#`, which is empty for a line of code, and the rest.
    pub(super) fn directive(&self) -> (&str, &str) {
        let Some(rest) = self.text.trim_start().strip_prefix('#') else { return ("", &self.text) };
        let rest = rest.trim_start();
        rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()))
    }

    fn conditions_after(&self, before: usize) -> usize {
        match self.directive().0 {
            "if" | "ifdef" | "ifndef" => before + 1,
            "endif" => before.saturating_sub(1),
            _ => before,
        }
    }
}

/// Whether the condition of the first line lasts until the last.
fn is_one_block(lines: &[Line]) -> bool {
    let mut conditions = 0;
    let end = lines.iter().position(|line| {
        conditions = line.conditions_after(conditions);
        conditions == 0
    });
    end.is_some_and(|end| end + 1 == lines.len())
}

/// Those that are not blank.
pub(super) fn lines(text: &str) -> Vec<Line> {
    #[derive(Clone, Copy, PartialEq)]
    enum Within {
        Code,
        Quotes(char),
        LineComment,
        BlockComment,
    }
    let (mut lines, mut line, mut number) = (Vec::new(), Line::default(), 0);
    let (mut chars, mut within) = (text.chars().chain(['\n']).peekable(), Within::Code);
    while let Some(c) = chars.next() {
        let mut then = |next| chars.next_if_eq(&next).is_some();
        match (within, c) {
            (_, '\\') if then('\n') => number += 1,
            (Within::BlockComment, '\n') => number += 1,
            (_, '\n') => {
                number += 1;
                let ended = std::mem::replace(&mut line, Line { number, text: String::new() });
                lines.extend((!ended.text.trim().is_empty()).then_some(ended));
                within = Within::Code;
            }
            (Within::BlockComment, '*') if then('/') => within = Within::Code,
            (Within::BlockComment | Within::LineComment, _) => {}
            (Within::Code, '/') if then('/') => within = Within::LineComment,
            (Within::Code, '/') if then('*') => {
                line.text.push(' ');
                within = Within::BlockComment;
            }
            (Within::Quotes(quote), '\\') if then(quote) || then('\\') => {}
            _ => {
                line.text.push(c);
                match within {
                    Within::Code if c == '"' || c == '\'' => within = Within::Quotes(c),
                    Within::Quotes(quote) if c == quote => within = Within::Code,
                    _ => {}
                }
            }
        }
    }
    lines
}
