//! What the scheduler counts, in the text that Prometheus reads.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::cluster::Cluster;
use crate::cluster::counters::{Labels, Metrics};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn render(cluster: &Cluster) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("kernq");
    register_counts(&mut registry, &cluster.metrics);
    register_queues(&mut registry, cluster);
    register_fleet(&mut registry, cluster);
    let mut page = String::new();
    text::encode(&mut page, &registry)?;
    Ok(page)
}

fn register_counts(registry: &mut Registry, counts: &Metrics) {
    registry.register("jobs_submitted", "Jobs accepted", counts.jobs_submitted.clone());
    registry.register("jobs_ended", "Jobs ended, by queue and state", counts.jobs_ended.clone());
    let tasks_ended = Family::<Labels<1>, Counter>::default();
    for (state, tasks) in [
        ("succeeded", &counts.tasks_succeeded),
        ("failed", &counts.tasks_failed),
        ("skipped", &counts.tasks_skipped),
    ] {
        tasks_ended.get_or_create(&[("state", state.into())]).inc_by(tasks.get());
    }
    registry.register("tasks_ended", "Results of tasks, by state", tasks_ended);
    let help = "From a job's submission to its first placement";
    registry.register("job_wait_seconds", help, counts.wait_seconds.clone());
    let help = "How long the store takes for a commit";
    registry.register("commit_seconds", help, counts.commit_seconds.clone());
    registry.register(
        "preemptions",
        "Times that work was told to give way",
        counts.preemptions.clone(),
    );
    let help = "Saves of the policy file that could not be applied";
    registry.register("policy_rejections", help, counts.policy_rejections.clone());
}

fn register_queues(registry: &mut Registry, cluster: &Cluster) {
    let active = cluster.store.active_jobs();
    let mut depths = BTreeMap::from([("default", (0, 0))]);
    for job in &active {
        let (jobs, tasks) = depths.entry(&job.about.queue).or_default();
        *jobs += 1;
        *tasks += job.tasks.pending as i64;
    }
    let [jobs, tasks] = [(); 2].map(|()| Family::<Labels<1>, Gauge>::default());
    for (queue, depth) in depths {
        let labels = [("queue", queue.to_owned())];
        jobs.get_or_create(&labels).set(depth.0);
        tasks.get_or_create(&labels).set(depth.1);
    }
    registry.register("queue_jobs", "Jobs that have not ended", jobs);
    registry.register("queue_tasks", "Tasks that have no result yet", tasks);
    let is_full = ConstGauge::new(i64::from(cluster.store.is_full()));
    registry.register("disk_full", "1 while the store has no room", is_full);
}

fn register_fleet(registry: &mut Registry, cluster: &Cluster) {
    let [nodes, devices] = [(); 2].map(|()| Family::<Labels<1>, Gauge>::default());
    for node in cluster.nodes(None, usize::MAX) {
        nodes.get_or_create(&[("state", node.state.to_string())]).inc();
    }
    for state in cluster.device_states() {
        devices.get_or_create(&[("state", state.to_string())]).inc();
    }
    registry.register("nodes", "Nodes, by state", nodes);
    registry.register("devices", "Devices, by state", devices);
    let held = Family::<Labels<1>, Gauge<f64, AtomicU64>>::default();
    for status in cluster.devices(None, usize::MAX).into_iter().filter(|it| it.held > 0.0) {
        held.get_or_create(&[("device", status.device.id)]).set(status.held);
    }
    registry.register("device_held", "The part of each busy device that tasks hold", held);
    let busy = Family::<Labels<1>, Counter<f64, AtomicU64>>::default();
    for (device, seconds) in cluster.busy_seconds() {
        busy.get_or_create(&[("device", device)]).inc_by(seconds);
    }
    registry.register("device_busy_seconds", "Time that finished tasks held each device", busy);
}
