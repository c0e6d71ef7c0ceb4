//! The backend's own kernels: one that does many moves at once, and those that make timing exact.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys;
use kernq_jobs::plan::Grid;

use super::call::Call;
use super::fetch;
use super::memory::pinned;
use super::moves::Move;
use super::timers::{Stream, Timers};
use crate::error::Result;

const THREADS: u64 = 256;
const CALIBRATIONS: usize = 15;

/// It lasts as long as the process.
pub struct Helpers {
    move_all: sys::CUfunction,
    gate: sys::CUfunction,
    nothing: sys::CUfunction,
    /// How many gates have been opened.
    opened: &'static AtomicU64,
    overhead_ns: Option<u64>,
}

fn call(function: sys::CUfunction, groups: u64, threads: u64, values: &[u64]) -> Call {
    let grid =
        Grid { global: [groups * threads, 1, 1], local: Some([threads, 1, 1]), ..Grid::default() };
    let mut call = Call::new(function, grid);
    values.iter().for_each(|value| call.push(&value.to_le_bytes()));
    call
}

impl Helpers {
    pub fn load() -> Result<Self> {
        let text = concat!(include_str!("helpers.ptx"), "\0");
        // SAFETY: the text ends in NUL, the calls only write handles, and the counter is never freed.
        unsafe {
            let module = fetch(|out| sys::cuModuleLoadData(out, text.as_ptr().cast()))?;
            let function =
                |name: &CStr| fetch(|out| sys::cuModuleGetFunction(out, module, name.as_ptr()));
            let opened = AtomicU64::from_ptr(pinned(1)?);
            opened.store(0, Ordering::SeqCst);
            Ok(Self {
                move_all: function(c"move_all")?,
                gate: function(c"gate")?,
                nothing: function(c"nothing")?,
                opened,
                overhead_ns: None,
            })
        }
    }

    /// The table is in pinned memory, and stays as it is until the stream is idle.
    pub fn move_all(&self, table: &[Move], stream: &Stream) -> Result<()> {
        call(self.move_all, table.len() as u64, THREADS, &[table.as_ptr() as u64])
            .launch(stream.handle)
    }

    /// Holds the stream while `issue` fills it, so that the host's delays are in no time.
    pub fn behind_gate(
        &self,
        stream: &mut Stream,
        issue: impl FnOnce(&mut Stream) -> Result<()>,
    ) -> Result<()> {
        let number = self.opened.load(Ordering::Relaxed) + 1;
        call(self.gate, 1, 1, &[self.opened.as_ptr() as u64, number]).launch(stream.handle)?;
        let issued = issue(stream);
        self.opened.store(number, Ordering::SeqCst);
        issued
    }

    /// What a pair of events adds to a kernel's time. Two empty kernels take that once, as one does.
    /// About half of what the second one adds is the gap before it, which a profiler leaves out.
    pub fn overhead_ns(&mut self, stream: &mut Stream) -> Result<u64> {
        if let Some(known) = self.overhead_ns {
            return Ok(known);
        }
        let (mut timers, nothing) = (Timers::new()?, call(self.nothing, 1, 1, &[]));
        nothing.launch(stream.handle)?;
        for timer in 0..2 * CALIBRATIONS {
            self.behind_gate(stream, |stream| {
                timers.switch(stream, Some(timer))?;
                (0..=timer / CALIBRATIONS).try_for_each(|_| nothing.launch(stream.handle))?;
                timers.switch(stream, None)
            })?;
            stream.wait()?;
        }
        let mut times = timers.take()?;
        let medians = Vec::from_iter(
            times.chunks_mut(CALIBRATIONS).map(|it| *it.select_nth_unstable(CALIBRATIONS / 2).1),
        );
        let one_kernel = medians[1].saturating_sub(medians[0]);
        Ok(*self.overhead_ns.insert(medians[0].saturating_sub(one_kernel / 2)))
    }
}
