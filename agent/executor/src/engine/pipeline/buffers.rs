//! Gives a task's buffers their memory and first contents.
//!
//! Contents that tasks have in common are uploaded once and stay resident. A task gets a copy made
//! on the device; of a large input, only once a step that may write to it is reached. A kernel can
//! write to anything, so a shared input is read-only where the device allows, and is inspected.

use std::rc::Rc;

use bytesize::ByteSize;
use kernq_backends::context::{Argument, BuiltIn, DeviceContext, STAGING_BYTES};
use kernq_backends::error::{Error, Result};
use kernq_jobs::array::Random;
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::plan::Initial;
use kernq_jobs::task::ErrorKind;

use super::super::built_in;
use super::super::launch::PICKED_GROUP;
use super::attempt::Attempt;
use crate::engine::block::{Allocate, Block};
use crate::engine::contents::{Contents, Key};
use crate::engine::flight::Holding;
use crate::engine::pool::Resident;

/// Below this size a copy costs next to nothing.
const SHARED_BYTES: u64 = 256 << 10;

/// From this size on, `random` contents repay a kernel of their own.
const DRAWN_ON_DEVICE_BYTES: u64 = 4 << 20;

impl<D: DeviceContext> Attempt<'_, '_, D> {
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
                Initial::Input(input) => {
                    self.add_contents(index, Contents::of_input(input, job))?
                }
                Initial::Data(data) => self.add_contents(index, Contents::Data(data))?,
                Initial::Random(random) => {
                    self.add_contents(index, Contents::Random { random, element_bytes })?
                }
            }
            if let Some(symbol) = spec.symbol.as_ref().filter(|_| bytes > 0) {
                let from = self.flight.buffers[index].block().at(0);
                self.pipeline.engine.driver.set_symbol(&program.loaded, symbol, from, bytes)?;
            }
        }
        Ok(())
    }

    /// Lets a buffer be written.
    pub(super) fn make_own(&mut self, buffer: usize) -> Result<()> {
        let Holding::Shared(resident) = &self.flight.buffers[buffer] else { return Ok(()) };
        let resident = Rc::clone(resident);
        let own = self.take_block(resident.block.bytes)?;
        self.flight.buffers[buffer] = Holding::Own(Rc::clone(&own));
        self.driver().copy(resident.block.at(0), own.at(0), own.bytes)
    }

    fn fill(&mut self, buffer: usize, element: &[u8]) -> Result<()> {
        let block = self.flight.buffers[buffer].block();
        match block.bytes {
            0 => Ok(()),
            bytes => self.pipeline.engine.driver.fill(block.at(0), element, bytes),
        }
    }

    fn take_block(&mut self, bytes: u64) -> Result<Rc<Block<D::Memory>>> {
        self.pipeline
            .engine
            .pool
            .take(bytes)
            .map_or_else(|| self.new_block(D::allocate, bytes).map(Rc::new), Ok)
    }

    fn new_block(&mut self, allocate: Allocate<D>, bytes: u64) -> Result<Block<D::Memory>> {
        let paint = self.pipeline.engine.pool.next_paint();
        Block::new(self.driver(), allocate, bytes, paint)
    }

    fn bytes(&self, buffer: usize) -> u64 {
        self.task.buffers()[buffer].layout.bytes()
    }

    fn add_filled(&mut self, buffer: usize, element: &[u8]) -> Result<()> {
        let block = self.take_block(self.bytes(buffer))?;
        self.flight.buffers.push(Holding::Own(block));
        self.fill(buffer, element)
    }

    fn add_contents(&mut self, buffer: usize, contents: Contents) -> Result<()> {
        let bytes = self.bytes(buffer);
        if let Some(resident) = self.resident(buffer, contents)? {
            self.flight.residents.push((buffer, Rc::clone(&resident)));
            self.flight.buffers.push(Holding::Shared(resident));
            let is_trusted = !self.driver().limits().is_sanitized
                && !self.pipeline.alone
                && !self.pipeline.job.history.writes_to_inputs.get();
            return if bytes >= SHARED_BYTES && is_trusted {
                self.pipeline.job.history.calls_for_care.set(true);
                Ok(())
            } else {
                self.make_own(buffer)
            };
        }
        let block = self.take_block(bytes)?;
        self.flight.buffers.push(Holding::Own(Rc::clone(&block)));
        self.upload(contents, &block)
    }

    /// The resident copy of these contents, made now if they are likely to be wanted again.
    fn resident(
        &mut self,
        buffer: usize,
        contents: Contents,
    ) -> Result<Option<Rc<Resident<D::Memory>>>> {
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
        self.pipeline.drain()?;
        if !self.pipeline.engine.pool.make_room(key.bytes) {
            return Ok(None);
        }
        self.make_resident(key, contents).map(Some)
    }

    fn make_resident(&mut self, key: Key, contents: Contents) -> Result<Rc<Resident<D::Memory>>> {
        let is_shared = key.bytes >= SHARED_BYTES;
        let allocate = if is_shared { D::allocate_for_input } else { D::allocate };
        let block = self.new_block(allocate, key.bytes)?;
        self.upload(contents, &block)?;
        // Tasks in other slots will read it without waiting for this one.
        self.sync()?;
        let (engine, host) = (&mut *self.pipeline.engine, self.pipeline.host);
        if is_shared {
            engine.driver.make_read_only(&block.memory)?;
        }
        if engine.lacks_summer_for(&block) {
            self.flight.while_building(host, || engine.load_summer(host))?;
        }
        let checksum = engine.checksum(self.flight.slot, &block)?;
        let resident = Rc::new(Resident { block, key, checksum });
        engine.pool.add_resident(Rc::clone(&resident));
        Ok(resident)
    }

    /// False if the device can't, as one without fp64 or without a compiler.
    fn draw(&mut self, random: &Random, to: &Block<D::Memory>) -> Result<bool> {
        let (Some(recipe), false) = (random.recipe(), self.driver().limits().is_sanitized) else {
            return Ok(false);
        };
        let built = match self.pipeline.engine.drawer.clone() {
            Some(built) => built,
            None => {
                self.pipeline.drain()?;
                let (engine, host) = (&mut *self.pipeline.engine, self.pipeline.host);
                match self.flight.while_building(host, || engine.build_in(host, BuiltIn::Random)) {
                    Err(Error::Task(_)) => return Ok(false),
                    built => Rc::clone(engine.drawer.insert(built?)),
                }
            }
        };
        if built.program.is_err() {
            return Ok(false);
        }
        let (count, layout) =
            (to.bytes / u64::from(recipe.size), &Layout::new(DType::U8, vec![to.bytes]));
        let (sizes, bounds) =
            ([recipe.kind, recipe.size].map(u32::to_le_bytes), recipe.bounds.map(u64::to_le_bytes));
        let first = [count, recipe.seed].map(u64::to_le_bytes);
        let values = first
            .iter()
            .map(|it| &it[..])
            .chain(sizes.iter().map(|it| &it[..]))
            .chain(bounds.iter().map(|it| &it[..]));
        let out =
            Argument::Buffer { array: to.at(0), offset: 0, layout, image: None, written: true };
        let items = count.div_ceil(2).next_multiple_of(PICKED_GROUP);
        built_in::launch(
            BuiltIn::Random,
            self.driver(),
            &built,
            items,
            [out].into_iter().chain(values.map(Argument::Value)),
        )?;
        Ok(true)
    }

    fn upload(&mut self, contents: Contents, to: &Block<D::Memory>) -> Result<()> {
        if let Contents::Random { random, .. } = contents
            && to.bytes >= DRAWN_ON_DEVICE_BYTES
            && self.draw(random, to)?
        {
            return Ok(());
        }
        let (mut reader, slot) = (contents.open(&self.pipeline.host.blobs)?, self.flight.slot);
        for offset in (0..to.bytes).step_by(STAGING_BYTES) {
            let piece = self.reserve((to.bytes - offset).min(STAGING_BYTES as u64) as usize)?;
            reader.read(&mut self.driver().staging(slot)[piece.clone()])?;
            self.driver().upload(piece, to.at(offset))?;
        }
        Ok(())
    }
}
