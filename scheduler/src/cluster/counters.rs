//! What the scheduler counts as it happens.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub type Labels<const N: usize> = [(&'static str, String); N];

/// Levels are not here: they are read from the cluster when they are asked for.
pub struct Metrics {
    pub jobs_submitted: Counter,
    pub jobs_ended: Family<Labels<2>, Counter>,
    pub tasks_succeeded: Counter,
    pub tasks_failed: Counter,
    pub preemptions: Counter,
    pub tasks_skipped: Counter,
    pub wait_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub commit_seconds: Histogram,
    pub policy_rejections: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            jobs_submitted: Counter::default(),
            jobs_ended: Family::default(),
            tasks_succeeded: Counter::default(),
            tasks_failed: Counter::default(),
            preemptions: Counter::default(),
            tasks_skipped: Counter::default(),
            wait_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(1e-3, 4.0, 14))
            }),
            commit_seconds: Histogram::new(exponential_buckets(1e-4, 2.0, 16)),
            policy_rejections: Counter::default(),
        }
    }
}
