//! The OpenCL backend: one context, and an in-order queue for each task that runs beside others. It
//! uses nothing newer than OpenCL 1.2.

#![allow(unsafe_code)]

mod image;
mod launch;
mod memory;
mod moves;
mod options;
mod program;
mod types;
pub mod views;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use kernq_jobs::device::Backend;
use kernq_jobs::image::Sampler;
use kernq_jobs::job;
use kernq_jobs::plan::{Build, Grid};
use kernq_jobs::task::ErrorKind;
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use opencl3::error_codes::{self as codes, ClError};
use opencl3::event::{CL_RUNNING, Event};
use opencl3::memory::{Buffer, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR};
use opencl3::platform::Platform;
use opencl3::types::{CL_BLOCKING, cl_device_id, cl_event, cl_int};

use self::memory::Memory;
use crate::compiler::{Binary, Compiled, Fingerprint};
use crate::context::{
    Argument, At, BuiltIn, DeviceContext, Limits, Mode, SLOTS, STAGING_BYTES, TIMED_LAUNCHES,
    add_time,
};
use crate::drivers::locator::OCLGRIND;
use crate::error::{Error, Result};

const POCL: &str = "Portable Computing Language";

/// How the versions of PoCL begin the name of the driver that runs kernels in the calling thread.
const POCL_IN_THREAD: [&str; 2] = ["basic", "cpu-minimal"];

const MOST_QUEUES: usize = 64;
const MOST_CPU_CACHE: u64 = 64 << 20;
const GPU_CACHE: u64 = 128 << 20;

pub struct OpenCl {
    slots: Vec<Slot>,
    current: usize,
    samplers: HashMap<Sampler, opencl3::memory::Sampler>,
    /// The first is the only one, until tasks run side by side.
    queues: Vec<CommandQueue>,
    /// The current task's.
    queue: usize,
    width: usize,
    context: Context,
    device: Device,
    limits: Limits,
    /// In bytes. A sub-buffer starts at a multiple of it.
    alignment: u64,
    /// Its events tell the time. Without that, each launch is waited for and timed by the host.
    has_clock: bool,
}

struct Slot {
    /// Mapped for good, which is how OpenCL gives out pinned memory.
    _pinned: Buffer<u8>,
    staging: *mut u8,
    /// Those whose time is not on their timers yet.
    launches: VecDeque<(Event, Option<usize>)>,
    timers: Vec<u64>,
    /// The current task's last command, unless that was a launch, and those of earlier tasks.
    transfer: Option<Event>,
    transfers: Vec<Event>,
}

impl OpenCl {
    pub fn open(id: cl_device_id) -> Result<Self> {
        let device = Device::new(id);
        let context = Context::from_device(&device)?;
        // SAFETY: the device is the context's own.
        let queue = unsafe { CommandQueue::create(&context, id, CL_QUEUE_PROFILING_ENABLE) }?;
        let slots = (0..SLOTS).map(|_| Slot::new(&context, &queue)).collect::<Result<_>>()?;
        let alignment = u64::from(device.mem_base_addr_align()? / 8).max(1);
        let limits = limits(device)?;
        let mut opened = Self {
            slots,
            current: 0,
            samplers: HashMap::new(),
            queues: vec![queue],
            queue: 0,
            width: 1,
            context,
            limits,
            device,
            alignment,
            has_clock: true,
        };
        opened.has_clock = opened.clock_advances()?;
        if !opened.has_clock {
            opened.limits.width = 1;
        }
        Ok(opened)
    }

    /// Some versions of Mesa's rusticl give every command the same times.
    fn clock_advances(&mut self) -> Result<bool> {
        let memory = Memory::on_device(&self.context, 1)?;
        let mut now = || -> Result<Option<u64>> {
            self.upload(0..1, (&memory, 0))?;
            self.sync()?;
            Ok(self.slots[0].transfer.take().and_then(|it| it.profiling_command_end().ok()))
        };
        Ok(now()? < now()?)
    }

    /// Waits for a slot's oldest launches and adds up their times.
    fn time(&mut self, slot: usize, launches: usize) -> Result<()> {
        let slot = &mut self.slots[slot];
        // The last is most often the last to end, and then the only one to wait for.
        for (launch, timer) in slot.launches.drain(..launches).rev() {
            launch.wait().map_err(kernel_fault)?;
            if let Some(timer) = timer {
                let end = launch.profiling_command_end().map_err(kernel_fault)?;
                add_time(
                    &mut slot.timers,
                    timer,
                    end.saturating_sub(launch.profiling_command_start()?),
                );
            }
        }
        Ok(())
    }

    fn queue(&self) -> &CommandQueue {
        &self.queues[self.queue]
    }

