//! The CUDA backend, on the driver API.

#![allow(unsafe_code)]

mod call;
mod compile;
mod cubin;
mod dwarf;
mod graph;
mod helpers;
mod memory;
mod module;
mod moves;
mod nvcc;
pub mod nvml;
mod nvrtc;
mod probes;
mod queue;
mod stand_ins;
mod standard;
mod timers;
mod wait;

mod target;
mod tensor_map;
mod textures;
pub mod toolkit;
pub mod views;

use std::ops::Range;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{self, CUresult};
use kernq_jobs::device::Backend;
use kernq_jobs::job;
use kernq_jobs::plan::{Build, Grid};
use kernq_jobs::task::ErrorKind;

use self::compile::Compilers;
use self::memory::Memory;
use self::module::Module;
use self::moves::Move;
use self::queue::Queue;
use self::tensor_map::TensorMap;
use self::toolkit::Toolkit;
use crate::compiler::{Binary, Compiled, Fingerprint};
use crate::context::{Argument, At, BuiltIn, DeviceContext, Limits, Mode, STAGING_BYTES};
use crate::error::{Error, Result};

/// The most that any GPU runs at once.
const CONCURRENT_KERNELS: usize = 128;

pub struct Cuda {
    device: sys::CUdevice,
    limits: Limits,
    compilers: Compilers,
    /// `None` until there is a context, which an executor that only compiles can do without.
    queue: Option<Queue>,
}

