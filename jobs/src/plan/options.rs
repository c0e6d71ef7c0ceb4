//! A program's compiler options, from the job's strings to words that no compiler rereads.
//!
//! OpenCL takes its options as one string, in which each driver treats quotes and spaces in its own
//! way, and nvcc splits them at commas and hands them to a shell. So a macro that is more than a
//! plain word is defined in the program's text.

use std::collections::HashSet;

use crate::device::Backend;
use crate::job::{Program, Source};
use crate::spec::Compiler;

/// The flags that are joined to their value, each with its short form.
const JOINED: [(&str, &str); 7] = [
    ("-D", "-D"),
    ("-U", "-U"),
    ("-I", "-I"),
    ("--define-macro=", "-D"),
    ("--define-macro", "-D"),
    ("--undefine-macro=", "-U"),
    ("--undefine-macro", "-U"),
];

/// Puts a job's options into a program: most as they are, and some as text before its sources.
pub(crate) fn apply(options: &[String], backend: Backend, program: &mut Program) {
    let (directives, options) = take_directives(&words(options), backend, program.compiler);
    let source = |text| Source { name: "options".into(), text, first_line: 1 };
    program.sources.splice(..0, directives.into_iter().map(source));
    program.options = options;
}

/// Options as copied from a command line, made one to a word: NVRTC would take all of
/// `-D A=1 -D B=2` as one macro.
pub(crate) fn words(options: &[String]) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for option in options.iter().flat_map(|text| split_before_flags(text)) {
        let joined =
            JOINED.iter().find_map(|(flag, short)| Some((short, option.strip_prefix(flag)?)));
        let spaced =
            option.split_once(' ').filter(|(flag, _)| is_flag(flag) && !flag.contains('='));
        match (words.last_mut(), joined, spaced) {
            (Some(last), ..) if ["-D", "-U", "-I"].contains(&last.as_str()) => *last += option,
            (_, Some((flag, value)), _) => words.push([flag, value.trim_start()].concat()),
            (_, _, Some((flag, value))) => words.extend([flag.into(), value.trim_start().into()]),
            _ => words.push(option.into()),
        }
    }
    words.into_iter().map(unquote_folder).collect()
}

/// Quotes are part of a macro, but those around a folder can only be meant for a shell.
fn unquote_folder(word: String) -> String {
    let inside = |quote| word.strip_prefix("-I")?.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).map(|folder| format!("-I{folder}")).unwrap_or(word)
}

fn is_flag(text: &str) -> bool {
    let starts_a_name = |c: char| c.is_ascii_alphabetic() || c == '-';
    text.strip_prefix('-').is_some_and(|name| name.starts_with(starts_a_name))
}

/// Cuts at each space that a flag follows, except inside quotes and brackets.
fn split_before_flags(text: &str) -> Vec<&str> {
    let (mut pieces, mut start, mut enclosed_until) = (Vec::new(), 0, 0);
    // An opening that is never closed encloses nothing, and isn't searched for again.
    let mut unclosed = HashSet::new();
    for (at, c) in text.char_indices() {
        match c {
            _ if at < enclosed_until => {}
            ' ' if is_flag(&text[at + 1..]) => {
                pieces.push(&text[start..at]);
                start = at;
            }
            '"' | '\'' | '(' | '[' | '{' if !unclosed.contains(&c) => {
                match enclosed_length(&text[at..]) {
                    Some(length) => enclosed_until = at + length,
                    None => drop(unclosed.insert(c)),
                }
            }
            _ => {}
        }
    }
    pieces.push(&text[start..]);
    pieces.into_iter().map(str::trim).filter(|piece| !piece.is_empty()).collect()
}

/// The length of the quotation or the bracket that `text` starts with, if it is closed.
fn enclosed_length(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut escaped) = (0_usize, None, false);
    for (at, c) in text.char_indices() {
        match (quote, c) {
            _ if escaped => escaped = false,
            (Some(_), '\\') => escaped = true,
            (Some(opening), _) if c == opening => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 && quote.is_none() {
            return Some(at + 1);
        }
    }
    None
}

/// Separates the directives that stand in for some of the words from the words that remain.
fn take_directives(
    words: &[String],
    backend: Backend,
    compiler: Compiler,
) -> (Vec<String>, Vec<String>) {
    // NVRTC takes each word as it is. Its macros stay options, where `--pre-include` sees them.
    let is_plain = |c: char| match (backend, compiler) {
        (Backend::Cuda, Compiler::Nvrtc) => c != ' ',
        _ => c.is_ascii_alphanumeric() || "_.=+-".contains(c),
    };
    let (mut directives, mut options, mut moved) = (Vec::new(), Vec::new(), HashSet::new());
    for word in words {
        let (flag, rest) = word.split_at_checked(2).unwrap_or_default();
        let (head, body) = rest.split_once('=').unwrap_or((rest, "1"));
        let name = head.split('(').next().unwrap_or(head);
        // Once a macro is in the text, so must be what later options say of it.
        match flag {
            "-D" if moved.contains(name) || !rest.chars().all(is_plain) => {
                moved.insert(name);
                directives.push(format!("#define {head} {body}"));
            }
            "-U" if moved.contains(name) => directives.push(format!("#undef {name}")),
            _ => options.push(word.clone()),
        }
    }
    (directives, options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_quotes_and_spaces() {
        let cases: [(&[&str], &[&str]); 7] = [
            (&[r#"-DA="x  -y" -w"#], &[r#"-DA="x  -y""#, "-w"]),
            (&[r#"-DA="\" -y" -DB=' ' -w"#], &[r#"-DA="\" -y""#, "-DB=' '", "-w"]),
            (&["-D F(a, b)=(a -b) -w"], &["-DF(a, b)=(a -b)", "-w"]),
            (&["-I /it's  here -w"], &["-I/it's  here", "-w"]),
            (&["-I", "\"/a b\"", "--define-macro A=1"], &["-I/a b", "-DA=1"]),
            (
                &["-include /a b.h --pre-include=/c d.h"],
                &["-include", "/a b.h", "--pre-include=/c d.h"],
            ),
            (&["-Xptxas -v", "-include", "/a b.h"], &["-Xptxas", "-v", "-include", "/a b.h"]),
        ];
        for (options, expected) in cases {
            let options: Vec<_> = options.iter().map(|option| option.to_string()).collect();
            assert_eq!(words(&options), expected);
        }
    }

    #[test]
    fn options_about_one_macro_keep_their_order() {
        let words = ["-DA=0", "-UA", "-DA=1,2", "-DB=3", "-UA", "-DA"].map(String::from);
        let (directives, options) = take_directives(&words, Backend::Cuda, Compiler::Nvcc);
        assert_eq!(directives, ["#define A 1,2", "#undef A", "#define A 1"]);
        assert_eq!(options, ["-DA=0", "-UA", "-DB=3"]);
    }
}
