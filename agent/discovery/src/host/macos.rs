//! macOS gives no addresses to look up.

use std::path::{Path, PathBuf};

use kernq_os::System;

use crate::machine::Machine;

pub fn machine(_sysfs: &Path) -> Machine {
    Machine { system: System::Macos, ..Machine::default() }
}

/// The framework changes only with the system, which restarts for that.
pub fn driver_traces() -> Vec<PathBuf> {
    Vec::new()
}
