//! The placement policy.
