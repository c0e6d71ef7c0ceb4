//! The recent past, for clients that follow what happens and resume where they broke off.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::watch;

use crate::store::JobRecord;

/// A follower that falls further behind must start afresh.
const KEPT: usize = 4096;

#[derive(Clone)]
pub enum Event {
    /// A job was accepted, started, advanced or ended.
    Job(Arc<JobRecord>),
    JobDeleted(Arc<JobRecord>),
    /// The node of this name, or one of its devices, changed or was forgotten.
    Node(Arc<str>),
    Policy,
}

#[derive(Default)]
pub struct Events(watch::Sender<Log>);

#[derive(Default)]
struct Log {
    recent: VecDeque<Event>,
    /// The number of the latest event. The first is 1.
    latest: u64,
}

impl Events {
    pub fn publish(&self, event: Event) {
        self.0.send_modify(|log| {
            if log.recent.len() == KEPT {
                log.recent.pop_front();
            }
            log.recent.push_back(event);
            log.latest += 1;
        });
    }

    pub fn latest(&self) -> u64 {
        self.0.borrow().latest
    }

    /// Waits for the event that follows number `seen`. `None` if that one is not on record.
    pub async fn after(&self, seen: u64) -> Option<Event> {
        let mut log = self.0.subscribe();
        let log = log.wait_for(|log| log.latest != seen).await.ok()?;
        let behind = usize::try_from(log.latest.checked_sub(seen)?).ok()?;
        log.recent.get(log.recent.len().checked_sub(behind)?).cloned()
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
        (1..=count).for_each(|n| events.publish(Event::Node(n.to_string().into())));
        let after = |seen| events.after(seen).now_or_never();
        assert!(matches!(after(2), Some(Some(Event::Node(name))) if &*name == "3"));
        assert!(matches!(after(1), Some(None)), "too old");
        assert!(matches!(after(count + 1), Some(None)), "never happened");
        assert!(after(count).is_none(), "nothing new yet");
    }
}
