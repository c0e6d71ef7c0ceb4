//! The installed drivers: finding them, loading one alone, and naming a device of one.

pub mod driver;
pub mod environment;
pub mod key;
pub mod locator;
pub mod native;
pub mod report;
pub mod view;
