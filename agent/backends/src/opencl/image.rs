//! OpenCL's images and samplers.

use std::ptr::{null, null_mut};

use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::image::{self, Address, Filter};
use kernq_jobs::task::ErrorKind;
use opencl3::command_queue as queue;
use opencl3::memory::{self, ClMem, Image};
use opencl3::types::{cl_image_desc, cl_image_format, cl_sampler};

use super::OpenCl;
use super::memory::Memory;
use crate::context::At;
use crate::error::{Error, Result};

impl OpenCl {
    /// A new image with the array's contents.
    pub(super) fn image_of(
        &mut self,
        (array, start): At<Memory>,
        layout: &Layout,
        image: image::Image,
    ) -> Result<Image> {
        let refuse = |kind, why: &str| Error::task(kind, format!("no image of {layout}: {why}"));
        let channel = channel_type(layout.dtype, image.normalized).ok_or_else(|| {
            refuse(ErrorKind::Argument, "images hold f16, f32, or integers of up to 32 bits")
        })?;
        let order = match image.channel_count() {
            1 => memory::CL_R,
            2 => memory::CL_RG,
            _ => memory::CL_RGBA,
        };
        let format =
            cl_image_format { image_channel_order: order, image_channel_data_type: channel };
        // SAFETY: the description is plain numbers and a handle, and zero means "none" in each.
        let mut description: cl_image_desc = unsafe { std::mem::zeroed() };
        description.image_type = match image.sides(layout).len() {
            1 => memory::CL_MEM_OBJECT_IMAGE1D,
            2 => memory::CL_MEM_OBJECT_IMAGE2D,
            _ => memory::CL_MEM_OBJECT_IMAGE3D,
        };
        let region = image.extent(layout);
        [description.image_width, description.image_height, description.image_depth] = region;
        let flags = memory::CL_MEM_READ_WRITE;
        // SAFETY: the format and the description outlive the call; no host pointer is given.
        let image =
            unsafe { Image::create(&self.context, flags, &format, &description, null_mut()) }
                .map_err(|error| {
                    refuse(
                        ErrorKind::Limit,
                        &format!("the device lacks this format or size ({error})"),
                    )
                })?;
        let (queue, origin, size) = (self.queue().get(), [0; 3], region.as_ptr());
        let (from, start, to, origin) =
            (array.handle(), start as usize, image.get(), origin.as_ptr());
        // SAFETY: the origin and the region have three sides, and the array has the image's size.
        self.issued(unsafe {
            queue::enqueue_copy_buffer_to_image(queue, from, to, start, origin, size, 0, null())
        })?;
        Ok(image)
    }

    /// There are few kinds, and each is kept.
    pub(super) fn sampler(&mut self, kind: image::Sampler) -> Result<cl_sampler> {
        if let Some(sampler) = self.samplers.get(&kind) {
            return Ok(sampler.get());
        }
        let address = match kind.address {
            Address::Clamp => memory::CL_ADDRESS_CLAMP_TO_EDGE,
            Address::Border => memory::CL_ADDRESS_CLAMP,
            Address::Wrap => memory::CL_ADDRESS_REPEAT,
            Address::Mirror => memory::CL_ADDRESS_MIRRORED_REPEAT,
        };
        let filter = match kind.filter {
            Filter::Nearest => memory::CL_FILTER_NEAREST,
            Filter::Linear => memory::CL_FILTER_LINEAR,
        };
        let sampler =
            memory::Sampler::create(&self.context, kind.normalized.into(), address, filter)
                .map_err(|error| {
                    Error::task(
                        ErrorKind::Limit,
                        format!("the device has no such sampler ({error})"),
                    )
                })?;
        Ok(self.samplers.entry(kind).or_insert(sampler).get())
    }
}

fn channel_type(dtype: DType, normalized: bool) -> Option<u32> {
    match dtype {
        DType::I8 if normalized => Some(memory::CL_SNORM_INT8),
        DType::I16 if normalized => Some(memory::CL_SNORM_INT16),
        DType::U8 if normalized => Some(memory::CL_UNORM_INT8),
        DType::U16 if normalized => Some(memory::CL_UNORM_INT16),
        DType::I8 => Some(memory::CL_SIGNED_INT8),
        DType::I16 => Some(memory::CL_SIGNED_INT16),
        DType::I32 => Some(memory::CL_SIGNED_INT32),
        DType::U8 | DType::Bool => Some(memory::CL_UNSIGNED_INT8),
        DType::U16 => Some(memory::CL_UNSIGNED_INT16),
        DType::U32 => Some(memory::CL_UNSIGNED_INT32),
        DType::F16 => Some(memory::CL_HALF_FLOAT),
        DType::F32 => Some(memory::CL_FLOAT),
        _ => None,
    }
}
