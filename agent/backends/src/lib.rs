//! The backends: everything that kernq knows about one API for devices.
//!
//! Each folder lists its driver's devices, compiles, and implements [`DeviceContext`]. This file
//! is the only one that names them all. Nothing here knows of tasks, queues or the scheduler, and
//! it runs only in probes and executors, since drivers crash and hang.

pub mod compiler;
pub mod context;
mod cuda;
pub mod drivers;
pub mod error;
mod opencl;
pub mod sanitizer;

use kernq_jobs::device::Backend;

use self::context::DeviceContext;
pub use self::cuda::toolkit::Toolkit;
use self::drivers::driver::{Api, Driver};
use self::drivers::locator::Locator;
use self::drivers::native;
use self::drivers::report::Report;
use self::error::{Error, Result};

/// The API through which each backend reaches its devices, in order of preference.
pub const APIS: [(Backend, Api); 2] = [(Backend::Cuda, Api::Cuda), (Backend::Opencl, Api::Opencl)];

/// Work that can be done on a device of any backend.
pub trait DeviceUser {
    fn run(self, device: impl DeviceContext) -> Result<()>;
}

/// Loads the locator's driver into this process, and gives `user` a context on its device.
pub fn open(
    locator: &Locator,
    toolkit: &Toolkit,
    is_sanitized: bool,
    user: impl DeviceUser,
) -> Result<()> {
    match locator.backend() {
        Backend::Cuda => user.run(cuda::Cuda::open(
            locator.find(cuda::views::enumerate)?,
            toolkit.clone(),
            is_sanitized,
        )?),
        Backend::Opencl => user.run(opencl::OpenCl::open(locator.find(opencl::views::enumerate)?)?),
        Backend::Command => Err(Error::Broken("commands need no executor".into())),
    }
}

/// Asks a driver for its devices, as often as a probe is told to.
#[derive(Default)]
pub struct Lister {
    nvml: cuda::nvml::Session,
}

impl Lister {
    pub fn report(&mut self, driver: &Driver) -> Report {
        let mut report = match driver.api {
            Api::Cuda => cuda::views::enumerate(driver).1,
            Api::Opencl => opencl::views::enumerate(driver).1,
            Api::Nvml => self.nvml.read(driver),
        };
        if driver.api != Api::Nvml && !report.views.is_empty() {
            let files = native::driver_files(driver);
            report.views.iter_mut().for_each(|view| view.files.clone_from(&files));
        }
        Report { cost: native::processor_time_used(), ..report }
    }
}
