//! Sums up a block, so that a change to it shows. A large one is summed on its device.

use std::rc::Rc;

use kernq_jobs::dtype::{DType, Layout};

use super::block::Block;
use super::built_in::BuiltIn;
use super::inspection::read_each;
use super::programs::Built;
use super::{Engine, Host};
use crate::executor::driver::{Argument, Driver, Error, Result, STAGING_BYTES};

/// Each work-item sums one stretch of the block, in pieces.
const ITEMS: u64 = 1 << 16;
const PIECE_BYTES: u64 = 32;
const SUMS_BYTES: u64 = ITEMS * size_of::<u32>() as u64;

/// Each step can be undone, so one changed word always changes the sum. The rotation keeps changes
/// to the top bits of two words, as from two changed signs, from cancelling.
const CHECKSUM: BuiltIn = BuiltIn {
    name: "checksum",
    opencl: "kernel void checksum(global const uint8 *data, global uint *sums, ulong pieces, ulong each) {
    ulong first = get_global_id(0) * each;
    uint8 lanes = 0;
    for (ulong at = first; at < first + each && at < pieces; at++)
        lanes = rotate(lanes ^ data[at], (uint8)13) * 0x9e3779b1u;
    uint4 fours = rotate(lanes.lo, (uint4)13) * 0x9e3779b1u ^ lanes.hi;
    uint2 twos = rotate(fours.lo, (uint2)13) * 0x9e3779b1u ^ fours.hi;
    sums[get_global_id(0)] = rotate(twos.lo, 13u) * 0x9e3779b1u ^ twos.hi;
}",
    ptx: ".version 6.0
.target sm_50
.address_size 64
.visible .entry checksum(.param .u64 data, .param .u64 sums, .param .u64 pieces, .param .u64 each) {
    .reg .u32 group, size, item, sum, w<8>;
    .reg .u64 base, count, at, end, address;
    .reg .pred done;
    mov.u32 group, %ctaid.x;
    mov.u32 size, %ntid.x;
    mov.u32 item, %tid.x;
    mad.lo.u32 item, group, size, item;
    ld.param.u64 count, [each];
    cvt.u64.u32 at, item;
    mul.lo.u64 at, at, count;
    add.u64 end, at, count;
    ld.param.u64 count, [pieces];
    min.u64 end, end, count;
    ld.param.u64 base, [data];
    cvta.to.global.u64 base, base;
    mov.u32 sum, 0;
next:
    setp.ge.u64 done, at, end;
    @done bra store;
    mad.lo.u64 address, at, 32, base;
    ld.global.v4.u32 {w0, w1, w2, w3}, [address];
    ld.global.v4.u32 {w4, w5, w6, w7}, [address + 16];
    shf.l.wrap.b32 sum, sum, sum, 13; mad.lo.u32 sum, sum, 0x9e3779b1, w0;
    shf.l.wrap.b32 sum, sum, sum, 13; mad.lo.u32 sum, sum, 0x9e3779b1, w1;
    shf.l.wrap.b32 sum, sum, sum, 13; mad.lo.u32 sum, sum, 0x9e3779b1, w2;
    shf.l.wrap.b32 sum, sum, sum, 13; mad.lo.u32 sum, sum, 0x9e3779b1, w3;
    shf.l.wrap.b32 sum, sum, sum, 13; mad.lo.u32 sum, sum, 0x9e3779b1, w4;
    shf.l.wrap.b32 sum, sum, sum, 13; mad.lo.u32 sum, sum, 0x9e3779b1, w5;
    shf.l.wrap.b32 sum, sum, sum, 13; mad.lo.u32 sum, sum, 0x9e3779b1, w6;
    shf.l.wrap.b32 sum, sum, sum, 13; mad.lo.u32 sum, sum, 0x9e3779b1, w7;
    add.u64 at, at, 1;
    bra next;
store:
    ld.param.u64 address, [sums];
    mad.wide.u32 address, item, 4, address;
    st.u32 [address], sum;
    ret;
}
",
};

/// The kernel, and the memory for its work-items' sums.
pub struct Summer<D: Driver> {
    built: Rc<Built<D>>,
    sums: D::Memory,
}

impl<D: Driver> Engine<D> {
    /// Whether [`Self::load_summer`] must come before this block's checksum.
    pub(super) fn lacks_summer_for(&self, block: &Block<D::Memory>) -> bool {
        self.summer.is_none() && self.sums_on_device(block)
    }

    /// No task may be in flight.
    pub(super) fn load_summer(&mut self, host: &Host) -> Result<()> {
        let built = self.build_in(host, &CHECKSUM)?;
        self.summer = Some(Summer { built, sums: self.driver.allocate(SUMS_BYTES)? });
        Ok(())
    }

    /// Asks of the device what [`Self::inspect`] does.
    pub(super) fn checksum(&mut self, slot: usize, block: &Block<D::Memory>) -> Result<u32> {
        let part = match &self.summer {
            Some(summer) if self.sums_on_device(block) => {
                summer.run(&mut self.driver, slot, block)?;
                (&summer.sums, 0..SUMS_BYTES)
            }
            _ => (&block.memory, block.whole()),
        };
        let mut sum = 0;
        let add_up = |_, contents: &[u8]| sum = crc32fast::hash(contents);
        read_each(&mut self.driver, slot, [part].into_iter(), add_up)?;
        Ok(sum)
    }

    fn sums_on_device(&self, block: &Block<D::Memory>) -> bool {
        !self.driver.limits().in_host_memory && block.whole().end > STAGING_BYTES as u64
    }
}

impl<D: Driver> Summer<D> {
    fn run(&self, driver: &mut D, slot: usize, block: &Block<D::Memory>) -> Result<()> {
        let bytes = block.whole().end;
        let [data, sums] =
            [bytes, SUMS_BYTES].map(|bytes| Layout { dtype: DType::U8, shape: vec![bytes] });
        let pieces = bytes / PIECE_BYTES;
        let [pieces, each] = [pieces, pieces.div_ceil(ITEMS)].map(u64::to_le_bytes);
        let args = [
            Argument::whole(&block.memory, &data),
            Argument::whole(&self.sums, &sums),
            Argument::Value(&pieces),
            Argument::Value(&each),
        ];
        // A failure here is no task's, and leaves results that can't be checked.
        CHECKSUM
            .launch(driver, &self.built, ITEMS, args)
            .map_err(|error| Error::Broken(format!("an input can't be checked: {error}")))?;
        // Waiting takes this launch out of the slot's kernel time.
        driver.end()?;
        driver.wait(slot).map(drop)
    }
}
