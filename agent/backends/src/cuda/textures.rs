//! Textures and surfaces. Each is a copy of an array in the device's own arrangement.

use cudarc::driver::sys::{self, CUaddress_mode, CUarray_format, CUfilter_mode, CUmemorytype};
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::image::{Address, Filter, Image};
use kernq_jobs::plan::Build;
use kernq_jobs::task::ErrorKind;
use regex::Regex;

use super::{check, describe, fetch};
use crate::compiler::signature::Kind;
use crate::compiler::{Kernel, source};
use crate::error::{Error, Result};

pub struct Texture {
    array: sys::CUarray,
    /// What a kernel is given to read through. It writes through the other.
    pub texture: sys::CUtexObject,
    pub surface: sys::CUsurfObject,
    extent: [usize; 3],
    pixel_bytes: usize,
}

impl Texture {
    pub fn new(layout: &Layout, image: Image) -> Result<Self> {
        let refuse = |kind, why: &str| Error::task(kind, format!("no image of {layout}: {why}"));
        let (extent, dimensions) = (image.extent(layout), image.sides(layout).len());
        let shape = sys::CUDA_ARRAY3D_DESCRIPTOR {
            Width: extent[0],
            Height: if dimensions > 1 { extent[1] } else { 0 },
            Depth: if dimensions > 2 { extent[2] } else { 0 },
            Format: format(layout.dtype).ok_or_else(|| {
                refuse(ErrorKind::Argument, "images hold f16, f32, or integers of up to 32 bits")
            })?,
            NumChannels: image.channel_count() as u32,
            Flags: sys::CUDA_ARRAY3D_SURFACE_LDST,
        };
        let mut array = std::ptr::null_mut();
        // SAFETY: the call only writes the handle.
        match unsafe { sys::cuArray3DCreate_v2(&mut array, &shape) } {
            refused @ sys::CUresult::CUDA_ERROR_INVALID_VALUE => {
                return Err(refuse(ErrorKind::Limit, &describe(refused)));
            }
            result => check(result)?,
        }
        let pixel_bytes = layout.dtype.size() * image.channel_count() as usize;
        let mut made = Self { array, texture: 0, surface: 0, extent, pixel_bytes };
        // SAFETY: zeros describe an array and ask for nothing else, and the calls only write handles.
        unsafe {
            let mut resource: sys::CUDA_RESOURCE_DESC = std::mem::zeroed();
            resource.res.array.hArray = array;
            made.texture = fetch(|out| {
                sys::cuTexObjectCreate(out, &resource, &sampling(image), std::ptr::null())
            })?;
            made.surface = fetch(|out| sys::cuSurfObjectCreate(out, &resource))?;
        }
        Ok(made)
    }

    /// Copies the array at `address` into the texture, or else back.
    pub fn copy(&self, address: u64, inward: bool, stream: sys::CUstream) -> Result<()> {
        let (linear, opaque) =
            (CUmemorytype::CU_MEMORYTYPE_DEVICE, CUmemorytype::CU_MEMORYTYPE_ARRAY);
        let ([width, height, depth], null) = (self.extent, std::ptr::null_mut());
        let row = width * self.pixel_bytes;
        // Each side reads only the fields of its own type of memory.
        let copy = sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: if inward { linear } else { opaque },
            srcHost: null,
            srcDevice: address,
            srcArray: self.array,
            reserved0: null,
            srcPitch: row,
            srcHeight: height,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: if inward { opaque } else { linear },
            dstHost: null,
            dstDevice: address,
            dstArray: self.array,
            reserved1: null,
            dstPitch: row,
            dstHeight: height,
            WidthInBytes: row,
            Height: height,
            Depth: depth,
        };
        // SAFETY: both sides are device memory of this extent.
        check(unsafe { sys::cuMemcpy3DAsync_v2(&copy, stream) })
    }
}

impl Drop for Texture {
    fn drop(&mut self) {
        // SAFETY: no command that uses them is outstanding, and a handle of 0 is refused.
        unsafe {
            sys::cuTexObjectDestroy(self.texture);
            sys::cuSurfObjectDestroy(self.surface);
            sys::cuArrayDestroy(self.array);
        }
    }
}

fn format(dtype: DType) -> Option<CUarray_format> {
    Some(match dtype {
        DType::U8 | DType::Bool => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8,
        DType::U16 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16,
        DType::U32 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32,
        DType::I8 => CUarray_format::CU_AD_FORMAT_SIGNED_INT8,
        DType::I16 => CUarray_format::CU_AD_FORMAT_SIGNED_INT16,
        DType::I32 => CUarray_format::CU_AD_FORMAT_SIGNED_INT32,
        DType::F16 => CUarray_format::CU_AD_FORMAT_HALF,
        DType::F32 => CUarray_format::CU_AD_FORMAT_FLOAT,
        _ => return None,
    })
}

fn sampling(image: Image) -> sys::CUDA_TEXTURE_DESC {
    let address = match image.address {
        Address::Clamp => CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP,
        Address::Border => CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER,
        Address::Wrap => CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP,
        Address::Mirror => CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR,
    };
    let filter = match image.filter {
        Filter::Nearest => CUfilter_mode::CU_TR_FILTER_MODE_POINT,
        Filter::Linear => CUfilter_mode::CU_TR_FILTER_MODE_LINEAR,
    };
    let integers = u32::from(!image.normalized) * sys::CU_TRSF_READ_AS_INTEGER;
    let coordinates = u32::from(image.normalized_coordinates) * sys::CU_TRSF_NORMALIZED_COORDINATES;
    // SAFETY: zero is valid for each field.
    let plain = unsafe { std::mem::zeroed() };
    sys::CUDA_TEXTURE_DESC {
        addressMode: [address; 3],
        filterMode: filter,
        flags: integers | coordinates,
        ..plain
    }
}

/// To the compiler, both kinds of handle are just integers. Only the source tells them apart.
pub fn mark_params(build: &Build, kernel: &mut Kernel) {
    let Some(params) = &mut kernel.params else { return };
    if !source::texts(build).any(|text| text.contains("Object")) {
        return;
    }
    let name =
        kernel.name.split('<').next().and_then(|name| name.rsplit("::").next()).unwrap_or_default();
    let pattern =
        format!(r"__global__[^;{{]*?\b{}\s*\(([^{{;]*)\)\s*\{{", regex::escape(name.trim()));
    let (Ok(head), Ok(nested)) = (Regex::new(&pattern), Regex::new(r"//.*|/\*[^/]*\*/|<[^<>]*>"))
    else {
        return;
    };
    let lists = source::texts(build)
        .flat_map(|text| head.captures_iter(text))
        .map(|it| nested.replace_all(&it[1], "").into_owned());
    let Some(list) = lists.into_iter().find(|list| list.split(',').count() == params.len()) else {
        return;
    };
    for (param, declared) in
        params.iter_mut().zip(list.split(',')).filter(|(_, it)| !it.contains('*'))
    {
        let is_any = |names: [&str; 2]| names.iter().any(|name| declared.contains(name));
        param.read_only |= is_any(["cudaTextureObject_t", "CUtexObject"]);
        if is_any(["cudaTextureObject_t", "CUtexObject"])
            || is_any(["cudaSurfaceObject_t", "CUsurfObject"])
        {
            (param.kind, param.declaration) =
                (Kind::Image { dimensions: None, floats: None }, declared.trim().into());
        }
    }
}
