//! The settings of `kernq agent`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use url::Url;

/// The command line declares the skipped flags itself, since other commands share them.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Agent")]
pub struct AgentSettings {
    #[arg(skip)]
    pub data: Option<PathBuf>,

    #[arg(skip)]
    #[serde(deserialize_with = "crate::file::one_or_many")]
    pub server: Vec<Url>,

    #[arg(skip)]
    pub token_file: Option<PathBuf>,

    #[arg(skip)]
    pub ca: Option<PathBuf>,

    #[arg(skip)]
    pub local_cert: Option<PathBuf>,

    /// This node's name [default: the host's name]
    #[arg(long)]
    pub name: Option<String>,

    /// A fact about this node, for the policy's node.labels
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    #[serde(deserialize_with = "labels")]
    pub label: Vec<String>,

    /// Leave out the devices with this PCI address, UUID, vendor or kind
    #[arg(long, value_name = "SELECTOR")]
    #[serde(deserialize_with = "crate::file::one_or_many")]
    pub exclude: Vec<String>,

    /// State which GPU drives a display, where that can't be detected
    #[arg(long, value_name = "PCI|none")]
    #[serde(deserialize_with = "crate::file::one_or_many")]
    pub display: Vec<String>,

    /// Where sysfs is mounted, as in a container [default: /sys]
    #[arg(long, value_name = "DIR")]
    pub sysfs: Option<PathBuf>,

    /// Run command jobs as well as kernel jobs
    #[arg(long)]
    pub allow_commands: bool,

    /// Let commands read and run what is in this folder; {user} stands for the job's user
    #[arg(long, value_name = "DIR")]
    pub command_read: Vec<PathBuf>,

    /// Let commands read and write in this folder; {user} stands for the job's user
    #[arg(long, value_name = "DIR")]
    pub command_write: Vec<PathBuf>,

    /// Let commands use the network
    #[arg(long)]
    pub command_network: bool,
    /// For a root agent: run each command under the Unix account that is named as its user
    #[arg(long, conflicts_with = "no_sandbox")]
    pub as_submitter: bool,
    /// Every job is that of the person who started this process, as in a run with no server.
    #[arg(skip)]
    #[serde(skip)]
    pub is_personal: bool,
    /// The folders of a scheduler on the same machine, which no command may see.
    #[arg(skip)]
    #[serde(skip)]
    pub secrets: Vec<PathBuf>,

    /// Run jobs unconfined, for a driver that fails in the sandbox
    #[arg(long)]
    pub no_sandbox: bool,

    /// Serve every user even where jobs can't be confined, not only admins
    #[arg(long)]
    pub allow_unconfined: bool,

    /// The cores that tasks can ask for, in all [default: those of the agent]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub cpus: Option<u32>,
    /// The memory that tasks can take, in all [default: 95% of the node's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<String>,
    /// Where compiled programs are cached [default: in the data folder]
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,

    /// The size to which cached inputs and programs together are trimmed [default: 20GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub cache_size: Option<String>,

    /// Exit after this long with no work, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    pub idle_exit: Option<Duration>,

    /// Be gone after this long, and take no task that is expected to run past it
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    pub time_limit: Option<Duration>,
}

impl AgentSettings {
    pub fn data_folder(&self) -> PathBuf {
        self.data.clone().unwrap_or_else(crate::folders::agent_data)
    }

    pub fn cache_folder(&self) -> PathBuf {
        self.cache.clone().unwrap_or_else(|| self.data_folder().join("cache"))
    }

    pub fn cache_bytes(&self) -> Result<u64, String> {
        let text = self.cache_size.as_deref().unwrap_or("20GiB");
        let size: ByteSize = text.parse().map_err(|error| format!("cache-size: {error}"))?;
        Ok(size.as_u64())
    }

    pub fn memory_bytes(&self) -> Result<Option<u64>, String> {
        let size = self.memory.as_deref().map(str::parse::<ByteSize>).transpose();
        Ok(size.map_err(|error| format!("memory: {error}"))?.map(|size| size.as_u64()))
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let pairs = self.label.iter().filter_map(|label| label.split_once('='));
        pairs.map(|(key, value)| (key.into(), value.into())).collect()
    }
}

/// A size is kept as it was typed, because `ByteSize` rounds when it is written to a file.
pub(crate) fn size(text: &str) -> Result<String, String> {
    text.parse::<ByteSize>().map(|_| text.into())
}

fn label(text: &str) -> Result<String, String> {
    match text.split_once('=') {
        Some((key, _)) if !key.is_empty() => Ok(text.into()),
        _ => Err(format!("the label `{text}` is not of the form KEY=VALUE")),
    }
}

fn labels<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let texts: Vec<String> = crate::file::one_or_many(from)?;
    texts.iter().map(|text| label(text).map_err(serde::de::Error::custom)).collect()
}

/// Stands for the job's user in `command-read` and `command-write`.
pub const USER_IN_GRANT: &str = "{user}";

/// The folder above the part of a grant that differs from user to user.
pub fn common_part(grant: &Path) -> PathBuf {
    grant.iter().take_while(|part| !part.to_string_lossy().contains(USER_IN_GRANT)).collect()
}
