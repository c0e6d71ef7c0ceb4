//! Values as short text, and users' text made harmless.

use std::fmt::Display;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

/// One line, in which nothing can steer a terminal.
pub fn plain(text: &str) -> String {
    escape(text, &[])
}

/// As [`plain`], but lines and tabs stay.
pub fn plain_lines(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

fn escape(text: &str, kept: &[char]) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() || reorders(c)) && !kept.contains(&c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text.
pub fn spreadsheet(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, plain_lines(text))
}

/// A JSON scalar, with no quotes around a string.
pub fn scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn list(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn count(number: impl Into<u128> + Copy, noun: &str) -> String {
    format!("{} {noun}{}", digits(number.into()), if number.into() == 1 { "" } else { "s" })
}

pub fn digits(number: u128) -> String {
    u64::try_from(number).map_or_else(
        |_| format!("{:.2e}", number as f64),
        |it| indicatif::HumanCount(it).to_string(),
    )
}

/// Four digits of a measured value.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size @ 1e-3..1e7 => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{value:.3e}"),
    }
}

pub fn seconds(seconds: f64) -> String {
    let whole = seconds as u64;
    match seconds {
        ..1e-5 => format!("{:.2} µs", seconds * 1e6),
        ..1e-3 => format!("{:.1} µs", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        ..60.0 => format!("{seconds:.2} s"),
        ..3600.0 => format!("{} min {} s", whole / 60, whole % 60),
        _ => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

pub fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_not_obeyed() {
        assert_eq!(plain("a\u{1b}[2J\né\u{202e}"), r"a\u{1b}[2J\né\u{202e}");
        assert_eq!(plain_lines("a\r\n\tb\rc"), "a\n\tb\\rc");
    }

    #[test]
    fn formulas_stay_text() {
        assert_eq!(spreadsheet("=1+1"), "'=1+1");
        assert_eq!(spreadsheet("\t@cmd"), "'\t@cmd");
        assert_eq!(spreadsheet("a=b"), "a=b");
    }

    #[test]
    fn times_have_a_fitting_unit() {
        let shown = [0.000_012_34, 0.25, 2.0, 61.0, 7260.0].map(seconds);
        assert_eq!(shown, ["12.3 µs", "250.00 ms", "2.00 s", "1 min 1 s", "2 h 1 min"]);
    }
}
