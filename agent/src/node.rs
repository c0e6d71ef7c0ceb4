//! What the agent tells the scheduler of its node.

use anyhow::ensure;
use kernq_backends::Toolkit;
use kernq_config::AgentSettings;
use kernq_jobs::device::Node;
use kernq_os::sandbox::Sandbox;

/// The name that the settings give this node, or else the host's.
pub fn node_name(settings: &AgentSettings) -> anyhow::Result<String> {
    let name = settings.name.clone().unwrap_or_else(kernq_os::host_name);
    let is_plain = !name.is_empty() && !name.contains(|c: char| c == '/' || c.is_control());
    ensure!(is_plain, "{name:?} can't name a node: give a --name with no `/` in it");
    Ok(name)
}

pub fn describe(
    name: String,
    settings: &AgentSettings,
    sandbox: &Sandbox,
    toolkit: &Toolkit,
) -> Node {
    let sandboxed = sandbox.is_enforced();
    Node {
        name,
        os: std::env::consts::OS.into(),
        arch: std::env::consts::ARCH.into(),
        labels: settings.labels(),
        sandboxed,
        sandbox: sandbox.to_string(),
        admins_only: !sandboxed && !settings.allow_unconfined,
        nvcc: toolkit.nvcc().is_some(),
        version: env!("CARGO_PKG_VERSION").into(),
        link_version: kernq_jobs::link::VERSION,
    }
}
