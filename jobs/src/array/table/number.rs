//! Numbers as people and programs spell them in tables.

use std::borrow::Cow;

use crate::array::Scalar;

/// What stands between a number's whole part and its fraction. The other may group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Point,
    Comma,
}

/// Grouping characters that are never a decimal mark.
const SPACERS: [char; 5] = ['\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

pub(super) fn is_number(cell: &str) -> bool {
    parse(cell, Mark::Point).or_else(|| parse(cell, Mark::Comma)).is_some()
}

pub(super) fn parse(cell: &str, mark: Mark) -> Option<Scalar> {
    if let Some(truth) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)) {
        return Some(Scalar::Bool(truth == 1));
    }
    let plain = plain(cell, mark)?;
    if let Ok(whole) = plain.parse() {
        return Some(Scalar::Int(whole));
    }
    let real: f64 = plain.parse().ok()?;
    // `1e999` overflows, and is not a way to spell `inf`.
    (real.is_finite() || !plain.contains(|c: char| c.is_ascii_digit()))
        .then_some(Scalar::Float(real))
}

/// Respells a number for Rust's parser, which judges the rest.
fn plain(cell: &str, mark: Mark) -> Option<Cow<'_, str>> {
    let (decimal, group) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    if cell.is_ascii() && !cell.contains([group, ',', '\'', 'd', 'D']) {
        return Some(cell.into());
    }
    let groups = |c: char| c == group || SPACERS.contains(&c);
    let unsigned = cell.strip_prefix(['+', '-', '−']).unwrap_or(cell);
    let (whole, fraction) = unsigned.split_once(decimal).unwrap_or((unsigned, "0"));
    let ends_well =
        fraction.starts_with(|c: char| c.is_ascii_digit()) && !fraction.contains(groups);
    if !ends_well || (whole.contains(groups) && !in_thousands(whole.split(groups))) {
        return None;
    }
    let respell = |c| match c {
        ',' => '.',
        '−' => '-',
        // Fortran's exponent for double precision.
        'd' | 'D' => 'e',
        c => c,
    };
    Some(cell.chars().filter(|c| !groups(*c)).map(respell).collect())
}

fn in_thousands<'a>(mut groups: impl Iterator<Item = &'a str>) -> bool {
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len())
        && digits(first)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && digits(group))
}
