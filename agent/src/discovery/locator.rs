//! How an executor or a command reaches the device of its lane.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

use cudarc::driver::sys::CUdevice;
use kernq_jobs::device::Backend;
use opencl3::types::cl_device_id;
use serde::{Deserialize, Serialize};

use super::driver::Driver;
use super::key::{Pci, Uuid};
use super::merge::Member;
use super::view::{Position, View};
use super::visibility::Variables;
use super::{environment, probe};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locator {
    backend: Backend,
    /// The one driver to load. A command has one where its device has an OpenCL view.
    driver: Option<Driver>,
    platform: String,
    key: Key,
    identity: String,
    variables: Variables,
    files: Vec<PathBuf>,
    exclusive: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Key {
    HostCpu,
    Uuid(Uuid),
    /// It comes before an address, which may be Windows' word and not the driver's.
    Luid(u64),
    Pci(Pci),
    /// The last resort, which holds only while the platform lists as many devices as it did.
    Position(Position, String),
    /// The environment hides every other device.
    Only,
}

#[derive(Debug, thiserror::Error)]
pub enum LocateError {
    #[error("{0}")]
    Driver(String),
    #[error("the driver no longer lists this device")]
    Gone,
}

impl Locator {
    /// Reaches the device behind this very view.
    pub(super) fn new(backend: Backend, member: &Member, mut variables: Variables) -> Locator {
        let view = &member.view;
        let key = match (member.uuid, member.luid, member.pci) {
            _ if view.is_host_cpu() => Key::HostCpu,
            (Some(uuid), ..) => Key::Uuid(uuid),
            (None, Some(luid), _) => Key::Luid(luid),
            (None, None, Some(pci)) => Key::Pci(pci),
            (None, None, None) => Key::Position(view.position, view.name.clone()),
        };
        // Short tasks run far faster on the driver that stays in the calling thread.
        let threaded_pocl = view.is_pocl() && view.is_host_cpu() && !view.is_single_threaded();
        if threaded_pocl && backend == Backend::Opencl && env::var_os("POCL_DEVICES").is_none() {
            variables.insert("POCL_DEVICES".into(), "basic pthread".into());
        }
        Locator { key, ..Locator::only(backend, Some(view), variables) }
    }

    /// Reaches the one device that `variables` leave visible to this view's driver.
    pub(super) fn only(backend: Backend, view: Option<&View>, variables: Variables) -> Locator {
        let identity = |view: &View| {
            format!(
                "{} {} on {} {}",
                view.name, view.architecture, view.platform, view.driver_version
            )
        };
        Locator {
            backend,
            driver: view.map(|view| view.driver.clone()),
            platform: view.map(|view| view.platform.clone()).unwrap_or_default(),
            key: Key::Only,
            identity: view.map(identity).unwrap_or_default(),
            variables,
            files: view.map(|view| view.files.clone()).unwrap_or_default(),
            exclusive: false,
        }
    }

    pub(super) fn exclusive_if(self, exclusive: bool) -> Locator {
        Locator { exclusive, ..self }
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Names the device's model and its driver's version: what compiled code depends on.
    pub fn driver(&self) -> &str {
        &self.identity
    }

    /// The variables that a child needs for this device, starting from none. Later ones override
    /// earlier ones. They refer to a file that this keeps in `folder`.
    pub fn environment(&self, folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
        let mut variables = match &self.driver {
            Some(driver) => driver.environment(folder)?,
            None => environment::inherited(),
        };
        variables.extend(self.variables.iter().map(|(name, value)| (name.into(), value.into())));
        Ok(variables)
    }

    /// The files and folders that make up the driver, wherever it is installed.
    pub fn libraries(&self) -> Vec<PathBuf> {
        // An upgrade may have removed some since the probe.
        self.files.iter().filter(|path| path.exists()).cloned().collect()
    }

    /// Whether only one process at a time may have a context on the device.
    pub fn is_exclusive(&self) -> bool {
        self.exclusive
    }

    /// Loads the driver into this process, and finds the device.
    pub fn opencl_device(&self) -> Result<cl_device_id, LocateError> {
        let driver = self.driver.as_ref().ok_or(LocateError::Gone)?;
        self.pick(probe::opencl::enumerate(driver))
    }

    /// Loads and initialises CUDA in this process, and finds the device.
    pub fn cuda_device(&self) -> Result<CUdevice, LocateError> {
        let driver = self.driver.as_ref().ok_or(LocateError::Gone)?;
        self.pick(probe::cuda::enumerate(driver))
    }

    fn pick<H>(&self, (handles, report): (Vec<H>, probe::Report)) -> Result<H, LocateError> {
        let listed = handles.into_iter().zip(&report.views);
        let fitting = listed.filter(|(_, view)| view.platform == self.platform && self.fits(view));
        match (fitting.min_by_key(|(_, view)| view.rank()), report.problems.first()) {
            (Some((handle, _)), _) => Ok(handle),
            (None, Some(problem)) => Err(LocateError::Driver(problem.clone())),
            (None, None) => Err(LocateError::Gone),
        }
    }

    fn fits(&self, view: &View) -> bool {
        match &self.key {
            Key::HostCpu => view.is_host_cpu(),
            _ if view.is_host_cpu() => false,
            Key::Uuid(uuid) => view.uuid == Some(*uuid),
            Key::Luid(luid) => view.luid == Some(*luid),
            Key::Pci(pci) => view.pci == Some(*pci),
            Key::Position(position, name) => view.position == *position && view.name == *name,
            Key::Only => view.position.of == 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::merge::merge;
    use super::*;

    fn card(bus: Option<u32>, index: usize, of: usize) -> View {
        View {
            name: "gfx1030".into(),
            pci: bus.and_then(|bus| Pci::new(None, bus, 0, 0)),
            position: Position { platform: 0, index, of },
            ..View::default()
        }
    }

    /// Where the first view of `before` is found, when the driver lists `after`.
    fn found_again(before: Vec<View>, after: Vec<View>) -> Option<usize> {
        let first = before[0].clone();
        let merged = merge(before);
        let mut members = merged.groups.iter().flat_map(|group| &group.members);
        let member = members.find(|member| member.view == first).unwrap();
        let locator = Locator::new(Backend::Opencl, member, Variables::new());
        let handles = (0..after.len()).collect();
        locator.pick((handles, probe::Report { views: after, ..Default::default() })).ok()
    }

    #[test]
    fn a_key_finds_its_device_in_any_order() {
        let before = vec![card(Some(7), 0, 2), card(Some(9), 1, 2)];
        let swapped = vec![card(Some(9), 0, 2), card(Some(7), 1, 2)];
        assert_eq!(found_again(before.clone(), swapped), Some(1));
        assert_eq!(found_again(before, vec![card(Some(9), 0, 1)]), None);
    }

    #[test]
    fn a_luid_finds_a_device_whose_address_came_from_windows() {
        let card = |luid, bus, index| View { luid: Some(luid), ..card(bus, index, 2) };
        let placed = vec![card(71, Some(7), 0), card(72, Some(9), 1)];
        assert_eq!(found_again(placed, vec![card(72, None, 0), card(71, None, 1)]), Some(1));
    }

    #[test]
    fn a_twin_never_stands_in_for_one_that_is_gone() {
        for bus in [None, Some(7)] {
            let twins = vec![card(bus, 1, 3), card(bus, 0, 3), card(bus, 2, 3)];
            let same = (0..3).map(|index| card(bus, index, 3)).collect();
            assert_eq!(found_again(twins.clone(), same), Some(1));
            assert_eq!(found_again(twins, vec![card(bus, 0, 2), card(bus, 1, 2)]), None);
        }
    }
}
