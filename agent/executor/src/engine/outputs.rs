//! Brings a task's final buffers to the host, to be kept or compared with their `expect`.
//!
//! Those that fit in a slot's staging memory together are fetched as part of the task's commands.
//! Larger ones pass through it piece by piece once the task has ended.

use std::fs::File;
use std::io::{Read, Write as _};
use std::path::Path;

use kernq_backends::context::{DeviceContext, STAGING_BYTES};
use kernq_backends::error::Result;
use kernq_jobs::array::{Comparison, Tolerance};
use kernq_jobs::digest::Digest;
use kernq_jobs::dtype::Layout;
use kernq_jobs::job::Job;
use kernq_jobs::plan::{Source, Task};
use kernq_jobs::results::{Output, Place, is_packed};
use kernq_jobs::task::{ErrorKind, TaskError};
use tempfile::{NamedTempFile, TempPath};

use super::answers::Answer;
use super::block::Block;
use super::flight::{Flight, Holding};
use super::{Defined, Engine, Host};
use crate::digesting::Digesting;

#[derive(Default)]
pub struct Collected {
    pub outputs: Vec<Output>,
    pub payload: Vec<u8>,
    /// Of the outputs that are not packed, each with its position.
    pub files: Vec<(usize, TempPath, Digesting)>,
    pub error: Option<TaskError>,
    pub max_error: Option<f64>,
}

/// The names whose final contents are wanted, each with the buffer that holds those by now.
fn wanted<'a>(job: &'a Job, task: &'a Task) -> impl Iterator<Item = (usize, usize, &'a Layout)> {
    let is_wanted = |name: &usize| job.buffers[*name].output || job.buffers[*name].expect.is_some();
    (0..job.buffers.len()).filter(is_wanted).map(|name| {
        let holder = task.holder(name);
        (name, holder, &*task.buffers()[holder].layout)
    })
}

/// The staging memory that they take together.
pub fn staged_bytes(job: &Job, task: &Task) -> u64 {
    wanted(job, task).map(|(.., layout)| layout.bytes()).sum()
}

/// Issues their downloads, to staging memory from `start` on.
pub fn stage<D: DeviceContext>(
    driver: &mut D,
    job: &Job,
    task: &Task,
    buffers: &[Holding<D::Memory>],
    mut start: usize,
) -> Result<()> {
    for (_, holder, layout) in wanted(job, task).filter(|(.., layout)| layout.bytes() > 0) {
        let end = start + layout.bytes() as usize;
        driver.download(buffers[holder].block().at(0), start..end)?;
        start = end;
    }
    Ok(())
}

impl<D: DeviceContext> Engine<D> {
    /// The flight has ended. If it is not `staged`, its slot is still the current one. Without `keeps`,
    /// its buffers are only checked.
    pub(super) fn collect(
        &mut self,
        host: &Host,
        job: &Defined,
        task: &Task,
        flight: &Flight<D>,
        keeps: bool,
    ) -> Result<Collected> {
        let (mut collected, mut staged) = (Collected::default(), flight.staged);
        for (name, holder, layout) in wanted(&job.job, task) {
            let (spec, bytes, block) =
                (&job.job.buffers[name], layout.bytes(), flight.buffers[holder].block());
            let answer = task.buffers()[name].expect.and_then(|expected| match expected.source {
                Source::Input(input) => {
                    Some((job.answers.of_input(input, &host.blobs), expected.tolerance))
                }
                Source::Reference(buffer) => {
                    Some((flight.answers.as_ref()?.get(&buffer)?.clone(), expected.tolerance))
                }
            });
            let checksum = if answer.is_some() && staged.is_none() {
                self.quick_checksum(flight.slot, block)?
            } else {
                None
            };
            let mut check = answer
                .as_ref()
                .map(|(answer, given)| Check::new(layout, answer, *given, checksum))
                .transpose()?;
            let mut sink = (spec.output && keeps)
                .then(|| Sink::new(bytes, &collected.payload, &host.scratch))
                .transpose()?;
            if sink.is_some() || check.as_ref().is_some_and(Check::needs_values) {
                self.each_piece(flight.slot, block, layout, staged, |piece| {
                    check.iter_mut().try_for_each(|check| check.feed(piece))?;
                    sink.iter_mut().try_for_each(|sink| sink.write(piece, &mut collected.payload))
                })?;
            }
            staged = staged.map(|start| start + bytes as usize);
            check.into_iter().for_each(|check| check.finish(&spec.name, &mut collected));
            if let Some(sink) = sink {
                let (place, file) = sink.finish();
                collected
                    .files
                    .extend(file.map(|(file, digest)| (collected.outputs.len(), file, digest)));
                let (name, layout) = (spec.name.clone(), Some(layout.clone()));
                collected.outputs.push(Output { name, layout, bytes, place });
            }
        }
        Ok(collected)
    }

