//! Everything that outlasts the scheduler's process. It decides nothing about what runs where.
//!
//! Each layer uses only those before it: `objects` (a folder or a bucket), `database` (SQLite or
//! PostgreSQL), `blobs` (objects that the database lists) and `results`.

pub mod blobs;
mod database;
mod error;
mod folder;
pub mod objects;
mod results;
#[cfg(test)]
mod tests;

pub use self::database::commit::Commit;
pub use self::database::record::Body;
pub use self::error::{Error, Result};
pub use self::results::*;
