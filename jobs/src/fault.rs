//! What is wrong with a job or a policy, and where.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::{Deserialize, Serialize};

/// One mistake in a document. Readers collect all that they find.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Fault {
    pub message: String,
    /// The key at fault, such as `steps[0].args[2]`; empty for the whole document.
    pub path: String,
    /// Counted from 1.
    pub line: Option<u32>,
    /// Counted from 1, in characters.
    pub column: Option<u32>,
}

impl Fault {
    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { message: message.into(), path: path.into(), line: None, column: None }
    }

    /// Places the fault at a byte offset of `text`.
    pub(crate) fn at(self, text: &str, offset: usize) -> Self {
        let (line, column) = position(text, offset);
        Self { line: Some(line), column: Some(column), ..self }
    }

    fn title(&self) -> String {
        match self.path.as_str() {
            "" => self.message.clone(),
            path => format!("{path}: {}", self.message),
        }
    }

    fn report(&self, file: &str, text: &str) -> Group<'static> {
        let (title, file) = (Level::ERROR.primary_title(harmless(&self.title())), harmless(file));
        let number = self.line.unwrap_or(0) as usize;
        let Some(line) = number.checked_sub(1).and_then(|before| text.lines().nth(before)) else {
            let origin = Origin::path(file);
            return title.element(if number > 0 { origin.line(number) } else { origin });
        };
        let line = harmless(line);
        let before = (self.column.unwrap_or(1) as usize).saturating_sub(1);
        let start = line.char_indices().nth(before).map_or(line.len(), |(start, _)| start);
        let marked = AnnotationKind::Primary.span(start..start + token(&line[start..]).len());
        title.element(Snippet::source(line).line_start(number).path(file).annotation(marked))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.title()),
            None => f.write_str(&self.title()),
        }
    }
}

/// The faults as a compiler would show them, each with its line of `document`. Control characters
/// are made visible, so the result is safe for a terminal.
pub fn render(faults: &[Fault], file: &str, document: &[u8], color: bool) -> String {
    let renderer = if color { Renderer::styled() } else { Renderer::plain() };
    let text = crate::text::text(document);
    let reports = faults.iter().map(|fault| renderer.render(&[fault.report(file, &text)]));
    reports.collect::<Vec<_>>().join("\n\n")
}

/// The renderer disarms only ASCII's control characters, but terminals obey the C1 ones too.
fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !c.is_ascii(), "\u{fffd}")
}

/// The line and column of a byte offset, both from 1.
pub(crate) fn position(text: &str, offset: usize) -> (u32, u32) {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = before.bytes().filter(|byte| *byte == b'\n').count();
    let column = before.rsplit('\n').next().map_or(0, |start| start.chars().count());
    (line as u32 + 1, column as u32 + 1)
}

/// The string, word or number that `text` starts with, to be underlined.
fn token(text: &str) -> &str {
    let end = match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..].find(quote).map(|end| end + 2),
        _ => text.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c)),
    };
    &text[..end.unwrap_or(text.len())]
}
