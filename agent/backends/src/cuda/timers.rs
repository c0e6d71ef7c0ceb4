//! The events that time a slot's kernels.
//!
//! Launches that follow one another on a timer share a pair of events, so a loop of launches costs
//! the driver one call for each.

use std::collections::VecDeque;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUevent, CUresult, CUstream};

use super::wait::poll;
use super::{check, fetch, optional};
use crate::context::{TIMED_LAUNCHES, add_time};
use crate::error::{Error, Result};

/// No kernel counts as shorter, since a time of 0 means that none ran.
const SHORTEST_NS: u64 = 100;

type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

/// It lasts as long as the process.
pub struct Stream {
    pub handle: CUstream,
    /// Marks a place for other streams to wait for.
    mark: CUevent,
    /// The timer that is running, and its start.
    running: Option<(usize, CUevent)>,
}

impl Stream {
    pub fn new() -> Result<Self> {
        let (flags, untimed) = (
            sys::CUstream_flags::CU_STREAM_NON_BLOCKING,
            sys::CUevent_flags::CU_EVENT_DISABLE_TIMING,
        );
        // SAFETY: each call only writes its handle.
        unsafe {
            let handle = fetch(|stream| sys::cuStreamCreate(stream, flags as u32))?;
            Ok(Self {
                handle,
                mark: fetch(|event| sys::cuEventCreate(event, untimed as u32))?,
                running: None,
            })
        }
    }

    pub fn set_mark(&self) -> Result<()> {
        // SAFETY: the stream and the event are live.
        check(unsafe { sys::cuEventRecord(self.mark, self.handle) })
    }

    /// Holds later commands until the other stream has reached its mark.
    pub fn follow(&self, other: &Self) -> Result<()> {
        // SAFETY: the stream and the event are live.
        check(unsafe { sys::cuStreamWaitEvent(self.handle, other.mark, 0) })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        poll(|| unsafe { sys::cuStreamQuery(self.handle) })
    }
}

pub struct Timers {
    /// Those whose time is not in `ns` yet.
    runs: VecDeque<(usize, CUevent, CUevent)>,
    ns: Vec<u64>,
    /// What the events themselves add to a run.
    pub overhead_ns: u64,
    spare_events: Vec<CUevent>,
    elapsed_time: ElapsedTime,
}

impl Timers {
    pub fn new() -> Result<Self> {
        // SAFETY: this is its type. Every driver has the first form of this function, which cudarc
        // leaves out in favour of one from 12.8.
        let elapsed_time = unsafe { optional("cuEventElapsedTime") }
            .ok_or_else(|| Error::Broken("the CUDA driver cannot time kernels".into()))?;
        Ok(Self {
            runs: VecDeque::new(),
            ns: Vec::new(),
            overhead_ns: 0,
            spare_events: Vec::new(),
            elapsed_time,
        })
    }

    /// The stream's later commands count on this timer, or on none.
    pub fn switch(&mut self, stream: &mut Stream, timer: Option<usize>) -> Result<()> {
        if stream.running.map(|(running, _)| running) == timer {
            return Ok(());
        }
        if let Some((timer, start)) = stream.running.take() {
            let end = self.record(stream)?;
            self.runs.push_back((timer, start, end));
        }
        stream.running =
            timer.map(|timer| self.record(stream).map(|start| (timer, start))).transpose()?;
        Ok(())
    }

    /// Keeps the number of events bounded.
    pub fn make_room(&mut self) -> Result<()> {
        while self.runs.len() > TIMED_LAUNCHES {
            let (.., end) = self.runs[0];
            // SAFETY: the event is live.
            poll(|| unsafe { sys::cuEventQuery(end) })?;
            self.add_up(1)?;
        }
        Ok(())
    }

    /// Their streams must be idle.
    pub fn take(&mut self) -> Result<Vec<u64>> {
        self.add_up(self.runs.len())?;
        Ok(std::mem::take(&mut self.ns))
    }

    fn add_up(&mut self, ended_runs: usize) -> Result<()> {
        for (timer, start, end) in self.runs.drain(..ended_runs) {
            // SAFETY: both events are live, and the call only writes the time.
            let milliseconds = fetch(|time| unsafe { (self.elapsed_time)(time, start, end) })?;
            let ns = ((f64::from(milliseconds) * 1e6) as u64).saturating_sub(self.overhead_ns);
            add_time(&mut self.ns, timer, ns.max(SHORTEST_NS));
            self.spare_events.extend([start, end]);
        }
        Ok(())
    }

    fn record(&mut self, stream: &Stream) -> Result<CUevent> {
        let mut event = self.spare_events.pop().unwrap_or(null_mut());
        // SAFETY: the first call only writes the handle, and then the stream and the event are live.
        unsafe {
            if event.is_null() {
                check(sys::cuEventCreate(&mut event, 0))?;
            }
            check(sys::cuEventRecord(event, stream.handle))?;
        }
        Ok(event)
    }
}
