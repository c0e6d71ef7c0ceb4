//! How to reach a scheduler.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Connection")]
pub struct ClientSettings {
    /// The scheduler's address; give several where there are standbys [env: KERNQ_SERVER]
    #[arg(long, global = true, value_name = "URL", value_delimiter = ',', value_parser = Self::server_url)]
    #[serde(deserialize_with = "crate::file::one_or_many")]
    pub server: Vec<Url>,

    /// A file that holds your token [env: KERNQ_TOKEN, the token itself]
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// A certificate authority to trust (PEM) [env: KERNQ_CA]
    #[arg(long, global = true, value_name = "FILE")]
    pub ca: Option<PathBuf>,

    /// Talk only to the scheduler that has this local.pem in its data folder
    #[arg(long, global = true, value_name = "FILE")]
    pub local_cert: Option<PathBuf>,
}

impl ClientSettings {
    pub fn server_url(text: &str) -> Result<Url, String> {
        Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| format!("`{text}` is not an address like https://host:7410"))
    }
}

/// Whether `url` names this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
