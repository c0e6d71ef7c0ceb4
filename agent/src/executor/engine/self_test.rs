//! A small kernel with a known answer, which tells a bad device from a bad job.

use kernq_jobs::device::Backend;
use kernq_jobs::digest::Digest;
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::job::Program;
use kernq_jobs::plan::Build;

use super::{Engine, Host};
use crate::executor::driver::{Argument, Driver, Error, Grid, Result};

const KERNEL: &str = "self_test";
const ELEMENTS: u32 = 1024;

const OPENCL: &str = "kernel void self_test(global uint *x) {
    uint i = get_global_id(0);
    x[i] = x[i] * 3 + i;
}";

/// PTX, so that a node without NVRTC isn't taken for one with a bad device.
const CUDA: &str = ".version 6.0
.target sm_50
.address_size 64
.visible .entry self_test(.param .u64 x) {
    .reg .u32 i, value;
    .reg .u64 address;
    mov.u32 i, %ctaid.x;
    ld.param.u64 address, [x];
    mad.wide.u32 address, i, 4, address;
    ld.u32 value, [address];
    mad.lo.u32 value, value, 3, i;
    st.u32 [address], value;
    ret;
}
";

impl<D: Driver> Engine<D> {
    /// Any failure is the device's, and so breaks the executor.
    pub fn self_test(&mut self, host: &Host) -> Result<()> {
        let input: Vec<u32> = (0..ELEMENTS).map(|_| fastrand::u32(..1 << 30)).collect();
        let output =
            self.run_self_test(host, &input).map_err(|error| Error::Broken(error.to_string()))?;
        let wrong = (0..).zip(input).zip(output).filter(|((i, x), y)| x * 3 + i != *y).count();
        match wrong {
            0 => Ok(()),
            _ => {
                Err(Error::Broken(format!("a test kernel got {wrong} of {ELEMENTS} results wrong")))
            }
        }
    }

    fn run_self_test(&mut self, host: &Host, input: &[u32]) -> Result<Vec<u32>> {
        let binary = (D::BACKEND == Backend::Cuda).then(|| CUDA.into());
        let build = Build {
            key: Digest::of([OPENCL, CUDA].concat().as_bytes()),
            text: OPENCL.into(),
            program: &Program { binary, ..Program::default() },
            kernels: &[KERNEL.into()],
        };
        let Self { driver, programs, .. } = self;
        let built =
            programs.get(build.key).map_or_else(|| programs.build(driver, host, &build), Ok)?;
        let program = built.program.as_ref().map_err(Clone::clone)?;
        let (kernel, _) = super::launch::find_kernel(&program.binary, KERNEL)?;

        let (layout, bytes) =
            (&Layout { dtype: DType::U32, shape: vec![ELEMENTS.into()] }, size_of_val(input));
        driver.begin(0)?;
        let memory = &driver.allocate(bytes as u64)?;
        driver.staging(0)[..bytes].copy_from_slice(bytemuck::cast_slice(input));
        driver.upload(0..bytes, (memory, 0))?;
        let grid = Grid { dimensions: 1, global: [ELEMENTS.into(), 1, 1], local: Some([1; 3]) };
        let argument = Argument::Buffer { memory, offset: 0, layout, image: false, written: true };
        driver.launch(&program.loaded, kernel, grid, [argument].into_iter())?;
        driver.download((memory, 0), 0..bytes)?;
        driver.end()?;
        driver.wait(0)?;
        Ok(bytemuck::pod_collect_to_vec(&driver.staging(0)[..bytes]))
    }
}
