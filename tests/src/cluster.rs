//! A scheduler and its agents, as real processes on loopback.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

use crate::{Daemon, PATIENCE, Site, until};

/// A [`Site`] whose commands go to its scheduler, as the admin.
pub struct Cluster {
    pub agents: BTreeMap<String, Daemon>,
    pub scheduler: Daemon,
    /// With no slash at its end.
    pub url: String,
    pub admin_token: String,
    scheduler_args: Vec<String>,
    http: Client,
    site: Site,
}

impl Cluster {
    /// A scheduler and one agent, `a`.
    pub fn with_agent(agent_args: &[&str]) -> Self {
        let mut cluster = Self::start(Site::new(), &[]);
        cluster.add_agent("a", agent_args);
        cluster
    }

    /// A scheduler alone. Its data folder is the site's `scheduler`.
    pub fn start(mut site: Site, args: &[&str]) -> Self {
        let scheduler_args: Vec<_> = args.iter().map(ToString::to_string).collect();
        let mut scheduler = spawn_scheduler(&site, &private_address(), &scheduler_args);
        let url = scheduler.wait_for("listening on ").trim_end_matches('/').to_owned();
        kernq_config::use_ring();
        let http = Client::builder().no_proxy().timeout(PATIENCE).tls_certs_only([]);
        let http = http.build().unwrap();
        if args.contains(&"--database") {
            // It may listen before it leads, and it writes its tokens only then.
            let health = || http.get(format!("{url}/healthz")).send();
            until("it leads", || health().is_ok_and(|answer| answer.status().is_success()));
        }
        let admin_token = site.read("scheduler/admin.token").trim().to_owned();
        site.set_env("KERNQ_SERVER", &url);
        site.set_env("KERNQ_TOKEN", &admin_token);
        Self { agents: BTreeMap::new(), scheduler, url, admin_token, scheduler_args, http, site }
    }

    /// Kills the scheduler if it runs, and starts it again on its folder and address.
    pub fn restart_scheduler(&mut self) {
        self.scheduler.kill();
        let (_, address) = self.url.split_once("://").unwrap();
        self.scheduler = spawn_scheduler(&self.site, address, &self.scheduler_args);
        self.scheduler.wait_for("listening on ");
    }

    /// The command that starts an agent. Its data folder is the site's `agents/NAME`.
    pub fn agent_command(&self, name: &str, args: &[&str]) -> Command {
        let data = format!("agents/{name}");
        let mut command = self.command(&["agent", "--name", name, "--data", &data]);
        command.args(["--token-file", "scheduler/agent.token"]).args(args);
        command
    }

    /// Starts an agent, in place of any of that name, and waits until it has a device online.
    pub fn add_agent(&mut self, name: &str, args: &[&str]) {
        self.spawn_agent(name, &mut self.agent_command(name, args));
        until("the agent joins", || {
            assert!(!self.agent(name).has_exited(), "the agent exited");
            let devices = self.items("/v1/devices");
            devices.iter().any(|device| device["node"] == name && device["state"] != "offline")
        });
    }

    /// Starts an agent, in place of any of that name, and waits for nothing.
    pub fn spawn_agent(&mut self, name: &str, command: &mut Command) {
        self.agents.remove(name);
        let agent = Daemon::spawn(command, self.path(format!("agent-{name}.log")));
        self.agents.insert(name.into(), agent);
    }

    pub fn agent(&mut self, name: &str) -> &mut Daemon {
        self.agents.get_mut(name).unwrap()
    }

    /// Later commands have a new token of this user.
    pub fn act_as(&mut self, user: &str) {
        self.site.set_env("KERNQ_TOKEN", &self.admin_token);
        let created = self.kernq(&["token", "create", "--user", user]).ok().stdout;
        self.site.set_env("KERNQ_TOKEN", created.trim());
    }

    /// A request with no token.
    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    /// A request as the admin.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.admin_token)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let response = self.request(Method::GET, path).send().unwrap();
        let status = response.status();
        let body = response.text().unwrap();
        assert!(status.is_success(), "GET {path}: {status} {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The first page of a list.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().expect("a list has items").clone()
    }

    /// Saves `job` as `job.toml` and submits it with `args`.
    #[track_caller]
    pub fn submit(&self, job: &str, args: &[&str]) -> u64 {
        self.write("job.toml", job);
        self.submit_file("job.toml", args)
    }

    #[track_caller]
    pub fn submit_file(&self, file: &str, args: &[&str]) -> u64 {
        self.kernq(&[&["submit", file], args].concat()).ok().stdout.trim().parse().unwrap()
    }

    #[track_caller]
    pub fn job(&self, id: u64) -> Value {
        self.get(&format!("/v1/jobs/{id}"))
    }

    /// The job, once it has ended.
    #[track_caller]
    pub fn wait(&self, id: u64) -> Value {
        crate::eventually("the job ends", || {
            let job = self.get(&format!("/v1/jobs/{id}?wait=10s"));
            (job["state"] != "pending" && job["state"] != "running").then_some(job)
        })
    }

    #[track_caller]
    pub fn tasks(&self, id: u64) -> Vec<Value> {
        self.items(&format!("/v1/jobs/{id}/tasks?limit=10000"))
    }
}

fn spawn_scheduler(site: &Site, address: &str, args: &[String]) -> Daemon {
    let mut command = site.command(&["scheduler", "--data", "scheduler"]);
    if !args.iter().any(|arg| arg == "--listen") {
        command.args(["--listen", address]);
    }
    Daemon::spawn(command.args(args), site.path("scheduler.log"))
}

/// Each scheduler has a loopback address to itself, so nobody takes its port during a restart.
pub fn private_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let n = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("127.{}.{}.{}:0", 1 + std::process::id() % 250, n / 250 % 250, 1 + n % 250)
}

impl Deref for Cluster {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}
