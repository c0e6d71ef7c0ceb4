//! What a process and its descendants take of the machine.

#[derive(Default)]
pub struct Footprint {
    pub processes: Vec<u32>,
    /// What they have in memory and no file backs. A page that several share may count several times.
    pub bytes: u64,
}
