//! The schedulers of one cluster, and how a client or an agent knows that it has reached one.
//!
//! Anyone may listen on a loopback port, so a token from a scheduler's data folder must not simply
//! be sent there. Every scheduler therefore also answers TLS for a name under [`LOCAL_DOMAIN`], with
//! a certificate that lies in its folder. The handshake is the proof: each connection makes it
//! anew, and whoever passes it on to the real scheduler can't read what follows.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::path::Path;

use reqwest::{Certificate, ClientBuilder, redirect};
use url::Url;

/// In a scheduler's data folder.
pub const LOCAL_CERT_FILE: &str = "local.pem";

/// No name under `.invalid` is ever in the DNS, so none can be a scheduler's public one.
pub const LOCAL_DOMAIN: &str = "kernq.invalid";

pub enum Trust {
    /// The system's authorities.
    System,
    /// These authorities, in PEM.
    Authorities(Vec<u8>),
    /// The one scheduler that has this [`LOCAL_CERT_FILE`], whatever scheme its address has.
    Local(Vec<u8>),
}

impl Trust {
    /// What the settings `local-cert` and `ca` ask for. The first is the stricter.
    pub fn read(local_cert: Option<&Path>, ca: Option<&Path>) -> Result<Self, String> {
        let Some(file) = local_cert.or(ca) else { return Ok(Self::System) };
        let name = file.display();
        let pem = std::fs::read(file).map_err(|error| format!("can't read {name}: {error}"))?;
        if !Certificate::from_pem_bundle(&pem).is_ok_and(|all| !all.is_empty()) {
            return Err(format!("{name} holds no certificate in PEM form"));
        }
        Ok(if local_cert.is_some() { Self::Local(pem) } else { Self::Authorities(pem) })
    }
}

pub struct Schedulers {
    all: Vec<Scheduler>,
    trust: Trust,
}

struct Scheduler {
    address: Url,
    /// What requests start with. It keeps the address's own path, which a proxy may have.
    base: String,
    /// The made-up name in `base`, and where it leads.
    alias: Option<(String, Vec<SocketAddr>)>,
}

impl Schedulers {
    /// Fails if there is no address, or one that can't be used.
    pub fn new(addresses: Vec<Url>, trust: Trust) -> Result<Self, String> {
        if addresses.is_empty() {
            return Err("no scheduler's address is given: give --server".into());
        }
        let all = addresses.into_iter().enumerate().map(|(index, address)| {
            if !matches!(address.scheme(), "http" | "https") {
                return Err(format!("the server `{address}` must start with http:// or https://"));
            }
            let (mut base, mut alias) = (address.to_string(), None);
            if let Trust::Local(_) = trust {
                let name = format!("s{index}.{LOCAL_DOMAIN}");
                let port = address.port_or_known_default().unwrap_or_default();
                let sockets = address.socket_addrs(|| None);
                let sockets = sockets.map_err(|error| format!("can't find {address}: {error}"))?;
                base = format!("https://{name}:{port}{}", address.path());
                alias = Some((name, sockets));
            }
            Ok(Scheduler { address, base: base.trim_end_matches('/').into(), alias })
        });
        Ok(Self { all: all.collect::<Result<_, _>>()?, trust })
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// The address as it was given. Turns count on past the last, and then start over.
    pub fn address(&self, turn: usize) -> &Url {
        &self.all[turn % self.count()].address
    }

    /// For a client that is built from [`Self::http`].
    pub fn url(&self, turn: usize, path: &str) -> String {
        format!("{}{path}", self.all[turn % self.count()].base)
    }

    /// A client that checks who answers, and follows no redirect.
    pub fn http(&self) -> reqwest::Result<ClientBuilder> {
        use_ring();
        let mut builder = ClientBuilder::new().redirect(redirect::Policy::none());
        if self.all.iter().all(|it| it.alias.is_some() || crate::is_loopback(&it.address)) {
            builder = builder.no_proxy();
        }
        for (name, sockets) in self.all.iter().flat_map(|it| &it.alias) {
            builder = builder.resolve_to_addrs(name, sockets);
        }
        Ok(match &self.trust {
            Trust::Authorities(pem) | Trust::Local(pem) => {
                builder.tls_certs_only(Certificate::from_pem_bundle(pem)?)
            }
            // Reading the system's certificates takes longer than a small job, and some have none.
            Trust::System if self.all.iter().all(|it| it.address.scheme() == "http") => {
                builder.tls_certs_only([])
            }
            Trust::System => builder,
        })
    }

    /// What to do about a request that failed in its TLS handshake.
    pub fn advice(&self, error: &(dyn Error + 'static)) -> Option<&'static str> {
        use rustls::CertificateError::{BadSignature, NotValidForNameContext, UnknownIssuer};
        // An I/O error's `source` passes over the error that it wraps.
        let mut causes = std::iter::successors(Some(error), |&error| match error.downcast_ref() {
            Some(error) => io::Error::get_ref(error).map(|inner| inner as &(dyn Error + 'static)),
            None => error.source(),
        });
        match causes.find_map(|cause| cause.downcast_ref::<rustls::Error>())? {
            _ if matches!(self.trust, Trust::Local(_)) => Some(
                "what listens there has not proved that it is the scheduler with your `local.pem`, \
                 so it got no token. Another scheduler takes a token of its own: see `kernq login`",
            ),
            rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
                Some("give --ca the `ca.pem` from this scheduler's data folder, or its issuer's")
            }
            rustls::Error::InvalidCertificate(NotValidForNameContext { .. }) => {
                Some("use one of those names, or add yours to the scheduler with --tls-auto")
            }
            rustls::Error::AlertReceived(rustls::AlertDescription::AccessDenied) => {
                Some("if this scheduler has no TLS, start its address with http://")
            }
            _ => None,
        }
    }
}

/// Chooses this process's TLS provider, unless one is chosen already.
pub fn use_ring() {
    let _ = ring().install_default();
}

#[allow(deprecated, reason = "ring builds for every target with a C compiler alone")]
pub fn ring() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
