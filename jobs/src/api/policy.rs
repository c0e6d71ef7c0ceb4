//! What a policy holds, and what it would change.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fault::Fault;
use crate::task::JobId;

/// A policy without faults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PolicyCheck {
    pub strategy: String,
    /// `avoid`, `deny` or `off`.
    #[serde(default)]
    pub spare_display: String,
    /// The names of its rules.
    pub rules: Vec<String>,
    /// The names of its queues.
    pub queues: Vec<String>,
    /// What is allowed in it but looks like a mistake, such as a label that no node has.
    #[serde(default)]
    pub warnings: Vec<Fault>,
}

/// Recent jobs, replayed on today's devices under the current policy and a proposed one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PolicyDiff {
    /// The differences, in a sentence.
    pub summary: String,
    /// How many jobs were replayed.
    pub jobs: u64,
    /// Over the jobs that can run under both.
    pub mean_wait_seconds_before: f64,
    pub mean_wait_seconds_after: f64,
    /// The jobs that would fare differently.
    pub items: Vec<JobChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobChange {
    #[schema(value_type = u64)]
    pub id: JobId,
    pub name: String,
    pub user: String,
    /// Where its tasks go, each as `DEVICE (BACKEND)`.
    pub lanes_before: Vec<String>,
    pub lanes_after: Vec<String>,
    /// Until its first task starts; null where it cannot run.
    pub wait_seconds_before: Option<f64>,
    pub wait_seconds_after: Option<f64>,
    /// Why it could no longer run.
    pub blocked: Option<String>,
}
