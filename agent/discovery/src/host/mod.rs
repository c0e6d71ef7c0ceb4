//! Reads the hardware from the operating system. The decisions are made elsewhere.

#[cfg(any(windows, test))]
pub mod adapters;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::path::Path;

pub use self::system::driver_traces;
use crate::machine::Machine;
use crate::visibility::Masks;

pub fn read_machine(sysfs: &Path) -> Machine {
    let mut machine = Machine { masks: Masks::from_environment(), ..system::machine(sysfs) };
    machine.cards.sort();
    machine
}
