//! Asks Slurm for agents while work waits that they could run.
//!
//! Slurm's queue is the only record of a pool's allocations, and is read before each submission.
//! So a restart, a new leader or an `sbatch` whose answer was lost doubles nothing. Each
//! allocation has a token of its own, which is revoked when it leaves the queue.

mod script;
mod slurm;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kernq_config::{ExpectedDevice, Pool};
use kernq_jobs::api::{NewToken, Role};
use tokio::time::{Instant, sleep};

use self::slurm::Queued;
use crate::cluster::Cluster;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Slurm's controller serves a whole site, so it is asked seldom, and never about an empty pool.
const LIST_EVERY: Duration = Duration::from_secs(10);

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// The part of its time limit that an agent needs to start and to leave.
const OVERHEAD: Duration = Duration::from_secs(45);

/// The furthest that an allocation has been seen to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Awaited,
    Joined,
    Worked,
}

pub struct Autoscaler {
    cluster: Arc<Cluster>,
    pool: Pool,
    /// The authority that agents must trust, where the scheduler made its own.
    ca: Option<PathBuf>,
    /// By Slurm's job id.
    allocations: BTreeMap<u64, Stage>,
    listed_at: Option<Instant>,
    wanted_at: Instant,
    paused_until: Instant,
    next_pause: Duration,
}

impl Autoscaler {
    pub fn new(cluster: Arc<Cluster>, pool: Pool, ca: Option<PathBuf>) -> Self {
        Self {
            cluster,
            pool,
            ca,
            allocations: BTreeMap::new(),
            listed_at: None,
            wanted_at: Instant::now(),
            paused_until: Instant::now(),
            next_pause: FIRST_PAUSE,
        }
    }

