//! Fills and copies, in device memory or pinned memory, which share one space of addresses.

use std::ops::Range;

use cudarc::driver::sys::{self, CUstream};

use super::check;
use crate::error::Result;

/// Laid out as `move_all` in `helpers.ptx` reads it.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Move {
    to: u64,
    /// It is 0 for a fill.
    from: u64,
    pub bytes: u64,
    element_bytes: u64,
    pattern: [u8; 16],
}

impl Move {
    pub fn copy(from: u64, to: u64, bytes: u64) -> Self {
        Self { to, from, bytes, element_bytes: 1, pattern: [0; 16] }
    }

    pub fn fill(to: u64, element: &[u8], bytes: u64) -> Self {
        let pattern = std::array::from_fn(|at| element[at % element.len()]);
        Self { to, from: 0, bytes, element_bytes: element.len() as u64, pattern }
    }

    /// Whether the order of the two matters.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |a: Range<u64>, b: Range<u64>| {
            a.start > 0 && b.start > 0 && a.start < b.end && b.start < a.end
        };
        let ([written, read], [other_written, other_read]) =
            [self, other].map(|it| [it.to, it.from].map(|at| at..at + it.bytes)).into();
        overlap(written.clone(), other_written.clone())
            || overlap(written, other_read)
            || overlap(read, other_written)
    }

    pub fn issue(&self, stream: CUstream) -> Result<()> {
        let Self { to, from, pattern, .. } = *self;
        let (size, word) = (self.bytes as usize, |at: usize| {
            u32::from_le_bytes([0, 1, 2, 3].map(|i| pattern[at + i]))
        });
        // SAFETY: each call stays within the `bytes` bytes to be moved, which the host doesn't touch meanwhile.
        unsafe {
            match self.element_bytes {
                _ if from != 0 => return check(sys::cuMemcpyAsync(to, from, size, stream)),
                _ if pattern == [pattern[0]; 16] => {
                    return check(sys::cuMemsetD8Async(to, pattern[0], size, stream));
                }
                2 => return check(sys::cuMemsetD16Async(to, word(0) as u16, size / 2, stream)),
                4 => return check(sys::cuMemsetD32Async(to, word(0), size / 4, stream)),
                wide => (0..wide).step_by(4).try_for_each(|at| {
                    check(sys::cuMemsetD32Async(to + at, word(at as usize), 1, stream))
                })?,
            }
        }
        // CUDA has no wider fill, so the first element is doubled until the range is full.
        let mut filled = self.element_bytes;
        while filled < self.bytes {
            Self::copy(to, to + filled, filled.min(self.bytes - filled)).issue(stream)?;
            filled *= 2;
        }
        Ok(())
    }
}
