//! Sums up a block, so that a change to it shows. A large one is summed on its device.

use std::rc::Rc;

use kernq_backends::context::{Argument, At, BuiltIn, DeviceContext, STAGING_BYTES};
use kernq_backends::error::{Error, Result};
use kernq_jobs::dtype::{DType, Layout};

use super::block::Block;
use super::inspection::read_each;
use super::programs::Built;
use super::{Engine, Host, built_in};

/// Each work-item sums one stretch of the block, in pieces.
const ITEMS: u64 = 1 << 16;
const PIECE_BYTES: u64 = 32;
const SUMS_BYTES: u64 = ITEMS * size_of::<u32>() as u64;

/// The kernel, and the memory for its work-items' sums.
pub struct Summer<D: DeviceContext> {
    built: Rc<Built<D>>,
    sums: D::Memory,
}

impl<D: DeviceContext> Engine<D> {
    /// Whether [`Self::load_summer`] must come before this block's checksum.
    pub(super) fn lacks_summer_for(&self, block: &Block<D::Memory>) -> bool {
        self.summer.is_none() && self.sums_on_device(block)
    }

    /// No task may be in flight.
    pub(super) fn load_summer(&mut self, host: &Host) -> Result<()> {
        let built = self.build_in(host, BuiltIn::Checksum)?;
        self.summer = Some(Summer { built, sums: self.driver.allocate(SUMS_BYTES)? });
        Ok(())
    }

    /// Asks of the device what [`Self::inspect`] does.
    pub(super) fn checksum(&mut self, slot: usize, block: &Block<D::Memory>) -> Result<u32> {
        let part = match &self.summer {
            Some(summer) if self.sums_on_device(block) => {
                summer.run(&mut self.driver, (&block.memory, 0), block.whole().end)?;
                (&summer.sums, 0..SUMS_BYTES)
            }
            _ => (&block.memory, block.whole()),
        };
        let mut sum = 0;
        let add_up = |_, contents: &[u8]| sum = crc32fast::hash(contents);
        read_each(&mut self.driver, slot, [part].into_iter(), add_up)?;
        Ok(sum)
    }

    /// Of the array alone, where that is quicker than fetching it.
    pub(super) fn quick_checksum(
        &mut self,
        slot: usize,
        block: &Block<D::Memory>,
    ) -> Result<Option<u32>> {
        let is_quick = self.sums_on_device(block) && block.bytes.is_multiple_of(PIECE_BYTES);
        let Some(summer) = self.summer.as_ref().filter(|_| is_quick) else { return Ok(None) };
        summer.run(&mut self.driver, block.at(0), block.bytes)?;
        let mut sum = None;
        let parts = [(&summer.sums, 0..SUMS_BYTES)].into_iter();
        read_each(&mut self.driver, slot, parts, |_, contents| {
            sum = Some(crc32fast::hash(contents))
        })?;
        Ok(sum)
    }

    fn sums_on_device(&self, block: &Block<D::Memory>) -> bool {
        !self.driver.limits().in_host_memory && block.whole().end > STAGING_BYTES as u64
    }
}

impl<D: DeviceContext> Summer<D> {
    fn run(&self, driver: &mut D, array: At<D::Memory>, bytes: u64) -> Result<()> {
        let [data, sums] = [bytes, SUMS_BYTES].map(|bytes| Layout::new(DType::U8, vec![bytes]));
        let pieces = bytes / PIECE_BYTES;
        let [pieces, each] = [pieces, pieces.div_ceil(ITEMS)].map(u64::to_le_bytes);
        let args = [
            Argument::Buffer { array, offset: 0, layout: &data, image: None, written: false },
            Argument::whole(&self.sums, &sums),
            Argument::Value(&pieces),
            Argument::Value(&each),
        ];
        // A failure here is no task's, and leaves results that can't be checked.
        built_in::launch(BuiltIn::Checksum, driver, &self.built, ITEMS, args)
            .map_err(|error| Error::Broken(format!("an input can't be checked: {error}")))
    }
}
