//! Reads a TOML or JSON document into a type, with all of its faults and their lines.
//!
//! Serde stops at its first error. So the value at fault is dropped from the tree and the reading
//! starts again, until it succeeds; the caller's own checks then run on what is left.

mod de;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;

pub use crate::text::text;
use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::tree::Node;
use crate::fault::Fault;
use crate::limits::{MAX_COMMAS, MAX_DOCUMENT_BYTES, MAX_FAULTS};

/// A big document gets fewer passes, so that reading all of them stays within this many bytes.
const PASS_BUDGET_BYTES: usize = 2 * MAX_DOCUMENT_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Syntax {
    Toml,
    Json,
}

impl Syntax {
    /// JSON for a name that ends in `.json`, else TOML.
    pub fn of_file(name: &str) -> Self {
        if name.to_ascii_lowercase().ends_with(".json") { Self::Json } else { Self::Toml }
    }
}

/// Reads a `T`, whose structs should deny unknown fields. `check` adds faults by their paths.
pub fn read<T: DeserializeOwned>(
    bytes: &[u8],
    syntax: Syntax,
    check: impl FnOnce(&mut T, &mut Vec<Fault>),
) -> Result<T, Vec<Fault>> {
    Document::parse(&decode(bytes)?, syntax)?.read(check)
}

/// Gives faults the lines and columns of their paths.
pub fn locate(bytes: &[u8], syntax: Syntax, faults: Vec<Fault>) -> Vec<Fault> {
    let text = text(bytes);
    match Document::parse(&text, syntax) {
        Ok(document) => document.finish(Vec::new(), faults),
        Err(_) => faults,
    }
}

/// As [`text`], but refuses a document that is too large or in another encoding.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Vec<Fault>> {
    if bytes.len() > MAX_DOCUMENT_BYTES {
        let limit = MAX_DOCUMENT_BYTES >> 20;
        return Err(vec![Fault::new(
            "",
            format!("a document is limited to {limit} MiB; put bulk in files"),
        )]);
    }
    let (raw, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if raw.bytes().filter(|byte| *byte == b',').count() > MAX_COMMAS {
        let message = format!("a document is limited to {MAX_COMMAS} commas; put bulk in files");
        return Err(vec![Fault::new("", message)]);
    }
    match raw.find(if malformed { char::REPLACEMENT_CHARACTER } else { '\0' }) {
        Some(at) => {
            Err(vec![Fault::new("", "this is not UTF-8; save the file as UTF-8").at(&raw, at)])
        }
        None => Ok(text(bytes)),
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |candidate: &str| {
        let candidate: String = candidate.chars().take(64).flat_map(char::to_lowercase).collect();
        let edits = strsim::osa_distance(&word, &candidate) as f64;
        let spelling = 1.0 - edits / word.len().max(candidate.len()).max(1) as f64;
        let (short, long) =
            if word.len() < candidate.len() { (&word, &candidate) } else { (&candidate, &word) };
        let part = short.len() >= 3 && (long.starts_with(short) || long.ends_with(short));
        if part { spelling.max(0.7) + 0.01 * spelling } else { spelling }
    };
    let rated = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    let best = rated.min_by(|a, b| b.0.total_cmp(&a.0));
    best.filter(|(likeness, _)| *likeness >= 0.5).map(|(_, candidate)| candidate)
}

/// The end of a message about an unknown word: the nearest known one, or else some of them.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 32;
    let candidates: Vec<_> = candidates.into_iter().collect();
    match nearest(word, candidates.iter().copied()) {
        Some(nearest) => format!("; did you mean `{nearest}`?"),
        None if candidates.is_empty() => String::new(),
        None => {
            let more = if candidates.len() > SHOWN { ", …" } else { "" };
            let shown = candidates[..candidates.len().min(SHOWN)].join("`, `");
            format!("; expected one of `{shown}`{more}")
        }
    }
}

pub(crate) struct Document<'a> {
    text: &'a str,
    root: Node<'a>,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(text: &'a str, syntax: Syntax) -> Result<Self, Vec<Fault>> {
        let root = match syntax {
            Syntax::Toml => syntax::toml(text)?,
            Syntax::Json => syntax::json(text).map_err(|fault| vec![fault])?,
        };
        Ok(Self { text, root })
    }

    pub(crate) fn read<T: DeserializeOwned>(
        &self,
        check: impl FnOnce(&mut T, &mut Vec<Fault>),
    ) -> Result<T, Vec<Fault>> {
        let mut misfits = Vec::new();
        for _ in 0..(PASS_BUDGET_BYTES / self.text.len().max(1)).min(4 * MAX_FAULTS) {
            match T::deserialize(&self.root) {
                Ok(mut value) => {
                    let mut faults = Vec::new();
                    check(&mut value, &mut faults);
                    let sound = misfits.is_empty() && faults.is_empty();
                    return if sound { Ok(value) } else { Err(self.finish(misfits, faults)) };
                }
                Err(misfit) => {
                    let whole = misfit.is_about_the_root();
                    misfits.extend(misfit.into_fault(self.text));
                    if whole || misfits.len() == MAX_FAULTS {
                        break;
                    }
                }
            }
        }
        Err(self.finish(misfits, Vec::new()))
    }

    /// The line on which the contents of the string at `path` start.
    pub(crate) fn first_line_of(&self, path: &str) -> u32 {
        let (node, _) = self.root.find(path);
        let rest = self.text.get(node.start..).unwrap_or("");
        let opens_a_block = rest.starts_with("\"\"\"\n") || rest.starts_with("'''\n");
        crate::fault::position(self.text, node.start).0 + u32::from(opens_a_block)
    }

    /// Adds `unplaced` to `faults`, less those that only follow from a dropped value.
    fn finish(&self, mut faults: Vec<Fault>, unplaced: Vec<Fault>) -> Vec<Fault> {
        let dropped = self.root.dropped_names();
        for mut fault in unplaced.into_iter().take(MAX_FAULTS.saturating_sub(faults.len())) {
            let (node, path) = self.root.find(&fault.path);
            if node.is_incomplete() || dropped.iter().any(|name| fault.message.contains(name)) {
                continue;
            }
            fault.path = path;
            let nowhere = std::ptr::eq(node, &self.root) || fault.line.is_some();
            faults.push(if nowhere { fault } else { fault.at(self.text, node.at) });
        }
        faults.sort_by_key(|fault| (fault.line, fault.column));
        faults.dedup();
        faults
    }
}
