//! Finds the devices of this machine, and follows their state.
//!
//! Each driver is asked for its views in a child process of its own (`probe`), so no driver is
//! ever loaded here. The rest is pure: `merge` groups the views by hardware, `describe` turns
//! each group into a device and its locators, and `advice` says what is wrong or missing.

mod advice;
mod describe;
mod gflops;
mod host;
mod machine;
mod memory;
mod merge;
mod options;
mod probe;
#[cfg(test)]
mod tests;
mod visibility;
mod watch;

use std::collections::BTreeMap;
use std::thread;

use kernq_backends::drivers::driver::Driver;
use kernq_backends::drivers::locator::Locator;
use kernq_backends::drivers::native;
use kernq_backends::drivers::report::Report;
use kernq_jobs::device::{Device, DriverProblem, Lane};
use kernq_jobs::link::Inventory;

use self::machine::Machine;
pub use self::memory::MemoryGauge;
pub use self::options::Options;
use self::probe::Probe;
pub use self::probe::child_main;
pub use self::visibility::{joined, numbered_from_zero};
pub use self::watch::{Watcher, watch};

/// What this machine has, at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// GPUs by id, then the host CPU, then accelerators.
    pub devices: Vec<Device>,
    pub problems: Vec<DriverProblem>,
    /// What is worth knowing but harms nothing, such as a driver with no device.
    pub notes: Vec<DriverProblem>,
    /// One for each backend of each device.
    pub locators: BTreeMap<Lane, Locator>,
}

/// Asks every driver once, side by side. A driver that hangs is given up after 10 s.
pub fn discover(options: &Options) -> Found {
    let drivers = native::installed_drivers();
    let reports: Vec<Report> = thread::scope(|scope| {
        let probes: Vec<_> =
            drivers.iter().map(|driver| scope.spawn(|| Probe::once(driver))).collect();
        probes.into_iter().map(|probe| probe.join().expect("waiting does not panic")).collect()
    });
    Found::new(drivers.iter().zip(&reports), &host::read_machine(&options.sysfs), options)
}

impl Found {
    fn new<'a>(
        reports: impl Iterator<Item = (&'a Driver, &'a Report)>,
        machine: &Machine,
        options: &Options,
    ) -> Found {
        let reports: Vec<_> = reports.collect();
        let views = || reports.iter().flat_map(|(_, report)| &report.views);
        let distinct = views().filter(|view| !views().any(|other| view.repeats(other)));
        let merged = merge::merge(distinct.map(|view| machine.place(view.clone())).collect());
        let masks = machine.masks.in_effect(&reports);
        let (devices, locators) = describe::devices(&merged.groups, machine, &masks, options);
        let mut found = Found { devices, locators, ..Found::default() };
        advice::add(&mut found, &reports, &merged.unresolved, machine, options);
        found
    }

    pub fn inventory(&self) -> Inventory {
        Inventory { devices: self.devices.clone(), problems: self.problems.clone() }
    }
}
