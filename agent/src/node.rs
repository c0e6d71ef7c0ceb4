//! What the agent tells the scheduler of its node.

use anyhow::ensure;
use kernq_config::AgentSettings;
use kernq_jobs::device::{Backend, Node};

use crate::lane::Services;

/// The name that the settings give this node, or else the host's.
pub fn node_name(settings: &AgentSettings) -> anyhow::Result<String> {
    let name = settings.name.clone().unwrap_or_else(kernq_os::host_name);
    let is_plain = !name.is_empty() && !name.contains(|c: char| c == '/' || c.is_control());
    ensure!(is_plain, "{name:?} can't name a node: give a --name with no `/` in it");
    Ok(name)
}

pub fn describe(name: String, settings: &AgentSettings, services: &Services) -> Node {
    let Services { sandbox, toolkit, command_access: access, capacity, .. } = services;
    let sandboxed = sandbox.is_enforced();
    Node {
        name,
        os: std::env::consts::OS.into(),
        arch: std::env::consts::ARCH.into(),
        labels: settings.labels(),
        sandboxed,
        sandbox: sandbox.to_string(),
        isolation_problem: access.isolation_problem.clone(),
        as_submitter: access.as_submitter || access.is_personal,
        admins_only: !sandboxed && !settings.allow_unconfined,
        cpus: capacity.cpus,
        memory: capacity.memory,
        disk: capacity.disk,
        nvcc: toolkit.nvcc().is_some(),
        sanitizers: services
            .oclgrind
            .iter()
            .map(|_| Backend::Opencl)
            .chain(toolkit.compute_sanitizer.iter().map(|_| Backend::Cuda))
            .collect(),
        version: env!("CARGO_PKG_VERSION").into(),
        link_version: kernq_jobs::link::VERSION,
    }
}
