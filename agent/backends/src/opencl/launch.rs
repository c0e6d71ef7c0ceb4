//! Sets an OpenCL kernel's arguments and launches it.
//!
//! The engine keeps every array in a plain buffer. An image, or an offset at which no sub-buffer
//! may start, is passed as a stand-in that is filled before the launch and copied back after it.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use kernq_jobs::dtype::Layout;
use kernq_jobs::task::ErrorKind;
use opencl3::command_queue as queue;
use opencl3::error_codes::{self as codes, ClError};
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::memory::{Buffer, ClMem, Image};
use opencl3::types::cl_mem;

use super::OpenCl;
use super::memory::Memory;
use crate::context::{Argument, At, DeviceContext};
use crate::error::{Error, Result};
use kernq_jobs::plan::Grid;

/// What a kernel gets for an array.
enum View {
    Whole(cl_mem),
    Part(Buffer<u8>),
    /// Of all the memory, so that writes to its guard zones come back too. It lies `shift` bytes
    /// into `copy`, which makes the `part` aligned.
    Copy {
        part: Buffer<u8>,
        copy: Memory,
        shift: u64,
    },
    Image {
        image: Image,
        region: [usize; 3],
    },
}

struct Passed<'a> {
    array: At<'a, Memory>,
    view: View,
    /// As far as the parameter's type tells.
    written: bool,
}

impl Passed<'_> {
    fn handle(&self) -> cl_mem {
        match &self.view {
            View::Whole(handle) => *handle,
            View::Part(part) | View::Copy { part, .. } => part.get(),
            View::Image { image, .. } => image.get(),
        }
    }

    fn is_stand_in(&self) -> bool {
        matches!(self.view, View::Copy { .. } | View::Image { .. })
    }

    /// Itself, and the other arguments that are the same array.
    fn aliases<'p>(&self, all: &'p [Self]) -> impl Iterator<Item = &'p Self> {
        all.iter().filter(|other| std::ptr::eq(other.array.0, self.array.0))
    }

    /// A `const` can be cast away, so it counts only where copying back could undo other writes.
    fn is_copied_back(&self, all: &[Self]) -> bool {
        self.written || (matches!(self.view, View::Copy { .. }) && self.aliases(all).count() == 1)
    }
}

