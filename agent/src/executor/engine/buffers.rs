//! Gives a task's buffers their memory and first contents.
//!
//! Contents that tasks have in common are uploaded once and stay resident. A task gets a copy made
//! on the device; of a large input, only once a step that could write to it is reached.

use std::rc::Rc;

use bytesize::ByteSize;
use kernq_jobs::plan::Initial;
use kernq_jobs::task::ErrorKind;

use super::attempt::Attempt;
use super::contents::Contents;
use crate::executor::driver::{Driver, Error, Result, STAGING_BYTES};

/// Below this size a copy costs next to nothing, and also guards against writes out of bounds.
const SHARED_BYTES: u64 = 256 << 10;

pub enum Block<M> {
    Own {
        memory: M,
        bytes: u64,
    },
    /// A resident input, which must not be written.
    Shared(Rc<M>),
}

impl<M> Block<M> {
    pub fn memory(&self) -> &M {
        match self {
            Self::Own { memory, .. } => memory,
            Self::Shared(memory) => memory,
        }
    }
}

impl<D: Driver> Attempt<'_, '_, D> {
    pub(super) fn set_up_buffers(&mut self) -> Result<()> {
        let (task, program, job) = (self.task, self.program, &self.pipeline.job.job);
        if program.binary.stateful {
            self.driver().reset(&program.loaded)?;
        }
        for (index, (buffer, spec)) in task.buffers().iter().zip(&job.buffers).enumerate() {
            let (bytes, most) = (buffer.layout.bytes(), self.driver().limits().allocation);
            if bytes > most {
                let (name, bytes, most) = (&spec.name, ByteSize(bytes), ByteSize(most));
                let message =
                    format!("`{name}` needs {bytes}, and this device allows {most} in one buffer");
                return Err(Error::task(ErrorKind::Memory, message));
            }
            let element_bytes = buffer.layout.dtype.size();
            match &buffer.initial {
                Initial::Zeros => self.add_filled(index, &[0])?,
                Initial::Fill(element) => self.add_filled(index, element)?,
                Initial::Input(input) => self.add_contents(index, Contents::Input(input))?,
                Initial::Data(data) => self.add_contents(index, Contents::Data(data))?,
                Initial::Random(random) => {
                    self.add_contents(index, Contents::Random { random, element_bytes })?
                }
            }
            if let Some(symbol) = spec.symbol.as_ref().filter(|_| bytes > 0) {
                let memory = self.flight.blocks[index].memory();
                self.pipeline.engine.driver.set_symbol(&program.loaded, symbol, memory, bytes)?;
            }
        }
        Ok(())
    }

    /// Lets a buffer be written.
    pub(super) fn make_own(&mut self, buffer: usize) -> Result<()> {
        let Block::Shared(resident) = &self.flight.blocks[buffer] else { return Ok(()) };
        let (resident, bytes) = (Rc::clone(resident), self.bytes(buffer));
        self.flight.blocks[buffer] = Block::Own { memory: self.allocate(bytes)?, bytes };
        let own = self.flight.blocks[buffer].memory();
        self.pipeline.engine.driver.copy((&resident, 0), (own, 0), bytes)
    }

    pub(super) fn allocate(&mut self, bytes: u64) -> Result<D::Memory> {
        let engine = &mut *self.pipeline.engine;
        engine.pool.take(bytes).map_or_else(|| engine.driver.allocate(bytes), Ok)
    }

    pub(super) fn fill(&mut self, buffer: usize, element: &[u8]) -> Result<()> {
        match self.bytes(buffer) {
            0 => Ok(()),
            bytes => self.pipeline.engine.driver.fill(
                self.flight.blocks[buffer].memory(),
                element,
                bytes,
            ),
        }
    }

    fn bytes(&self, buffer: usize) -> u64 {
        self.task.buffers()[buffer].layout.bytes()
    }

    fn add_filled(&mut self, buffer: usize, element: &[u8]) -> Result<()> {
        let bytes = self.bytes(buffer);
        let memory = self.allocate(bytes)?;
        self.flight.blocks.push(Block::Own { memory, bytes });
        self.fill(buffer, element)
    }

    fn add_contents(&mut self, buffer: usize, contents: Contents) -> Result<()> {
        let bytes = self.bytes(buffer);
        if let Some(resident) = self.resident(buffer, contents)? {
            self.flight.blocks.push(Block::Shared(resident));
            return if bytes < SHARED_BYTES { self.make_own(buffer) } else { Ok(()) };
        }
        let memory = self.allocate(bytes)?;
        let uploaded = self.upload(contents, &memory, bytes);
        self.flight.blocks.push(Block::Own { memory, bytes });
        uploaded
    }

    /// The resident copy of these contents, made now if they are likely to be wanted again.
    fn resident(&mut self, buffer: usize, contents: Contents) -> Result<Option<Rc<D::Memory>>> {
        let key = contents.key(self.bytes(buffer));
        if key.bytes == 0 || self.frugal {
            return Ok(None);
        }
        let (job, pool) = (&self.pipeline.job.job, &mut self.pipeline.engine.pool);
        if let Some(resident) = pool.resident(key) {
            return Ok(Some(resident));
        }
        let inputs = job.buffers[buffer].contents.inputs().len();
        let is_shared = (1..self.plan.points() as usize).contains(&inputs) || job.measure.is_some();
        if !pool.is_asked_again(buffer, key) && !is_shared {
            return Ok(None);
        }
        self.pipeline.settle()?;
        if !self.pipeline.engine.pool.make_room(key.bytes) {
            return Ok(None);
        }
        let memory = Rc::new(self.allocate(key.bytes)?);
        self.upload(contents, &memory, key.bytes)?;
        // Tasks in other slots will read it without waiting for this one.
        self.sync()?;
        self.pipeline.engine.pool.add_resident(key, Rc::clone(&memory));
        Ok(Some(memory))
    }

    fn upload(&mut self, contents: Contents, to: &D::Memory, bytes: u64) -> Result<()> {
        let (mut reader, slot) = (contents.open(&self.pipeline.host.blobs)?, self.flight.slot);
        for offset in (0..bytes).step_by(STAGING_BYTES) {
            let piece = self.reserve((bytes - offset).min(STAGING_BYTES as u64) as usize)?;
            reader.read(&mut self.driver().staging(slot)[piece.clone()])?;
            self.driver().upload(piece, (to, offset))?;
        }
        Ok(())
    }
}
