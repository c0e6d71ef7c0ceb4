//! Turns TOML and JSON text into one kind of tree.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

use super::tree::{Content, Node};
use crate::fault::Fault;
use crate::limits::MAX_NESTING;

/// Later syntax errors mostly follow from the first ones.
const MAX_SYNTAX_FAULTS: usize = 5;

pub(super) fn toml(text: &str) -> Result<Node<'_>, Vec<Fault>> {
    let (table, errors) = DeTable::parse_recoverable(text);
    if errors.is_empty() {
        return Ok(Node::new(from_toml(DeValue::Table(table.into_inner()), 0), 0));
    }
    let first = errors.iter().take(4 * MAX_SYNTAX_FAULTS);
    let mut faults: Vec<_> = first.map(|error| toml_fault(text, error)).collect();
    faults.sort_by_key(|fault| fault.line);
    faults.dedup_by_key(|fault| fault.line);
    faults.truncate(MAX_SYNTAX_FAULTS);
    Err(faults)
}

fn toml_fault(text: &str, error: &toml::de::Error) -> Fault {
    syntax_fault("TOML", error.message(), text, error.span().map_or(0, |span| span.start))
}

/// Adds the likely cause, which parsers rarely name.
fn syntax_fault(syntax: &str, message: &str, text: &str, at: usize) -> Fault {
    let (before, rest) = text.split_at(text.floor_char_boundary(at));
    let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or("");
    let starts = |words: &[&str]| syntax == "JSON" && words.iter().any(|it| rest.starts_with(it));
    let cause = match line {
        _ if text.trim().is_empty() => "; the file is empty",
        _ if line.starts_with("```") => "; remove the Markdown fence",
        _ if starts(&["//", "/*", "#"]) => "; JSON has no comments",
        _ if starts(&["NaN", "Infinity"]) => "; write an expression, such as \"1.0 / 0\"",
        _ if starts(&["}", "]"]) && before.trim_end().ends_with(',') => "; remove the last comma",
        _ if line.contains(['“', '”', '‘', '’']) => "; use straight quotes",
        _ if line.contains('\u{a0}') => "; the line holds a no-break space",
        _ if message.contains("escape") || before.ends_with('\\') => "; write a path with `/`",
        _ => "",
    };
    Fault::new("", format!("not valid {syntax}: {message}{cause}")).at(text, at)
}

fn from_toml(value: DeValue<'_>, depth: usize) -> Content<'_> {
    let child = |value: toml::Spanned<_>| {
        let start = value.span().start;
        Node::new(from_toml(value.into_inner(), depth + 1), start)
    };
    match value {
        DeValue::Array(_) | DeValue::Table(_) if depth == MAX_NESTING => too_deep(),
        DeValue::String(text) => Content::Text(text),
        DeValue::Integer(int) => integer(int.as_str(), int.radix()),
        DeValue::Float(number) => float(number.as_str()),
        DeValue::Boolean(flag) => Content::Bool(flag),
        DeValue::Datetime(date) => Content::Text(date.to_string().into()),
        DeValue::Array(items) => Content::List(items.into_iter().map(child).collect()),
        DeValue::Table(table) => {
            let entries = table.into_iter().map(|(key, value)| {
                let at = key.span().start;
                (key.into_inner(), Node { at, ..child(value) })
            });
            Content::Table(entries.collect())
        }
    }
}

fn too_deep() -> Content<'static> {
    Content::Unusable(format!("tables and lists nest at most {MAX_NESTING} deep"))
}

fn integer(digits: &str, radix: u32) -> Content<'static> {
    let unsigned = u64::from_str_radix(digits, radix).map(Content::Unsigned);
    let int = unsigned.or_else(|_| i64::from_str_radix(digits, radix).map(Content::Signed));
    int.unwrap_or_else(|_| Content::Unusable("the integer does not fit in 64 bits".into()))
}

fn float(digits: &str) -> Content<'static> {
    match digits.parse::<f64>() {
        Ok(float) if !float.is_infinite() || digits.contains("inf") => Content::Float(float),
        _ => Content::Unusable("the number does not fit in a 64-bit float".into()),
    }
}

pub(super) fn json(text: &str) -> Result<Node<'_>, Fault> {
    let raw = serde_json::from_str(text).map_err(|error| json_fault(text, text, &error))?;
    from_json(text, raw, 0)
}

/// For an error in reading `part`, which is a slice of `text`.
fn json_fault(text: &str, part: &str, error: &serde_json::Error) -> Fault {
    let earlier = part.split_inclusive('\n').take(error.line().saturating_sub(1));
    let at = earlier.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or(&message);
    syntax_fault("JSON", cause, text, offset(text, part) + at)
}

/// `serde_json` gives no positions, but its raw values are slices of the text.
fn offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

fn from_json<'a>(text: &'a str, raw: &'a RawValue, depth: usize) -> Result<Node<'a>, Fault> {
    let part = raw.get();
    let fault = |error| json_fault(text, part, &error);
    let content = match part.as_bytes().first() {
        Some(b'{' | b'[') if depth == MAX_NESTING => too_deep(),
        Some(b'{') => json_table(text, part, depth)?,
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(part).map_err(fault)?;
            let items = items.into_iter().map(|item| from_json(text, item, depth + 1));
            Content::List(items.collect::<Result<_, _>>()?)
        }
        Some(b'"') => Content::Text(serde_json::from_str::<String>(part).map_err(fault)?.into()),
        Some(b't' | b'f') => Content::Bool(part == "true"),
        Some(b'n') => Content::Unusable("null has no meaning here".into()),
        _ if part.contains(['.', 'e', 'E']) => float(part),
        _ => integer(part, 10),
    };
    Ok(Node::new(content, offset(text, part)))
}

/// A key whose value is null counts as absent, as TOML would spell it.
fn json_table<'a>(text: &'a str, part: &'a str, depth: usize) -> Result<Content<'a>, Fault> {
    let pairs = serde_json::Deserializer::from_str(part).deserialize_map(Pairs);
    let (mut entries, mut seen) = (Vec::new(), HashSet::new());
    for (key, value) in pairs.map_err(|error| json_fault(text, part, &error))? {
        let (key, at) = (key.get(), offset(text, key.get()));
        let key: String =
            serde_json::from_str(key).map_err(|error| json_fault(text, key, &error))?;
        if !seen.insert(key.clone()) {
            return Err(Fault::new("", format!("the key `{key}` is given twice")).at(text, at));
        }
        if value.get() != "null" {
            entries.push((key.into(), Node { at, ..from_json(text, value, depth + 1)? }));
        }
    }
    Ok(Content::Table(entries))
}

struct Pairs;

impl<'de> Visitor<'de> for Pairs {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
