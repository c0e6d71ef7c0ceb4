//! Brings a task's final buffers to the host, to be kept or compared with their `expect`.
//!
//! Those that fit in a slot's staging memory together are fetched as part of the task's commands.
//! Larger ones pass through it piece by piece once the task has ended.

use std::io::Write as _;
use std::path::Path;

use kernq_backends::context::{DeviceContext, STAGING_BYTES};
use kernq_backends::error::Result;
use kernq_jobs::array::Comparison;
use kernq_jobs::digest::Hasher;
use kernq_jobs::dtype::Layout;
use kernq_jobs::job::Job;
use kernq_jobs::plan::{Expected, Task};
use kernq_jobs::results::{Output, Place, is_packed};
use kernq_jobs::task::{ErrorKind, TaskError};
use tempfile::{NamedTempFile, TempPath};

use super::contents::{Contents, Reader};
use super::flight::{Flight, Holding};
use super::{Defined, Host};

#[derive(Default)]
pub struct Collected {
    pub outputs: Vec<Output>,
    pub payload: Vec<u8>,
    /// Of the outputs that are not packed, each with its position.
    pub files: Vec<(usize, TempPath)>,
    pub error: Option<TaskError>,
}

/// The names whose final contents are wanted, each with the buffer that holds those by now.
fn wanted<'a>(job: &'a Job, task: &'a Task) -> impl Iterator<Item = (usize, usize, &'a Layout)> {
    let is_wanted = |name: &usize| job.buffers[*name].output || job.buffers[*name].expect.is_some();
    (0..job.buffers.len()).filter(is_wanted).map(|name| {
        let holder = task.holder(name);
        (name, holder, &*task.buffers()[holder].layout)
    })
}

/// Issues the downloads, if all of them fit in staging memory.
pub fn stage<D: DeviceContext>(
    driver: &mut D,
    job: &Job,
    task: &Task,
    buffers: &[Holding<D::Memory>],
) -> Result<bool> {
    if wanted(job, task).map(|(.., layout)| layout.bytes()).sum::<u64>() > STAGING_BYTES as u64 {
        return Ok(false);
    }
    let mut start = 0;
    for (_, holder, layout) in wanted(job, task).filter(|(.., layout)| layout.bytes() > 0) {
        let end = start + layout.bytes() as usize;
        driver.download(buffers[holder].block().at(0), start..end)?;
        start = end;
    }
    Ok(true)
}

/// The flight has ended. If it is not `staged`, its slot is still the current one.
pub fn collect<D: DeviceContext>(
    driver: &mut D,
    host: &Host,
    job: &Defined,
    task: &Task,
    flight: &Flight<D>,
) -> Result<Collected> {
    let (mut collected, mut staged_start) = (Collected::default(), 0);
    for (name, holder, layout) in wanted(&job.job, task) {
        let (spec, bytes) = (&job.job.buffers[name], layout.bytes());
        let expected = task.buffers()[name].expect.as_ref();
        let mut check =
            expected.map(|expected| Check::new(layout, expected, &host.blobs)).transpose()?;
        let mut sink =
            spec.output.then(|| Sink::new(bytes, &collected.payload, &host.scratch)).transpose()?;
        let piece_bytes = STAGING_BYTES - STAGING_BYTES % layout.element_bytes();
        for offset in (0..bytes).step_by(piece_bytes) {
            let piece =
                staged_start..staged_start + (bytes - offset).min(piece_bytes as u64) as usize;
            if flight.staged {
                staged_start = piece.end;
            } else {
                driver.download(flight.buffers[holder].block().at(offset), piece.clone())?;
                driver.sync()?;
            }
            let piece = &driver.staging(flight.slot)[piece];
            check.iter_mut().try_for_each(|check| check.feed(piece))?;
            sink.iter_mut().try_for_each(|sink| sink.write(piece, &mut collected.payload))?;
        }
        if let Some(check) = check {
            check.finish(&spec.name, &mut collected);
        }
        if let Some(sink) = sink {
            let (place, file) = sink.finish();
            collected.files.extend(file.map(|file| (collected.outputs.len(), file)));
            let (name, layout) = (spec.name.clone(), Some(layout.clone()));
            collected.outputs.push(Output { name, layout, bytes, place });
        }
    }
    Ok(collected)
}

/// Where an output's bytes go.
enum Sink {
    Packed { offset: u64 },
    File(NamedTempFile, Box<Hasher>),
}

impl Sink {
    fn new(bytes: u64, payload: &[u8], scratch: &Path) -> Result<Self> {
        Ok(if is_packed(bytes, payload.len()) {
            Self::Packed { offset: payload.len() as u64 }
        } else {
            Self::File(NamedTempFile::new_in(scratch)?, Box::default())
        })
    }

    fn write(&mut self, piece: &[u8], payload: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Packed { .. } => payload.extend_from_slice(piece),
            Self::File(file, hasher) => std::thread::scope(|scope| {
                scope.spawn(|| hasher.update(piece));
                file.as_file_mut().write_all(piece)
            })?,
        }
        Ok(())
    }

    fn finish(self) -> (Place, Option<TempPath>) {
        match self {
            Self::Packed { offset } => (Place::Packed(offset), None),
            Self::File(file, hasher) => (Place::Blob(hasher.finish()), Some(file.into_temp_path())),
        }
    }
}

/// A buffer's `expect`, under way.
struct Check<'a> {
    layout: &'a Layout,
    expected: &'a Expected<'a>,
    /// `None` if the sizes or the fields differ.
    comparison: Option<Comparison<'a>>,
    reader: Reader<'a>,
    want: Vec<u8>,
}

impl<'a> Check<'a> {
    fn new(layout: &'a Layout, expected: &'a Expected, blobs: &Path) -> Result<Self> {
        let want = &expected.input.layout;
        let members = |layout: &'a Layout| layout.fields.as_ref().map(|it| (it.bytes, &it.members));
        let comparison = (want.elements() == layout.elements() && members(want) == members(layout))
            .then(|| Comparison::new(layout, want.dtype, expected.tolerance));
        let reader = Contents::Input(expected.input).open(blobs)?;
        Ok(Self { layout, expected, comparison, reader, want: Vec::new() })
    }

    fn feed(&mut self, got: &[u8]) -> Result<()> {
        let Some(comparison) = &mut self.comparison else { return Ok(()) };
        self.want.resize(
            got.len() / self.layout.element_bytes() * self.expected.input.layout.element_bytes(),
            0,
        );
        self.reader.read(&mut self.want)?;
        comparison.feed(got, &self.want);
        Ok(())
    }

    fn finish(self, name: &str, collected: &mut Collected) {
        let why = match self.comparison.map(Comparison::finish) {
            Some(Ok(())) => return,
            Some(Err(mismatch)) => mismatch.to_string(),
            None => format!("it is {}, and the file {}", self.layout, self.expected.input.layout),
        };
        let message = format!("`{name}` is not as expected: {why}");
        match &mut collected.error {
            Some(error) => error.message += &format!(". {message}"),
            None => collected.error = Some(TaskError::new(ErrorKind::Mismatch, message)),
        }
    }
}