impl Cuda {
    /// The driver must be initialised.
    pub fn open(device: sys::CUdevice, toolkit: Toolkit, is_sanitized: bool) -> Result<Self> {
        let attribute = |name| {
            // SAFETY: the call only writes the value.
            fetch(|value| unsafe { sys::cuDeviceGetAttribute(value, name, device) })
                .map(|value: i32| value as u64)
        };
        // SAFETY: the call only writes the size.
        let memory = fetch(|bytes| unsafe { sys::cuDeviceTotalMem_v2(bytes, device) })? as u64;
        let limits = Limits {
            memory,
            allocation: memory,
            local_memory: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .max(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?),
            group_sides: [
                attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            groups: [
                attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            units: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            width: CONCURRENT_KERNELS,
            merges_commands: true,
            cache_bytes: 2 * attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            is_sanitized,
            ..Limits::default()
        };
        let architecture = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        // SAFETY: the call only writes the version.
        let version = fetch(|version| unsafe { sys::cuDriverGetVersion(version) })?;
        let mut compilers = Compilers::new(toolkit, architecture as i32, version / 1000);
        compilers.wants_lines = is_sanitized;
        Ok(Self { device, limits, compilers, queue: None })
    }

    fn activate(&mut self) -> Result<()> {
        if self.queue.is_none() {
            // SAFETY: the context is retained for as long as the process lives.
            let context = fetch(|out| unsafe { sys::cuDevicePrimaryCtxRetain(out, self.device) })?;
            // SAFETY: the context is live.
            check(unsafe { sys::cuCtxSetCurrent(context) })?;
            self.queue = Some(Queue::new()?);
        }
        Ok(())
    }

    fn queue(&mut self) -> &mut Queue {
        self.queue.as_mut().expect("commands follow `begin`")
    }

    fn push(&mut self, it: Move) -> Result<()> {
        self.queue().push(it);
        Ok(())
    }

    /// The address of a place in the current slot's staging memory.
    fn staged(&mut self, range: &Range<usize>) -> u64 {
        assert!(range.end <= STAGING_BYTES, "the range lies in staging memory");
        self.queue().staging(None) as u64 + range.start as u64
    }
}

impl DeviceContext for Cuda {
    const BACKEND: Backend = Backend::Cuda;

    type Memory = Memory;
    type Program = Module;

    /// PTX, unlike source, needs no NVRTC on the node.
    fn built_in(kernel: BuiltIn) -> (&'static str, job::Program) {
        let ptx = match kernel {
            BuiltIn::SelfTest => include_str!("self_test.ptx"),
            BuiltIn::Checksum => include_str!("checksum.ptx"),
            BuiltIn::Random => return (include_str!("../random.h"), job::Program::default()),
        };
        ("", job::Program { binary: Some(ptx.into()), ..job::Program::default() })
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn fingerprint(&mut self, build: &Build) -> Result<Fingerprint> {
        self.compilers.fingerprint(build)
    }

    fn compile(&mut self, build: &Build) -> Result<Compiled> {
        // PTX is compiled by the driver, inside a context.
        if self.compilers.gives_ptx(build)? {
            self.activate()?;
        }
        self.compilers.compile(build)
    }

    fn load(&mut self, _: &Build, binary: &mut Binary) -> Result<Module> {
        self.activate()?;
        Module::load(binary, self.limits.local_memory)
    }

    fn reset(&mut self, module: &Module) -> Result<()> {
        module
            .variables
            .iter()
            .try_for_each(|it| self.push(Move::copy(it.first_value.0, it.address, it.bytes)))
    }

    fn set_symbol(
        &mut self,
        module: &Module,
        name: &str,
        from: At<Memory>,
        bytes: u64,
    ) -> Result<()> {
        self.push(Move::copy(from.0.0 + from.1, module.variable(name, bytes)?.address, bytes))
    }

    fn begin(&mut self, slot: usize, mode: Mode) -> Result<()> {
        self.activate()?;
        self.queue().begin(slot, mode)
    }

    fn next_task(&mut self) -> Result<()> {
        self.queue().next_task();
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.queue().direct().map(drop)
    }

    fn wait(&mut self, slot: usize) -> Result<Vec<u64>> {
        self.queue().wait(Some(slot))?;
        self.queue().take_times(slot)
    }

    fn sync(&mut self) -> Result<()> {
        let stream = self.queue().direct()?;
        self.queue().wait(None)?;
        // SAFETY: the stream is live. It is idle, too, but only this call delivers `printf`.
        check(unsafe { sys::cuStreamSynchronize(stream) })
    }

    fn staging(&mut self, slot: usize) -> &mut [u8] {
        // SAFETY: the allocation has this size and is never freed.
        unsafe { std::slice::from_raw_parts_mut(self.queue().staging(Some(slot)), STAGING_BYTES) }
    }

    fn allocate(&mut self, bytes: u64) -> Result<Memory> {
        Memory::allocate(bytes)
    }

    fn allocate_for_input(&mut self, bytes: u64) -> Result<Memory> {
        Memory::protectable(self.device, bytes)
    }

    fn make_read_only(&mut self, memory: &Memory) -> Result<()> {
        memory.make_read_only()
    }

    fn address((memory, offset): At<Memory>) -> Option<u64> {
        Some(memory.0 + offset)
    }

    fn upload(&mut self, from: Range<usize>, (to, offset): At<Memory>) -> Result<()> {
        let host = self.staged(&from);
        self.push(Move::copy(host, to.0 + offset, from.len() as u64))
    }

    fn download(&mut self, (from, offset): At<Memory>, to: Range<usize>) -> Result<()> {
        let host = self.staged(&to);
        self.push(Move::copy(from.0 + offset, host, to.len() as u64))
    }

    fn fill(&mut self, (to, offset): At<Memory>, element: &[u8], bytes: u64) -> Result<()> {
        self.push(Move::fill(to.0 + offset, element, bytes))
    }

    fn copy(&mut self, from: At<Memory>, to: At<Memory>, bytes: u64) -> Result<()> {
        self.push(Move::copy(from.0.0 + from.1, to.0.0 + to.1, bytes))
    }

    fn launch<'a>(
        &mut self,
        module: &Module,
        kernel: usize,
        grid: Grid,
        timer: Option<usize>,
        args: impl Iterator<Item = Argument<'a, Memory>>,
    ) -> Result<()> {
        let (mut call, mut surfaces) = (module.call(kernel, grid), Vec::new());
        for arg in args {
            match arg {
                Argument::Buffer {
                    array: (memory, start),
                    layout,
                    image: Some(image),
                    written,
                    ..
                } => {
                    let (address, stream) = (memory.0 + start, self.queue().direct()?);
                    let texture = self.queue().stand_ins().texture(address, layout, image)?;
                    texture.copy(address, true, stream)?;
                    call.push(
                        &if written { texture.surface } else { texture.texture }.to_le_bytes(),
                    );
                    surfaces.extend(written.then_some((address, texture)));
                }
                Argument::Buffer { array: (memory, start), offset, .. } => {
                    call.push(&(memory.0 + start + offset).to_le_bytes())
                }
                Argument::TensorMap {
                    array: (memory, start),
                    layout,
                    sides,
                    swizzle,
                    by_pointer,
                } => {
                    let map = TensorMap::new(memory.0 + start, layout, sides, swizzle)?;
                    match by_pointer {
                        true => {
                            let stream = self.queue().direct()?;
                            call.push(
                                &self.queue().stand_ins().constant(&map.0, stream)?.to_le_bytes(),
                            );
                        }
                        false => call.push(&map.0),
                    }
                }
                Argument::Null | Argument::Sampler(_) => call.push(&[0; size_of::<u64>()]),
                Argument::Value(bytes) => call.push(bytes),
                Argument::Local(bytes) => call.shape.shared_bytes += bytes as u32,
            }
        }
        self.queue().launch(module, call, timer)?;
        surfaces
            .into_iter()
            .try_for_each(|(address, texture)| texture.copy(address, false, self.queue().direct()?))
    }
}

fn check(result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            Err(Error::task(ErrorKind::Memory, "the device is out of memory"))
        }
        _ => Err(Error::Broken(describe(result))),
    }
}

/// Makes a call that answers through a pointer.
fn fetch<T: Default>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = T::default();
    check(call(&raw mut value))?;
    Ok(value)
}

fn describe(result: CUresult) -> String {
    let error = cudarc::driver::DriverError(result);
    let text = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
    format!("{text} (CUDA error {})", result as u32)
}

/// A function of the driver that some of its versions lack.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn optional<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the driver is loaded and stays so; the caller vouches for the type.
    unsafe { sys::culib().get::<F>(name.as_bytes()).ok().map(|function| *function) }
}
