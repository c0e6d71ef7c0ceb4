//! Sends a long row of launches as one graph, which costs the driver and the device far less.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUgraphNode};

use super::call::Call;
use super::{check, fetch, optional};
use crate::error::Result;

/// The length of a row. Most short loops divide it, so one row is much like the next.
pub const ROW: usize = 840;

pub struct Graph {
    graph: sys::CUgraph,
    runnable: sys::CUgraphExec,
    /// Each with the call that it makes now.
    nodes: Vec<(CUgraphNode, Call)>,
}

impl Graph {
    /// The calls that it takes came with CUDA 12.
    pub fn is_supported() -> bool {
        // SAFETY: the function is only looked for.
        unsafe { optional::<unsafe extern "C" fn()>("cuGraphExecKernelNodeSetParams_v2") }.is_some()
    }

    pub fn new(calls: Vec<Call>) -> Result<Self> {
        // SAFETY: the calls only write handles, and each node copies its parameters.
        unsafe {
            let graph = fetch(|out| sys::cuGraphCreate(out, 0))?;
            let mut made = Self { graph, runnable: null_mut(), nodes: Vec::new() };
            for call in calls {
                let before = Vec::from_iter(made.nodes.last().map(|(node, _)| *node));
                let add = |params: &_| {
                    fetch(|out| {
                        sys::cuGraphAddKernelNode_v2(
                            out,
                            graph,
                            before.as_ptr(),
                            before.len(),
                            params,
                        )
                    })
                };
                made.nodes.push((with_params(&call, add)?, call));
            }
            made.runnable = fetch(|out| sys::cuGraphInstantiateWithFlags(out, graph, 0))?;
            Ok(made)
        }
    }

    /// Launches that are under way keep their calls.
    pub fn update(&mut self, calls: Vec<Call>) -> Result<()> {
        for ((node, old), new) in
            self.nodes.iter_mut().zip(calls).filter(|((_, old), new)| old != new)
        {
            with_params(&new, |params| {
                // SAFETY: the node is this graph's, and copies the parameters.
                check(unsafe {
                    sys::cuGraphExecKernelNodeSetParams_v2(self.runnable, *node, params)
                })
            })?;
            *old = new;
        }
        Ok(())
    }

    pub fn launch(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the graph and the stream are live.
        check(unsafe { sys::cuGraphLaunch(self.runnable, stream) })
    }
}

fn with_params<T>(call: &Call, use_them: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
    let (mut params, shape) = (call.params(), call.shape);
    use_them(&sys::CUDA_KERNEL_NODE_PARAMS {
        func: shape.function,
        gridDimX: call.groups[0],
        gridDimY: call.groups[1],
        gridDimZ: call.groups[2],
        blockDimX: shape.local[0],
        blockDimY: shape.local[1],
        blockDimZ: shape.local[2],
        sharedMemBytes: shape.shared_bytes,
        kernelParams: params.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    })
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the driver frees a graph that is under way once it has ended.
        unsafe {
            sys::cuGraphExecDestroy(self.runnable);
            sys::cuGraphDestroy(self.graph);
        }
    }
}
