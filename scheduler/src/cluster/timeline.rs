//! What ran on each device lately. It is kept in memory, by the scheduler's own clock.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kernq_jobs::api::Span;

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);

const SPANS_PER_DEVICE: usize = 200;

/// Batches of one job that are no further apart make one span.
const GAP: SignedDuration = SignedDuration::from_secs(1);

/// By device. Every batch adds to it and few requests read it, so the readers do the sorting.
#[derive(Default)]
pub struct Timeline(HashMap<String, Track>);

#[derive(Default)]
struct Track {
    /// The oldest first.
    entries: VecDeque<UserSpan>,
    /// Since the term began.
    busy_seconds: f64,
}

#[derive(Clone)]
pub struct UserSpan {
    pub span: Span,
    pub user: Arc<str>,
}

impl Timeline {
    pub fn add(&mut self, mut entry: UserSpan) {
        let span = &mut entry.span;
        let Track { entries, busy_seconds } = self.0.entry(span.device.clone()).or_default();
        *busy_seconds +=
            span.finished_at.duration_since(span.started_at).as_secs_f64() * span.share;
        if let Some(UserSpan { span: last, .. }) = entries.back_mut() {
            let is_adjacent = span.started_at.duration_since(last.finished_at) <= GAP;
            if is_adjacent
                && span.share >= 1.0
                && (last.job, last.backend) == (span.job, span.backend)
            {
                last.finished_at = last.finished_at.max(span.finished_at);
                last.tasks += span.tasks;
                last.failed += span.failed;
                return;
            }
            // A whole device runs one task at a time, whatever the network's delays suggest.
            if span.share >= 1.0 {
                span.started_at = span.started_at.max(last.finished_at).min(span.finished_at);
            }
            // Readers go by the end, so no two may have the same.
            span.finished_at =
                span.finished_at.max(last.finished_at + SignedDuration::from_nanos(1));
        }
        if entries.len() == SPANS_PER_DEVICE {
            entries.pop_front();
        }
        entries.push_back(entry);
    }

    pub fn forget(&mut self, device: &str) {
        self.0.remove(device);
    }

    pub fn busy_seconds(&self) -> Vec<(String, f64)> {
        self.0.iter().map(|(device, track)| (device.clone(), track.busy_seconds)).collect()
    }

    /// The recent spans that follow the one of this device that finished at this time.
    pub fn after<'a>(
        &'a self,
        (device, finished_at): (&'a str, Timestamp),
        now: Timestamp,
    ) -> impl Iterator<Item = &'a UserSpan> {
        let mut tracks: Vec<_> = self.0.iter().filter(|(id, _)| id.as_str() >= device).collect();
        tracks.sort_unstable_by_key(|(id, _)| *id);
        tracks.into_iter().flat_map(|(_, track)| &track.entries).filter(
            move |UserSpan { span, .. }| {
                now.duration_since(span.finished_at) <= KEPT_FOR
                    && (span.device != device || span.finished_at > finished_at)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use kernq_jobs::device::Backend;

    use super::*;

    #[test]
    fn adjacent_batches_of_a_job_merge_and_old_spans_go() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut timeline = Timeline::default();
        for (job, from, to) in [(1, 0, 5), (1, 5, 9), (2, 8, 20), (2, 30, 40)] {
            let span = Span {
                share: 1.0,
                device: "a/cpu".into(),
                backend: Backend::Opencl,
                job: Some(job),
                started_at: at(from),
                finished_at: at(to),
                tasks: 1,
                failed: 0,
            };
            timeline.add(UserSpan { span, user: "ada".into() });
        }
        let shown = |after, now| -> Vec<_> {
            let entries = timeline.after(after, at(now));
            entries.map(|it| (it.span.started_at.as_second(), it.span.tasks)).collect()
        };
        assert_eq!(shown(("", at(0)), 40), [(0, 2), (9, 1), (30, 1)]);
        assert_eq!(shown(("a/cpu", at(9)), 40), [(9, 1), (30, 1)]);
        assert_eq!(shown(("", at(0)), 3630), [(30, 1)]);
        assert_eq!(timeline.busy_seconds(), [("a/cpu".into(), 31.0)]);
    }
}
