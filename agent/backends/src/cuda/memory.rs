//! Memory on a CUDA device. That of an input is mapped by hand, so that it can become read-only.

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED;
use cudarc::driver::sys::CUmemAccess_flags::{self, *};
use cudarc::driver::sys::{self, CUdevice, CUdeviceptr, CUmemAllocationProp, CUmemLocation};

use super::{check, fetch};
use crate::error::Result;

/// Its address, and its mapping if it has one.
pub struct Memory(pub CUdeviceptr, Option<Mapping>);

#[derive(Clone, Copy)]
struct Mapping {
    bytes: usize,
    location: CUmemLocation,
}

impl Memory {
    pub fn allocate(bytes: u64) -> Result<Self> {
        // SAFETY: the call only writes the address.
        let address = fetch(|out| unsafe { sys::cuMemAlloc_v2(out, bytes.max(1) as usize) })?;
        Ok(Self(address, None))
    }

    /// Plain memory, on a device that has no mappings.
    pub fn protectable(device: CUdevice, bytes: u64) -> Result<Self> {
        let name = CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED;
        // SAFETY: the call only writes the value.
        if !matches!(fetch(|out| unsafe { sys::cuDeviceGetAttribute(out, name, device) }), Ok(1)) {
            return Self::allocate(bytes);
        }
        let location = CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: device,
        };
        let kind = CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location,
            // SAFETY: zero is valid for each field, and asks for nothing special.
            ..unsafe { std::mem::zeroed() }
        };
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the calls write only their results, and the pages are mapped at addresses that are
        // reserved for them. The mapping keeps the pages after their handle is released.
        unsafe {
            let grain = fetch(|out| sys::cuMemGetAllocationGranularity(out, &kind, least))?;
            let bytes = (bytes as usize).next_multiple_of(grain);
            let address = fetch(|out| sys::cuMemAddressReserve(out, bytes, 0, 0, 0))?;
            let memory = Self(address, Some(Mapping { bytes, location }));
            let pages = fetch(|out| sys::cuMemCreate(out, bytes, &kind, 0))?;
            let mapped = check(sys::cuMemMap(address, bytes, 0, pages, 0));
            mapped.and(check(sys::cuMemRelease(pages)))?;
            memory.allow(CU_MEM_ACCESS_FLAGS_PROT_READWRITE).map(|()| memory)
        }
    }

    pub fn make_read_only(&self) -> Result<()> {
        self.allow(CU_MEM_ACCESS_FLAGS_PROT_READ)
    }

    fn allow(&self, flags: CUmemAccess_flags) -> Result<()> {
        let Some(Mapping { bytes, location }) = self.1 else { return Ok(()) };
        let access = sys::CUmemAccessDesc { location, flags };
        // SAFETY: the range is this memory's whole mapping.
        check(unsafe { sys::cuMemSetAccess(self.0, bytes, &access, 1) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: each kind is freed as it was made, once nothing uses it. `cuMemFree` waits itself.
        unsafe {
            match self.1 {
                None => sys::cuMemFree_v2(self.0),
                Some(Mapping { bytes, .. }) => {
                    sys::cuCtxSynchronize();
                    sys::cuMemUnmap(self.0, bytes);
                    sys::cuMemAddressFree(self.0, bytes)
                }
            };
        }
    }
}

/// Host memory that the device can use at the same address. It is never freed.
pub fn pinned<T>(count: usize) -> Result<*mut T> {
    // SAFETY: the call only writes the address.
    Ok(fetch(|memory| unsafe { sys::cuMemHostAlloc(memory, count * size_of::<T>(), 0) })?.cast())
}
