//! How a child process ended.

/// What an exit status suggests about who is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// An operator's doing, or the system's when it is out of memory.
    FromOutside,
    /// The way in which drivers give up.
    Abort,
    BadAddress,
    Other,
}
