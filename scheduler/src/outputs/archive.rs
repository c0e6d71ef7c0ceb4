//! A job's outputs as a tar stream, laid out as `kernq fetch` saves them.

use std::io;

use bytes::Bytes;
use kernq_jobs::array::npy_header;
use kernq_jobs::dtype::Layout;
use kernq_jobs::results::Output;
use kernq_jobs::task::TaskIndex;
use kernq_store::{Content, JobRecord, Run, Store, TaskFilter, TaskReader};

use super::{Error, Folders, Result, Saving, Sink, Stack};

const BLOCK_BYTES: u64 = 512;

static ZEROS: [u8; 2 * BLOCK_BYTES as usize] = [0; _];

/// The stacked archive's file of task numbers, less its ending.
const NUMBERS: &str = "tasks";

/// Every output of every task, also of those that failed, and the checkpoints of those that have not
/// succeeded. With an `attempt`, the outputs of the attempts of that number.
pub async fn archive(
    store: &Store,
    job: &JobRecord,
    folders: &Folders,
    attempt: Option<u32>,
    sink: &mut impl Sink,
) -> Result<()> {
    let (mut tar, all) = (Tar::new(job, sink), 0..=TaskIndex::MAX);
    let mut tasks =
        store.tasks(job.id, TaskFilter { hides_skipped: true, ..TaskFilter::default() }).await?;
    let (mut checkpoints, mut earlier) = match attempt {
        None => (store.checkpoints(job.id, all).await?, Vec::new()),
        Some(_) => (Default::default(), store.attempts(job.id, all).await?),
    };
    // The rest never ran, and may be a billion.
    let mut left = tasks.results();
    while left > 0
        && let Some(task) = tasks.next().await?
    {
        left -= u64::from(tasks.has_result(&task));
        let Some(run) = task.run.filter(|run| attempt.is_none_or(|it| it == run.attempts)) else {
            continue;
        };
        tar.add_run(store, &mut tasks, &folders.of(task.index), &run).await?;
        earlier.retain(|it| it.record.index != task.index);
        if let Some(files) = checkpoints.get_mut(&task.index) {
            files.retain(|file| run.outputs.iter().all(|output| output.name != file.name));
        }
    }
    for task in earlier.iter().filter(|it| Some(it.number) == attempt).map(|it| it.record.index) {
        if let Some(run) = store.attempt(job.id, task, attempt).await? {
            tar.add_run(store, &mut tasks, &folders.of(task), &run).await?;
        }
    }
    for (task, files) in checkpoints {
        for file in &files {
            tar.add(store, &folders.of(task), file, tasks.blob(file).await?).await?;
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
        let layout = stack.layout(name)?;
        tar.begin_array(name, &layout).await?;
        stack.pour(store, name, &mut Saving::new(Some(&layout), tar.sink)).await?;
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

    async fn add_run(
        &mut self,
        store: &Store,
        tasks: &mut TaskReader,
        folder: &str,
        run: &Run,
    ) -> Result<()> {
        for output in &run.outputs {
            self.add(store, folder, output, tasks.output(run, output).await?).await?;
        }
        Ok(())
    }

    async fn add(
        &mut self,
        store: &Store,
        folder: &str,
        output: &Output,
        content: Content,
    ) -> Result<()> {
        let ending = if output.layout.is_some() { ".npy" } else { "" };
        let path = format!("{folder}{}{ending}", output.name);
        self.begin(&path, super::file_header(output), super::saved_bytes(output)).await?;
        super::pour(store, content, &mut Saving::new(output.layout.as_ref(), self.sink)).await
    }

    async fn begin_array(&mut self, name: &str, layout: &Layout) -> Result<()> {
        self.begin(&format!("{name}.npy"), npy_header(layout).into(), layout.saved().bytes()).await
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
