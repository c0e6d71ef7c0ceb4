//! A small kernel with a known answer, which tells a bad device from a bad job.

use kernq_jobs::dtype::{DType, Layout};

use super::built_in::BuiltIn;
use super::{Engine, Host};
use crate::executor::driver::{Argument, Driver, Error, Result};

const ELEMENTS: u32 = 1024;

const SELF_TEST: BuiltIn = BuiltIn {
    name: "self_test",
    opencl: "kernel void self_test(global uint *x) {
    uint i = get_global_id(0);
    x[i] = x[i] * 3 + i;
}",
    ptx: ".version 6.0
.target sm_50
.address_size 64
.visible .entry self_test(.param .u64 x) {
    .reg .u32 group, size, i, value;
    .reg .u64 address;
    mov.u32 group, %ctaid.x;
    mov.u32 size, %ntid.x;
    mov.u32 i, %tid.x;
    mad.lo.u32 i, group, size, i;
    ld.param.u64 address, [x];
    mad.wide.u32 address, i, 4, address;
    ld.u32 value, [address];
    mad.lo.u32 value, value, 3, i;
    st.u32 [address], value;
    ret;
}
",
};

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
        let (built, driver) = (self.build_in(host, &SELF_TEST)?, &mut self.driver);
        let (layout, bytes) =
            (&Layout { dtype: DType::U32, shape: vec![ELEMENTS.into()] }, size_of_val(input));
        driver.begin(0)?;
        let memory = &driver.allocate(bytes as u64)?;
        driver.staging(0)[..bytes].copy_from_slice(bytemuck::cast_slice(input));
        driver.upload(0..bytes, (memory, 0))?;
        SELF_TEST.launch(driver, &built, ELEMENTS.into(), [Argument::whole(memory, layout)])?;
        driver.download((memory, 0), 0..bytes)?;
        driver.end()?;
        driver.wait(0)?;
        Ok(bytemuck::pod_collect_to_vec(&driver.staging(0)[..bytes]))
    }
}
