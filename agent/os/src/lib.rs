//! What an agent needs of the operating system: child processes, the sandbox, and folders.
//!
//! It knows nothing of devices, tasks or the scheduler. `unix` and `windows` offer the same
//! functions, which are named from the root of this crate.

pub mod cgroup;
mod death;
pub mod folders;
mod footprint;
pub mod frames;
pub mod log;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod native;
pub mod process;
#[cfg_attr(target_os = "linux", path = "resources/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "resources/other.rs")]
pub mod resources;
pub mod sandbox;
mod system;

pub use self::death::Death;
pub use self::footprint::Footprint;
pub use self::native::*;
pub use self::process::Process;
pub use self::system::{NEEDS_RESTART, System};
