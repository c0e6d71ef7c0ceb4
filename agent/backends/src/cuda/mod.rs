//! The CUDA backend, on the driver API.
//!
//! Each slot has a stream, so one task's transfers overlap another's kernels; an event keeps the
//! kernels themselves in turn.

#![allow(unsafe_code)]

mod call;
mod compile;
mod cubin;
mod dwarf;
mod memory;
mod module;
mod nvcc;
pub mod nvml;
mod nvrtc;
mod probes;
mod standard;
mod stream;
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

use self::call::Call;
use self::compile::Compilers;
use self::memory::Memory;
use self::module::Module;
use self::stream::Stream;
use self::tensor_map::TensorMap;
use self::toolkit::Toolkit;
use crate::compiler::{Binary, Compiled, Fingerprint};
use crate::context::{Argument, At, BuiltIn, DeviceContext, Limits, SLOTS};
use crate::error::{Error, Result};

pub struct Cuda {
    device: sys::CUdevice,
    limits: Limits,
    compilers: Compilers,
    /// Empty until there is a context, which an executor that only compiles can do without.
    streams: Vec<Stream>,
    current: usize,
    /// The slot whose kernels were issued last.
    launched: usize,
}

impl Cuda {
    /// The driver must be initialised.
    pub fn open(device: sys::CUdevice, toolkit: Toolkit) -> Result<Self> {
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
            ..Limits::default()
        };
        let architecture = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        // SAFETY: the call only writes the version.
        let version = fetch(|version| unsafe { sys::cuDriverGetVersion(version) })?;
        let compilers = Compilers::new(toolkit, architecture as i32, version / 1000);
        Ok(Self { device, limits, compilers, streams: Vec::new(), current: 0, launched: 0 })
    }

    fn activate(&mut self) -> Result<()> {
        if self.streams.is_empty() {
            // SAFETY: the context is retained for as long as the process lives.
            let context = fetch(|out| unsafe { sys::cuDevicePrimaryCtxRetain(out, self.device) })?;
            // SAFETY: the context is live.
            check(unsafe { sys::cuCtxSetCurrent(context) })?;
            self.streams = (0..SLOTS).map(|_| Stream::new()).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// The current stream, ready for a command that doesn't count as kernel time.
    fn untimed(&mut self) -> Result<sys::CUstream> {
        let stream = &mut self.streams[self.current];
        stream.stop_timing()?;
        Ok(stream.handle())
    }

    /// The current stream, ready for a launch.
    fn timed(&mut self) -> Result<sys::CUstream> {
        let before = std::mem::replace(&mut self.launched, self.current);
        if before != self.current {
            self.streams[self.current].follow(&self.streams[before])?;
        }
        let stream = &mut self.streams[self.current];
        stream.start_timing()?;
        Ok(stream.handle())
    }

    fn copy_addresses(&mut self, from: u64, to: u64, bytes: u64) -> Result<()> {
        let stream = self.untimed()?;
        // SAFETY: both ranges lie in device memory, which the host never reads directly.
        check(unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes as usize, stream) })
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
        module.variables.iter().try_for_each(|variable| {
            self.copy_addresses(variable.first_value.0, variable.address, variable.bytes)
        })
    }

    fn set_symbol(
        &mut self,
        module: &Module,
        name: &str,
        from: At<Memory>,
        bytes: u64,
    ) -> Result<()> {
        self.copy_addresses(from.0.0 + from.1, module.variable(name, bytes)?.address, bytes)
    }

    fn begin(&mut self, slot: usize) -> Result<()> {
        self.current = slot;
        self.activate()
    }

    fn end(&mut self) -> Result<()> {
        self.streams[self.current].stop_timing()
    }

    fn wait(&mut self, slot: usize) -> Result<u64> {
        self.streams[slot].wait()?;
        self.streams[slot].drop_stand_ins();
        self.streams[slot].take_kernel_ns()
    }

    fn sync(&mut self) -> Result<()> {
        let stream = self.untimed()?;
        self.streams[self.current].wait()?;
        // SAFETY: the stream is live. It is idle, too, but only this call delivers `printf`.
        check(unsafe { sys::cuStreamSynchronize(stream) })
    }

    fn staging(&mut self, slot: usize) -> &mut [u8] {
        self.streams[slot].staging()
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
        let (stream, bytes) = (self.untimed()?, from.len());
        let host = self.staging(self.current)[from].as_ptr().cast();
        // SAFETY: the range lies in staging memory, which outlives the command.
        check(unsafe { sys::cuMemcpyHtoDAsync_v2(to.0 + offset, host, bytes, stream) })
    }

    fn download(&mut self, (from, offset): At<Memory>, to: Range<usize>) -> Result<()> {
        let (stream, bytes) = (self.untimed()?, to.len());
        let host = self.staging(self.current)[to].as_mut_ptr().cast();
        // SAFETY: the range lies in staging memory, which outlives the command.
        check(unsafe { sys::cuMemcpyDtoHAsync_v2(host, from.0 + offset, bytes, stream) })
    }

    fn fill(&mut self, (to, offset): At<Memory>, element: &[u8], bytes: u64) -> Result<()> {
        let (stream, address, size) = (self.untimed()?, to.0 + offset, bytes as usize);
        let word =
            |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|i| element[(at + i) % element.len()]));
        // SAFETY: each call stays within the `bytes` bytes to be filled.
        unsafe {
            if element.iter().all(|byte| *byte == element[0]) {
                return check(sys::cuMemsetD8Async(address, element[0], size, stream));
            }
            match element.len() {
                2 => {
                    return check(sys::cuMemsetD16Async(address, word(0) as u16, size / 2, stream));
                }
                4 => return check(sys::cuMemsetD32Async(address, word(0), size / 4, stream)),
                _ => (0..element.len()).step_by(4).try_for_each(|at| {
                    check(sys::cuMemsetD32Async(address + at as u64, word(at), 1, stream))
                })?,
            }
        }
        // CUDA has no wider fill, so the first element is doubled until the buffer is full.
        let mut filled = element.len() as u64;
        while filled < bytes {
            self.copy_addresses(address, address + filled, filled.min(bytes - filled))?;
            filled *= 2;
        }
        Ok(())
    }

    fn copy(&mut self, from: At<Memory>, to: At<Memory>, bytes: u64) -> Result<()> {
        self.copy_addresses(from.0.0 + from.1, to.0.0 + to.1, bytes)
    }

    fn launch<'a>(
        &mut self,
        module: &Module,
        kernel: usize,
        grid: Grid,
        args: impl Iterator<Item = Argument<'a, Memory>>,
    ) -> Result<()> {
        let (mut call, mut surfaces) = (Call::new(module.function(kernel), grid), Vec::new());
        for arg in args {
            match arg {
                Argument::Buffer {
                    array: (memory, start),
                    layout,
                    image: Some(image),
                    written,
                    ..
                } => {
                    let (address, stream) = (memory.0 + start, self.untimed()?);
                    let texture = self.streams[self.current].texture(address, layout, image)?;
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
                            call.push(&self.streams[self.current].constant(&map.0)?.to_le_bytes())
                        }
                        false => call.push(&map.0),
                    }
                }
                Argument::Null | Argument::Sampler(_) => call.push(&[0; size_of::<u64>()]),
                Argument::Value(bytes) => call.push(bytes),
                Argument::Local(bytes) => call.shape.shared_bytes += bytes as u32,
            }
        }
        call.launch(self.timed()?)?;
        surfaces
            .into_iter()
            .try_for_each(|(address, texture)| texture.copy(address, false, self.untimed()?))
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
