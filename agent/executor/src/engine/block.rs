//! The device memory of one array, between two guard zones that no correct kernel writes to.
//!
//! The zones are painted once. A stray write stays in them, so they can be looked at later.

use std::cell::Cell;
use std::ops::Range;

use kernq_backends::context::{At, DeviceContext};
use kernq_backends::error::Result;

/// Holds what a whole group of wide elements writes, and is a multiple of every device's alignment.
const SMALLEST_GUARD: u64 = 16 << 10;
const LARGEST_GUARD: u64 = 1 << 20;

/// Allocations and fills come in whole multiples of this.
const GRAIN: u64 = 128;

const COMPARED_BYTES: usize = 1024;

pub type Allocate<D> = fn(&mut D, u64) -> Result<<D as DeviceContext>::Memory>;

pub struct Block<M> {
    pub memory: M,
    /// The size of the array.
    pub bytes: u64,
    /// The size of the first guard zone, and so the place where the array starts.
    pub start: u64,
    end: u64,
    paint: Paint,
    /// It waits for an inspection.
    pub is_listed: Cell<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// The word that fills a block's guard zones.
#[derive(Clone, Copy)]
pub struct Paint([u8; 4]);

impl Paint {
    /// Blocks differ, or a kernel that copies one zone to another would leave no trace. As a float
    /// of any width it is small and negative, so adding to it or clamping it changes it too.
    pub fn numbered(serial: u32) -> Self {
        let [low, high] = [serial, serial / 251].map(|digit| (digit % 251) as u8 + 2);
        Self([low, 0xa5, high, 0xa5])
    }

    /// The first and the last byte that differ, in a zone that lies at `offset` in its block.
    fn changes(self, zone: &[u8], offset: u64) -> Option<(usize, usize)> {
        let mut word = self.0;
        word.rotate_left(offset as usize % size_of::<Self>());
        let painted = [word; COMPARED_BYTES / size_of::<Self>()];
        if zone.chunks(COMPARED_BYTES).all(|chunk| painted.as_flattened().starts_with(chunk)) {
            return None;
        }
        let mut changed = (0..zone.len()).filter(|at| zone[*at] != word[at % word.len()]);
        let first = changed.next()?;
        Some((first, changed.next_back().unwrap_or(first)))
    }
}

impl<M> Block<M> {
    /// The zones grow with the array, since a row too many is a common slip. They shrink where the
    /// device would otherwise refuse the allocation.
    pub fn new<D: DeviceContext<Memory = M>>(
        driver: &mut D,
        allocate: Allocate<D>,
        bytes: u64,
        paint: Paint,
    ) -> Result<Self> {
        let padded = bytes.next_multiple_of(GRAIN);
        let room = driver.limits().allocation.saturating_sub(padded) / 2;
        if driver.limits().is_sanitized {
            // It knows only the ends of allocations.
            return Ok(Self {
                end: bytes,
                ..Self::around(allocate(driver, bytes.max(1))?, bytes, 0, paint)
            });
        }
        let guard = (bytes / 16).clamp(SMALLEST_GUARD, LARGEST_GUARD).min(room);
        let start = guard - guard % SMALLEST_GUARD;
        let block = Self::around(allocate(driver, padded + 2 * start)?, bytes, start, paint);
        for zone in [Side::Before, Side::After].map(|side| block.zone(side)) {
            // This may reach into the array, which has no contents yet.
            let from = zone.start - zone.start % GRAIN;
            if !zone.is_empty() {
                driver.fill((&block.memory, from), &paint.0, zone.end - from)?;
            }
        }
        Ok(block)
    }

    pub fn around(memory: M, bytes: u64, start: u64, paint: Paint) -> Self {
        Self {
            memory,
            bytes,
            start,
            end: bytes.next_multiple_of(GRAIN) + 2 * start,
            paint,
            is_listed: Cell::new(false),
        }
    }

    /// A place in the array.
    pub fn at(&self, offset: u64) -> At<'_, M> {
        (&self.memory, self.start + offset)
    }

    /// The array and both zones.
    pub fn whole(&self) -> Range<u64> {
        0..self.end
    }

    pub fn zone(&self, side: Side) -> Range<u64> {
        match side {
            Side::Before => 0..self.start,
            Side::After => self.start + self.bytes..self.whole().end,
        }
    }

    /// How many bytes from the array the farthest write in a zone's `contents` lies, counted from 1.
    pub fn reach(&self, side: Side, contents: &[u8]) -> Option<u64> {
        let (first, last) = self.paint.changes(contents, self.zone(side).start)?;
        Some(match side {
            Side::Before => self.start - first as u64,
            Side::After => last as u64 + 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_found_wherever_a_zone_starts() {
        let paint = Paint::numbered(7);
        for offset in 0..4 {
            let mut zone = paint.0.repeat(1000).split_off(offset);
            assert_eq!(paint.changes(&zone, offset as u64), None);
            (zone[3], zone[3990]) = (0, 0);
            assert_eq!(paint.changes(&zone, offset as u64), Some((3, 3990)));
        }
    }
}
