//! The bounds on jobs and policies. Each is far above real use, and keeps bad input cheap.

/// The size of a job or policy document.
pub const MAX_DOCUMENT_BYTES: usize = 4 << 20;

/// Bounds a document's list items before it is parsed: each takes some 200 bytes once it is.
pub const MAX_COMMAS: usize = 500_000;

/// How deeply a document's tables and lists nest.
pub const MAX_NESTING: usize = 40;

/// Readers stop after this many faults.
pub const MAX_FAULTS: usize = 100;

pub const MAX_EXPRESSION_BYTES: usize = 2048;

/// How deeply an expression's operators and calls nest.
pub const MAX_EXPRESSION_DEPTH: usize = 64;

/// The bytes of a text, or the items of a list, that an expression makes with `+`.
pub const MAX_JOINED_LENGTH: usize = 256;

/// How many derived values may stand between an expression and a param or an axis.
pub const MAX_DERIVED_DEPTH: usize = 16;

pub const MAX_TASKS: u32 = 1_000_000_000;

/// The number of buffers; of params; of axes; of labels; of globs; of jobs in `after`.
pub const MAX_NAMES: usize = 1024;

/// The length of a name or a label's value.
pub const MAX_NAME_BYTES: usize = 255;

/// The expressions of a job, all together.
pub const MAX_EXPRESSION_TOTAL_BYTES: usize = 1 << 20;

/// The patterns and comprehensions in a job's expressions, which cost more than their length shows.
pub const MAX_COSTLY_CALLS: usize = 32;

/// The length of a string in `params` or `sweep`.
pub const MAX_VALUE_BYTES: usize = 4096;

/// Steps as written, however often loops repeat them.
pub const MAX_STEPS: usize = 10_000;

pub const MAX_DIMENSIONS: usize = 32;

/// The sources and headers of one backend together.
pub const MAX_PROGRAM_BYTES: usize = 16 << 20;

/// The number of sources and headers of one backend.
pub const MAX_PROGRAM_FILES: usize = 1024;

/// The arrays and command inputs of a job together. The stored job lists each.
pub const MAX_INPUTS: usize = 100_000;

pub const MAX_RETRIES: u32 = 100;

/// The trials of one search, and of all the searches of a job.
pub const MAX_BUDGET: u32 = 10_000;
pub const MAX_TRIALS: u32 = 1_000_000;

pub const MAX_METRICS: usize = 64;

/// For `runs` and for `warmup`.
pub const MAX_MEASURED_RUNS: u32 = 100_000;

/// The buffers of one task together. It is all that 48 bits can address, and no device has as much.
pub const MAX_TASK_BYTES: u64 = 1 << 48;

/// Whatever needs a device waits this long at most for the command that it stops there.
pub const MAX_GRACE: std::time::Duration = std::time::Duration::from_secs(600);
