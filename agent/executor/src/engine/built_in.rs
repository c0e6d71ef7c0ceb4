//! Runs the kernels that every backend brings.

use std::rc::Rc;

use kernq_backends::context::{Argument, BuiltIn, DeviceContext};
use kernq_backends::error::Result;
use kernq_jobs::plan::{Build, Grid};

use super::programs::Built;
use super::{Engine, Host, launch};

impl<D: DeviceContext> Engine<D> {
    /// No task may be in flight.
    pub(super) fn build_in(&mut self, host: &Host, kernel: BuiltIn) -> Result<Rc<Built<D>>> {
        let (text, program) = D::built_in(kernel);
        let build = Build::of_text(text, program, &[kernel.name()]);
        let Self { driver, programs, .. } = self;
        programs.get(build.key).map_or_else(|| programs.build(driver, host, &build), Ok)
    }
}

pub fn launch<'a, D: DeviceContext<Memory: 'a>>(
    kernel: BuiltIn,
    driver: &mut D,
    built: &Built<D>,
    items: u64,
    args: impl IntoIterator<Item = Argument<'a, D::Memory>>,
) -> Result<()> {
    let program = built.program.as_ref().map_err(Clone::clone)?;
    let (position, kernel) = launch::find_kernel(&program.binary, kernel.name())?;
    let global = [items, 1, 1];
    let local = Some(launch::pick_group(global, driver.limits(), kernel));
    let grid = Grid { dimensions: 1, global, local, ..Grid::default() };
    driver.launch(&program.loaded, position, grid, None, args.into_iter())
}
