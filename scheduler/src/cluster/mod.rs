//! Joins the core, the store and the agents' links, for one term as leader.
//!
//! An event takes the one lock, tells the core, and puts its write in the store's queue, so the
//! store sees changes in the order in which the core did. Nobody is told of a change before its
//! commit. What follows a commit runs in a task of its own, which no client can cut short by
//! hanging up.

mod amend;
mod attempts;
mod cancel;
pub mod counters;
mod dependencies;
pub mod events;
mod history;
mod jobs;
mod logs;
mod nodes;
mod reports;
mod restore;
mod search;
mod status;
pub mod stored;
mod timeline;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kernq_config::policy::Policy;
use kernq_core::{Core, Effect, Held, Now};
use kernq_jobs::api::{Spent, Token};
use kernq_jobs::link::Order;
use kernq_jobs::task::{JobId, JobKey};
use kernq_store::Store;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::counters::Metrics;
use self::events::{Event, Events};
pub use self::jobs::Admitted;
use self::jobs::LiveJob;
pub use self::logs::LogCursor;
use self::nodes::KnownNode;
pub use self::nodes::Session;
pub use self::stored::{Accepted, Refusal, Resolver, Stage, StoredJob};
use self::timeline::Timeline;

/// An agent of an earlier version can't read [`Order::Resume`].
const RESUME_SINCE_VERSION: u32 = 2;

const SAVE_LEARNED_EVERY: Duration = Duration::from_secs(10);

pub struct Cluster {
    pub store: Store,
    pub metrics: Metrics,
    pub events: Events,
    /// Where there is one, it is the only source of the policy.
    pub policy_file: Option<PathBuf>,
    /// See [`SchedulerSettings::serverless`](kernq_config::SchedulerSettings::serverless).
    pub is_serverless: bool,
    resolver: Resolver,
    pool_labels: Vec<(String, String)>,
    /// Cancelled when the term ends.
    pub stop: CancellationToken,
    /// Whether jobs can be judged against the fleet yet: a serverless run waits for its agent.
    has_fleet: watch::Sender<bool>,
    /// The ids of the tokens revoked in this term.
    revoked: watch::Sender<HashSet<u64>>,
    state: Mutex<State>,
    pass_due: Notify,
    /// Held from the check of a new policy's base until it is in force.
    policy_change: tokio::sync::Mutex<()>,
    began: Instant,
}

struct State {
    core: Core,
    policy: Arc<Policy>,
    /// The jobs that have not ended.
    jobs: HashMap<JobId, LiveJob>,
    jobs_per_user: HashMap<Arc<str>, usize>,
    nodes: BTreeMap<Arc<str>, KnownNode>,
    timeline: Timeline,
}

impl Cluster {
    pub fn policy(&self) -> Arc<Policy> {
        self.state.lock().policy.clone()
    }

    pub fn set_policy(&self, policy: Arc<Policy>) {
        self.change(|state, now| {
            state.policy = policy.clone();
            state.core.on_policy(policy, now);
        });
        self.events.publish(Event::Policy);
    }

    /// Applies a policy once it is stored, unless the one in force is not the one that it was made from.
    pub async fn save_policy(
        self: &Arc<Self>,
        policy: Arc<Policy>,
        is_base: impl FnOnce(&Policy) -> bool + Send + 'static,
    ) -> kernq_store::Result<bool> {
        let cluster = self.clone();
        detach(async move {
            let _turn = cluster.policy_change.lock().await;
            if !is_base(&cluster.policy()) {
                return Ok(false);
            }
            cluster.store.save_policy(policy.text()).await?;
            cluster.set_policy(policy);
            Ok(true)
        })
        .await
    }

    /// Revokes a token, and ends whatever waits on [`Self::lapse`] of it.
    pub async fn revoke(self: &Arc<Self>, id: u64) -> kernq_store::Result<bool> {
        let cluster = self.clone();
        detach(async move {
            let existed = cluster.store.revoke_token(id).await?;
            cluster.revoked.send_if_modified(|revoked| existed && revoked.insert(id));
            Ok(existed)
        })
        .await
    }

    /// Returns when a token expires or is revoked, or the term ends. All that lasts races this.
    pub async fn lapse(&self, token: &Token) {
        let mut revoked = self.revoked.subscribe();
        let expiry = async {
            let Some(at) = token.expires_at else { return std::future::pending().await };
            sleep(Timestamp::now().duration_until(at).try_into().unwrap_or_default()).await;
        };
        tokio::select! {
            _ = revoked.wait_for(|revoked| revoked.contains(&token.id)) => {}
            () = expiry => {}
            () = self.stop.cancelled() => {}
        }
    }

    /// Puts an admin's action on record.
    pub fn audit(&self, user: &str, action: &str) {
        tracing::info!(target: "kernq::audit", "{} {}", user.escape_debug(), action.escape_debug());
        drop(self.store.log_admin(user, action));
    }

    pub async fn fleet_known(&self) {
        // The sender is a field of `self`, so the channel can't close.
        let _ = self.has_fleet.subscribe().wait_for(|known| *known).await;
    }

    /// Asks the core something.
    pub fn ask<T>(&self, question: impl FnOnce(&mut Core, Now) -> T) -> T {
        question(&mut self.state.lock().core, self.now())
    }

