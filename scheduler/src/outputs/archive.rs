//! A job's outputs as a tar stream, laid out as `kernq fetch` saves them.

use std::io;

use bytes::Bytes;
use kernq_jobs::array::npy_header;
use kernq_jobs::dtype::Layout;
use kernq_store::{JobRecord, Store, TaskFilter};

use super::{Error, Folders, Result, Sink, Stack};

const BLOCK_BYTES: u64 = 512;

static ZEROS: [u8; 2 * BLOCK_BYTES as usize] = [0; _];

/// The stacked archive's file of task numbers, less its ending.
const NUMBERS: &str = "tasks";

/// Every output of every task, also of those that failed with a mismatch.
pub async fn archive(
    store: &Store,
    job: &JobRecord,
    folders: &Folders,
    sink: &mut impl Sink,
) -> Result<()> {
    let mut tar = Tar::new(job, sink);
    let mut tasks = store.tasks(job.id, TaskFilter::default()).await?;
    // The rest never ran, and may be a billion.
    let mut left = tasks.results();
    while left > 0
        && let Some(task) = tasks.next().await?
    {
        left -= u64::from(tasks.has_result(&task));
        let Some(run) = &task.run else { continue };
        let folder = folders.of(task.index);
        for output in &run.outputs {
            let ending = if output.layout.is_some() { ".npy" } else { "" };
            let path = format!("{folder}{}{ending}", output.name);
            tar.begin(&path, super::file_header(output), output.bytes).await?;
            super::pour(store, tasks.output(run, output).await?, tar.sink).await?;
        }
    }
    tar.finish().await
}

impl Stack {
    /// Checks that no output would share its file with the task numbers.
    pub fn check_archivable(&self) -> Result<()> {
        match self.names().find(|name| name.eq_ignore_ascii_case(NUMBERS)) {
            None => Ok(()),
            Some(name) => Err(Error::Unfit(format!(
                "the output `{name}` would be overwritten by {NUMBERS}.npy, the list of task \
                 numbers: rename the buffer, or fetch without stacking"
            ))),
        }
    }
}

pub async fn stacked_archive(
    store: &Store,
    job: &JobRecord,
    stack: &Stack,
    sink: &mut impl Sink,
) -> Result<()> {
    let mut tar = Tar::new(job, sink);
    for name in stack.names() {
        tar.begin_array(name, &stack.layout(name)?).await?;
        stack.pour(store, name, tar.sink).await?;
    }
    tar.begin_array(NUMBERS, &stack.numbers_layout()).await?;
    stack.pour_numbers(tar.sink).await?;
    tar.finish().await
}

/// Writes what stands between the contents of files. The caller writes those.
struct Tar<'a, S> {
    sink: &'a mut S,
    headers: tar::Builder<Vec<u8>>,
    mtime: u64,
    /// What the current file needs to end on a block.
    padding: usize,
}

impl<'a, S: Sink> Tar<'a, S> {
    fn new(job: &JobRecord, sink: &'a mut S) -> Self {
        let mtime = job.finished_at.unwrap_or(job.submitted_at).as_second().unsigned_abs();
        Self { sink, headers: tar::Builder::new(Vec::new()), mtime, padding: 0 }
    }

    async fn begin_array(&mut self, name: &str, layout: &Layout) -> Result<()> {
        self.begin(&format!("{name}.npy"), npy_header(layout).into(), layout.bytes()).await
    }

    /// Starts a file that holds `start`, and then `rest` more bytes.
    async fn begin(&mut self, path: &str, start: Bytes, rest: u64) -> Result<()> {
        let size = rest.saturating_add(start.len() as u64);
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        header.set_mtime(self.mtime);
        header.set_uid(0);
        header.set_gid(0);
        self.headers.get_mut().resize(self.padding, 0);
        // With no data, the builder writes the header alone, and a long name's extra entry.
        self.headers
            .append_data(&mut header, path, io::empty())
            .map_err(kernq_store::Error::from)?;
        self.padding = (size.wrapping_neg() % BLOCK_BYTES) as usize;
        self.sink.put(std::mem::take(self.headers.get_mut()).into()).await?;
        self.sink.put(start).await
    }

    async fn finish(self) -> Result<()> {
        self.sink.put(Bytes::from_static(&ZEROS[..self.padding])).await?;
        self.sink.put(Bytes::from_static(&ZEROS)).await
    }
}
