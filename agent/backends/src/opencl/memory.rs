//! An OpenCL buffer, and the part of it that kernels are given.

use std::cell::OnceCell;
use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use kernq_jobs::task::ErrorKind;
use memmap2::MmapMut;
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::memory::{self, Buffer, ClMem};
use opencl3::types::cl_mem;

use crate::error::{Error, Result};

pub struct Memory {
    /// Made on first use, and kept because most launches pass it.
    array: OnceCell<Buffer<u8>>,
    buffer: Buffer<u8>,
    pub bytes: u64,
    host: Option<NonNull<[u8]>>,
}

impl Memory {
    pub fn on_device(context: &Context, bytes: u64) -> Result<Self> {
        let flags = memory::CL_MEM_READ_WRITE;
        // SAFETY: no host pointer is given.
        let buffer = unsafe { Buffer::create(context, flags, bytes as usize, null_mut()) }?;
        Ok(Self { array: OnceCell::new(), buffer, bytes, host: None })
    }

    /// For a driver that works in the very memory that it is given.
    pub fn on_host(context: &Context, bytes: u64) -> Result<Self> {
        let mut pages = MmapMut::map_anon(bytes as usize).map(Box::new).map_err(|error| {
            Error::task(ErrorKind::Memory, format!("the device is out of memory ({error})"))
        })?;
        let host = NonNull::from(&mut pages[..]);
        let flags = memory::CL_MEM_READ_WRITE | memory::CL_MEM_USE_HOST_PTR;
        // SAFETY: the pages have this size, and last until the driver is done with the buffer.
        let buffer = unsafe {
            let buffer = Buffer::create(context, flags, host.len(), host.as_ptr().cast())?;
            let pages = Box::into_raw(pages).cast();
            memory::set_mem_object_destructor_callback(buffer.get(), unmap, pages)
                .map_err(ClError)?;
            buffer
        };
        Ok(Self { array: OnceCell::new(), buffer, bytes, host: Some(host) })
    }

    pub fn handle(&self) -> cl_mem {
        self.buffer.get()
    }

    pub fn host_view(&self) -> Option<&[u8]> {
        // SAFETY: the pages outlast the buffer, and any bytes that a kernel leaves there are valid.
        self.host.map(|host| unsafe { host.as_ref() })
    }

    /// Where this part lies, if that is in the host's memory.
    pub fn host_part(&self, start: u64, bytes: u64) -> Option<*mut u8> {
        let host = self.host.filter(|_| start.saturating_add(bytes) <= self.bytes)?;
        Some(host.as_ptr().cast::<u8>().wrapping_add(start as usize))
    }

    /// OpenCL itself can't forbid a write, so this protects only the host's memory.
    pub fn make_read_only(&self) -> std::io::Result<()> {
        #[cfg(unix)]
        if let Some(host) = self.host {
            let flags = rustix::mm::MprotectFlags::READ;
            // SAFETY: these are the whole pages of this buffer, which only a faulty kernel writes.
            unsafe { rustix::mm::mprotect(host.as_ptr().cast(), host.len(), flags) }?;
        }
        Ok(())
    }

    /// The one array that this memory holds.
    pub fn array(&self, start: u64, bytes: u64) -> Result<cl_mem> {
        if start == 0 {
            return Ok(self.handle());
        }
        if let Some(array) = self.array.get() {
            return Ok(array.get());
        }
        let array = self.part(start, bytes)?;
        Ok(self.array.get_or_init(|| array).get())
    }

    /// `start` must suit the device's alignment.
    pub fn part(&self, start: u64, bytes: u64) -> Result<Buffer<u8>> {
        // SAFETY: the driver checks the region, which OpenCL doesn't allow to be empty.
        Ok(unsafe { self.buffer.create_sub_buffer(0, start as usize, bytes.max(1) as usize) }?)
    }
}

extern "C" fn unmap(_: cl_mem, pages: *mut c_void) {
    // SAFETY: this is the box that `on_host` gave up, and the driver calls back once.
    drop(unsafe { Box::from_raw(pages.cast::<MmapMut>()) });
}