    fn timed(
        &mut self,
        timer: Option<usize>,
        launch: impl FnOnce(&CommandQueue) -> Result<Event>,
    ) -> Result<()> {
        if !self.has_clock {
            self.sync()?;
            let began = Instant::now();
            launch(self.queue())?.wait().map_err(kernel_fault)?;
            timer.inspect(|timer| {
                add_time(
                    &mut self.slots[self.current].timers,
                    *timer,
                    began.elapsed().as_nanos() as u64,
                )
            });
            return Ok(());
        }
        let slot = &mut self.slots[self.current];
        slot.launches.push_back((launch(&self.queues[self.queue])?, timer));
        slot.transfer = None;
        if slot.launches.len() >= TIMED_LAUNCHES {
            self.time(self.current, TIMED_LAUNCHES / 2)
        } else {
            Ok(())
        }
    }

    fn issued(&mut self, event: std::result::Result<cl_event, cl_int>) -> Result<()> {
        self.slots[self.current].transfer = Some(Event::new(event.map_err(ClError)?));
        Ok(())
    }
}

fn is_in_thread(device: Device) -> bool {
    device.name().is_ok_and(|name| POCL_IN_THREAD.iter().any(|start| name.starts_with(start)))
}

fn limits(device: Device) -> Result<Limits> {
    let sides = device.max_work_item_sizes()?;
    let (platform, is_cpu) =
        (Platform::new(device.platform()?).name()?, device.dev_type()? & CL_DEVICE_TYPE_CPU != 0);
    let (pocl_cpu, units) =
        (platform == POCL && is_cpu, u64::from(device.max_compute_units()?.max(1)));
    // Some drivers of GPUs give only the size of a nearer cache.
    let cache_bytes =
        if is_cpu { (2 * device.global_mem_cache_size()?).min(MOST_CPU_CACHE) } else { GPU_CACHE };
    let in_thread = pocl_cpu && is_in_thread(device);
    Ok(Limits {
        memory: device.global_mem_size()?,
        allocation: device.max_mem_alloc_size()?,
        local_memory: device.local_mem_size()?,
        group_sides: std::array::from_fn(|axis| sides.get(axis).map_or(1, |side| *side as u64)),
        groups: [u32::MAX.into(); 3],
        compiles_at_launch: pocl_cpu && !in_thread,
        in_thread,
        // Windows reaches PoCL through Wine, which can't tell when a buffer is freed.
        in_host_memory: pocl_cpu && cfg!(unix),
        host_threads: pocl_cpu.then_some(units),
        units,
        width: if in_thread { 1 } else { MOST_QUEUES },
        merges_commands: false,
        cache_bytes: cache_bytes.min(device.max_mem_alloc_size()? / 4) & !127,
        is_sanitized: platform == OCLGRIND,
    })
}

impl Slot {
    fn new(context: &Context, queue: &CommandQueue) -> Result<Self> {
        let (flags, access) = (CL_MEM_ALLOC_HOST_PTR, CL_MAP_READ | CL_MAP_WRITE);
        let mut staging = null_mut();
        // SAFETY: no host pointer is given, and the mapping covers the buffer exactly.
        let pinned = unsafe {
            let pinned = Buffer::create(context, flags, STAGING_BYTES, null_mut())?;
            let size = STAGING_BYTES;
            queue.enqueue_map_buffer(&pinned, CL_BLOCKING, access, 0, size, &mut staging, &[])?;
            pinned
        };
        let (staging, launches) = (staging.cast(), VecDeque::new());
        Ok(Self {
            _pinned: pinned,
            staging,
            launches,
            timers: Vec::new(),
            transfer: None,
            transfers: Vec::new(),
        })
    }
}

impl DeviceContext for OpenCl {
    const BACKEND: Backend = Backend::Opencl;

    type Memory = Memory;
    type Program = program::Loaded;

