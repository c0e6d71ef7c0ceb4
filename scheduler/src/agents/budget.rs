//! Bounds the memory of all results that wait for their commit.
//!
//! Each agent has a credit of its own, but a thousand credits are more than the scheduler may hold.
//! A link that finds no room stops reading, and TCP passes that on to its agent.

use kernq_jobs::link::{CREDIT_BYTES, Report};
use kernq_jobs::results::Batch;
use tokio::sync::{Semaphore, SemaphorePermit};

const BUDGET_BYTES: usize = 2 * CREDIT_BYTES;

/// What a batch and a record take beyond their payload and log, roughly.
const BATCH_BYTES: usize = 2048;
const RECORD_BYTES: usize = 512;

pub struct ResultBudget(Semaphore);

/// Held until the results are on disk.
pub type Place<'a> = Option<SemaphorePermit<'a>>;

impl Default for ResultBudget {
    fn default() -> Self {
        Self(Semaphore::new(BUDGET_BYTES))
    }
}

impl ResultBudget {
    /// First come, first served. Reports with no results never wait.
    pub async fn admit(&self, reports: &[Report]) -> Place<'_> {
        let sizes = reports.iter().map(|report| match report {
            Report::Results(results) => size(&results.batch),
            _ => 0,
        });
        match sizes.sum::<usize>().min(BUDGET_BYTES) {
            0 => None,
            bytes => self.0.acquire_many(bytes as u32).await.ok(),
        }
    }
}

fn size(batch: &Batch) -> usize {
    let records = batch.records.iter().map(|record| RECORD_BYTES + record.log.len());
    BATCH_BYTES + batch.payload.len() + records.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use kernq_jobs::device::{Backend, Lane};
    use kernq_jobs::link::Results;
    use kernq_jobs::task::JobKey;

    use super::*;

    fn results(bytes: usize) -> [Report; 1] {
        [Report::Results(Results {
            sequence: 1,
            job: JobKey { id: 1, generation: 0 },
            lane: Lane::whole("a/cpu", Backend::Opencl),
            model: String::new(),
            batch: Batch { payload: vec![0; bytes].into(), ..Batch::default() },
        })]
    }

    #[test]
    fn results_wait_for_room_and_other_reports_do_not() {
        let budget = ResultBudget::default();
        let oversized = budget.admit(&results(BUDGET_BYTES + 1)).now_or_never().unwrap();
        assert!(budget.admit(&results(0)).now_or_never().is_none());
        assert!(budget.admit(&[Report::Leaving]).now_or_never().is_some());
        drop(oversized);
        assert!(budget.admit(&results(0)).now_or_never().is_some());
    }
}
