//! The scheduler of kernq.

pub mod blobs;
pub mod core;
pub mod store;
