//! One launch of a kernel, with its arguments as bytes.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUlaunchAttributeID::*, CUresult};
use kernq_jobs::plan::Grid;
use kernq_jobs::task::ErrorKind;

use super::{check, describe, optional};
use crate::error::{Error, Result};

#[derive(Clone, PartialEq)]
pub struct Call {
    pub shape: CallShape,
    pub groups: [u32; 3],
    values: Vec<u8>,
    /// Where each parameter starts in `values`.
    starts: Vec<usize>,
}

/// All that the driver may refuse a launch for, once its grid is within the limits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallShape {
    pub function: sys::CUfunction,
    pub local: [u32; 3],
    pub shared_bytes: u32,
    cluster: Option<[u32; 3]>,
    cooperative: bool,
    /// The groups, where they have to suit a cluster or be on the device at once.
    bound_groups: Option<[u32; 3]>,
}

impl Call {
    pub fn new(function: sys::CUfunction, grid: Grid) -> Self {
        let local = grid.local.unwrap_or([1; 3]);
        let narrow = |sides: [u64; 3]| sides.map(|side| side.try_into().unwrap_or(u32::MAX));
        let (cluster, cooperative) = (grid.cluster.map(narrow), grid.cooperative);
        let groups = narrow([0, 1, 2].map(|axis| grid.global[axis] / local[axis]));
        let bound_groups = (cooperative || cluster.is_some()).then_some(groups);
        let shape = CallShape {
            function,
            local: narrow(local),
            shared_bytes: 0,
            cluster,
            cooperative,
            bound_groups,
        };
        Self { shape, groups, values: Vec::with_capacity(64), starts: Vec::with_capacity(8) }
    }

    /// For a kernel whose source gives its cluster.
    pub fn bind_groups(&mut self) {
        self.shape.bound_groups = Some(self.groups);
    }

    pub fn push(&mut self, value: &[u8]) {
        self.starts.push(self.values.len());
        self.values.extend_from_slice(value);
    }

    /// It has no attributes, which only a newer call takes.
    pub fn is_plain(&self) -> bool {
        self.shape.bound_groups.is_none()
    }

    /// A pointer to each parameter.
    pub fn params(&self) -> Vec<*mut c_void> {
        self.starts.iter().map(|start| self.values[*start..].as_ptr().cast_mut().cast()).collect()
    }

    pub fn launch(&self, stream: sys::CUstream) -> Result<()> {
        let (CallShape { function, local: [width, height, depth], shared_bytes, .. }, [x, y, z]) =
            (self.shape, self.groups);
        let mut params = self.params();
        let launched = match self.is_plain() {
            // SAFETY: there is a pointer to a value of the right size for each parameter, as far as
            // the driver lets the engine check, and the values are copied before the call returns.
            true => unsafe {
                sys::cuLaunchKernel(
                    function,
                    x,
                    y,
                    z,
                    width,
                    height,
                    depth,
                    shared_bytes,
                    stream,
                    params.as_mut_ptr(),
                    null_mut(),
                )
            },
            false => self.launch_with_attributes(&mut params, stream),
        };
        let remedy = match launched {
            CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
                "; all groups must fit on the device at once, so use fewer"
            }
            CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => {
                "; a cluster must divide the groups, and have at most 8 or 16 of them"
            }
            CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
            | CUresult::CUDA_ERROR_INVALID_VALUE
            | CUresult::CUDA_ERROR_NOT_SUPPORTED => "",
            _ => return check(launched),
        };
        Err(Error::task(
            ErrorKind::Limit,
            format!("the device refuses the launch: {}{remedy}", describe(launched)),
        ))
    }

    fn launch_with_attributes(
        &self,
        params: &mut [*mut c_void],
        stream: sys::CUstream,
    ) -> CUresult {
        // SAFETY: the function is only looked for.
        if unsafe { optional::<unsafe extern "C" fn()>("cuLaunchKernelEx") }.is_none() {
            return CUresult::CUDA_ERROR_NOT_SUPPORTED;
        }
        let attribute = |id, words: [u32; 3]| {
            // SAFETY: zero is valid for each field, and both attributes start with such words.
            let mut attribute: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
            let [x, y, z] = words;
            (attribute.id, attribute.value.clusterDim) =
                (id, sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z });
            attribute
        };
        let CallShape { function, local, shared_bytes, cluster, cooperative, .. } = self.shape;
        let mut attributes = Vec::from_iter(
            cluster.map(|sides| attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, sides)),
        );
        attributes
            .extend(cooperative.then(|| attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0])));
        let config = sys::CUlaunchConfig {
            gridDimX: self.groups[0],
            gridDimY: self.groups[1],
            gridDimZ: self.groups[2],
            blockDimX: local[0],
            blockDimY: local[1],
            blockDimZ: local[2],
            sharedMemBytes: shared_bytes,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        // SAFETY: as for a plain launch.
        unsafe { sys::cuLaunchKernelEx(&config, function, params.as_mut_ptr(), null_mut()) }
    }
}