    /// Shows whole elements of an array, which may be `staged` at some place already.
    pub(super) fn each_piece(
        &mut self,
        slot: usize,
        block: &Block<D::Memory>,
        layout: &Layout,
        staged: Option<usize>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(start) = staged {
            return visit(&self.driver.staging(slot)[start..][..block.bytes as usize]);
        }
        let most = STAGING_BYTES - STAGING_BYTES % layout.element_bytes();
        for offset in (0..block.bytes).step_by(most) {
            let piece = 0..(block.bytes - offset).min(most as u64) as usize;
            self.driver.download(block.at(offset), piece.clone())?;
            self.driver.sync()?;
            visit(&self.driver.staging(slot)[piece])?;
        }
        Ok(())
    }
}

/// Where an output's bytes go.
enum Sink {
    Packed { offset: u64 },
    File(NamedTempFile, Digesting),
}

impl Sink {
    fn new(bytes: u64, payload: &[u8], scratch: &Path) -> Result<Self> {
        Ok(if is_packed(bytes, payload.len()) {
            Self::Packed { offset: payload.len() as u64 }
        } else {
            let file = NamedTempFile::new_in(scratch)?;
            let digest = Digesting::start(file.reopen()?)?;
            Self::File(file, digest)
        })
    }

    fn write(&mut self, piece: &[u8], payload: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Packed { .. } => payload.extend_from_slice(piece),
            Self::File(file, digest) => {
                file.write_all(piece)?;
                digest.on_written(piece.len());
            }
        }
        Ok(())
    }

    /// The outbox fills in the digest of a file.
    fn finish(self) -> (Place, Option<(TempPath, Digesting)>) {
        match self {
            Self::Packed { offset } => (Place::Packed(offset), None),
            Self::File(file, digest) => {
                (Place::Blob(Digest([0; 32])), Some((file.into_temp_path(), digest)))
            }
        }
    }
}

/// A buffer's `expect`, under way.
struct Check<'a> {
    layout: &'a Layout,
    answer: &'a Answer,
    tolerances: Vec<Tolerance>,
    checksum: Option<u32>,
    state: State<'a>,
}

enum State<'a> {
    /// The sizes or the fields differ.
    Unlike,
    /// The very same values have passed before, with this largest error.
    Known(f64),
    Comparing(Box<Comparison<'a>>, File, Vec<u8>),
}

impl<'a> Check<'a> {
    fn new(
        layout: &'a Layout,
        answer: &'a Answer,
        given: Option<Tolerance>,
        checksum: Option<u32>,
    ) -> Result<Self> {
        let want = &answer.layout;
        let tolerances =
            given.map_or_else(|| answer.usual_tolerances(layout), |it| Ok(vec![it]))?;
        let members = |layout: &'a Layout| layout.fields.as_ref().map(|it| (it.bytes, &it.members));
        let known = answer
            .passed
            .borrow()
            .iter()
            .find(|it| Some(it.0) == checksum && it.1 == tolerances)
            .map(|it| it.2);
        let state = match known {
            _ if want.elements() != layout.elements() || members(want) != members(layout) => {
                State::Unlike
            }
            Some(error) => State::Known(error),
            None => State::Comparing(
                Comparison::new(layout, want.dtype, tolerances.clone()).into(),
                answer.open()?,
                Vec::new(),
            ),
        };
        Ok(Self { layout, answer, tolerances, checksum, state })
    }

    fn needs_values(&self) -> bool {
        matches!(self.state, State::Comparing(..))
    }

    fn feed(&mut self, got: &[u8]) -> Result<()> {
        let State::Comparing(comparison, file, want) = &mut self.state else { return Ok(()) };
        want.resize(
            got.len() / self.layout.element_bytes() * self.answer.layout.element_bytes(),
            0,
        );
        file.read_exact(want)?;
        comparison.feed(got, want);
        Ok(())
    }

    fn finish(self, name: &str, collected: &mut Collected) {
        let (error, why) = match self.state {
            State::Unlike => (
                None,
                Some(format!(
                    "it is {}, and the expected array {}",
                    self.layout, self.answer.layout
                )),
            ),
            State::Known(error) => (Some(error), None),
            State::Comparing(comparison, ..) => {
                let (error, why) = (comparison.largest_error(), comparison.finish().err());
                self.answer.passed.borrow_mut().extend(
                    self.checksum
                        .filter(|_| why.is_none())
                        .map(|sum| (sum, self.tolerances, error)),
                );
                (Some(error), why.map(|mismatch| mismatch.to_string()))
            }
        };
        collected.max_error = collected.max_error.into_iter().chain(error).reduce(f64::max);
        let Some(why) = why else { return };
        let message = format!("`{name}` is not as expected: {why}");
        match &mut collected.error {
            Some(error) => error.message += &format!(". {message}"),
            None => collected.error = Some(TaskError::new(ErrorKind::Mismatch, message)),
        }
    }
}
