//! Sends a row of launches as one graph, which costs the driver and the device far less.

use std::cell::{Cell, RefCell, RefMut};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUgraphNode};

use super::call::Call;
use super::{check, fetch, optional};
use crate::context::SLOTS;
use crate::error::{Error, Result};

/// The longest row. Most short loops divide it, so one row is much like the next.
pub const ROW: usize = 840;

/// Those of one module. Each slot has its own, so that slots don't wait for each other.
#[derive(Default)]
pub struct Graphs {
    kept: [RefCell<Option<Graph>>; SLOTS],
    /// That of the last row that no graph was kept for.
    missed_length: Cell<usize>,
}

impl Graphs {
    /// `None` if the calls are better made one by one, or if there is no memory for a graph.
    pub fn prepare(&self, slot: usize, calls: &[&Call]) -> Result<Option<RefMut<'_, Graph>>> {
        let mut kept = self.kept[slot].borrow_mut();
        let prepared = match kept.take_if(|graph| graph.nodes.len() == calls.len()) {
            Some(mut graph) => graph.update(calls).map(|()| graph),
            None if self.repays_a_graph(calls.len()) && Graph::is_supported() => Graph::new(calls),
            None => return Ok(None),
        };
        match prepared {
            Err(Error::Task(_)) => Ok(None),
            graph => graph.map(|graph| Some(RefMut::map(kept, |kept| kept.insert(graph)))),
        }
    }

    /// Making one costs as much as a few short rows do, so those wait for the second of a length.
    fn repays_a_graph(&self, length: usize) -> bool {
        length == ROW || self.missed_length.replace(length) == length
    }

    pub fn clear(&self) {
        self.kept.iter().for_each(|graph| drop(graph.take()));
    }
}

pub struct Graph {
    graph: sys::CUgraph,
    runnable: sys::CUgraphExec,
    /// Each with the call that it makes now.
    nodes: Vec<(CUgraphNode, Call)>,
}

impl Graph {
    /// The calls that it takes came with CUDA 12.
    fn is_supported() -> bool {
        // SAFETY: the function is only looked for.
        unsafe { optional::<unsafe extern "C" fn()>("cuGraphExecKernelNodeSetParams_v2") }.is_some()
    }

    fn new(calls: &[&Call]) -> Result<Self> {
        // SAFETY: the calls only write handles, and each node copies its parameters.
        unsafe {
            let graph = fetch(|out| sys::cuGraphCreate(out, 0))?;
            let mut made = Self { graph, runnable: null_mut(), nodes: Vec::new() };
            for &call in calls {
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
                made.nodes.push((with_params(call, add)?, call.clone()));
            }
            made.runnable = fetch(|out| sys::cuGraphInstantiateWithFlags(out, graph, 0))?;
            Ok(made)
        }
    }

    /// Launches that are under way keep their calls.
    fn update(&mut self, calls: &[&Call]) -> Result<()> {
        for ((node, old), &new) in
            self.nodes.iter_mut().zip(calls).filter(|((_, old), new)| old != **new)
        {
            with_params(new, |params| {
                // SAFETY: the node is this graph's, and copies the parameters.
                check(unsafe {
                    sys::cuGraphExecKernelNodeSetParams_v2(self.runnable, *node, params)
                })
            })?;
            old.clone_from(new);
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
