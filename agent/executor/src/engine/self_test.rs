//! A small kernel with a known answer, which tells a bad device from a bad job.

use kernq_backends::context::{Argument, BuiltIn, DeviceContext, Mode};
use kernq_backends::error::{Error, Result};
use kernq_jobs::dtype::{DType, Layout};

use super::{Engine, Host, built_in};

const ELEMENTS: u32 = 1024;

impl<D: DeviceContext> Engine<D> {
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
        let (built, driver) = (self.build_in(host, BuiltIn::SelfTest)?, &mut self.driver);
        let (layout, bytes) = (&Layout::new(DType::U32, vec![ELEMENTS.into()]), size_of_val(input));
        driver.begin(0, Mode::PLAIN)?;
        let memory = &driver.allocate(bytes as u64)?;
        driver.staging(0)[..bytes].copy_from_slice(bytemuck::cast_slice(input));
        driver.upload(0..bytes, (memory, 0))?;
        built_in::launch(
            BuiltIn::SelfTest,
            driver,
            &built,
            ELEMENTS.into(),
            [Argument::whole(memory, layout)],
        )?;
        driver.download((memory, 0), 0..bytes)?;
        driver.end()?;
        driver.wait(0)?;
        Ok(bytemuck::pod_collect_to_vec(&driver.staging(0)[..bytes]))
    }
}
