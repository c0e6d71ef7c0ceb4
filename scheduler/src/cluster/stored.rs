//! A job's definition as the store keeps it, and as it waits in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kernq_core::Profile;
use kernq_jobs::Submission;
use kernq_jobs::api::JobSource;
use kernq_jobs::digest::Digest;
use kernq_jobs::fault::Fault;
use kernq_jobs::job::Job;
use kernq_jobs::task::JobId;
use kernq_store::{About, Contents};
use serde::{Deserialize, Serialize};

use super::Cluster;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredJob {
    Waiting(Arc<Waiting>),
    /// The profile is made anew from it, so the core is free to change what that holds.
    Ready {
        job: Arc<Job>,
        is_admin: bool,
        #[serde(default)]
        source: Option<JobSource>,
    },
}

/// A job with `from`, which can't be resolved before the jobs that it reads have ended.
#[derive(Serialize, Deserialize)]
pub struct Waiting {
    pub submission: Submission,
    pub files: BTreeMap<String, Digest>,
    pub timeout: Duration,
    pub user: String,
    pub is_admin: bool,
    #[serde(default)]
    pub source: Option<JobSource>,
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

    /// Release 0.1.0 kept none.
    pub fn into_source(self) -> Option<JobSource> {
        match self {
            Self::Waiting(waiting) => waiting.source.clone(),
            Self::Ready { source, .. } => source,
        }
    }

    pub fn into_stage(self, user: &str) -> Result<Stage, String> {
        match self {
            Self::Waiting(waiting) => Ok(Stage::Waiting(waiting)),
            Self::Ready { job, is_admin, .. } => match Profile::new(&job, user, is_admin) {
                Ok(profile) => Ok(Stage::Ready(job, profile.into())),
                Err(faults) => Err(Refusal::Faults(faults).to_string()),
            },
        }
    }
}

/// A job without faults, in the forms that the store and the core take.
pub struct Accepted {
    pub about: About,
    pub contents: Contents,
    pub stage: Stage,
    /// Its dependencies, unless all have succeeded.
    pub awaits: Vec<JobId>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{}", .0.iter().map(Fault::to_string).collect::<Vec<_>>().join("; "))]
    Faults(Vec<Fault>),
    #[error(transparent)]
    Store(#[from] kernq_store::Error),
}

impl From<Vec<Fault>> for Refusal {
    fn from(faults: Vec<Fault>) -> Self {
        Self::Faults(faults)
    }
}

/// Resolves a job whose dependencies have now succeeded.
pub type Resolver = Box<
    dyn Fn(Arc<Cluster>, Arc<Waiting>) -> BoxFuture<'static, Result<Accepted, Refusal>>
        + Send
        + Sync,
>;
