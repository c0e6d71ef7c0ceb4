//! What the compilers of all backends have in common: what they read, and what they give.

pub mod includes;
pub mod shape;
pub mod signature;
pub mod source;

use serde::{Deserialize, Serialize};

use self::includes::Reads;
use self::signature::Param;

/// All that decides a build's result, apart from the build itself, the device and its driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub compiler: String,
    pub reads: Reads,
}

/// What came of running a compiler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compiled {
    pub log: String,
    /// `None` if the program has errors.
    pub binary: Option<Binary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binary {
    pub code: bytes::Bytes,
    /// Those that can be launched.
    pub kernels: Vec<Kernel>,
    /// The names of all the kernels in the source, for when a job asks for another.
    pub kernel_names: Vec<String>,
    pub prints: bool,
    /// The program has variables of its own, which one task could leave changed for the next.
    pub stateful: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    /// As jobs name it.
    pub name: String,
    /// As the driver names it.
    pub symbol: String,
    /// `None` where not even their number is known.
    pub params: Option<Vec<Param>>,
    pub max_group_size: u64,
    pub required_group: Option<[u64; 3]>,
    /// What the kernel declares itself, apart from its arguments.
    pub local_bytes: u64,
}
