//! Kernels of the engine's own, each written for both backends.

use std::rc::Rc;

use kernq_jobs::device::Backend;
use kernq_jobs::digest::Digest;
use kernq_jobs::job::Program;
use kernq_jobs::plan::Build;

use super::programs::Built;
use super::{Engine, Host, launch};
use crate::executor::driver::{Argument, Driver, Grid, Result};

pub struct BuiltIn {
    pub name: &'static str,
    pub opencl: &'static str,
    /// Unlike CUDA source, it needs no NVRTC on the node.
    pub ptx: &'static str,
}

impl<D: Driver> Engine<D> {
    /// No task may be in flight.
    pub(super) fn build_in(&mut self, host: &Host, kernel: &BuiltIn) -> Result<Rc<Built<D>>> {
        let binary = (D::BACKEND == Backend::Cuda).then(|| kernel.ptx.into());
        let build = Build {
            key: Digest::of([kernel.opencl, kernel.ptx].concat().as_bytes()),
            text: kernel.opencl.into(),
            program: &Program { binary, ..Program::default() },
            kernels: &[kernel.name.into()],
        };
        let Self { driver, programs, .. } = self;
        programs.get(build.key).map_or_else(|| programs.build(driver, host, &build), Ok)
    }
}

impl BuiltIn {
    pub fn launch<'a, D: Driver<Memory: 'a>>(
        &self,
        driver: &mut D,
        built: &Built<D>,
        items: u64,
        args: impl IntoIterator<Item = Argument<'a, D::Memory>>,
    ) -> Result<()> {
        let program = built.program.as_ref().map_err(Clone::clone)?;
        let (position, kernel) = launch::find_kernel(&program.binary, self.name)?;
        let global = [items, 1, 1];
        let local = Some(launch::pick_group(global, driver.limits(), kernel));
        let grid = Grid { dimensions: 1, global, local };
        driver.launch(&program.loaded, position, grid, args.into_iter())
    }
}
