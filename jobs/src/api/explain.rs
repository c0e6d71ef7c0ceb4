//! Where a job may run, and why not elsewhere.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::device::Backend;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// The items, in a sentence.
    pub summary: String,
    pub items: Vec<LaneVerdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LaneVerdict {
    /// The device's id.
    pub device: String,
    /// Null for a device that offers no backend.
    pub backend: Option<Backend>,
    pub verdict: Verdict,
    /// The rule or the need behind the verdict.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Eligible,
    NotNow,
    Never,
}
