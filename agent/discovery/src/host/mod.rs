//! Reads the hardware from the operating system. The decisions are made elsewhere.

#[cfg(any(windows, test))]
pub mod adapters;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::path::Path;

use kernq_backends::drivers::key::Pci;

pub use self::system::driver_traces;
use crate::machine::Machine;
use crate::visibility::Masks;

pub fn read_machine(sysfs: &Path) -> Machine {
    let mut machine = Machine { masks: Masks::from_environment(), ..system::machine(sysfs) };
    machine.cards.sort();
    machine
}

/// The bridges on the way to a PCI device, from the root, as far as sysfs shows them.
pub fn bridges(sysfs: &Path, pci: Pci) -> Vec<String> {
    let folder = sysfs.join(format!("bus/pci/devices/{pci}")).canonicalize().unwrap_or_default();
    let parts =
        folder.parent().into_iter().flatten().map(|part| part.to_string_lossy().into_owned());
    parts.skip_while(|part| !(part.starts_with("pci") && part.contains(':'))).collect()
}
