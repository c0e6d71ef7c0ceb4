//! Starts a thread for each lane that discovery finds or the scheduler opens, and ends them all together.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, bail};
use kernq_discovery::{Found, Watcher};
use kernq_jobs::device::DriverProblem;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::LaneThread;
use super::pool::Pool;
use super::services::Services;

/// The lanes' threads, which end when this is dropped.
pub struct Lanes {
    services: Arc<Services>,
    pools: HashMap<String, Arc<Pool>>,
    threads: Vec<JoinHandle<()>>,
    one_ended: CancellationToken,
    problems: Vec<DriverProblem>,
}

impl Lanes {
    pub fn new(services: Arc<Services>) -> Self {
        let one_ended = CancellationToken::new();
        Self {
            services,
            pools: HashMap::new(),
            threads: Vec::new(),
            one_ended,
            problems: Vec::new(),
        }
    }

    pub fn on_found(&mut self, found: Found) -> anyhow::Result<()> {
        for problem in found.problems.iter().filter(|problem| !self.problems.contains(problem)) {
            tracing::warn!("{}: {}", problem.source, problem.message);
        }
        self.problems.clone_from(&found.problems);
        self.services.state.lock().on_found(found.inventory(), found.locators);
        self.start_threads()
    }

    fn start_threads(&mut self) -> anyhow::Result<()> {
        let new = self.services.state.lock().take_new_lanes();
        for (lane, waker) in new {
            if lane.slot.is_none() {
                tracing::info!("serving {} through {}", lane.device, lane.backend);
            }
            let pool = self.pools.entry(lane.device.clone()).or_default().clone();
            let builder = std::thread::Builder::new().name(format!("lane {}", lane.backend));
            let thread = LaneThread { services: self.services.clone(), lane, waker, pool };
            let ending = self.one_ended.clone().drop_guard();
            let spawned = builder.spawn(move || {
                thread.serve();
                drop(ending);
            });
            self.threads.push(spawned.context("can't start a lane's thread")?);
        }
        Ok(())
    }

    pub async fn follow(
        &mut self,
        watcher: &Watcher,
        findings: &mut mpsc::UnboundedReceiver<Found>,
    ) -> anyhow::Result<()> {
        let new_lane = self.services.state.lock().lane_waker();
        loop {
            tokio::select! {
                () = new_lane.notified() => self.start_threads()?,
                Some(found) = findings.recv() => self.on_found(found)?,
                () = self.services.device_fault.notified() => watcher.probe_now(),
                // Exiting lets the scheduler move the lane's tasks, which would otherwise wait for ever.
                () = self.one_ended.cancelled() => bail!("a lane's thread panicked"),
            }
        }
    }

    /// Returns once their executors are gone.
    pub async fn close(mut self) {
        let threads = std::mem::take(&mut self.threads);
        drop(self);
        let join = move || threads.into_iter().for_each(|thread| drop(thread.join()));
        let _ = tokio::task::spawn_blocking(join).await;
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        self.services.state.lock().close();
    }
}
