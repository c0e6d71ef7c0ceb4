//! The agent of kernq: device discovery, lanes and executors.

pub mod discovery;
pub mod executor;
pub mod sandbox;
