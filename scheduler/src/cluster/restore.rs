//! Begins a term from what the store holds.

use std::sync::Arc;

use anyhow::anyhow;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use kernq_config::SchedulerSettings;
use kernq_config::policy::Policy;
use kernq_core::{Core, Now, Options};
use kernq_jobs::fault;
use kernq_store::Store;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::attempts::Histories;
use super::counters::Metrics;
use super::events::Events;
use super::jobs::{Arrival, unmet};
use super::nodes::KnownNode;
use super::stored::Resolver;
use super::timeline::Timeline;
use super::{Cluster, State};

impl Cluster {
    /// Every job is back before this returns, since the core drops held work that it doesn't know.
    pub async fn open(
        settings: &SchedulerSettings,
        store: Store,
        policy: Option<Policy>,
        resolver: Resolver,
    ) -> anyhow::Result<Arc<Self>> {
        let policy = match policy {
            Some(policy) => policy,
            None => stored_policy(&store).await?,
        };
        let mut jobs = Vec::new();
        for unfinished in store.unfinished().await? {
            let histories = match unfinished.job.has_ever_started() {
                true => Histories::load(&store, unfinished.job.id).await?,
                false => Histories::default(),
            };
            jobs.push((unmet(&store, &unfinished.job).await?, histories, unfinished));
        }
        let state = State::restore(settings, &store, Arc::new(policy)).await?;
        let cluster = Arc::new(Self {
            store,
            metrics: Metrics::default(),
            events: Events::default(),
            resolver,
            policy_file: settings.policy.clone(),
            is_serverless: settings.serverless,
            pool_labels: settings.pools.iter().flat_map(|it| it.expected_node().labels).collect(),
            stop: CancellationToken::new(),
            has_fleet: watch::Sender::new(!settings.serverless),

            revoked: watch::Sender::default(),
            state: Mutex::new(state),
            pass_due: Notify::new(),
            policy_change: Default::default(),
            began: Instant::now(),
        });
        let commit_seconds = cluster.metrics.commit_seconds.clone();
        cluster.store.on_commit(move |took| commit_seconds.observe(took.as_secs_f64()));

        for (awaits, histories, unfinished) in jobs {
            cluster.reopen(unfinished, awaits, histories, Arrival::Restored);
        }
        cluster.spawn(cluster.clone().keep_placing());
        cluster.spawn(cluster.clone().keep_learned());
        cluster.spawn(cluster.clone().keep_timeline());
        Ok(cluster)
    }
}

impl State {
    async fn restore(
        settings: &SchedulerSettings,
        store: &Store,
        policy: Arc<Policy>,
    ) -> anyhow::Result<Self> {
        let now = Now { elapsed: Default::default(), wall: Timestamp::now() };
        let options = Options {
            fail_unplaceable: settings.serverless,
            copies: true,
            timezone: TimeZone::system(),
        };
        let mut core = Core::new(policy.clone(), options, now);
        core.restore_learned(store.learned().await?);

        let records = store.nodes().await?;
        let awaited = records.iter().filter(|record| record.online);
        core.expect_nodes(awaited.map(|record| record.node.name.clone()));
        for record in &records {
            let name = &record.node.name;
            if record.drained {
                core.on_drain(name, None, true, now);
            }
            for device in &record.drained_devices {
                core.on_drain(name, Some(device), true, now);
            }
        }
        let nodes = records
            .into_iter()
            .map(|record| (record.node.name.as_str().into(), KnownNode { record, link: None }))
            .collect();
        let ((jobs, jobs_per_user), timeline) =
            (Default::default(), Timeline::restore(store.spans().await?));
        Ok(Self { core, policy, jobs, jobs_per_user, nodes, timeline })
    }
}

async fn stored_policy(store: &Store) -> anyhow::Result<Policy> {
    let Some(text) = store.policy().await? else { return Ok(Policy::built_in()) };
    Policy::parse(text.as_bytes()).map_err(|faults| {
        let faults = fault::render(&faults, "the stored policy", text.as_bytes(), false);
        anyhow!("{faults}\nStart with --policy FILE to use another.")
    })
}
