//! The placement policy, and the settings of the scheduler, the agent and clients.
//!
//! A setting has one name, as a flag and as a key of its config file.

mod agent;
mod client;
mod file;
pub mod folders;
pub mod policy;
mod pool;
pub mod private;
mod scheduler;
mod schedulers;
pub mod units;
pub mod windows_names;

pub use agent::{AgentSettings, USER_IN_GRANT, common_part};
pub use client::{ClientSettings, is_loopback};
pub use file::{SettingsError, both_over_file, over_file, to_toml};
pub use pool::{ExpectedDevice, Pool};
pub use scheduler::SchedulerSettings;
pub use schedulers::{LOCAL_CERT_FILE, LOCAL_DOMAIN, Schedulers, Trust, ring, use_ring};
