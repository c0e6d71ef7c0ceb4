//! How to reach a scheduler.

use std::error::Error;
use std::io;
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

/// Chooses this process's TLS provider, unless one is chosen already.
pub fn use_ring() {
    #[allow(deprecated, reason = "ring builds for every target with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// What to do about a request that failed on the server's certificate.
pub fn certificate_advice(error: &(dyn Error + 'static)) -> Option<&'static str> {
    use rustls::CertificateError::{BadSignature, NotValidForNameContext, UnknownIssuer};
    // An I/O error's `source` passes over the error that it wraps.
    let mut causes = std::iter::successors(Some(error), |&error| match error.downcast_ref() {
        Some(error) => io::Error::get_ref(error).map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    });
    match causes.find_map(|cause| cause.downcast_ref::<rustls::Error>())? {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            Some("give --ca the `ca.pem` from this scheduler's data folder, or its issuer's")
        }
        rustls::Error::InvalidCertificate(NotValidForNameContext { .. }) => {
            Some("use one of those names, or add yours to the scheduler with --tls-auto")
        }
        _ => None,
    }
}
