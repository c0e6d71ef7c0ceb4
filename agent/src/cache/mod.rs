//! What the agent keeps on disk for each user, within a size limit, and the room left on that disk.

pub mod builds;
pub mod disk;
pub mod download;
pub mod drivers;
pub mod folders;
pub mod inputs;
pub mod journal;

use anyhow::Context;
use kernq_config::AgentSettings;

use self::builds::BuildCache;
use self::folders::Folders;
use self::inputs::InputCache;

const PERSONAL_INPUT_BYTES: u64 = 64 << 20;

pub struct Cache {
    pub folders: Folders,
    pub inputs: InputCache,
    pub builds: BuildCache,
}

impl Cache {
    pub fn open(settings: &AgentSettings) -> anyhow::Result<Self> {
        let bytes = settings.cache_bytes().map_err(anyhow::Error::msg)?;
        let folders = Folders::open(&settings.data_folder(), &settings.cache_folder())?;
        let build_bytes = bytes / 4;
        // A personal agent links to its scheduler's files, and would only keep deleted ones alive.
        let input_bytes =
            if settings.is_personal { PERSONAL_INPUT_BYTES } else { bytes - build_bytes };
        let inputs = InputCache::open(folders.blobs.clone(), input_bytes)
            .with_context(|| format!("can't read {}", folders.blobs.display()))?;
        Ok(Self { inputs, builds: BuildCache::new(folders.builds.clone(), build_bytes), folders })
    }
}
