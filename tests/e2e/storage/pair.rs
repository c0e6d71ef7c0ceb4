//! Two schedulers on one database and bucket, with agents that know both.

use std::time::Duration;

use kernq_tests::{Cluster, Daemon, Site, eventually};
use reqwest::blocking::Client;

use super::Servers;

pub struct Pair {
    /// Its requests go to the scheduler that [`Pair::follow_leader`] last found.
    pub cluster: Cluster,
    pub servers: Servers,
    pub urls: [String; 2],
    second: Daemon,
}

pub fn impatient_client() -> Client {
    let client = Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
    client.timeout(Duration::from_secs(2)).build().unwrap()
}

/// The status of `/healthz`, if an answer comes.
pub fn health(url: &str) -> Option<u16> {
    Some(impatient_client().get(format!("{url}/healthz")).send().ok()?.status().as_u16())
}

/// Which of `urls` leads, once one does.
pub fn await_leader(urls: &[String]) -> usize {
    eventually("a scheduler leads", || urls.iter().position(|url| health(url) == Some(200)))
}

impl Pair {
    /// The first scheduler leads.
    pub fn start(agents: &[&str]) -> Self {
        let servers = Servers::new();
        let mut cluster = Cluster::start(Site::new(), &servers.args());
        let (host, _port) = cluster.url.rsplit_once(':').unwrap();
        let mut second = spawn(&cluster, &servers, 1, &format!("{host}:0"));
        let second_url = second.wait_for("listening on ").trim_end_matches('/').to_owned();
        let urls = [cluster.url.clone(), second_url];
        cluster.set_env("KERNQ_SERVER", urls.join(","));
        for name in agents {
            cluster.add_agent(name, &[]);
        }
        Self { cluster, servers, urls, second }
    }

    pub fn scheduler(&mut self, which: usize) -> &mut Daemon {
        if which == 0 { &mut self.cluster.scheduler } else { &mut self.second }
    }

    /// Kills a scheduler, and starts it again on its folder and address.
    pub fn restart(&mut self, which: usize) {
        self.scheduler(which).kill();
        *self.scheduler(which) = spawn(&self.cluster, &self.servers, which, &self.urls[which]);
    }

    pub fn follow_leader(&mut self) -> usize {
        let leader = await_leader(&self.urls);
        self.cluster.url.clone_from(&self.urls[leader]);
        leader
    }
}

fn spawn(site: &Site, servers: &Servers, which: usize, url: &str) -> Daemon {
    let name = ["scheduler", "standby"][which];
    let address = url.trim_start_matches("http://");
    let mut command = site.command(&["scheduler", "--data", name, "--listen", address]);
    Daemon::spawn(command.args(servers.args()), site.path(format!("{name}.log")))
}
