//! A blocking client for kernq's HTTP API, as the `kernq` command uses it.

mod client;

pub use client::{Client, Download, Error, Trust};
