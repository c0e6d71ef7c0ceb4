//! Collects what a process prints, as text of bounded size: its start and its end.

use encoding_rs::{Decoder, UTF_8};
use kernq_jobs::results::MAX_LOG_BYTES;

/// Half of the limit, less room for the note between the halves.
const HALF_BYTES: usize = MAX_LOG_BYTES / 2 - 64;

pub struct Log {
    decoder: Decoder,
    head: String,
    tail: String,
    cut_bytes: usize,
}

impl Default for Log {
    fn default() -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self { decoder, head: String::new(), tail: String::new(), cut_bytes: 0 }
    }
}

impl Log {
    /// Gives the new text. A character may be split between two calls.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let room = self.decoder.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        let room = if self.tail.is_empty() { HALF_BYTES - self.head.len() } else { 0 };
        let (early, late) = text.split_at(text.floor_char_boundary(room));
        self.head.push_str(early);
        self.tail.push_str(late);
        if self.tail.len() > 2 * HALF_BYTES {
            self.cut();
        }
        text
    }

    pub fn finish(mut self) -> String {
        self.so_far()
    }

    pub fn so_far(&mut self) -> String {
        self.cut();
        match self.cut_bytes {
            0 => self.head.clone() + &self.tail,
            cut => format!("{}\n[{cut} bytes left out]\n{}", self.head, self.tail),
        }
    }

    fn cut(&mut self) {
        let excess = self.tail.ceil_char_boundary(self.tail.len().saturating_sub(HALF_BYTES));
        self.tail.drain(..excess);
        self.cut_bytes += excess;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_survive_any_split_and_bad_bytes_are_replaced() {
        let mut log = Log::default();
        let live: String = b"\xc3\xa9t\xc3\xa9 \xff!".chunks(1).map(|it| log.push(it)).collect();
        assert_eq!(live, "été \u{fffd}!");
        assert_eq!(log.finish(), live);
    }

    #[test]
    fn a_long_log_keeps_both_its_ends() {
        let text = format!("first{}last", "€".repeat(MAX_LOG_BYTES));
        let mut log = Log::default();
        text.as_bytes().chunks(4097).for_each(|chunk| drop(log.push(chunk)));
        let kept = log.finish();
        let (head, rest) = kept.split_once("\n[").unwrap();
        let (cut, tail) = rest.split_once(" bytes left out]\n").unwrap();
        assert!(kept.len() <= MAX_LOG_BYTES && text.starts_with(head) && text.ends_with(tail));
        assert_eq!(head.len() + cut.parse::<usize>().unwrap() + tail.len(), text.len());
    }
}
