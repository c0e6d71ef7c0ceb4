//! What the engine needs of a backend.
//!
//! Work is issued into one of a few **slots**, each with its own pinned staging memory. A slot's
//! commands run in order and don't block the caller, so the next task is issued while this one
//! runs. Kernels of different slots never overlap.

use std::ops::Range;

use kernq_jobs::device::Backend;
use kernq_jobs::dtype::Layout;
use kernq_jobs::image::{Image, Sampler};
use kernq_jobs::job::Program;
use kernq_jobs::plan::{Build, Grid};

use crate::compiler::{Binary, Compiled, Fingerprint};
use crate::error::Result;

pub const SLOTS: usize = 4;
pub const STAGING_BYTES: usize = 4 << 20;

/// A backend times at most this many launches at once, so a loop of any length runs in constant
/// memory. At the limit it waits for the older half while the device works on the rest.
pub const TIMED_LAUNCHES: usize = 512;

pub trait DeviceContext: Sized {
    const BACKEND: Backend;

    /// Freed when dropped, which may wait for the device.
    type Memory;
    type Program;

    /// The text and the settings to build it from.
    fn built_in(kernel: BuiltIn) -> (&'static str, Program);

    fn limits(&self) -> &Limits;
    /// Opens the same device through a driver that runs kernels in the calling thread, if any.
    fn in_thread_twin(&self) -> Option<Self> {
        None
    }

    fn fingerprint(&mut self, build: &Build) -> Result<Fingerprint>;
    fn compile(&mut self, build: &Build) -> Result<Compiled>;
    /// Also completes the binary's kernels with what only a loaded kernel tells.
    fn load(&mut self, build: &Build, binary: &mut Binary) -> Result<Self::Program>;
    /// Gives a stateful program's variables their first values again.
    fn reset(&mut self, program: &Self::Program) -> Result<()>;
    fn set_symbol(
        &mut self,
        program: &Self::Program,
        name: &str,
        from: At<Self::Memory>,
        bytes: u64,
    ) -> Result<()>;

    /// Directs later commands to a slot that has none outstanding.
    fn begin(&mut self, slot: usize) -> Result<()>;
    /// Follows a slot's last command.
    fn end(&mut self) -> Result<()>;
    /// Waits for an ended slot, and gives the nanoseconds that its kernels took.
    fn wait(&mut self, slot: usize) -> Result<u64>;
    /// Waits for the current slot's commands so far, and for what they print.
    fn sync(&mut self) -> Result<()>;
    /// Waits until the last launch is compiled and under way. See `Limits::compiles_at_launch`.
    fn wait_for_start(&mut self) -> Result<()> {
        Ok(())
    }

    /// The caller must leave alone the parts that outstanding transfers use.
    fn staging(&mut self, slot: usize) -> &mut [u8];
    fn allocate(&mut self, bytes: u64) -> Result<Self::Memory>;
    /// Memory that [`Self::make_read_only`] can protect.
    fn allocate_for_input(&mut self, bytes: u64) -> Result<Self::Memory> {
        self.allocate(bytes)
    }
    /// From now on a write to it ends the executor, on devices that have such protection.
    fn make_read_only(&mut self, memory: &Self::Memory) -> Result<()>;
    /// The memory itself, as it is at this moment. See `Limits::in_host_memory`.
    fn host_view(_memory: &Self::Memory) -> Option<&[u8]> {
        None
    }
    /// What a pointer to this place holds, where the host can know that.
    fn address(_place: At<Self::Memory>) -> Option<u64> {
        None
    }

    fn upload(&mut self, from: Range<usize>, to: At<Self::Memory>) -> Result<()>;
    fn download(&mut self, from: At<Self::Memory>, to: Range<usize>) -> Result<()>;
    fn fill(&mut self, to: At<Self::Memory>, element: &[u8], bytes: u64) -> Result<()>;
    /// The two ranges don't overlap.
    fn copy(&mut self, from: At<Self::Memory>, to: At<Self::Memory>, bytes: u64) -> Result<()>;
    /// The grid has been checked against the limits. With no `local`, the driver picks one.
    fn launch<'a>(
        &mut self,
        program: &Self::Program,
        kernel: usize,
        grid: Grid,
        args: impl Iterator<Item = Argument<'a, Self::Memory>>,
    ) -> Result<()>
    where
        Self::Memory: 'a;
}

/// The kernels that the engine itself runs.
#[derive(Clone, Copy)]
pub enum BuiltIn {
    /// `self_test(u32 *x)` sets each `x[i]` to `x[i] * 3 + i`.
    SelfTest,
    /// `checksum(data, u32 *sums, u64 pieces, u64 each)` sums `each` pieces of 32 bytes to a work-item.
    Checksum,
}

impl BuiltIn {
    pub fn name(self) -> &'static str {
        match self {
            Self::SelfTest => "self_test",
            Self::Checksum => "checksum",
        }
    }
}

/// A byte offset into device memory.
pub type At<'a, M> = (&'a M, u64);

#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub memory: u64,
    pub allocation: u64,
    pub local_memory: u64,
    pub group_sides: [u64; 3],
    pub groups: [u64; 3],
    /// The driver compiles a kernel once more for each new shape of launch.
    pub compiles_at_launch: bool,
    /// Commands run inside the calls that issue them.
    pub in_thread: bool,
    /// Its memory is the host's, and can be read with no command.
    pub in_host_memory: bool,
    /// It runs each group on one of this many threads of the host.
    pub host_threads: Option<u64>,
}

pub enum Argument<'a, M> {
    /// The kernel gets the place `offset` bytes into an array of this `layout`.
    Buffer {
        array: At<'a, M>,
        offset: u64,
        layout: &'a Layout,
        image: Option<Image>,
        written: bool,
    },
    Value(&'a [u8]),
    Local(u64),
    Null,
    Sampler(Sampler),
    /// The box's `sides` are in the order of the array's.
    TensorMap {
        array: At<'a, M>,
        layout: &'a Layout,
        sides: &'a [u64],
        swizzle: u64,
        by_pointer: bool,
    },
}

impl<'a, M> Argument<'a, M> {
    pub fn whole(memory: &'a M, layout: &'a Layout) -> Self {
        Self::Buffer { array: (memory, 0), offset: 0, layout, image: None, written: true }
    }
}
