//! Waits for the device without keeping a core busy.

use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUresult};

use super::check;
use crate::error::Result;

/// The driver's own wait spins a core for as long as a kernel runs. Here that lasts this long.
const SPIN: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Pauses grow with the wait, so that they add about a hundredth to it.
pub fn poll(query: impl Fn() -> CUresult) -> Result<()> {
    let start = Instant::now();
    loop {
        match query() {
            CUresult::CUDA_ERROR_NOT_READY => {}
            CUresult::CUDA_SUCCESS => return Ok(()),
            fault => {
                // SAFETY: there is a context. Only this call delivers what a failed `assert` said.
                unsafe { sys::cuCtxSynchronize() };
                return check(fault);
            }
        }
        let waited = start.elapsed();
        if waited > SPIN {
            std::thread::sleep((waited / 64).min(LONGEST_PAUSE));
        }
    }
}
