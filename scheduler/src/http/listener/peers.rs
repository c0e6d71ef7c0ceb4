//! Counts connections by whose they are.
//!
//! Anyone can open a connection, so those that have shown no token give way to newer ones. The
//! others count against their user.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::limits;

#[derive(Default)]
pub struct Peers(Mutex<Census>);

#[derive(Default)]
struct Census {
    arrivals: u64,
    /// By order of arrival.
    anonymous: BTreeMap<u64, Arc<Notify>>,
    per_user: HashMap<String, usize>,
}

impl Peers {
    pub fn arrive(self: &Arc<Self>) -> Arc<Peer> {
        let eviction = Arc::new(Notify::new());
        let mut census = self.0.lock();
        if census.anonymous.len() >= limits::ANONYMOUS_CONNECTIONS {
            census.evict();
        }
        census.arrivals += 1;
        let arrival = census.arrivals;
        census.anonymous.insert(arrival, eviction.clone());
        Arc::new(Peer { peers: self.clone(), arrival, eviction, user: OnceLock::new() })
    }

    pub fn evict_oldest_anonymous(&self) {
        self.0.lock().evict();
    }
}

impl Census {
    fn evict(&mut self) {
        if let Some((_, eviction)) = self.anonymous.pop_first() {
            eviction.notify_one();
        }
    }
}

/// The far end of one connection.
pub struct Peer {
    peers: Arc<Peers>,
    arrival: u64,
    eviction: Arc<Notify>,
    user: OnceLock<String>,
}

impl Peer {
    /// Counts the connection as the first user's that it names. False if they have `limit` others.
    pub fn identify(&self, user: &str, limit: usize) -> bool {
        if self.user.get().is_some() {
            return true;
        }
        let mut census = self.peers.0.lock();
        let count = census.per_user.entry(user.into()).or_default();
        if *count >= limit {
            return false;
        }
        *count += 1;
        census.anonymous.remove(&self.arrival);
        self.user.get_or_init(|| user.into());
        true
    }

    pub(super) async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let mut census = self.peers.0.lock();
        census.anonymous.remove(&self.arrival);
        if let Some(count) = self.user.get().and_then(|user| census.per_user.get_mut(user)) {
            *count -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_crowd_without_tokens_displaces_only_its_own_oldest() {
        let peers = Arc::new(Peers::default());
        let known = peers.arrive();
        assert!(known.identify("ada", 1));
        let crowd: Vec<_> = (0..=limits::ANONYMOUS_CONNECTIONS).map(|_| peers.arrive()).collect();
        let is_evicted = |peer: &Peer| peer.evicted().now_or_never().is_some();
        assert_eq!([&known, &crowd[0], &crowd[1]].map(|p| is_evicted(p)), [false, true, false]);
    }

    #[test]
    fn a_user_at_the_limit_gets_a_place_when_a_connection_closes() {
        let peers = Arc::new(Peers::default());
        let (first, second) = (peers.arrive(), peers.arrive());
        assert!(first.identify("ada", 1));
        assert!(!second.identify("ada", 1));
        assert!(peers.arrive().identify("bob", 1));
        drop(first);
        assert!(second.identify("ada", 1));
    }
}
