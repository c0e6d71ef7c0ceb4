//! What people see. Results go to standard output; progress and errors to standard error.

pub mod csv;
pub mod devices;
pub mod job;
pub mod log;
pub mod matrix;
pub mod progress;
pub mod ranking;
pub mod tasks;
pub mod text;

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Attribute, Cell, Color, ContentArrangement, Table, presets};
use serde::Serialize;

/// Whether a command reports for people or for programs.
#[derive(Clone, Copy)]
pub struct Format {
    pub json: bool,
}

impl Format {
    pub fn report<T: Serialize>(self, value: &T, for_people: impl Fn(&T) -> String) -> Result<()> {
        if self.json {
            line(&serde_json::to_string_pretty(value)?)
        } else {
            line(for_people(value).trim_end())
        }
    }
}

/// Unlike `println!`, this doesn't panic when the reader has gone.
pub fn line(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// A message on standard error, which may quote a user's text.
pub fn note(message: &str) {
    let _ = writeln!(io::stderr(), "{}", text::plain_lines(message));
}

/// Each on a line of standard error, with its place in the user's file.
pub fn warnings(file: &std::path::Path, warnings: &[kernq_jobs::fault::Fault]) {
    for warning in warnings {
        let line = warning.line.map(|line| format!(":{line}")).unwrap_or_default();
        note(&format!("warning: {}{line}: {}", file.display(), warning.message));
    }
}

/// A table with no borders, fitted to the terminal. A column named `STATE` is coloured.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    let titles = header.iter().map(|title| Cell::new(text::plain(title)));
    table.set_header(titles.map(|title| title.add_attribute(Attribute::Bold)));
    for row in rows {
        table.add_row(row.iter().zip(header).map(|(value, title)| {
            let cell = Cell::new(text::plain(value));
            match colour(value).filter(|_| *title == "STATE") {
                Some(colour) => cell.fg(colour),
                None => cell,
            }
        }));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

fn colour(state: &str) -> Option<Color> {
    match state {
        "succeeded" | "idle" | "online" | "ready" | "eligible" => Some(Color::Green),
        "running" | "busy" => Some(Color::Cyan),
        "failed" | "unhealthy" | "offline" | "never" => Some(Color::Red),
        "cancelled" | "drained" | "unavailable" | "not_now" => Some(Color::Yellow),
        _ => None,
    }
}
