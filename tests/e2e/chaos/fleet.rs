//! Schedulers and agents as real processes, each on its own disk, with proxies between them.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use kernq_tests::{Daemon, Signal, Site, private_address};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};

use super::disks::Disks;
use super::history::{Event, History};
use super::proxy::Proxy;
use crate::storage::Servers;
use crate::storage::pair::{await_leader, health};

const AGENTS: usize = 3;

pub struct Fleet<'a> {
    /// The schedulers, then the agents.
    pub members: Vec<Member>,
    /// For each agent, and last for the users: a proxy to each scheduler.
    pub wires: Vec<Vec<Proxy>>,
    pub disks: Disks,
    pub servers: Option<Servers>,
    pub urls: Vec<String>,
    pub history: &'a History,
    orphans: Vec<Child>,
    logs: PathBuf,
    site: Site,
}

pub struct Member {
    pub name: String,
    pub process: Option<Daemon>,
    args: Vec<String>,
    lives: u32,
}

/// A child of an agent. Its handle can't come to mean another process, as its id can.
pub struct Child {
    pid: u32,
    handle: OwnedFd,
}

impl<'a> Fleet<'a> {
    /// One scheduler on SQLite, or two on `servers`.
    pub fn start(
        servers: Option<Servers>,
        disk_mebibytes: Option<u32>,
        logs: &Path,
        history: &'a History,
    ) -> Self {
        let schedulers = if servers.is_some() { 2 } else { 1 };
        let names: Vec<_> = ((0..schedulers).map(|n| format!("scheduler{n}")))
            .chain((0..AGENTS).map(|n| format!("agent{n}")))
            .collect();
        let site = Site::new();
        site.write("policy.toml", "queues.spare.preemptible = true");
        let disks = Disks::mount(&site, &names, disk_mebibytes);
        let (members, wires, urls, orphans) = Default::default();
        let logs = logs.into();
        let mut fleet = Self { members, wires, disks, servers, urls, history, orphans, logs, site };
        names[..schedulers].iter().for_each(|name| fleet.add_scheduler(name));
        let proxies = |_| fleet.urls.iter().map(|url| Proxy::to(url)).collect();
        fleet.wires = (0..=AGENTS).map(proxies).collect();
        fleet.site.write("agent.token", fleet.disks.read("scheduler0/agent.token"));
        for (wire, name) in names[schedulers..].iter().enumerate() {
            let servers = fleet.wire_urls(wire).into_iter().map(|url| format!(" --server {url}"));
            let args = format!(
                "agent --name {name} --data {name} --token-file agent.token --exclude gpu \
                 --allow-commands{}",
                servers.collect::<String>()
            );
            fleet.add(name, &args);
        }
        fleet
    }

    fn add_scheduler(&mut self, name: &str) {
        let storage: String = self
            .servers
            .iter()
            .flat_map(Servers::args)
            .fold(String::new(), |all, arg| all + " " + arg);
        let args = format!(
            "scheduler --data {name}{storage} --policy policy.toml --listen {}",
            private_address()
        );
        let member = self.add(name, &args);
        let url = member.process.as_mut().unwrap().wait_for("listening on ");
        let url = url.trim_end_matches('/');
        // It has to come back on the port that it got.
        *member.args.last_mut().unwrap() = url.trim_start_matches("http://").into();
        self.urls.push(url.into());
        await_leader(&self.urls);
    }

    fn add(&mut self, name: &str, args: &str) -> &mut Member {
        let args = args.split(' ').map(Into::into).collect();
        self.members.push(Member { name: name.into(), process: None, args, lives: 0 });
        self.revive(self.members.len() - 1);
        self.members.last_mut().unwrap()
    }

    pub fn wire_urls(&self, wire: usize) -> Vec<String> {
        self.wires[wire].iter().map(Proxy::url).collect()
    }

    pub fn admin_token(&self) -> String {
        self.disks.read("scheduler0/admin.token").trim().into()
    }

    pub fn leader(&self, mut is_awake: impl FnMut(usize) -> bool) -> Option<usize> {
        let leads = |n: usize| self.urls.len() == 1 || health(&self.urls[n]) == Some(200);
        (0..self.urls.len()).find(|n| is_awake(*n) && leads(*n))
    }

    /// Freezes the leader until a standby, if there is one, has taken over. Faults drawn from a
    /// seed might all be shorter than the lease.
    pub fn depose_leader(&self) {
        if self.urls.len() > 1 {
            let old = kernq_tests::eventually("one leads", || self.leader(|_| true));
            self.signal(old, Signal::STOP);
            kernq_tests::eventually("a standby leads", || self.leader(|n| n != old));
            self.signal(old, Signal::CONT);
        }
    }

    pub fn revive(&mut self, member: usize) {
        let Member { name, process, args, lives } = &mut self.members[member];
        *lives += 1;
        let log = self.logs.join(format!("{name}-{lives}.log"));
        *process = Some(Daemon::spawn(self.disks.kernq(&self.site).args(args), log));
    }

    /// As `kill -9`.
    pub fn kill(&mut self, member: usize) {
        self.examine(member);
        let Some(process) = self.members[member].process.take() else { return };
        for child in process.children().into_iter().filter_map(Child::open) {
            self.history.record(Event::Orphaned { pid: child.pid });
            self.orphans.push(child);
        }
    }

    pub fn signal(&self, member: usize, signal: Signal) {
        self.members[member].process.iter().for_each(|process| process.signal(signal));
    }

    /// Records which orphans have ended, and whether any process has failed by itself.
    pub fn take_stock(&mut self) {
        for orphan in self.orphans.extract_if(.., |orphan| orphan.has_exited()) {
            self.history.record(Event::Exited { pid: orphan.pid });
        }
        (0..self.members.len()).for_each(|member| self.examine(member));
    }

    fn examine(&mut self, member: usize) {
        let Member { name, process, lives, .. } = &mut self.members[member];
        let failed =
            |process: &mut Daemon| process.has_exited() || process.log().contains("panicked");
        if let Some(process) = process.take_if(failed) {
            let log = process.log();
            self.history.record(Event::Surprise(format!("{name}-{lives} failed: {log}")));
        }
    }
}

impl Child {
    pub fn open(pid: u32) -> Option<Self> {
        let handle = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid, handle })
    }

    /// False if it has gone.
    pub fn signal(&self, signal: Signal) -> bool {
        !self.has_exited() && pidfd_send_signal(&self.handle, signal).is_ok()
    }

    fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}
