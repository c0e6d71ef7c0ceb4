//! The stream of server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use kernq_jobs::api::Role;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::access::Caller;
use super::jobs;
use crate::cluster::events::{Event, NumberedEvent};

/// After so long a silence, a comment keeps proxies from closing the stream.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Bounds what is held for a client that doesn't read.
const EVENTS_PER_PIECE: usize = 64;

/// Follow what happens
///
/// The events are `job` (the job; at most one a second while it runs), `job_deleted` (its `id`),
/// `node` (the node), `node_forgotten` (its `name`) and `policy`. `reset` opens a stream that does
/// not resume, and follows any gap: read the lists again then.
#[utoipa::path(
    get, path = "/v1/events", tag = "service", security(("token" = ["admin", "user", "viewer"])),
    params(("Last-Event-ID" = Option<String>, Header, description = "Resumes after this event")),
    responses((status = 200, description = "Without end", body = String, content_type = "text/event-stream")),
)]
pub async fn follow_events(caller: Caller, headers: HeaderMap) -> impl IntoResponse {
    // Numbers start anew with each term, so an id names its term too.
    let term = format!("{}-{}-", caller.cluster.store.id(), caller.cluster.store.epoch());
    let last = headers.get("last-event-id").and_then(|id| id.to_str().ok());
    let until = caller.cluster.events.latest();
    let seen = last.and_then(|id| id.strip_prefix(&term)?.parse().ok()).filter(|it| *it <= until);
    let lapsing = caller.clone();
    let pieces = stream::unfold(Follower { caller, term, seen, until }, |mut follower| async {
        let piece = timeout(KEEP_ALIVE, follower.next()).await;
        Some((Ok::<_, Infallible>(piece.unwrap_or(Bytes::from_static(b":\n\n"))), follower))
    });
    let headers =
        [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    (headers, Body::from_stream(pieces.take_until(async move { lapsing.lapse().await })))
}

struct Follower {
    caller: Caller,
    term: String,
    seen: Option<u64>,
    /// The latest event when its last turn came. It may read that far without waiting.
    until: u64,
}

impl Follower {
    /// One or more events.
    async fn next(&mut self) -> Bytes {
        let events = &self.caller.cluster.events;
        while let Some(seen) = self.seen {
            if seen == self.until {
                events.turn(seen).await;
                self.until = events.latest();
            }
            let Some(entries) = events.after(seen, EVENTS_PER_PIECE) else { break };
            let mut piece = BytesMut::new();
            for entry in entries.iter().filter(|entry| entry.number <= self.until) {
                self.seen = Some(entry.number);
                piece.extend_from_slice(self.text(entry));
            }
            if !piece.is_empty() {
                return piece.freeze();
            }
        }
        self.until = events.latest();
        self.seen = Some(self.until);
        self.write(self.until, "reset", &json!({}))
    }

    /// Empty for what the caller may not see. It is written once, for all who follow.
    fn text<'a>(&self, entry: &'a NumberedEvent) -> &'a [u8] {
        let caller = &self.caller;
        if matches!(&entry.event, Event::Job(job) | Event::JobDeleted(job) if !caller.sees(job)) {
            return &[];
        }
        let is_viewer = caller.token.role == Role::Viewer;
        if is_viewer { &entry.text_for_viewers } else { &entry.text }.get_or_init(|| {
            let (name, data) = match &entry.event {
                Event::Job(job) => ("job", json!(jobs::brief(caller, job))),
                Event::JobDeleted(job) => ("job_deleted", json!({ "id": job.id })),
                Event::Node(name) => match caller.cluster.node(name) {
                    Some(node) => ("node", json!(node)),
                    None => ("node_forgotten", json!({ "name": name })),
                },
                Event::Policy => ("policy", json!({})),
            };
            self.write(entry.number, name, &data)
        })
    }

    fn write(&self, number: u64, name: &str, data: &Value) -> Bytes {
        format!("id: {}{number}\nevent: {name}\ndata: {data}\n\n", self.term).into()
    }
}