    fn built_in(kernel: BuiltIn) -> (&'static str, job::Program) {
        let text = match kernel {
            BuiltIn::SelfTest => include_str!("self_test.cl"),
            BuiltIn::Checksum => include_str!("checksum.cl"),
            BuiltIn::Random => include_str!("../random.h"),
        };
        (text, job::Program::default())
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn in_thread_twin(&self) -> Option<Self> {
        if !self.limits.compiles_at_launch {
            return None;
        }
        let platform = Platform::new(self.device.platform().ok()?);
        let cpus = platform.get_devices(CL_DEVICE_TYPE_CPU).ok()?;
        Self::open(cpus.into_iter().find(|id| is_in_thread(Device::new(*id)))?).ok()
    }

    fn fingerprint(&mut self, build: &Build) -> Result<Fingerprint> {
        program::fingerprint(self.device, build)
    }

    fn compile(&mut self, build: &Build) -> Result<Compiled> {
        program::compile(&self.context, build)
    }

    fn load(&mut self, build: &Build, binary: &mut Binary) -> Result<Self::Program> {
        program::Loaded::new(&self.context, build, binary)
    }

    fn reset(&mut self, program: &Self::Program) -> Result<()> {
        program.reload(&self.context)
    }

    /// Symbols are CUDA's. A job's OpenCL kernels take such a buffer as an argument.
    fn set_symbol(&mut self, _: &Self::Program, _: &str, _: At<Memory>, _: u64) -> Result<()> {
        Ok(())
    }

    fn begin(&mut self, slot: usize, mode: Mode) -> Result<()> {
        (self.current, self.queue, self.width) = (slot, 0, mode.width);
        Ok(())
    }

    fn next_task(&mut self) -> Result<()> {
        self.end()?;
        let slot = &mut self.slots[self.current];
        slot.transfers.extend(slot.transfer.take());
        self.queue = (self.queue + 1) % self.width;
        if self.queue == self.queues.len() {
            // SAFETY: the device is the context's own.
            self.queues.push(unsafe {
                CommandQueue::create(&self.context, self.device.id(), CL_QUEUE_PROFILING_ENABLE)
            }?);
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.queue().flush().map_err(kernel_fault)
    }

    fn wait(&mut self, slot: usize) -> Result<Vec<u64>> {
        let Slot { transfer, transfers, .. } = &mut self.slots[slot];
        transfer
            .take()
            .into_iter()
            .chain(transfers.drain(..))
            .try_for_each(|it| it.wait())
            .map_err(kernel_fault)?;
        self.time(slot, self.slots[slot].launches.len())?;
        Ok(std::mem::take(&mut self.slots[slot].timers))
    }

    fn sync(&mut self) -> Result<()> {
        self.queue().finish().map_err(kernel_fault)
    }

    fn wait_for_start(&mut self) -> Result<()> {
        self.queue().flush()?;
        if let Some((launch, _)) = self.slots[self.current].launches.back() {
            let mut pause = Duration::from_micros(20);
            // The states count down from queued to complete, and errors are below that.
            while launch.command_execution_status()?.0 > CL_RUNNING {
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn staging(&mut self, slot: usize) -> &mut [u8] {
        // SAFETY: the mapping has this size, and lasts as long as the slot.
        unsafe { std::slice::from_raw_parts_mut(self.slots[slot].staging, STAGING_BYTES) }
    }

    fn allocate(&mut self, bytes: u64) -> Result<Self::Memory> {
        let allocate = if self.limits.in_host_memory { Memory::on_host } else { Memory::on_device };
        allocate(&self.context, bytes)
    }

    fn make_read_only(&mut self, memory: &Memory) -> Result<()> {
        Ok(memory.make_read_only()?)
    }

    fn host_view(memory: &Memory) -> Option<&[u8]> {
        memory.host_view()
    }

    fn upload(&mut self, from: Range<usize>, to: At<Self::Memory>) -> Result<()> {
        self.move_in(from, to)
    }

    fn download(&mut self, from: At<Self::Memory>, to: Range<usize>) -> Result<()> {
        self.move_out(from, to)
    }

    fn fill(&mut self, to: At<Self::Memory>, element: &[u8], bytes: u64) -> Result<()> {
        self.repeat(to, element, bytes)
    }

    fn copy(&mut self, from: At<Self::Memory>, to: At<Self::Memory>, bytes: u64) -> Result<()> {
        self.move_within(from, to, bytes)
    }

    fn launch<'a>(
        &mut self,
        program: &Self::Program,
        kernel: usize,
        grid: Grid,
        timer: Option<usize>,
        args: impl Iterator<Item = Argument<'a, Self::Memory>>,
    ) -> Result<()> {
        self.launch_kernel(&program.kernel(kernel), grid, timer, args)
    }
}

/// An error met while waiting means that a command failed on the device.
fn kernel_fault(error: ClError) -> Error {
    Error::Broken(format!(
        "the device failed while it ran a kernel, most likely on an access out of bounds \
         (OpenCL error {}, {error})",
        error.0
    ))
}

impl From<ClError> for Error {
    fn from(error: ClError) -> Self {
        match error.0 {
            codes::CL_MEM_OBJECT_ALLOCATION_FAILURE
            | codes::CL_OUT_OF_HOST_MEMORY
            | codes::CL_INVALID_BUFFER_SIZE => {
                Self::task(ErrorKind::Memory, format!("the device is out of memory ({error})"))
            }
            code => Self::Broken(format!("the OpenCL driver failed with error {code}, {error}")),
        }
    }
}
