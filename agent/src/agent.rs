//! What the link and all lanes share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kernq_config::AgentSettings;
use kernq_jobs::device::Node;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};

use crate::cache::builds::BuildCache;
use crate::cache::disk::Shortage;
use crate::cache::inputs::InputCache;
use crate::command::keeper::Access;
use crate::executor::Toolkit;
use crate::folders::Folders;
use crate::ledger::Ledger;
use crate::life::working_time;
use crate::link::Server;
use crate::process::os;
use crate::sandbox::Sandbox;

pub struct Agent {
    pub ledger: Mutex<Ledger>,
    pub server: Server,
    pub folders: Folders,
    pub inputs: InputCache,
    pub builds: BuildCache,
    pub shortage: Shortage,
    pub toolkit: Toolkit,
    pub sandbox: Sandbox,
    /// What the operator lets confined commands reach.
    pub command_access: Option<Access>,
    /// A permit for each compiler that may work ahead.
    pub spare_cores: Arc<Semaphore>,
    /// Asks discovery to look again.
    pub device_fault: Notify,
    pub runtime: Handle,
    /// When it stops taking work, so as to be gone by its time limit.
    leaves_at: Option<Instant>,
}

impl Agent {
    pub fn open(settings: &AgentSettings, token: &str) -> anyhow::Result<Self> {
        let server = Server::new(settings, token)?;
        let cache_bytes = settings.cache_bytes().map_err(anyhow::Error::msg)?;
        let access = Access {
            read: granted(&settings.command_read)?,
            write: granted(&settings.command_write)?,
            network: settings.command_network,
        };
        let folders = Folders::open(&settings.data_folder(), &settings.cache_folder())?;
        let build_bytes = cache_bytes / 4;
        let inputs = InputCache::open(folders.blobs.clone(), cache_bytes - build_bytes)
            .with_context(|| format!("can't read {}", folders.blobs.display()))?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let sandbox = if settings.no_sandbox { Sandbox::off() } else { Sandbox::detect() };
        Ok(Self {
            ledger: Mutex::default(),
            server,
            inputs,
            builds: BuildCache::new(folders.builds.clone(), build_bytes),
            folders,
            shortage: Shortage::default(),
            toolkit: Toolkit::find(),
            command_access: sandbox.is_enforced().then_some(access),
            sandbox,
            spare_cores: Arc::new(Semaphore::new(cores - 1)),
            device_fault: Notify::new(),
            runtime: Handle::current(),
            leaves_at: settings
                .time_limit
                .and_then(|it| Instant::now().checked_add(working_time(it))),
        })
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.leaves_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    pub fn describe(&self, name: String, settings: &AgentSettings) -> Node {
        let sandboxed = self.sandbox.is_enforced();
        Node {
            name,
            os: std::env::consts::OS.into(),
            arch: std::env::consts::ARCH.into(),
            labels: settings.labels(),
            sandboxed,
            sandbox: self.sandbox.to_string(),
            admins_only: !sandboxed && !settings.allow_unconfined,
            nvcc: self.toolkit.nvcc().is_some(),
            version: env!("CARGO_PKG_VERSION").into(),
            link_version: kernq_jobs::link::VERSION,
        }
    }
}

/// The name that the settings give this node, or else the host's.
pub fn node_name(settings: &AgentSettings) -> anyhow::Result<String> {
    let name = settings.name.clone().unwrap_or_else(os::host_name);
    let is_plain = !name.is_empty() && !name.contains(|c: char| c == '/' || c.is_control());
    ensure!(is_plain, "{name:?} can't name a node: give a --name with no `/` in it");
    Ok(name)
}

fn granted(folders: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let find = |folder: &PathBuf| {
        folder
            .canonicalize()
            .with_context(|| format!("can't open {} to commands", folder.display()))
    };
    folders.iter().map(find).collect()
}
