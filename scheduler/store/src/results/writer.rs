//! The one task that writes.
//!
//! It commits whatever arrived during its last commit, as a group: a lone write waits for nothing,
//! and a busy store syncs once for many. It has no timer while it is idle.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kernq_jobs::link::CREDIT_BYTES;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::group::{Group, Plan};
use super::job::Outcome;
use super::segments::{Late, Upload, Uploads, discard, is_same};
use super::write::{Request, Write};
use crate::database::commit::WhenFull;
use crate::database::reserve::Reserve;
use crate::database::transaction::Committer;
use crate::{Error, Result, Store};

const MAX_GROUP_WRITES: usize = 4096;
const MAX_GROUP_BYTES: usize = CREDIT_BYTES / 2;
const LINGER: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

enum Attempt {
    Committed(Vec<Result<Outcome>>),
    Late(Upload),
}

pub struct Writer {
    store: Store,
    committer: Committer,
    reserve: Option<Reserve>,
    /// The writes that wait for room, or for an outage to end.
    parked: VecDeque<Request>,
    parked_by: Option<Error>,
    uploads: Uploads,
    groups: u64,
}

impl Writer {
    pub fn new(store: Store, committer: Committer, reserve: Option<Reserve>) -> Self {
        let (parked, uploads) = Default::default();
        Self { store, committer, reserve, parked, parked_by: None, uploads, groups: 0 }
    }

    /// Runs until the store closes, and finishes the writes that were in line by then.
    pub async fn run(mut self, mut line: mpsc::UnboundedReceiver<Request>) {
        let closing = self.store.0.closing.clone();
        let mut retry_at = Instant::now();
        loop {
            let held_up = self.report_hold_up();
            tokio::select! {
                first = line.recv() => {
                    let Some(first) = first else { break };
                    let mut group = vec![first];
                    if matches!(group[0].write, Write::Linger) {
                        await_company(&mut group, &mut line).await;
                    }
                    let more = std::iter::from_fn(|| line.try_recv().ok());
                    group.extend(take_group(more));
                    self.process(group).await;
                }
                (late, stored) = self.uploads.next() => self.take_up(late, stored).await,
                () = sleep_until(retry_at), if held_up => {
                    self.retry_parked().await;
                    retry_at = Instant::now() + RETRY_PAUSE;
                }
                () = closing.cancelled(), if !line.is_closed() => line.close(),
            }
        }
        // The last connection to close folds SQLite's log into the database.
        self.store.0.database.close().await;
        self.committer.close().await;
    }

    fn reserve_is_spent(&self) -> bool {
        self.reserve.as_ref().is_some_and(|reserve| !reserve.is_whole())
    }

    /// Whether there is anything to try again later.
    fn report_hold_up(&mut self) -> bool {
        if self.parked.is_empty() && self.parked_by.take().is_some() {
            tracing::info!("results are being stored again");
        }
        let full = self.reserve_is_spent() || self.parked_by == Some(Error::DiskFull);
        self.store.0.line.full.store(full, Ordering::Relaxed);
        full || !self.parked.is_empty()
    }

    async fn retry_parked(&mut self) {
        if let Some(reserve) = &mut self.reserve {
            reserve.refill();
        }
        let waiting = std::mem::take(&mut self.parked);
        self.process_all(waiting.into()).await;
    }

    async fn process_all(&mut self, requests: Vec<Request>) {
        let mut requests = requests.into_iter();
        while requests.len() > 0 {
            self.process(take_group(&mut requests)).await;
        }
    }

    /// Commits the writes of a late upload. They are planned again, since a job may have been
    /// cancelled meanwhile, and begin anew if that takes other segments or the commit fails.
    async fn take_up(&mut self, Late { upload, mut requests, behind }: Late, stored: Result<()>) {
        let (plan, outcomes) = self.plan(&requests, &upload.name).await;
        let (used, mut unused): (Vec<_>, Vec<_>) = upload
            .segments
            .iter()
            .partition(|segment| plan.segments.iter().any(|it| is_same(it, segment)));
        let result = match stored {
            Ok(()) if used.len() < plan.segments.len() => None,
            Ok(()) if self.reserve_is_spent() => Some(Err(Error::DiskFull)),
            Ok(()) => Some(self.commit(plan, &requests, Instant::now()).await),
            failed => Some(failed),
        };
        // After a change of leader, the rows may be there all the same.
        if !matches!(result, Some(Ok(()) | Err(Error::Deposed))) {
            unused.extend(used);
        }
        match result {
            Some(Ok(())) => answer_all(std::mem::take(&mut requests), outcomes),
            Some(Err(error)) if error.may_pass() => requests = self.park(requests, error),
            _ => {}
        }
        discard(&self.store, unused).await;
        requests.extend(behind);
        self.process_all(requests).await;
    }