impl OpenCl {
    pub(super) fn launch_kernel<'a>(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        timer: Option<usize>,
        args: impl Iterator<Item = Argument<'a, Memory>>,
    ) -> Result<()> {
        let mut passed = Vec::new();
        for (index, arg) in args.enumerate() {
            let mut handle: cl_mem = null_mut();
            let (bytes, value): (_, *const c_void) = match arg {
                Argument::Buffer { array, offset, layout, image, written } => {
                    let view = self.view(array, offset, layout, image)?;
                    passed.push(Passed { array, view, written });
                    handle = passed[passed.len() - 1].handle();
                    (size_of::<cl_mem>(), (&raw const handle).cast())
                }
                Argument::Sampler(sampler) => {
                    handle = self.sampler(sampler)?;
                    (size_of::<cl_mem>(), (&raw const handle).cast())
                }
                Argument::TensorMap { .. } => {
                    return Err(Error::task(ErrorKind::Argument, "OpenCL has no tensor maps"));
                }
                Argument::Null => (size_of::<cl_mem>(), (&raw const handle).cast()),
                Argument::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                // OpenCL refuses local memory of no size.
                Argument::Local(bytes) => (bytes.max(1) as usize, null()),
            };
            // SAFETY: `value` is null or points to `bytes` bytes, which the driver copies.
            unsafe { set_kernel_arg(kernel.get(), index as u32, bytes, value) }
                .map_err(|code| refused_argument(index, bytes, ClError(code)))?;
        }
        self.check_aliases(&passed)?;

        let [global, offset] =
            [grid.global, grid.offset].map(|sides| sides.map(|side| side as usize));
        let local = grid.local.map(|local| local.map(|side| side as usize));
        let local = local.as_ref().map_or(null(), |local| local.as_ptr());
        let (kernel, dimensions) = (kernel.get(), grid.dimensions as u32);
        self.timed(timer, |queue| {
            // SAFETY: the sizes and the offset have three sides, and every argument is set.
            unsafe {
                queue.enqueue_nd_range_kernel(
                    kernel,
                    dimensions,
                    offset.as_ptr(),
                    global.as_ptr(),
                    local,
                    &[],
                )
            }
            .map_err(refused_launch)
        })?;
        passed
            .iter()
            .filter(|arg| arg.is_copied_back(&passed))
            .try_for_each(|arg| self.copy_back(arg))
    }

    fn view(
        &mut self,
        array: At<Memory>,
        offset: u64,
        layout: &Layout,
        image: Option<kernq_jobs::image::Image>,
    ) -> Result<View> {
        if let Some(image) = image {
            let region = image.extent(layout);
            return Ok(View::Image { image: self.image_of(array, layout, image)?, region });
        }
        let (memory, start, bytes) = (array.0, array.1 + offset, layout.bytes() - offset);
        if offset == 0 {
            return memory.array(start, bytes).map(View::Whole);
        }
        let shift = start.next_multiple_of(self.alignment) - start;
        if shift == 0 {
            return memory.part(start, bytes).map(View::Part);
        }
        let copy = self.allocate(shift + memory.bytes)?;
        self.copy((memory, 0), (&copy, shift), memory.bytes)?;
        Ok(View::Copy { part: copy.part(shift + start, bytes)?, copy, shift })
    }

    /// Copying a stand-in back would undo what the kernel wrote through another argument.
    fn check_aliases(&self, passed: &[Passed]) -> Result<()> {
        let writers = |arg: &Passed| arg.aliases(passed).filter(|it| it.written).count();
        if passed.iter().any(|arg| arg.written && arg.is_stand_in() && writers(arg) > 1) {
            let message = format!(
                "a buffer that is passed twice and written both ways cannot be an image, and its \
                 offsets must be multiples of {} bytes on this device; declare the parameter that \
                 is only read as `const`, or pass the offset as a number",
                self.alignment
            );
            return Err(Error::task(ErrorKind::Limit, message));
        }
        Ok(())
    }

    fn copy_back(&mut self, arg: &Passed) -> Result<()> {
        let (memory, start) = (arg.array.0, arg.array.1 as usize);
        match &arg.view {
            View::Copy { copy, shift, .. } => self.copy((copy, *shift), (memory, 0), memory.bytes),
            View::Image { image, region } => {
                let (queue, origin, size) = (self.queue().get(), [0; 3], region.as_ptr());
                let (from, to, origin) = (image.get(), memory.handle(), origin.as_ptr());
                // SAFETY: as when the image was filled from this buffer.
                self.issued(unsafe {
                    queue::enqueue_copy_image_to_buffer(
                        queue,
                        from,
                        to,
                        origin,
                        size,
                        start,
                        0,
                        null(),
                    )
                })
            }
            _ => Ok(()),
        }
    }
}

fn refused_argument(index: usize, bytes: usize, error: ClError) -> Error {
    let why = match error.0 {
        codes::CL_INVALID_ARG_SIZE => {
            format!("has {bytes} bytes, which is not its parameter's size")
        }
        _ => format!("is refused by the driver ({error})"),
    };
    Error::task(ErrorKind::Argument, format!("args[{index}] {why}"))
}

fn refused_launch(error: ClError) -> Error {
    match error.0 {
        codes::CL_INVALID_WORK_GROUP_SIZE
        | codes::CL_INVALID_WORK_ITEM_SIZE
        | codes::CL_INVALID_GLOBAL_WORK_SIZE
        | codes::CL_OUT_OF_RESOURCES => Error::task(
            ErrorKind::Limit,
            format!("the device refuses a launch of this size ({error}); try a smaller `local`"),
        ),
        codes::CL_INVALID_KERNEL_ARGS | codes::CL_INVALID_IMAGE_SIZE => {
            Error::task(ErrorKind::Argument, format!("the driver refuses the arguments ({error})"))
        }
        _ => error.into(),
    }
}
