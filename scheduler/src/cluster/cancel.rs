//! Cancels a job, and keeps what its running commands have printed and written.

use std::sync::Arc;
use std::time::Duration;

use kernq_core::Halt;
use kernq_jobs::task::JobKey;
use tokio::time::{sleep, timeout};

use super::{Cluster, detach};

/// For agents to kill commands and upload their outputs, which may be gigabytes.
const HALTING_TIME: Duration = Duration::from_secs(600);

/// A cancel overtakes results that wait for a hung bucket, so it gives them only so long.
const STORING_TIME: Duration = Duration::from_secs(5);

const PAUSE: Duration = Duration::from_millis(10);

impl Cluster {
    /// Goes on even if the caller stops waiting, since a halted job would never end.
    pub async fn cancel(self: &Arc<Self>, key: JobKey) -> kernq_store::Result<()> {
        let cluster = self.clone();
        detach(async move {
            if let Ok(Some(unfinished)) = timeout(HALTING_TIME, cluster.halt_commands(key)).await {
                let is_storing = || {
                    cluster.store.active(key.id).is_some_and(|job| job.tasks.pending > unfinished)
                };
                let stored = async {
                    while is_storing() {
                        sleep(PAUSE).await;
                    }
                };
                drop(timeout(STORING_TIME, stored).await);
            }
            cluster.change(|state, _| state.core.release_failures(key.id));
            cluster.pass();
            cluster.follow_commit(key, cluster.store.cancel(key.id)).await
        })
        .await
    }

    /// Gives how many tasks are left without a result, unless there was nothing to wait for.
    async fn halt_commands(&self, key: JobKey) -> Option<u64> {
        self.state.lock().live(key)?.job.as_ref()?.command.as_ref()?;
        while !self.store.is_full() {
            match self.change(|state, now| state.core.halt(key, now))? {
                Halt::Underway => sleep(PAUSE).await,
                Halt::Over { unfinished } => return Some(unfinished),
            }
        }
        None
    }
}
