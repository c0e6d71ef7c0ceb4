//! The settings of `kernq scheduler`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Scheduler")]
pub struct SchedulerSettings {
    /// The command line declares this flag itself, since `up` shares it with the agent.
    #[arg(skip)]
    pub data: Option<PathBuf>,

    /// The address to listen on [default: 127.0.0.1:7410]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,

    /// A placement policy, applied again whenever it is saved
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,

    /// A PostgreSQL database, in place of SQLite in the data folder
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,

    /// Where inputs and results go (s3:// or file://), in place of the data folder
    #[arg(long, value_name = "URL")]
    pub blobs: Option<String>,

    /// Serve HTTPS with this certificate chain (PEM)
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// The key of --tls-cert (PEM)
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// Serve HTTPS with a certificate made for this host name or address, and write ca.pem
    #[arg(long, value_name = "NAME")]
    pub tls_auto: Vec<String>,

    /// Allow plain HTTP beyond loopback, as behind a proxy that ends TLS
    #[arg(long)]
    pub insecure_http: bool,

    /// Delete finished jobs after this long, such as 30d [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    pub keep: Option<Duration>,

    /// Agents to ask Slurm for. Only the config file can give these.
    #[arg(skip)]
    #[serde(deserialize_with = "crate::pool::checked")]
    pub pools: Vec<crate::Pool>,

    /// The one agent has joined before any job comes and no other will, so a job that no device
    /// can run fails at once. Nothing has to outlast the process.
    #[arg(skip)]
    #[serde(skip)]
    pub serverless: bool,
}

impl SchedulerSettings {
    pub const DEFAULT_ADDRESS: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7410);

    pub fn data_folder(&self) -> PathBuf {
        self.data.clone().unwrap_or_else(crate::folders::scheduler_data)
    }

    /// Refuses half a certificate, and plain HTTP beyond loopback that nobody asked for.
    pub fn check_tls(&self) -> Result<(), String> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return Err("--tls-cert and --tls-key go together".into());
        }
        let (address, has_tls) =
            (self.address(), self.tls_cert.is_some() || !self.tls_auto.is_empty());
        if has_tls || self.insecure_http || address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        Err(format!(
            "listening on {address} without TLS would send tokens in the clear: add --tls-auto \
             NAME, or --tls-cert and --tls-key, or --insecure-http if the network is trusted"
        ))
    }

    pub fn address(&self) -> SocketAddr {
        self.listen.unwrap_or(Self::DEFAULT_ADDRESS)
    }
}
