//! Keeps the timeline current between results, and on disk.

use std::sync::Arc;
use std::time::Duration;

use kernq_core::Occupation;
use kernq_jobs::api::Span;
use tokio::time::sleep;

use super::timeline::{KEPT_FOR, UserSpan};
use super::{Cluster, State};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// On average, so that a large fleet saves seldom.
const SAVED_PER_LOOK: usize = 100;

impl Cluster {
    pub(super) async fn keep_timeline(self: Arc<Self>) {
        let mut pause = 0_usize;
        loop {
            sleep(LOOK_EVERY).await;
            self.note_occupations();
            pause = pause.checked_sub(1).unwrap_or_else(|| self.save_timeline() / SAVED_PER_LOOK);
        }
    }

    fn note_occupations(&self) {
        let State { core, jobs, timeline, .. } = &mut *self.state.lock();
        let now = self.now();
        for Occupation { device, slot, share, job, backend, so_far } in core.occupations(now) {
            let Some(live) = jobs.get(&job) else { continue };
            let started_at = now.wall.checked_sub(so_far).unwrap_or(now.wall);
            let span = Span {
                device,
                backend,
                share,
                job: Some(job),
                started_at,
                finished_at: now.wall,
                tasks: 0,
                failed: 0,
            };
            timeline.add(UserSpan::new(span, live.user.clone(), slot));
        }
    }

    /// Gives the number of spans that have changed.
    pub(super) fn save_timeline(&self) -> usize {
        let spans = self.state.lock().timeline.take_unsaved();
        if !spans.is_empty() {
            drop(self.store.add_spans(&spans, KEPT_FOR.unsigned_abs()));
        }
        spans.len()
    }
}
