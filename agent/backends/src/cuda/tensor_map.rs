//! The descriptors that bulk tensor copies take.

use cudarc::driver::sys::{self, CUtensorMapDataType::*, CUtensorMapSwizzle::*};
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::task::ErrorKind;

use super::{describe, optional};
use crate::compiler::signature::TENSOR_MAP_BYTES;
use crate::error::{Error, Result};

#[repr(C, align(128))]
pub struct TensorMap(pub [u8; TENSOR_MAP_BYTES]);

impl TensorMap {
    /// The box's `sides` are in the order of the array's. What lies outside the array reads as zeros.
    pub fn new(address: u64, layout: &Layout, sides: &[u64], swizzle: u64) -> Result<Self> {
        let refuse =
            |kind, why: String| Error::task(kind, format!("no tensor map of {layout}: {why}"));
        check_shape(layout, sides, swizzle).map_err(|why| refuse(ErrorKind::Argument, why))?;
        // SAFETY: the function is only looked for.
        if unsafe { optional::<unsafe extern "C" fn()>("cuTensorMapEncodeTiled") }.is_none() {
            return Err(refuse(ErrorKind::Limit, "that takes a driver for CUDA 12".into()));
        }
        let shape = Vec::from_iter(layout.shape.iter().rev().copied());
        let strides =
            Vec::from_iter(shape.iter().scan(layout.dtype.size() as u64, |bytes, side| {
                *bytes *= side;
                Some(*bytes)
            }));
        let sides = Vec::from_iter(sides.iter().rev().map(|side| *side as u32));
        let swizzle = match swizzle {
            0 => CU_TENSOR_MAP_SWIZZLE_NONE,
            32 => CU_TENSOR_MAP_SWIZZLE_32B,
            64 => CU_TENSOR_MAP_SWIZZLE_64B,
            _ => CU_TENSOR_MAP_SWIZZLE_128B,
        };
        let mut map = Self([0; _]);
        // SAFETY: the map has its size and alignment, and each list has an entry for each side.
        let result = unsafe {
            sys::cuTensorMapEncodeTiled(
                (&raw mut map).cast(),
                data_type(layout.dtype),
                shape.len() as u32,
                address as *mut _,
                shape.as_ptr(),
                strides.as_ptr(),
                sides.as_ptr(),
                [1; 5].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        };
        match result {
            sys::CUresult::CUDA_SUCCESS => Ok(map),
            refused => Err(refuse(ErrorKind::Limit, describe(refused))),
        }
    }
}

/// The driver answers each of these with "invalid argument".
fn check_shape(layout: &Layout, sides: &[u64], swizzle: u64) -> std::result::Result<(), String> {
    let row = |sides: &[u64]| {
        sides.last().map_or(0, |side| side.saturating_mul(layout.dtype.size() as u64))
    };
    Err(match () {
        () if !(1..=5).contains(&layout.shape.len())
            || layout.element_bytes() > 8
            || layout.fields.is_some() =>
        {
            "it takes numbers of up to 8 bytes, in 1 to 5 dimensions".into()
        }
        () if sides.len() != layout.shape.len() => {
            "`box` needs a size for each side of the buffer".into()
        }
        () if !sides.iter().all(|side| (1..=256).contains(side)) => {
            "each side of `box` is from 1 to 256".into()
        }
        () if ![0, 32, 64, 128].contains(&swizzle) => "`swizzle` is 0, 32, 64 or 128".into(),
        () if sides.len() > 1 && row(&layout.shape) % 16 != 0 => {
            "the buffer's rows must be a multiple of 16 bytes".into()
        }
        () if row(sides) % 16 != 0 => {
            format!("the last side of `box` is {} bytes, and must be a multiple of 16", row(sides))
        }
        () if swizzle > 0 && row(sides) > swizzle => format!(
            "the last side of `box` is {} bytes, which is more than `swizzle`; its sides go in the order of the buffer's",
            row(sides)
        ),
        () => return Ok(()),
    })
}

/// A copy needs only the size. Reductions need the type.
fn data_type(dtype: DType) -> sys::CUtensorMapDataType {
    match (dtype, dtype.size()) {
        (DType::F16, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        (DType::Bf16, _) => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        (DType::F32, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        (DType::F64, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        (DType::I32, _) => CU_TENSOR_MAP_DATA_TYPE_INT32,
        (DType::I64, _) => CU_TENSOR_MAP_DATA_TYPE_INT64,
        (_, 1) => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        (_, 2) => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        (_, 4) => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
    }
}
