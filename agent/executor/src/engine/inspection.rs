//! Looks for writes that kernels should not have made: in guard zones, and in resident inputs.

use std::ops::Range;
use std::rc::Rc;

use kernq_backends::context::{DeviceContext, STAGING_BYTES};
use kernq_backends::error::Result;
use kernq_jobs::job::Job;
use kernq_jobs::plan::Task;
use kernq_jobs::task::{ErrorKind, TaskError};

use super::Engine;
use super::block::{Block, Side};
use super::pool::Resident;

/// What tasks have used since the last inspection, each with its position among the job's buffers.
pub struct Used<M> {
    blocks: Vec<(usize, Rc<Block<M>>)>,
    residents: Vec<(usize, Rc<Resident<M>>)>,
}

/// What inspections have found.
#[derive(Default)]
pub struct Damage {
    overruns: Vec<Overrun>,
    /// The buffers whose resident contents have changed.
    inputs: Vec<usize>,
    /// It was found before the task's own steps began.
    pub is_of_reference: bool,
}

struct Overrun {
    buffer: usize,
    side: Side,
    /// See [`Block::reach`].
    reach: u64,
    /// It is far enough into the zone to have gone on beyond it.
    is_deep: bool,
}

impl<M> Default for Used<M> {
    fn default() -> Self {
        Self { blocks: Vec::new(), residents: Vec::new() }
    }
}

impl<M> Used<M> {
    pub fn add_block(&mut self, buffer: usize, block: &Rc<Block<M>>) {
        if !block.is_listed.replace(true) {
            self.blocks.push((buffer, Rc::clone(block)));
        }
    }

    pub fn add_resident(&mut self, buffer: usize, resident: Rc<Resident<M>>) {
        if !resident.block.is_listed.replace(true) {
            self.residents.push((buffer, resident));
        }
    }
}

impl<D: DeviceContext> Engine<D> {
    /// Adds to `damage`, and drops the memory that it has spoilt.
    ///
    /// Unless the device works in the host's memory, it must be idle, and `slot` the current one.
    pub(super) fn inspect(&mut self, slot: usize, damage: &mut Damage) -> Result<()> {
        let Used { blocks, residents } = std::mem::take(&mut self.used);
        let zone = |number: usize| (&blocks[number / 2], [Side::Before, Side::After][number % 2]);
        let zones = (0..2 * blocks.len()).map(zone);
        let zones = zones.map(|((_, block), side)| (&block.memory, block.zone(side)));
        read_each(&mut self.driver, slot, zones, |number, contents| {
            let (&(buffer, ref block), side) = zone(number);
            block.is_listed.set(false);
            if let Some(reach) = block.reach(side, contents) {
                let is_deep = reach > block.start / 2;
                damage.overruns.push(Overrun { buffer, side, reach, is_deep });
            }
        })?;
        if !damage.overruns.is_empty() {
            self.pool.drop_free_blocks();
        }
        for (buffer, resident) in residents {
            resident.block.is_listed.set(false);
            if self.checksum(slot, &resident.block)? != resident.checksum {
                self.pool.remove_resident(resident.key);
                damage.inputs.push(buffer);
            }
        }
        Ok(())
    }
}

/// Shows `visit` each part of device memory with its number. None exceeds staging memory, unless
/// the device works in the host's.
pub fn read_each<'m, D: DeviceContext<Memory: 'm>>(
    driver: &mut D,
    slot: usize,
    parts: impl Iterator<Item = (&'m D::Memory, Range<u64>)>,
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<()> {
    let mut parts = parts.enumerate().filter(|(_, (_, part))| !part.is_empty()).peekable();
    while parts.peek().is_some() {
        let (mut staged, mut end) = (Vec::new(), 0);
        while let Some((number, (memory, part))) = parts.next_if(|(_, (_, part))| {
            end == 0 || end + part.end - part.start <= STAGING_BYTES as u64
        }) {
            if let Some(contents) = D::host_view(memory) {
                visit(number, &contents[part.start as usize..part.end as usize]);
                continue;
            }
            let start = end;
            end += part.end - part.start;
            driver.download((memory, part.start), start as usize..end as usize)?;
            staged.push((number, start as usize..end as usize));
        }
        if !staged.is_empty() {
            driver.sync()?;
        }
        staged.into_iter().for_each(|(number, range)| visit(number, &driver.staging(slot)[range]));
    }
    Ok(())
}

impl Damage {
    pub fn is_found(&self) -> bool {
        !self.overruns.is_empty() || self.touches_inputs()
    }

    pub fn touches_inputs(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// Writes may have passed a guard zone, and then nothing in the process can be trusted.
    pub fn may_have_spread(&self) -> bool {
        self.overruns.iter().any(|overrun| overrun.is_deep)
    }

    /// For a task that ran by itself, and was handed no resident input.
    pub fn error(&self, job: &Job, task: &Task) -> TaskError {
        let name = |buffer: usize| &job.buffers[buffer].name;
        let overruns = self.overruns.iter().map(|it| it.describe(name(it.buffer), task));
        let mut places: Vec<_> = overruns.collect();
        places.sort();
        places.dedup();
        if places.is_empty() {
            let far = |buffer: &usize| {
                format!("far outside its buffers, into the device's copy of `{}`", name(*buffer))
            };
            places.extend(self.inputs.iter().map(far));
        }
        let whose = if self.is_of_reference { "in the reference, " } else { "" };
        let message = format!(
            "{whose}a kernel wrote {}; check its indices, and that `global` is no larger than it expects",
            places.join(", and ")
        );
        TaskError::new(ErrorKind::OutOfBounds, message)
    }
}

impl Overrun {
    fn describe(&self, name: &str, task: &Task) -> String {
        let layout = &task.buffers()[self.buffer].layout;
        let (elements, beyond) =
            (layout.elements(), self.reach.div_ceil(layout.element_bytes() as u64));
        let (side, index) = match self.side {
            Side::Before => ("before the start", format!("-{beyond}")),
            Side::After => ("after the end", (elements + beyond - 1).to_string()),
        };
        let extent = if self.is_deep { "or further" } else { "at the furthest" };
        format!("{side} of `{name}`, which has {elements} elements, at index {index} {extent}")
    }
}
