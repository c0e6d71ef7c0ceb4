//! Stores segments without letting a slow or hung bucket hold up the writer.
//!
//! A segment is stored before the rows that name it. The writer waits a moment for that. After it,
//! the upload goes on in the background, and only the results of its own jobs wait for it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use kernq_jobs::task::JobId;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::draft::Segment;
use super::write::Request;
use crate::{Error, Result, Store};

/// The longest that the writer stands still for the place of the blobs.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The segments of one group, on their way.
pub struct Upload {
    /// The name under which the group was planned.
    pub name: String,
    pub segments: Arc<[Segment]>,
    /// Rides out an outage, so it ends only in success or for lack of room.
    task: AbortOnDropHandle<Result<()>>,
}

impl Upload {
    pub fn begin(store: &Store, name: String, segments: Vec<Segment>) -> Self {
        let (store, segments) = (store.clone(), Arc::<[Segment]>::from(segments));
        let all = segments.clone();
        let task = tokio::spawn(async move {
            join_all(all.iter().map(|segment| put(&store, segment))).await.into_iter().collect()
        });
        Self { name, segments, task: AbortOnDropHandle::new(task) }
    }

    fn holds_up(&self, request: &Request) -> bool {
        let has = |job: JobId| self.segments.iter().any(|segment| segment.job == job);
        request.job_in_order().is_some_and(has)
    }
}

async fn put(store: &Store, Segment { job, name, pieces, .. }: &Segment) -> Result<()> {
    let mut warned = false;
    loop {
        match store.0.objects.put_segment(*job, name, pieces).await {
            Err(error @ (Error::Unavailable(_) | Error::Setup(_))) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!(job, "its results have to wait: {error}");
                }
                sleep(RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}

/// An upload that the writer has stopped waiting for.
pub struct Late {
    pub upload: Upload,
    /// The writes that it was made from.
    pub requests: Vec<Request>,
    /// The writes to the same jobs that have come since.
    pub behind: Vec<Request>,
}

#[derive(Default)]
pub struct Uploads(Vec<Late>);

impl Uploads {
    /// `None` if the upload is late. While one is, there is no waiting for others.
    pub async fn wait_briefly(&self, upload: &mut Upload) -> Option<Result<()>> {
        if !self.0.is_empty() {
            return None;
        }
        let ended = timeout(PATIENCE, &mut upload.task).await.ok()?;
        Some(ended.unwrap_or_else(|error| Err(error.into())))
    }

    /// Lets the upload go on, and returns those of its group that need not wait for it.
    pub fn put_off(&mut self, upload: Upload, group: Vec<Request>) -> Vec<Request> {
        let (requests, rest) = group.into_iter().partition(|request| upload.holds_up(request));
        self.0.push(Late { upload, requests, behind: Vec::new() });
        rest
    }

    /// Returns the request, unless it has to keep its place behind a late upload.
    pub fn let_pass(&mut self, request: Request) -> Option<Request> {
        let Some(late) = self.0.iter_mut().find(|late| late.upload.holds_up(&request)) else {
            return Some(request);
        };
        late.behind.push(request);
        None
    }

    /// The next late upload to end.
    pub async fn next(&mut self) -> (Late, Result<()>) {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        let (ended, at, _) = select_all(self.0.iter_mut().map(|late| &mut late.upload.task)).await;
        (self.0.swap_remove(at), ended.unwrap_or_else(|error| Err(error.into())))
    }
}

pub fn is_same(one: &Segment, other: &Segment) -> bool {
    (one.job, &one.name, &one.pieces) == (other.job, &other.name, &other.pieces)
}

/// Removes segments that no row will name. One that is left behind goes with its job.
pub async fn discard(store: &Store, segments: Vec<&Segment>) {
    let removals = segments.iter().map(|it| store.0.objects.remove_segment(it.job, &it.name));
    drop(timeout(PATIENCE, join_all(removals)).await);
}
