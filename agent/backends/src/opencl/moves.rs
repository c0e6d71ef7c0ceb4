//! Fills and copies. Where commands run in the calling thread and on the host's memory, the host
//! makes these itself, since a small one costs less than the driver's call for it.

use std::ops::Range;
use std::ptr::{copy_nonoverlapping, null};

use opencl3::command_queue as queue;
use opencl3::types::CL_NON_BLOCKING;

use super::OpenCl;
use super::memory::Memory;
use crate::context::{At, DeviceContext};
use crate::error::Result;

impl OpenCl {
    pub(super) fn move_in(&mut self, from: Range<usize>, to: At<Memory>) -> Result<()> {
        let (queue, host, bytes) = (self.queue().get(), self.staged(&from), from.len());
        // SAFETY: the range lies in staging memory, which outlives the command, and not in `to`.
        unsafe {
            if let Some(to) = self.at_hand(to, bytes as u64) {
                copy_nonoverlapping(host, to, bytes);
                return Ok(());
            }
            let (to, offset, host) = (to.0.handle(), to.1 as usize, host.cast());
            self.issued(queue::enqueue_write_buffer(
                queue,
                to,
                CL_NON_BLOCKING,
                offset,
                bytes,
                host,
                0,
                null(),
            ))
        }
    }

    pub(super) fn move_out(&mut self, from: At<Memory>, to: Range<usize>) -> Result<()> {
        let (queue, host, bytes) = (self.queue().get(), self.staged(&to), to.len());
        // SAFETY: the range lies in staging memory, which outlives the command, and not in `from`.
        unsafe {
            if let Some(from) = self.at_hand(from, bytes as u64) {
                copy_nonoverlapping(from, host, bytes);
                return Ok(());
            }
            let (from, offset, host) = (from.0.handle(), from.1 as usize, host.cast());
            self.issued(queue::enqueue_read_buffer(
                queue,
                from,
                CL_NON_BLOCKING,
                offset,
                bytes,
                host,
                0,
                null(),
            ))
        }
    }

    pub(super) fn repeat(&mut self, to: At<Memory>, element: &[u8], bytes: u64) -> Result<()> {
        // Some drivers fill pattern by pattern, so they get the widest one that divides the range.
        let mut wide = [0; 128];
        wide.chunks_exact_mut(element.len()).for_each(|part| part.copy_from_slice(element));
        if let Some(to) = self.at_hand(to, bytes) {
            // SAFETY: the part has this size, and nothing else is using it.
            let (whole, rest) =
                unsafe { std::slice::from_raw_parts_mut(to, bytes as usize) }.as_chunks_mut();
            whole.fill(wide);
            rest.copy_from_slice(&wide[..rest.len()]);
            return Ok(());
        }
        let width = 1 << (to.1 | bytes).trailing_zeros().min(wide.len().ilog2());
        let (queue, pattern, bytes) = (self.queue().get(), wide.as_ptr().cast(), bytes as usize);
        let (to, offset) = (to.0.handle(), to.1 as usize);
        // SAFETY: the pattern holds `width` bytes, which the driver copies before it returns.
        self.issued(unsafe {
            queue::enqueue_fill_buffer(queue, to, pattern, width, offset, bytes, 0, null())
        })
    }

    pub(super) fn move_within(
        &mut self,
        from: At<Memory>,
        to: At<Memory>,
        bytes: u64,
    ) -> Result<()> {
        if let Some((from, to)) = self.at_hand(from, bytes).zip(self.at_hand(to, bytes)) {
            // SAFETY: both parts have this size, and nothing else is using them.
            unsafe { std::ptr::copy(from, to, bytes as usize) };
            return Ok(());
        }
        let (queue, source, target) = (self.queue().get(), from.0.handle(), to.0.handle());
        let [from, to, bytes] = [from.1, to.1, bytes].map(|value| value as usize);
        // SAFETY: both buffers are live, and the driver checks the ranges.
        self.issued(unsafe {
            queue::enqueue_copy_buffer(queue, source, target, from, to, bytes, 0, null())
        })
    }

    /// The part's address, if the host can reach it and no command can be under way.
    fn at_hand(&self, (memory, start): At<Memory>, bytes: u64) -> Option<*mut u8> {
        memory.host_part(start, bytes).filter(|_| self.limits.in_thread)
    }

    fn staged(&mut self, range: &Range<usize>) -> *mut u8 {
        self.staging(self.current)[range.clone()].as_mut_ptr()
    }
}
