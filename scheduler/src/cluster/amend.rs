//! Holds, releases and changes jobs that have not ended.

use std::sync::Arc;

use kernq_core::Terms;
use kernq_jobs::job::Job;
use kernq_jobs::task::JobKey;
use kernq_store::{About, Amendment};

use super::{Cluster, detach};

impl Cluster {
    pub async fn amend(
        self: &Arc<Self>,
        key: JobKey,
        amendment: Amendment,
    ) -> kernq_store::Result<()> {
        let cluster = self.clone();
        detach(async move {
            cluster.store.amend(key.id, amendment).await?;
            cluster.change(|state, now| {
                // The store's word, since two changes may have been committed together.
                let terms = terms_of(&cluster.store.active(key.id)?.about);
                let live = state.live(key)?;
                live.job = live.job.take().map(|job| under(&terms, job));
                live.terms = terms.clone();
                state.core.on_amended(key, &terms, now);
                cluster.announce(state, key);
                Some(())
            });
            Ok(())
        })
        .await
    }
}

pub(super) fn terms_of(about: &About) -> Terms {
    let About { timeout, is_held, goes_first, .. } = *about;
    Terms {
        queue: about.queue.clone(),
        priority: about.priority as i32,
        timeout,
        is_held,
        goes_first,
    }
}

/// Of the terms, agents need only the timeout.
pub(super) fn under(terms: &Terms, job: Arc<Job>) -> Arc<Job> {
    match terms.timeout {
        Some(timeout) => Arc::new(Job { timeout: Some(timeout), ..Arc::unwrap_or_clone(job) }),
        None => job,
    }
}
