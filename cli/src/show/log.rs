//! Prints a log as it comes, so that a progress bar in it stays one line.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::text;

/// Where a bar can't be redrawn, its state is printed this often.
const BAR_EVERY: Duration = Duration::from_secs(5);

pub struct LogPrinter<W> {
    out: W,
    is_terminal: bool,
    /// Stands before each line, where the logs of several tasks mix.
    prefix: String,
    /// The text that the last carriage return ended, which the next text replaces.
    bar: String,
    printed_at: Instant,
}

impl<W: Write + IsTerminal> LogPrinter<W> {
    pub fn new(out: W, prefix: String) -> Self {
        Self {
            is_terminal: out.is_terminal(),
            out,
            prefix,
            bar: String::new(),
            printed_at: Instant::now(),
        }
    }

    /// A piece ends with its first line feed or carriage return, or with the log.
    pub fn print(&mut self, piece: &str) -> io::Result<()> {
        match piece.strip_suffix('\r') {
            Some("") => Ok(()),
            Some(bar) => {
                self.bar = bar.into();
                if self.redraws() {
                    self.write(piece)
                } else if self.printed_at.elapsed() >= BAR_EVERY {
                    self.write(&format!("{bar}\n"))
                } else {
                    Ok(())
                }
            }
            None => {
                let bar = std::mem::take(&mut self.bar);
                self.write(&if piece == "\n" { bar + piece } else { piece.into() })
            }
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.bar.is_empty() { Ok(()) } else { self.print("\n") }
    }

    fn redraws(&self) -> bool {
        self.is_terminal && self.prefix.is_empty()
    }

    fn write(&mut self, piece: &str) -> io::Result<()> {
        let body = piece.trim_end_matches(['\r', '\n']);
        let end =
            if body == piece && !self.prefix.is_empty() { "\n" } else { &piece[body.len()..] };
        let body = match self.is_terminal {
            true => text::plain_lines(&console::strip_ansi_codes(body)),
            false => body.into(),
        };
        let clear = if self.redraws() { "\x1b[K" } else { "" };
        self.printed_at = Instant::now();
        self.out.write_all(format!("{}{body}{clear}{end}", self.prefix).as_bytes())?;
        self.out.flush()
    }
}
