//! What an agent needs of the operating system: child processes, the sandbox, and folders.
//!
//! It knows nothing of devices, tasks or the scheduler. `unix` and `windows` offer the same
//! functions, which are named from the root of this crate.

mod death;
pub mod folders;
pub mod frames;
pub mod log;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod native;
pub mod process;
pub mod sandbox;
mod system;

pub use self::death::Death;
pub use self::native::*;
pub use self::process::Process;
pub use self::system::{NEEDS_RESTART, System};
