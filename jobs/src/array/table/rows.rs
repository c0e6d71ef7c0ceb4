//! Cutting a table's text into rows and cells, and finding the character that separates them.

use std::cmp::Reverse;

use super::number::is_number;
use crate::array::Format;

/// The separator that stands for any run of spaces and tabs.
const BLANKS: char = ' ';

/// The separator is chosen from this many rows.
const SAMPLE: usize = 200;

/// What spreadsheets write for a failed formula. These start like comments, but are lost values.
const FAILED_FORMULAS: [&str; 7] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// A line that is neither blank nor a comment.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    /// Counted from 1 over all lines, as an editor or a spreadsheet shows it.
    pub number: usize,
    text: &'a str,
    /// The empty cells and padding after `text`.
    end: &'a str,
    pub separator: char,
}

impl<'a> Row<'a> {
    /// Without quotes and padding. Empty cells at the end of the row are left out.
    pub fn cells(self) -> impl Iterator<Item = &'a str> {
        let mut quoted = false;
        let blanks = self.separator == BLANKS;
        let separates = move |c| {
            quoted ^= c == '"';
            !quoted && (c == self.separator || blanks && c == '\t')
        };
        let cells = self.text.split(separates).filter(move |cell| !(blanks && cell.is_empty()));
        cells.map(|cell| cell.trim().trim_matches('"').trim())
    }

    /// The cells from the first that is not empty.
    pub fn filled(self) -> impl Iterator<Item = &'a str> {
        self.cells().skip_while(|cell| cell.is_empty())
    }

    pub fn is_numbers(self) -> bool {
        self.filled().next().is_some() && self.filled().all(is_number)
    }

    pub fn ends_in_empty_cell(self) -> bool {
        self.separator != BLANKS && self.end.contains(self.separator)
    }

    /// With the empty cells at its end.
    pub fn width(self) -> usize {
        let empty =
            if self.separator == BLANKS { 0 } else { self.end.matches(self.separator).count() };
        self.cells().count() + empty
    }

    /// Comments too, less their `#`, since NumPy writes a header as one.
    pub fn all_lines(text: &'a str, separator: char) -> impl Iterator<Item = Self> {
        (1..).zip(lines(text)).map(move |(number, line)| {
            let line = line.strip_prefix("# ").unwrap_or(line);
            let text = without_empty_end(line, separator);
            Self { number, text, end: &line[text.len()..], separator }
        })
    }

    /// Whether it starts as a comment does, and as a label such as `#7` does too.
    pub fn may_be_a_comment(self) -> bool {
        self.text.strip_prefix(['#', '%']).is_some_and(|rest| !rest.starts_with([' ', '\t']))
    }

    pub fn is_one_cell(self) -> bool {
        self.cells().count() == 1
    }

    /// The two cells of a row such as `-3,25`.
    pub fn as_decimal_comma(self) -> Option<(&'a str, &'a str)> {
        let (whole, fraction) = self.text.trim().split_once(',')?;
        let digits =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        (digits(whole.trim_start_matches('-')) && digits(fraction)).then_some((whole, fraction))
    }
}

pub(super) fn rows(text: &str, separator: char) -> impl Iterator<Item = Row<'_>> + Clone {
    (1..).zip(lines(text)).filter_map(move |(number, line)| {
        let line = without_comment(line, separator);
        // pandas writes a missing value in a table of one column as a lone `""`.
        let text = if line == "\"\"" { line } else { without_empty_end(line, separator) };
        (!text.is_empty()).then_some(Row { number, text, end: &line[text.len()..], separator })
    })
}

fn lines(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.lines().flat_map(|line| line.split('\r'))
}

/// A `#` inside a label, as in `C#` or `run #2`, opens none.
fn without_comment(line: &str, separator: char) -> &str {
    if ["%", "//", "```"].iter().any(|opening| line.trim_start().starts_with(opening)) {
        return "";
    }
    let opens_comment = |at: &usize| {
        let (before, rest) = line.split_at(*at);
        let last_cell = before.trim_end().rsplit([separator, '\t']).next().unwrap_or_default();
        let stands_apart = before.ends_with([' ', '\t', separator])
            && rest[1..].chars().next().is_none_or(char::is_whitespace);
        (before.trim().is_empty() || stands_apart || is_number(last_cell.trim().trim_matches('"')))
            && before.matches('"').count().is_multiple_of(2)
            && !FAILED_FORMULAS.iter().any(|text| rest.starts_with(text))
    };
    // Each look goes over the line, so only a few are made.
    let comment = line.match_indices('#').map(|(at, _)| at).take(64).find(opens_comment);
    &line[..comment.unwrap_or(line.len())]
}

fn without_empty_end(mut text: &str, separator: char) -> &str {
    loop {
        text = text.trim_end_matches(|c: char| c == separator || c.is_whitespace());
        match text.strip_suffix("\"\"") {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

/// Excel's way to name the separator is a first line such as `sep=;`.
pub(super) fn declared_separator(text: &str) -> Option<char> {
    text.trim_start_matches('"').strip_prefix("sep=")?.chars().next()
}

/// The separator that makes the most rows into numbers.
pub(super) fn likely_separator(text: &str, format: Format) -> char {
    let best =
        candidates(text, format).iter().min_by_key(|separator| Reverse(score(text, **separator)));
    *best.expect("there are candidates")
}

/// Of equals, the first wins. A `.tsv` file with tabs can't mean blanks, which hide empty cells.
pub(super) fn candidates(text: &str, format: Format) -> &'static [char] {
    match format {
        Format::Tsv if text.contains('\t') => &['\t'],
        Format::Tsv => &['\t', ',', ';', '|', BLANKS],
        _ => &[',', ';', '\t', '|', BLANKS],
    }
}

/// The rows that hold only numbers. If none does, the length of the numbers, for an apt message.
fn score(text: &str, separator: char) -> (usize, usize) {
    let (clean, length) =
        rows(text, separator).take(SAMPLE).fold((0, 0), |(clean, length), row| {
            let numbers = row.cells().filter(|cell| is_number(cell));
            (clean + usize::from(row.is_numbers()), length + numbers.map(str::len).sum::<usize>())
        });
    (clean, if clean == 0 { length } else { 0 })
}
