//! The recent past, for clients that follow what happens and resume where they broke off.
//!
//! To publish costs the same however many follow. Followers stand in line and are woken a few at a
//! time, and each then takes all that it has missed, so a crowd hears later and delays no job.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use kernq_store::JobRecord;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A follower that falls further behind must start afresh.
const KEPT: usize = 4096;

const WOKEN_AT_ONCE: usize = 4;
const WAKING_PAUSE: Duration = Duration::from_millis(1);

pub enum Event {
    /// A job was accepted, started, advanced or ended.
    Job(Arc<JobRecord>),
    JobDeleted(Arc<JobRecord>),
    /// The node of this name, or one of its devices, changed or was forgotten.
    Node(Arc<str>),
    Policy,
}

/// An event, and its text once any follower has needed that.
pub struct NumberedEvent {
    /// The first is 1.
    pub number: u64,
    pub event: Event,
    pub text: OnceLock<Bytes>,
    /// Viewers read less of a job's error.
    pub text_for_viewers: OnceLock<Bytes>,
}

#[derive(Default)]
pub struct Events(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    recent: VecDeque<Arc<NumberedEvent>>,
    latest: u64,
    /// Followers that have seen the latest event.
    idle: VecDeque<oneshot::Sender<()>>,
    /// Followers that have news, in the order of their turns.
    due: VecDeque<oneshot::Sender<()>>,
    is_waking: bool,
}

impl Events {
    pub fn publish(&self, event: Event) {
        let log = &mut *self.0.lock();
        if log.recent.len() == KEPT {
            log.recent.pop_front();
        }
        log.latest += 1;
        let (text, text_for_viewers) = Default::default();
        log.recent.push_back(Arc::new(NumberedEvent {
            number: log.latest,
            event,
            text,
            text_for_viewers,
        }));
        log.due.append(&mut log.idle);
        self.start_waking(log);
    }

    pub fn latest(&self) -> u64 {
        self.0.lock().latest
    }

    /// Waits until there are events after number `seen`, and it is this follower's turn.
    pub async fn turn(&self, seen: u64) {
        let (waker, woken) = oneshot::channel();
        {
            let log = &mut *self.0.lock();
            if log.idle.len() == log.idle.capacity() {
                // While nothing happens, nothing else clears out those that have left.
                log.idle.retain(|waker| !waker.is_closed());
                log.idle.reserve(log.idle.len());
            }
            if seen == log.latest { &mut log.idle } else { &mut log.due }.push_back(waker);
            self.start_waking(log);
        }
        // A sender is dropped only once it has sent.
        let _ = woken.await;
    }

    /// At most `most` of the events that follow number `seen`. `None` if those are not on record.
    pub fn after(&self, seen: u64, most: usize) -> Option<Vec<Arc<NumberedEvent>>> {
        let log = self.0.lock();
        let behind = usize::try_from(log.latest.checked_sub(seen)?).ok()?;
        let first = log.recent.len().checked_sub(behind)?;
        Some(log.recent.range(first..).take(most).cloned().collect())
    }

    fn start_waking(&self, log: &mut Log) {
        if !log.is_waking && !log.due.is_empty() {
            log.is_waking = true;
            let log = self.0.clone();
            tokio::spawn(async move {
                while log.lock().wake_some() {
                    tokio::time::sleep(WAKING_PAUSE).await;
                }
            });
        }
    }
}

impl Log {
    /// False once nobody was due.
    fn wake_some(&mut self) -> bool {
        let wakers = std::iter::from_fn(|| self.due.pop_front());
        self.is_waking = wakers.flat_map(|waker| waker.send(())).take(WOKEN_AT_ONCE).count() > 0;
        self.is_waking
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_follower_resumes_within_the_record_and_learns_of_a_gap() {
        let events = Events::default();
        let count = KEPT as u64 + 2;
        (0..count).for_each(|_| events.publish(Event::Policy));
        let after = |seen| Some(Vec::from_iter(events.after(seen, 2)?.iter().map(|it| it.number)));
        assert_eq!(after(2), Some(vec![3, 4]));
        assert_eq!(after(1), None, "too old");
        assert_eq!(after(count + 1), None, "never happened");
        assert_eq!(after(count), Some(vec![]), "nothing new yet");
    }

    #[tokio::test]
    async fn a_crowd_is_woken_a_few_at_a_time_and_once_for_all_its_news() {
        let events = Events::default();
        let mut crowd: Vec<_> = (0..100).map(|_| events.turn(0).boxed()).collect();
        let mut count_woken = || {
            let before = crowd.len();
            crowd.retain_mut(|turn| turn.now_or_never().is_none());
            before - crowd.len()
        };
        assert_eq!(count_woken(), 0);
        (0..50).for_each(|_| events.publish(Event::Policy));
        assert_eq!(count_woken(), 0, "publishing itself wakes nobody");
        for _ in 0..100 / WOKEN_AT_ONCE {
            assert!(events.0.lock().wake_some());
            assert_eq!(count_woken(), WOKEN_AT_ONCE);
        }
        assert!(!events.0.lock().wake_some());
    }
}
