//! What the engine needs of a backend.
//!
//! Work is issued into one of a few **slots**, each with its own pinned staging memory. A slot's
//! commands don't block the caller, so the next slot is filled while this one runs. It may hold several
//! tasks, which share no memory that is written. A task's commands run in order, but a backend may
//! keep them until the slot ends, and merge or interleave those of different tasks.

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
    fn begin(&mut self, slot: usize, mode: Mode) -> Result<()>;

    /// Later commands are another task's.
    fn next_task(&mut self) -> Result<()>;
    /// Follows a slot's last command.
    fn end(&mut self) -> Result<()>;
    /// Waits for an ended slot, and gives the nanoseconds on each of its timers. If it is the current
    /// one, it can then take more commands.
    fn wait(&mut self, slot: usize) -> Result<Vec<u64>>;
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
    /// The kernel's time is added to the slot's `timer` of that number.
    fn launch<'a>(
        &mut self,
        program: &Self::Program,
        kernel: usize,
        grid: Grid,
        timer: Option<usize>,
        args: impl Iterator<Item = Argument<'a, Self::Memory>>,
    ) -> Result<()>
    where
        Self::Memory: 'a;
}

/// How a slot runs its tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mode {
    /// So many of them run side by side.
    pub width: usize,
    /// Each launch is timed by itself, as exactly as the device allows.
    pub is_precise: bool,
}

impl Mode {
    pub const PLAIN: Self = Self { width: 1, is_precise: false };
}

/// Adds to one of a slot's timers.
pub(crate) fn add_time(timers: &mut Vec<u64>, timer: usize, ns: u64) {
    timers.resize(timers.len().max(timer + 1), 0);
    timers[timer] += ns;
}

/// The kernels that the engine itself runs.
#[derive(Clone, Copy)]
pub enum BuiltIn {
    /// `self_test(u32 *x)` sets each `x[i]` to `x[i] * 3 + i`.
    SelfTest,
    /// `checksum(data, u32 *sums, u64 pieces, u64 each)` sums `each` pieces of 32 bytes to a work-item.
    Checksum,
    /// `uniform_draws(u8 *out, u64 count, u64 seed, u32 kind, u32 size, u64 a, u64 b, u64 c)` follows a
    /// [`Recipe`](kernq_jobs::array::Recipe), with two draws to a work-item. A device may lack it.
    Random,
}

impl BuiltIn {
    pub fn name(self) -> &'static str {
        match self {
            Self::SelfTest => "self_test",
            Self::Checksum => "checksum",
            Self::Random => "uniform_draws",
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
    /// So many groups run at once without slowing each other.
    pub units: u64,
    /// The most tasks that it can run side by side.
    pub width: usize,
    /// Many small tasks cost less in one slot than one by one.
    pub merges_commands: bool,
    /// Filling this much memory leaves nothing else in its cache.
    pub cache_bytes: u64,
    /// A sanitizer prints what it finds in kernels.
    pub is_sanitized: bool,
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
