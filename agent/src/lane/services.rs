//! What all the lanes of a node share.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kernq_backends::Toolkit;
use kernq_config::AgentSettings;
use kernq_os::sandbox::{Access, Sandbox};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

use crate::cache::Cache;
use crate::client::Client;
use crate::state::State;

const LOOK_FOR_ROOM: Duration = Duration::from_secs(1);

pub struct Services {
    pub state: Arc<Mutex<State>>,
    pub client: Arc<Client>,
    pub cache: Arc<Cache>,
    pub toolkit: Toolkit,
    pub sandbox: Sandbox,
    /// What the operator lets confined commands reach.
    pub command_access: Option<Access>,
    /// A permit for each compiler that may work ahead.
    pub spare_cores: Arc<Semaphore>,
    /// Asks discovery to look again.
    pub device_fault: Notify,
    pub runtime: Handle,
    disk_filled: Notify,
}

impl Services {
    pub fn new(
        settings: &AgentSettings,
        state: Arc<Mutex<State>>,
        client: Arc<Client>,
    ) -> anyhow::Result<Self> {
        let access = Access {
            read: granted(&settings.command_read)?,
            write: granted(&settings.command_write)?,
            network: settings.command_network,
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let sandbox = if settings.no_sandbox { Sandbox::off() } else { Sandbox::detect() };
        Ok(Self {
            state,
            client,
            cache: Arc::new(Cache::open(settings)?),
            toolkit: Toolkit::find(),
            command_access: sandbox.is_enforced().then_some(access),
            sandbox,
            spare_cores: Arc::new(Semaphore::new(cores - 1)),
            device_fault: Notify::new(),
            runtime: Handle::current(),
            disk_filled: Notify::new(),
        })
    }

    /// The node takes no work until [`Self::resume_when_possible`] finds room.
    pub fn pause_for_disk(&self, error: &io::Error) {
        let folder = self.cache.folders.work.display();
        let reason = format!("the agent can't write to {folder}: {error}; it resumes once it can");
        tracing::warn!("{reason}");
        self.state.lock().set_pause(Some(reason));
        self.disk_filled.notify_one();
    }

    pub async fn resume_when_possible(&self) {
        loop {
            self.disk_filled.notified().await;
            sleep(LOOK_FOR_ROOM).await;
            while !self.cache.has_recovered() {
                sleep(LOOK_FOR_ROOM).await;
            }
            tracing::info!("the disk has room again");
            self.state.lock().set_pause(None);
        }
    }
}

fn granted(folders: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let find = |folder: &PathBuf| {
        folder
            .canonicalize()
            .with_context(|| format!("can't open {} to commands", folder.display()))
    };
    folders.iter().map(find).collect()
}
