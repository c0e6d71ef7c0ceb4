//! The stream of server-sent events.

use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::stream;
use serde_json::{Value, json};

use super::access::Caller;
use super::jobs;
use crate::events::Event;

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
    let term = format!("{}-{}-", caller.hub.store.id(), caller.hub.store.epoch());
    let last = headers.get("last-event-id").and_then(|id| id.to_str().ok());
    let seen = last.and_then(|id| id.strip_prefix(&term)?.parse().ok());
    let events = stream::unfold(Follower { caller, term, seen }, |mut follower| async {
        let caller = follower.caller.clone();
        let event = tokio::select! {
            biased;
            () = caller.lapse() => return None,
            event = follower.next() => event,
        };
        Some((event, follower))
    });
    Sse::new(events).keep_alive(KeepAlive::default())
}

struct Follower {
    caller: Caller,
    term: String,
    seen: Option<u64>,
}

impl Follower {
    async fn next(&mut self) -> Result<sse::Event, axum::Error> {
        let events = &self.caller.hub.events;
        let (number, (name, data)) = loop {
            if let Some(seen) = self.seen
                && let Some(event) = events.after(seen).await
            {
                self.seen = Some(seen + 1);
                let Some(shown) = self.show(event) else { continue };
                break (seen + 1, shown);
            }
            break (*self.seen.insert(events.latest()), ("reset", json!({})));
        };
        sse::Event::default().id(format!("{}{number}", self.term)).event(name).json_data(data)
    }

    /// `None` for what the caller may not see.
    fn show(&self, event: Event) -> Option<(&'static str, Value)> {
        let caller = &self.caller;
        Some(match event {
            Event::Job(ref job) | Event::JobDeleted(ref job) if !caller.sees(job) => return None,
            Event::Job(job) => ("job", json!(jobs::brief(caller, &job))),
            Event::JobDeleted(job) => ("job_deleted", json!({ "id": job.id })),
            Event::Node(name) => match caller.hub.node(&name) {
                Some(node) => ("node", json!(node)),
                None => ("node_forgotten", json!({ "name": name })),
            },
            Event::Policy => ("policy", json!({})),
        })
    }
}
