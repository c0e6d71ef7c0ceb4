//! The vocabulary that the scheduler, the agent and the command line share.
//!
//! Nothing here opens a file or a socket: callers pass in text, readers and writers.

pub mod api;
pub mod array;
pub mod device;
pub mod digest;
pub mod dtype;
pub mod fault;
pub mod job;
pub mod link;
pub mod results;
pub mod task;
