//! What kernels print, caught in a file so that it outlasts a crash.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::results::MAX_LOG_BYTES;
use parking_lot::Mutex;

/// Of a longer text, this much is kept at each end. The rest of a log is left to the compiler.
const END_BYTES: u64 = MAX_LOG_BYTES as u64 * 3 / 8;
const GAP: &str = "\n[… output left out …]\n";

/// Keeps a kernel that prints without end from filling the disk.
const FILE_BYTES: u64 = 16 << 20;
const SIZE_CHECK: Duration = Duration::from_millis(250);

pub struct Printed(Arc<Mutex<LogFile>>);

struct LogFile {
    /// Has a position of its own, so that reading doesn't move the place where kernels write.
    reader: File,
    writer: File,
}

impl Printed {
    /// The process's standard output and error lead to `path`.
    pub fn capture(path: &Path) -> io::Result<Self> {
        let file = LogFile { reader: File::open(path)?, writer: kernq_os::standard_output()? };
        let file = Arc::new(Mutex::new(file));
        let watched = Arc::clone(&file);
        std::thread::Builder::new().name("log size".into()).spawn(move || {
            loop {
                std::thread::sleep(SIZE_CHECK);
                // A failure leaves the file as it is until the next round.
                let _ = watched.lock().shorten();
            }
        })?;
        Ok(Self(file))
    }

    /// All that was printed since the last call.
    pub fn take(&self) -> io::Result<String> {
        kernq_os::flush_c_streams();
        let mut file = self.0.lock();
        let text = read_ends(&mut file.reader)?;
        if !text.is_empty() {
            file.clear()?;
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

impl LogFile {
    fn clear(&mut self) -> io::Result<()> {
        self.writer.rewind()?;
        self.writer.set_len(0)
    }

    fn shorten(&mut self) -> io::Result<()> {
        if self.reader.metadata()?.len() > FILE_BYTES {
            let ends = read_ends(&mut self.reader)?;
            self.clear()?;
            self.writer.write_all(&ends)?;
        }
        Ok(())
    }
}

fn read_ends(file: &mut File) -> io::Result<Vec<u8>> {
    let (length, mut text) = (file.metadata()?.len(), Vec::new());
    file.rewind()?;
    if length > 2 * END_BYTES {
        Read::by_ref(file).take(END_BYTES).read_to_end(&mut text)?;
        text.extend(GAP.bytes());
        file.seek(SeekFrom::Start(length - END_BYTES))?;
    }
    file.take(length.min(2 * END_BYTES)).read_to_end(&mut text)?;
    Ok(text)
}

/// Cuts the middle out of a text that is longer than `bytes`.
pub fn cap(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        let end = (bytes - GAP.len()) / 2;
        let middle = text.floor_char_boundary(end)..text.ceil_char_boundary(text.len() - end);
        text.replace_range(middle, GAP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends() {
        let long = format!("first{}last", "é".repeat(MAX_LOG_BYTES));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(long.as_bytes()).unwrap();
        let read = String::from_utf8_lossy(&read_ends(&mut file).unwrap()).into_owned();
        let mut capped = long;
        cap(&mut capped, MAX_LOG_BYTES);
        for text in [read, capped] {
            assert!(text.starts_with("first") && text.ends_with("last") && text.contains(GAP));
            assert!(text.len() <= MAX_LOG_BYTES);
        }
    }
}