    pub async fn run(mut self) {
        let mut cleared_at = Instant::now();
        loop {
            // A pause holds back submissions, but no token may outlive its allocation for that long.
            if Instant::now() < self.paused_until && cleared_at.elapsed() >= LIST_EVERY {
                cleared_at = Instant::now();
                if let Ok(queue) = slurm::list(&self.job_prefix()).await {
                    drop(self.clear_up(&queue).await);
                }
            }
            self.watch_agents();
            let waiting = self.waiting_tasks();
            if waiting > 0 {
                self.wanted_at = Instant::now();
            }
            if self.is_due(waiting)
                && let Err(error) = self.adjust().await
            {
                let pause = self.next_pause;
                let (pool, after) = (&self.pool.name, humantime::format_duration(pause));
                tracing::warn!("pool {pool}: {error:#}; trying again in {after}");
                self.paused_until = Instant::now() + pause;
                self.next_pause = LONGEST_PAUSE.min(2 * pause);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    fn watch_agents(&mut self) {
        for (&id, stage) in &mut self.allocations {
            let node = node_name(&self.pool, id);
            let Some(working) = self.cluster.ask(|core, _| core.is_working(&node)) else {
                continue;
            };
            if working && *stage < Stage::Worked {
                self.next_pause = FIRST_PAUSE;
            }
            *stage = (*stage).max(if working { Stage::Worked } else { Stage::Joined });
        }
    }

    fn waiting_tasks(&self) -> u64 {
        let node = self.pool.expected_node();
        let devices: Vec<_> = self.pool.devices.iter().map(ExpectedDevice::facts).collect();
        let lifetime = self.pool.time_limit.saturating_sub(OVERHEAD);
        self.cluster.ask(|core, now| core.waiting_for(&node, &devices, lifetime, now))
    }

    fn is_due(&self, waiting: u64) -> bool {
        let is_stale = |at: Instant| !self.allocations.is_empty() && at.elapsed() >= LIST_EVERY;
        Instant::now() >= self.paused_until
            && (self.listed_at.is_none_or(is_stale) || self.shortfall(waiting) > 0)
    }

    fn shortfall(&self, waiting: u64) -> usize {
        let devices: u64 = self.pool.devices.iter().map(|it| u64::from(it.count.get())).sum();
        let wanted = usize::try_from(waiting.div_ceil(devices.max(1))).unwrap_or(usize::MAX);
        let awaited = self.allocations.values().filter(|&&stage| stage == Stage::Awaited).count();
        let budget = self.pool.max_allocations.saturating_sub(self.allocations.len());
        wanted.saturating_sub(awaited).min(budget)
    }

    async fn adjust(&mut self) -> Result<()> {
        // Until this round has gone well, what is known can't be trusted.
        self.listed_at = None;
        let queue = slurm::list(&self.job_prefix()).await?;
        let wasted = self.follow(&queue);
        self.clear_up(&queue).await?;
        let waiting = self.waiting_tasks();
        ensure!(
            wasted.is_empty() || waiting == 0,
            "work waits, but the Slurm jobs {wasted:?} ended without taking any: see their \
             output, and whether their nodes have the pool's `devices`"
        );
        if waiting == 0 && self.wanted_at.elapsed() >= self.pool.idle_exit {
            for job in queue.iter().filter(|job| job.is_pending) {
                slurm::cancel_if_pending(job.id).await?;
            }
        }
        for _ in 0..self.shortfall(waiting) {
            self.submit().await?;
        }
        self.listed_at = Some(Instant::now());
        Ok(())
    }

    /// Takes Slurm's word for what there is, and gives the allocations that ended without working.
    fn follow(&mut self, queue: &[Queued]) -> Vec<u64> {
        let mut before = std::mem::take(&mut self.allocations);
        for job in queue {
            self.allocations.insert(job.id, before.remove(&job.id).unwrap_or(Stage::Awaited));
        }
        self.watch_agents();
        before.into_iter().filter(|&(_, stage)| stage < Stage::Worked).map(|(id, _)| id).collect()
    }

    /// Removes the tokens and the nodes of allocations that are over.
    async fn clear_up(&self, queue: &[Queued]) -> Result<()> {
        let user = self.token_user();
        for token in self.cluster.store.tokens() {
            let is_ours = token.role == Role::Agent && token.user == user;
            if is_ours && !queue.iter().any(|job| job.token == token.id) {
                self.cluster.revoke(token.id).await?;
            }
        }
        for node in self.cluster.nodes_labelled(Pool::LABEL, &self.pool.name) {
            let id = node.rsplit_once('-').and_then(|(_, id)| id.parse().ok());
            let ours = id.filter(|&id| node_name(&self.pool, id) == *node);
            if ours.is_some_and(|id| !self.allocations.contains_key(&id)) {
                drop(self.cluster.forget(&node));
            }
        }
        Ok(())
    }

    async fn submit(&mut self) -> Result<()> {
        let kernq = self.pool.kernq.clone().map_or_else(std::env::current_exe, Ok)?;
        let ca = self.ca.as_ref().map(std::fs::read_to_string).transpose();
        let ca = ca.context("can't read the scheduler's ca.pem")?;
        let request = NewToken { user: self.token_user(), role: Role::Agent, expires_in: None };
        let token = self.cluster.store.create_token(&request).await?;
        let secret = token.token.unwrap_or_default();
        let script = script::write(&self.pool, &kernq, &secret, ca.as_deref())?;
        let name = format!("{}{}", self.job_prefix(), token.id);
        let id = slurm::submit(&self.pool, &name, &script).await?;
        tracing::info!("pool {}: submitted Slurm job {id}", self.pool.name);
        self.allocations.insert(id, Stage::Awaited);
        Ok(())
    }

    /// The store's id keeps apart two clusters that submit as one user.
    fn job_prefix(&self) -> String {
        format!("kernq.{}.{:.8}.", self.pool.name, self.cluster.store.id())
    }

    fn token_user(&self) -> String {
        format!("pool:{}", self.pool.name)
    }
}

/// The batch script names its node likewise.
fn node_name(pool: &Pool, job: u64) -> String {
    format!("{}-{job}", pool.name)
}
