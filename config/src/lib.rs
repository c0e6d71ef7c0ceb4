//! The policy and the settings of kernq.

pub mod policy;
