//! The scheduler of kernq, as a service.
//!
//! `cluster` joins the core's decisions with the store. `submit`, `agents`, `autoscale` and
//! `policy_file` tell it what happens, `http` takes the requests, and `server` wires them together.

mod agents;
mod autoscale;
mod cluster;
mod http;
mod limits;
mod outputs;
mod policy_file;
mod server;
mod submit;

pub use kernq_store::{Copied, backup, migrate};

pub use self::server::Scheduler;
