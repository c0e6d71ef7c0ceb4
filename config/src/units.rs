//! The files that make kernq's roles systemd services and launchd jobs.

pub const AGENT: &str = include_str!("../systemd/kernq-agent.service");
pub const SCHEDULER: &str = include_str!("../systemd/kernq-scheduler.service");
pub const USERS: &str = include_str!("../systemd/kernq.sysusers");

pub const LAUNCHD_AGENT: &str = include_str!("../launchd/kernq.agent.plist");
pub const LAUNCHD_SCHEDULER: &str = include_str!("../launchd/kernq.scheduler.plist");

pub const APPARMOR: &str = include_str!("../apparmor/kernq");
