//! The files that make kernq's roles systemd services.

pub const AGENT: &str = include_str!("../systemd/kernq-agent.service");
pub const SCHEDULER: &str = include_str!("../systemd/kernq-scheduler.service");
pub const USERS: &str = include_str!("../systemd/kernq.sysusers");
