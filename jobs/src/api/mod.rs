//! The objects and query parameters of the HTTP API, for the scheduler and its clients alike.
//!
//! Field names are a public contract: a release may add some, and renames none.

mod access;
mod compare;
mod explain;
mod fleet;
mod job;
mod policy;
mod query;
mod task;
mod usage;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::access::{AdminAction, NewToken, Role, Token};
pub use self::compare::{Change, Comparison, Trend, parse_percentage};
pub use self::explain::{Explanation, LaneVerdict, Verdict};
pub use self::fleet::{DeviceState, DeviceStatus, NodeState, NodeStatus, RunningTask, Span};
pub use self::job::{JobCheck, JobSource, JobState, JobStatus, JobUpdate, TaskCounts};
pub use self::policy::{JobChange, PolicyCheck, PolicyDiff};
pub use self::query::{
    AttemptQuery, BestQuery, BlobQuery, CompareQuery, DeviceQuery, DrainQuery, JobsQuery, LogQuery,
    OutputsQuery, PageQuery, StackQuery, TasksQuery, WaitQuery,
};
pub use self::task::{
    Attempt, AttemptState, Best, Curve, CurvePoint, KernelTime, OutputInfo, Params, Standing,
    Summary, Task, TaskTiming,
};
pub use self::usage::{Spent, UsageKey, UsageQuery};
use crate::fault::Fault;

/// The items of a page when no `limit` is given.
pub const DEFAULT_PAGE_ITEMS: u32 = 100;

pub const MAX_PAGE_ITEMS: u32 = 10_000;

/// The request header that makes it safe to send a submission again.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The request header, `BYTES,CRC32`, that asks for the rest of a download. The reply repeats it.
pub const RESUME: &str = "kernq-resume";

/// One stretch of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}

/// Why a request was refused, as RFC 9457 lays it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// The name of the HTTP status.
    pub title: String,
    pub status: u16,
    /// What was wrong, and what to do.
    pub detail: String,
    /// Every fault of a rejected job or policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Fault>,
}

/// A blob that the scheduler holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Blob {
    #[schema(value_type = String)]
    pub digest: crate::digest::Digest,
    pub bytes: u64,
}

/// Blobs, by their digests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Digests {
    #[schema(value_type = Vec<String>)]
    pub digests: Vec<crate::digest::Digest>,
}

/// Implements `Display` and `FromStr` for enums by the names that they have in JSON.
macro_rules! named_as_in_json {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.serialize(f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::deserialize(serde::de::value::StrDeserializer::new(text))
            }
        }
    )+};
}

named_as_in_json!(JobState, DeviceState, NodeState, Role, Verdict);
