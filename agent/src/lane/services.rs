//! What all the lanes of a node share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kernq_backends::Toolkit;
use kernq_backends::drivers::locator::Locator;
use kernq_config::AgentSettings;
use kernq_os::sandbox::Sandbox;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

use super::access::CommandAccess;
use super::capacity::Capacity;
use crate::cache::Cache;
use crate::cache::journal::Journal;
use crate::client::Client;
use crate::state::State;

const LOOK_FOR_ROOM: Duration = Duration::from_secs(1);

pub struct Services {
    pub state: Arc<Mutex<State>>,
    pub client: Arc<Client>,
    pub cache: Arc<Cache>,
    pub toolkit: Toolkit,
    pub oclgrind: Option<Locator>,
    pub sandbox: Sandbox,
    pub command_access: CommandAccess,
    pub journal: Journal,
    pub capacity: Capacity,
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
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let sandbox = if settings.no_sandbox { Sandbox::off() } else { Sandbox::detect() };
        let cache = Arc::new(Cache::open(settings)?);
        Ok(Self {
            state,
            client,
            toolkit: Toolkit::find(),
            oclgrind: Locator::oclgrind(),
            capacity: Capacity::measure(settings, &cache.folders.work)?,
            command_access: CommandAccess::new(settings, &sandbox, &cache.folders)?,
            journal: Journal::new(&cache.folders),
            cache,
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
