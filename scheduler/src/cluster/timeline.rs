//! What ran on each device lately. It goes by the scheduler's own clock.
//!
//! Results add to it, and so does a look at the devices each second, which shows the work that is still
//! running and the work that never gives a result.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kernq_jobs::api::Span;
use serde::{Deserialize, Serialize};

pub const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);

const SPANS_PER_DEVICE: usize = 200;

/// Batches of one job that are no further apart make one span.
const GAP: SignedDuration = SignedDuration::from_secs(1);

/// By device. Every batch adds to it and few requests read it, so the readers do the sorting.
#[derive(Default)]
pub struct Timeline {
    tracks: HashMap<String, Track>,
    last_number: u64,
}

#[derive(Default)]
struct Track {
    /// The oldest first.
    entries: VecDeque<UserSpan>,
    /// Since the term began.
    busy_seconds: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UserSpan {
    pub span: Span,
    pub user: Arc<str>,
    slot: Option<u32>,
    /// It stays the same as the span grows.
    number: u64,
    #[serde(skip)]
    is_unsaved: bool,
}

impl UserSpan {
    pub fn new(span: Span, user: Arc<str>, slot: Option<u32>) -> Self {
        Self { span, user, slot, number: 0, is_unsaved: true }
    }
}

impl Track {
    fn push(&mut self, mut entry: UserSpan) {
        // Readers go by the end, so no two may have the same.
        let earliest =
            self.entries.back().map(|last| last.span.finished_at + SignedDuration::from_nanos(1));
        entry.span.finished_at = entry.span.finished_at.max(earliest.unwrap_or(Timestamp::MIN));
        if self.entries.len() == SPANS_PER_DEVICE {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
    }
}

impl Timeline {
    /// Of the forms that a span was saved in, the last counts.
    pub fn restore(saved: Vec<UserSpan>) -> Self {
        let latest = BTreeMap::from_iter(saved.into_iter().map(|entry| (entry.number, entry)));
        let mut timeline =
            Self { last_number: latest.keys().last().copied().unwrap_or(0), ..Self::default() };
        let mut entries = Vec::from_iter(latest.into_values());
        entries.sort_by_key(|entry| entry.span.finished_at);
        for entry in entries {
            timeline.tracks.entry(entry.span.device.clone()).or_default().push(entry);
        }
        timeline
    }

    pub fn add(&mut self, mut entry: UserSpan) {
        let span = &mut entry.span;
        let track = self.tracks.entry(span.device.clone()).or_default();
        if span.tasks > 0 {
            track.busy_seconds +=
                span.finished_at.duration_since(span.started_at).as_secs_f64() * span.share;
        }
        self.last_number += 1;
        entry.number = self.last_number;
        if let Some(position) = track.entries.iter().rposition(|it| it.slot == entry.slot) {
            let UserSpan { span: last, number, .. } = &track.entries[position];
            let is_adjacent = span.started_at.duration_since(last.finished_at) <= GAP;
            if is_adjacent && (last.job, last.backend) == (span.job, span.backend) {
                (entry.number, span.started_at) = (*number, last.started_at);
                (span.tasks, span.failed) = (span.tasks + last.tasks, span.failed + last.failed);
                track.entries.remove(position);
            } else {
                // A device or a slot runs one job at a time, whatever the network's delays suggest.
                span.started_at = span.started_at.max(last.finished_at).min(span.finished_at);
            }
        }
        track.push(entry);
    }

    pub fn take_unsaved(&mut self) -> Vec<UserSpan> {
        let newest = self.tracks.values_mut().flat_map(|track| {
            track
                .entries
                .iter_mut()
                .rev()
                .map_while(|it| std::mem::take(&mut it.is_unsaved).then(|| it.clone()))
        });
        newest.collect()
    }

    pub fn forget(&mut self, device: &str) {
        self.tracks.remove(device);
    }

    pub fn busy_seconds(&self) -> Vec<(String, f64)> {
        self.tracks.iter().map(|(device, track)| (device.clone(), track.busy_seconds)).collect()
    }

    /// The recent spans that follow the one of this device that finished at this time.
    pub fn after<'a>(
        &'a self,
        (device, finished_at): (&'a str, Timestamp),
        now: Timestamp,
    ) -> impl Iterator<Item = &'a UserSpan> {
        let mut tracks: Vec<_> =
            self.tracks.iter().filter(|(id, _)| id.as_str() >= device).collect();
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
            timeline.add(UserSpan::new(span, "ada".into(), None));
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
