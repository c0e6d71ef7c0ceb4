//! A job's definition as the store keeps it, and as it waits in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::Submission;
use kernq_jobs::digest::Digest;
use kernq_jobs::job::Job;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::core::Profile;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredJob {
    Waiting(Arc<Waiting>),
    /// The profile is made anew from it, so the core is free to change what that holds.
    Ready {
        job: Arc<Job>,
        is_admin: bool,
    },
}

/// A job with `from`, which can't be resolved before the jobs that it reads have ended.
#[derive(Serialize, Deserialize)]
pub struct Waiting {
    pub(super) submission: Submission,
    pub(super) files: BTreeMap<String, Digest>,
    pub(super) timeout: Duration,
    pub(super) user: String,
    pub(super) is_admin: bool,
}

pub enum Stage {
    Waiting(Arc<Waiting>),
    Ready(Arc<Job>, Box<Profile>),
}

impl StoredJob {
    pub fn into_job(self) -> Option<Arc<Job>> {
        match self {
            Self::Waiting(_) => None,
            Self::Ready { job, .. } => Some(job),
        }
    }

    pub fn into_stage(self, user: &str) -> Result<Stage, String> {
        match self {
            Self::Waiting(waiting) => Ok(Stage::Waiting(waiting)),
            Self::Ready { job, is_admin } => match Profile::new(&job, user, is_admin) {
                Ok(profile) => Ok(Stage::Ready(job, profile.into())),
                Err(faults) => Err(Refusal::Faults(faults).to_string()),
            },
        }
    }
}
