//! One slot's CUDA stream, with its pinned memory and the events that time its kernels.
//!
//! Launches that follow one another share a pair of events, so a loop of launches costs the driver
//! one call for each.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUevent, CUresult, CUstream};
use kernq_jobs::dtype::Layout;
use kernq_jobs::image::Image;

use super::memory::Memory;
use super::textures::Texture;
use super::{check, fetch, optional};
use crate::context::{STAGING_BYTES, TIMED_LAUNCHES};
use crate::error::{Error, Result};

/// The driver's own wait spins a core for as long as a kernel runs. Here that lasts this long.
const SPIN: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

/// Lasts as long as the process, and so frees nothing.
pub struct Stream {
    handle: CUstream,
    staging: *mut u8,
    /// The start of the run of launches that is being issued.
    start: Option<CUevent>,
    /// The runs whose time is not in `kernel_ns` yet.
    runs: VecDeque<(CUevent, CUevent)>,
    kernel_ns: u64,
    spare_events: Vec<CUevent>,
    elapsed_time: ElapsedTime,
    /// What outstanding launches use in place of their arguments.
    textures: HashMap<(u64, Layout, Image), Rc<Texture>>,
    constants: HashMap<Vec<u8>, Memory>,
}

impl Stream {
    pub fn new() -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: each call only writes its result. Every driver has the first form of
        // `cuEventElapsedTime`, which cudarc leaves out in favour of one from 12.8.
        unsafe {
            Ok(Self {
                handle: fetch(|stream| sys::cuStreamCreate(stream, flags))?,
                staging: fetch(|memory| sys::cuMemHostAlloc(memory, STAGING_BYTES, 0))?.cast(),
                start: None,
                runs: VecDeque::new(),
                kernel_ns: 0,
                spare_events: Vec::new(),
                textures: HashMap::new(),
                constants: HashMap::new(),
                elapsed_time: optional("cuEventElapsedTime")
                    .ok_or_else(|| Error::Broken("the CUDA driver cannot time kernels".into()))?,
            })
        }
    }

    pub fn handle(&self) -> CUstream {
        self.handle
    }

    pub fn staging(&mut self) -> &mut [u8] {
        // SAFETY: the allocation has this size and is never freed.
        unsafe { std::slice::from_raw_parts_mut(self.staging, STAGING_BYTES) }
    }

    pub fn texture(&mut self, address: u64, layout: &Layout, image: Image) -> Result<Rc<Texture>> {
        Ok(match self.textures.entry((address, layout.clone(), image)) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(place) => place.insert(Texture::new(layout, image)?.into()).clone(),
        })
    }

    /// The address of these bytes on the device.
    pub fn constant(&mut self, bytes: &[u8]) -> Result<u64> {
        if let Some(memory) = self.constants.get(bytes) {
            return Ok(memory.0);
        }
        let memory = Memory::allocate(bytes.len() as u64)?;
        // SAFETY: both sides have this size, and pageable memory is copied before the call returns.
        check(unsafe {
            sys::cuMemcpyHtoDAsync_v2(memory.0, bytes.as_ptr().cast(), bytes.len(), self.handle)
        })?;
        Ok(self.constants.entry(bytes.into()).or_insert(memory).0)
    }

    /// The stream must be idle.
    pub fn drop_stand_ins(&mut self) {
        self.textures.clear();
        self.constants.clear();
    }

    /// Holds later commands until the other stream's kernels have ended.
    pub fn follow(&self, other: &Self) -> Result<()> {
        match other.runs.back() {
            // SAFETY: the stream and the event are live.
            Some((_, end)) => check(unsafe { sys::cuStreamWaitEvent(self.handle, *end, 0) }),
            None => Ok(()),
        }
    }

    pub fn start_timing(&mut self) -> Result<()> {
        if self.start.is_none() {
            if self.runs.len() >= TIMED_LAUNCHES {
                let (_, end) = self.runs[TIMED_LAUNCHES / 2 - 1];
                // SAFETY: the event is live.
                poll(|| unsafe { sys::cuEventQuery(end) })?;
                self.add_up(TIMED_LAUNCHES / 2)?;
            }
            self.start = Some(self.record()?);
        }
        Ok(())
    }

    pub fn stop_timing(&mut self) -> Result<()> {
        if let Some(start) = self.start.take() {
            let end = self.record()?;
            self.runs.push_back((start, end));
        }
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        poll(|| unsafe { sys::cuStreamQuery(self.handle) })
    }

    /// The stream must be idle.
    pub fn take_kernel_ns(&mut self) -> Result<u64> {
        self.add_up(self.runs.len())?;
        Ok(std::mem::take(&mut self.kernel_ns))
    }

    fn add_up(&mut self, ended_runs: usize) -> Result<()> {
        for (start, end) in self.runs.drain(..ended_runs) {
            // SAFETY: both events are live, and the call only writes the time.
            let milliseconds = fetch(|time| unsafe { (self.elapsed_time)(time, start, end) })?;
            self.kernel_ns += (f64::from(milliseconds) * 1e6) as u64;
            self.spare_events.extend([start, end]);
        }
        Ok(())
    }

    fn record(&mut self) -> Result<CUevent> {
        let event = match self.spare_events.pop() {
            Some(event) => event,
            // SAFETY: the call only writes the handle.
            None => fetch(|event| unsafe { sys::cuEventCreate(event, 0) })?,
        };
        // SAFETY: the stream and the event are live.
        check(unsafe { sys::cuEventRecord(event, self.handle) })?;
        Ok(event)
    }
}

/// Pauses grow with the wait, so that they add about a hundredth to it.
fn poll(query: impl Fn() -> CUresult) -> Result<()> {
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
