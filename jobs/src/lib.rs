//! The vocabulary that the scheduler, the agent and the command line share.
//!
//! Nothing here opens a file or a socket: callers pass in text, readers and writers.

pub mod api;
pub mod array;
pub mod device;
pub mod digest;
pub mod document;
pub mod dtype;
pub mod expr;
pub mod fault;
pub mod features;
pub mod image;
pub mod job;
pub mod limits;
pub mod link;
pub mod outputs;
pub mod plan;
mod resolve;
pub mod resources;
pub mod results;
pub mod search;
pub mod spec;
pub mod task;
mod template;
#[cfg(test)]
mod testing;
mod text;
pub mod trials;

pub use document::Syntax;
pub use plan::Plan;
pub use resolve::{Files, Overrides, Submission, parse, resolve, resolve_accepted};
