//! Streams a job's outputs, one, stacked or as an archive, in constant memory.

mod archive;
mod folders;
mod stack;

use std::io::Write;

use bytes::Bytes;
use futures_util::TryStreamExt;
use kernq_jobs::array;
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::results::Output;
use kernq_jobs::task::{JobId, TaskState};
use kernq_store::objects::{BlobStream, Spool};
use kernq_store::{Content, Run, Store, TaskFilter, TaskReader};

pub use self::archive::{archive, stacked_archive};
pub use self::folders::Folders;
pub use self::stack::Stack;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Missing(String),
    /// The data is there, but can't take the form that was asked for.
    #[error("{0}")]
    Unfit(String),
    #[error("the reader has left")]
    Gone,
    #[error(transparent)]
    Store(#[from] kernq_store::Error),
}

impl From<array::Error> for Error {
    fn from(error: array::Error) -> Self {
        match error {
            array::Error::Invalid(message) => Self::Unfit(message),
            array::Error::Io(error) => Self::Store(error.into()),
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Where a stream goes.
pub trait Sink: Send {
    fn put(&mut self, bytes: Bytes) -> impl Future<Output = Result<()>> + Send;
}

/// This blocks, so it is for threads that may.
impl Sink for Spool {
    async fn put(&mut self, bytes: Bytes) -> Result<()> {
        Ok(self.write_all(&bytes).map_err(kernq_store::Error::from)?)
    }
}

/// Takes bare bytes, and passes them on as a file holds them.
pub struct Saving<'a, S> {
    sink: &'a mut S,
    /// Where files hold another.
    dtype: Option<DType>,
    /// The start of an element that the last piece cut.
    rest: Vec<u8>,
}

impl<'a, S> Saving<'a, S> {
    pub fn new(layout: Option<&Layout>, sink: &'a mut S) -> Self {
        let dtype = layout.map(|layout| layout.dtype).filter(|dtype| dtype.saved() != *dtype);
        Self { sink, dtype, rest: Vec::new() }
    }
}

impl<S: Sink> Sink for Saving<'_, S> {
    async fn put(&mut self, bytes: Bytes) -> Result<()> {
        let Some(dtype) = self.dtype else { return self.sink.put(bytes).await };
        self.rest.extend_from_slice(&bytes);
        let saved = array::to_saved(dtype, &self.rest);
        self.rest.drain(..self.rest.len() - self.rest.len() % dtype.size());
        self.sink.put(saved.into()).await
    }
}

pub async fn succeeded(store: &Store, job: JobId) -> kernq_store::Result<TaskReader> {
    let filter = TaskFilter { state: Some(TaskState::Succeeded), ..TaskFilter::default() };
    store.tasks(job, filter).await
}

pub fn named<'a>(job: JobId, run: &'a Run, name: &str) -> Result<&'a Output> {
    let found = run.outputs.iter().find(|output| output.name == name);
    found.ok_or_else(|| missing(job, name, run.outputs.iter().map(|output| &output.name)))
}

pub fn array_named<'a>(job: JobId, run: &'a Run, name: &str) -> Result<(&'a Output, &'a Layout)> {
    let output = named(job, run, name)?;
    Ok((output, layout_of(output)?))
}

fn layout_of(output: &Output) -> Result<&Layout> {
    let why = || format!("`{}` is a command's file, not an array", output.name);
    output.layout.as_ref().ok_or_else(|| Error::Unfit(why()))
}

fn missing<'a>(job: JobId, name: &str, present: impl Iterator<Item = &'a String>) -> Error {
    let present: Vec<_> = present.take(20).map(|name| format!("`{name}`")).collect();
    let present = if present.is_empty() { "none".into() } else { present.join(", ") };
    Error::Missing(format!("job {job} has no output `{name}`; it has {present}"))
}

/// What goes before an output's bare bytes to make its file.
pub fn file_header(output: &Output) -> Bytes {
    output.layout.as_ref().map(array::npy_header).unwrap_or_default().into()
}

/// What follows that header.
pub fn saved_bytes(output: &Output) -> u64 {
    output.layout.as_ref().map_or(output.bytes, |layout| layout.saved().bytes())
}

/// Writes an output's bare bytes.
pub async fn pour(store: &Store, content: Content, sink: &mut impl Sink) -> Result<()> {
    match content {
        Content::Packed(packed) => sink.put(packed).await,
        Content::Blob(digest) => pour_blob(store.blobs().read(digest).await?, sink).await,
    }
}

pub async fn pour_blob(mut pieces: BlobStream, sink: &mut impl Sink) -> Result<()> {
    while let Some(piece) = pieces.try_next().await? {
        sink.put(piece).await?;
    }
    Ok(())
}