    /// Ends the term.
    pub async fn close(&self) {
        self.stop.cancel();
        self.save_learned();
        self.save_timeline();
        drop(self.save_usage());
        self.store.close().await;
    }

    fn now(&self) -> Now {
        Now { elapsed: self.began.elapsed(), wall: Timestamp::now() }
    }

    /// Changes the state. One pass follows, however many changes come before it runs.
    fn change<T>(&self, event: impl FnOnce(&mut State, Now) -> T) -> T {
        let result = event(&mut self.state.lock(), self.now());
        self.pass_due.notify_one();
        result
    }

    /// Runs `work` until it is done or the term ends.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    async fn keep_placing(self: Arc<Self>) {
        loop {
            match self.pass() {
                Some(wake_at) => tokio::select! {
                    () = self.pass_due.notified() => {}
                    () = sleep_until(wake_at) => {}
                },
                None => self.pass_due.notified().await,
            }
        }
    }

    /// Returns when the core wants its next pass, if nothing happens before.
    fn pass(self: &Arc<Self>) -> Option<Instant> {
        let state = &mut *self.state.lock();
        for effect in state.core.pass(self.now()) {
            match effect {
                Effect::Define { node, job } => state.define(&node, job),
                Effect::Send { node, order } => {
                    self.metrics.preemptions.inc_by(matches!(order, Order::Preempt { .. }).into());
                    state.send(&node, order);
                }
                Effect::Started { job } => self.started(state, job),
                Effect::Fail { job, tasks, error, .. } => {
                    self.metrics.tasks_failed.inc_by(tasks.len());
                    let commit = self.store.fail(job, Some(tasks), error);
                    drop(self.follow_results(vec![(job, commit)]));
                }
                Effect::Record { node, mut results, tasks } => {
                    if let Some(live) = state.live(results.job) {
                        live.histories.conclude(&self.store, &mut results, &tasks);
                    }
                    reports::measure(&self.metrics, &results, &tasks, Timestamp::now());
                    let (job, commit) = (results.job, self.store.record(*results, tasks, node));
                    drop(self.follow_results(vec![(job, commit)]));
                }
            }
        }
        self.began.checked_add(state.core.wake_at()?)
    }

    async fn keep_learned(self: Arc<Self>) {
        loop {
            sleep(SAVE_LEARNED_EVERY).await;
            self.save_learned();
            drop(self.save_usage());
        }
    }

    /// Stores what has been held since the last call, if anything has.
    pub fn save_usage(&self) -> Option<kernq_store::Commit<()>> {
        let (held, now) = self.ask(|core, now| (core.take_usage(now), now.wall));
        let spent = |Held { user, queue, model, device_seconds, cpu_seconds, tasks }| Spent {
            user: Some(user),
            queue: Some(queue),
            model: Some(model),
            device_seconds,
            cpu_seconds,
            tasks,
        };
        (!held.is_empty()).then(|| self.store.add_usage(now, held.into_iter().map(spent)))
    }

    fn save_learned(&self) {
        let learned = self.state.lock().core.take_learned();
        if !learned.is_empty() {
            drop(self.store.save_learned(learned.into_iter().map(|time| (time.key(), time))));
        }
    }
}

impl State {
    fn define(&mut self, node: &str, key: JobKey) {
        let link = self.nodes.get(node).and_then(|node| node.link.as_ref());
        let (Some(link), Some(live)) = (link, self.jobs.get_mut(&key.id)) else { return };
        if let Some(job) = live.job.clone() {
            live.agent_tokens.insert(link.token);
            link.send(Order::Define { id: key.id, user: live.user.to_string(), job });
            live.trials_told.remove(node);
            if let Some(trials) = live.new_trials_for(node) {
                link.send(trials);
            }
        }
    }

    /// An order for a node that is away is dropped: its `Hello` will say what it holds.
    fn send(&mut self, node: &str, order: Order) {
        let Some(link) = self.nodes.get_mut(node).and_then(|node| node.link.as_mut()) else {
            return;
        };
        if let Order::Run(work) | Order::Copy(work) = &order
            && let Some(live) = self.jobs.get_mut(&work.job.id)
            && let Some(trials) = live.new_trials_for(node)
        {
            link.send(trials);
        }
        match &order {
            Order::Drop { job } => link.logs.forget(|id, _| id == job.id),
            Order::Stop { job, tasks, .. } => {
                link.logs.forget(|id, task| id == job.id && tasks.contains(task));
            }
            Order::Run(work) => {
                let live =
                    self.jobs.get(&work.job.id).filter(|_| link.version >= RESUME_SINCE_VERSION);
                let resumptions =
                    live.into_iter().flat_map(|it| it.histories.orders(work.job.id, &work.tasks));
                resumptions.for_each(|order| link.send(order));
            }
            _ => {}
        }
        link.send(order);
    }
}

/// Runs `work` to its end, even if the caller stops waiting.
fn detach<T: Send + 'static>(
    work: impl Future<Output = kernq_store::Result<T>> + Send + 'static,
) -> impl Future<Output = kernq_store::Result<T>> {
    let task = tokio::spawn(work);
    async { task.await.unwrap_or(Err(kernq_store::Error::Closed)) }
}
