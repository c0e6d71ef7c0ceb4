//! What the agent keeps on disk for each user, within a size limit, and the room left on that disk.

pub mod builds;
pub mod disk;
mod download;
pub mod drivers;
pub mod inputs;