    /// Answers or parks each request. A group that fails is halved until the cause is alone.
    async fn process(&mut self, requests: Vec<Request>) {
        let mut groups = vec![requests];
        while let Some(group) = groups.pop() {
            let mut group = self.admit(group);
            let error = match self.attempt(&group).await {
                Ok(Attempt::Committed(outcomes)) => {
                    answer_all(group, outcomes);
                    continue;
                }
                Ok(Attempt::Late(upload)) => {
                    groups.push(self.uploads.put_off(upload, group));
                    continue;
                }
                Err(error) => error,
            };
            let any = |when_full| group.iter().any(|it| it.write.when_full() == when_full);
            if error.may_pass() && any(WhenFull::Wait) {
                groups.push(self.park(group, error));
            } else if group.len() > 1 && error != Error::Deposed {
                let later = group.split_off(group.len() / 2);
                groups.extend([later, group]);
            } else if error == Error::DiskFull && any(WhenFull::UseReserve) && self.spend() {
                groups.push(group);
            } else {
                group.into_iter().for_each(|request| request.answer(Err(error.clone())));
            }
        }
    }

    fn spend(&mut self) -> bool {
        // Uploads must stop before they take the room.
        self.store.0.line.full.store(true, Ordering::Relaxed);
        self.reserve.as_mut().is_some_and(Reserve::spend)
    }

    /// The requests that may go ahead now. Room taken from the reserve is not for the others.
    fn admit(&mut self, requests: Vec<Request>) -> Vec<Request> {
        let spent = self.reserve_is_spent();
        let mut admitted = Vec::with_capacity(requests.len());
        for request in requests.into_iter().filter_map(|it| self.uploads.let_pass(it)) {
            match request.write.when_full() {
                WhenFull::Wait if spent || !self.parked.is_empty() => {
                    self.parked.push_back(request)
                }
                WhenFull::Refuse if spent => request.answer(Err(Error::DiskFull)),
                _ => admitted.push(request),
            }
        }
        admitted
    }

    /// Returns the requests that can't wait.
    fn park(&mut self, group: Vec<Request>, error: Error) -> Vec<Request> {
        if self.parked_by.is_none() {
            tracing::warn!("results have to wait: {error}");
        }
        self.parked_by = Some(error);
        let (parked, rest): (Vec<_>, _) =
            group.into_iter().partition(|request| request.write.when_full() == WhenFull::Wait);
        self.parked.extend(parked);
        rest
    }

    /// Segments are synced before the rows that name them.
    async fn attempt(&mut self, requests: &[Request]) -> Result<Attempt> {
        if self.store.0.deposed.is_cancelled() {
            return Err(Error::Deposed);
        }
        self.groups += 1;
        let (began, name) = (Instant::now(), format!("{}-{}", self.store.epoch(), self.groups));
        let (mut plan, outcomes) = self.plan(requests, &name).await;
        if plan.segments.is_empty() {
            return self.commit(plan, requests, began).await.map(|()| Attempt::Committed(outcomes));
        }
        let mut upload = Upload::begin(&self.store, name, std::mem::take(&mut plan.segments));
        let result = match self.uploads.wait_briefly(&mut upload).await {
            None => return Ok(Attempt::Late(upload)),
            Some(Ok(())) => self.commit(plan, requests, began).await,
            Some(failed) => failed,
        };
        if result.as_ref().is_err_and(|error| *error != Error::Deposed) {
            discard(&self.store, upload.segments.iter().collect()).await;
        }
        result.map(|()| Attempt::Committed(outcomes))
    }

    async fn plan(&mut self, requests: &[Request], name: &str) -> (Plan, Vec<Result<Outcome>>) {
        let mut group = Group::new(&self.store);
        let mut outcomes = Vec::with_capacity(requests.len());
        for request in requests {
            outcomes.push(group.add(&request.write).await);
        }
        (group.plan(name), outcomes)
    }

    /// The plan's segments are in place by now.
    async fn commit(&mut self, plan: Plan, requests: &[Request], began: Instant) -> Result<()> {
        if !plan.statements.is_empty() {
            self.committer.commit(plan.statements).await?;
            self.store.0.on_commit.read().iter().for_each(|observe| observe(began.elapsed()));
        }
        self.store.publish(plan.jobs);
        if requests.iter().any(|request| matches!(request.write, Write::Checkpoint))
            && let Err(error) = self.committer.checkpoint().await
        {
            tracing::debug!("the log stays as it is for now: {error}");
        }
        Ok(())
    }
}

fn answer_all(requests: Vec<Request>, outcomes: Vec<Result<Outcome>>) {
    requests.into_iter().zip(outcomes).for_each(|(request, outcome)| request.answer(outcome));
}

/// Takes a submission, its start, and then one more write, unless that is too long in coming.
async fn await_company(group: &mut Vec<Request>, line: &mut mpsc::UnboundedReceiver<Request>) {
    let deadline = Instant::now() + LINGER;
    while let Ok(Some(request)) = timeout_at(deadline, line.recv()).await {
        let is_own =
            matches!((group.len(), &request.write), (1, Write::Submit(..)) | (2, Write::Start(_)));
        group.push(request);
        if !is_own {
            break;
        }
    }
}

fn take_group(requests: impl Iterator<Item = Request>) -> Vec<Request> {
    let (mut group, mut bytes) = (Vec::new(), 0);
    for request in requests {
        bytes += request.write.bytes();
        group.push(request);
        if group.len() >= MAX_GROUP_WRITES || bytes >= MAX_GROUP_BYTES {
            break;
        }
    }
    group
}
