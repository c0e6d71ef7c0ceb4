//! An agent whose link drops while its task runs on.

use std::thread::sleep;
use std::time::Duration;

use kernq_tests::{Cluster, until};

use super::proxy::{Proxy, Way};
use crate::commands::{Shared, command_cluster};

/// Starts `a` anew behind a proxy, and on it a task that notes its process and waits for `go`.
fn running_behind_a_proxy() -> (Cluster, Shared, Proxy, u64) {
    let (mut cluster, shared) = command_cluster();
    let proxy = Proxy::to(&cluster.url);
    cluster.agent("a").kill();
    until("the agent is gone", || cluster.items("/v1/nodes")[0]["state"] == "offline");
    let url = cluster.url.clone();
    cluster.set_env("KERNQ_SERVER", proxy.url());
    shared.add_agent(&mut cluster, "a");
    cluster.set_env("KERNQ_SERVER", url);
    let script = "echo $$ >> $SHARED/runs; until [ -e $SHARED/go ]; do sleep 0.1; done";
    let id = cluster.submit(&shared.job(script, ""), &[]);
    until("the task runs", || shared.lines("runs").len() == 1);
    (cluster, shared, proxy, id)
}

fn drop_link(cluster: &Cluster, proxy: &Proxy, meanwhile: impl FnOnce()) {
    let state = || cluster.items("/v1/nodes")[0]["state"].clone();
    proxy.stall(Some(Way::Both));
    proxy.cut();
    until("the agent is missed", || state() == "offline");
    meanwhile();
    proxy.stall(None);
    until("the agent is back", || state() == "online");
}

#[test]
fn three_link_drops_cost_a_running_task_nothing() {
    let (cluster, shared, proxy, id) = running_behind_a_proxy();
    for _ in 0..3 {
        drop_link(&cluster, &proxy, || sleep(Duration::from_secs(4)));
    }
    shared.touch("go");
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    assert_eq!((shared.lines("runs").len(), &cluster.tasks(id)[0]["attempts"]), (1, &1.into()));
}

#[test]
fn the_younger_of_two_copies_is_killed_when_the_agent_returns() {
    let (mut cluster, shared, proxy, id) = running_behind_a_proxy();
    shared.add_agent(&mut cluster, "b");
    drop_link(&cluster, &proxy, || until("a copy starts", || shared.lines("runs").len() == 2));
    until("the copy has ended", || shared.processes().len() == 1);
    assert_eq!(cluster.tasks(id)[0]["node"], "a");
    shared.touch("go");
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    assert_eq!((shared.lines("runs").len(), &cluster.tasks(id)[0]["node"]), (2, &"a".into()));
}
