//! How an executor or a command reaches the device of its lane.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

use kernq_jobs::device::Backend;
use serde::{Deserialize, Serialize};

use super::driver::Driver;
use super::environment::{self, Variables};
use super::key::{Pci, Uuid};
use super::report::Report;
use super::view::{Position, View};

/// The name of its platform.
pub const OCLGRIND: &str = "Oclgrind";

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
    /// Reaches the device behind this very view, by the first of its identifiers.
    pub fn new(backend: Backend, view: &View, mut variables: Variables) -> Locator {
        let key = match (view.uuid, view.luid, view.pci) {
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
    pub fn only(backend: Backend, view: Option<&View>, variables: Variables) -> Locator {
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

    /// Reaches the simulator, if it is installed beside its program.
    pub fn oclgrind() -> Option<Locator> {
        let program = dunce::canonicalize(which::which("oclgrind").ok()?).ok()?;
        let folders = ["lib/oclgrind", "lib", "lib64"]
            .map(|folder| program.with_file_name("..").join(folder));
        let library = folders
            .iter()
            .find_map(|it| dunce::canonicalize(it.join("liboclgrind-rt-icd.so")).ok())?;
        let variables = [
            ("OCLGRIND_DATA_RACES", "1"),
            ("OCLGRIND_MAX_ERRORS", "1000000"),
            ("OCLGRIND_GLOBAL_MEM_SIZE", "2147483648"),
        ];
        Some(Locator {
            driver: Some(Driver::named(&library)),
            platform: OCLGRIND.into(),
            identity: format!("{OCLGRIND} {}", library.display()),
            files: Vec::from_iter(library.parent().map(PathBuf::from)),
            ..Locator::only(
                Backend::Opencl,
                None,
                variables.map(|(name, value)| (name.into(), value.into())).into(),
            )
        })
    }

    pub fn exclusive_if(self, exclusive: bool) -> Locator {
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
            Some(driver) => environment::for_driver(driver, folder)?,
            None => environment::inherited(),
        };
        variables.extend(self.variables.iter().map(|(name, value)| (name.into(), value.into())));
        Ok(variables)
    }

    /// Those of its variables that choose the device.
    pub fn variables(&self) -> &Variables {
        &self.variables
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

    /// Finds the device among those that `enumerate` lists, which loads the driver into this process.
    pub fn find<H>(&self, enumerate: fn(&Driver) -> (Vec<H>, Report)) -> Result<H, LocateError> {
        self.pick(enumerate(self.driver.as_ref().ok_or(LocateError::Gone)?))
    }

    pub fn pick<H>(&self, (handles, report): (Vec<H>, Report)) -> Result<H, LocateError> {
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
            _ if view.platform == OCLGRIND => true,
            _ if view.is_host_cpu() => false,
            Key::Uuid(uuid) => view.uuid == Some(*uuid),
            Key::Luid(luid) => view.luid == Some(*luid),
            Key::Pci(pci) => view.pci == Some(*pci),
            Key::Position(position, name) => view.position == *position && view.name == *name,
            Key::Only => view.position.of == 1,
        }
    }
}
