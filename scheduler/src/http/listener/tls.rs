//! The scheduler's certificates: its public one if it has TLS, and the one that proves to clients
//! on this machine that it owns its data folder.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use kernq_config::{LOCAL_CERT_FILE, LOCAL_DOMAIN, SchedulerSettings, private};
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use super::authority;
use super::identity::{Identity, certificates};

const LOCAL_KEY_FILE: &str = "local.key";

#[derive(Clone)]
pub struct Tls {
    pub acceptor: TlsAcceptor,
    /// Whether there is a public certificate, and so no plain HTTP.
    pub is_required: bool,
}

impl Tls {
    pub fn new(settings: &SchedulerSettings, data: &Path) -> anyhow::Result<Self> {
        kernq_config::use_ring();
        let provider = CryptoProvider::get_default().context("no cryptography is set up")?;
        let load = |(chain, key): Identity| CertifiedKey::from_der(chain, key, provider);
        let public = public(settings, data)?.map(load).transpose();
        let public =
            public.context("--tls-cert and --tls-key are not a certificate and its key")?;
        // A run with no server has no client but itself, and holds its port for as long as it lasts.
        let local = (!settings.serverless).then(|| anyhow::Ok(load(local(data)?)?));
        let local = local.transpose().with_context(|| {
            let file = data.join(LOCAL_CERT_FILE);
            format!("can't set up {} (if it is removed, another is made)", file.display())
        })?;
        let is_required = public.is_some();
        let by_name = ByName { public: public.map(Arc::new), local: local.map(Arc::new) };
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(by_name));
        Ok(Self { acceptor: Arc::new(config).into(), is_required })
    }
}

#[derive(Debug)]
struct ByName {
    public: Option<Arc<CertifiedKey>>,
    local: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        match hello.server_name().and_then(|name| name.split_once('.')) {
            Some((_, LOCAL_DOMAIN)) => self.local.clone(),
            _ => self.public.clone(),
        }
    }
}

fn public(settings: &SchedulerSettings, data: &Path) -> anyhow::Result<Option<Identity>> {
    match (&settings.tls_cert, &settings.tls_key, &settings.tls_auto[..]) {
        (None, None, []) => Ok(None),
        (Some(chain), Some(key), []) => read(chain, key).map(Some),
        (None, None, names) => authority::issue(names, settings.address().ip(), data)
            .context("can't make a certificate")
            .map(Some),
        _ => bail!("give --tls-auto, or --tls-cert and --tls-key, but not both"),
    }
}

/// It lasts, so that clients which are running know the scheduler again after a restart.
fn local(data: &Path) -> anyhow::Result<Identity> {
    let (cert_file, key_file) = (data.join(LOCAL_CERT_FILE), data.join(LOCAL_KEY_FILE));
    if !cert_file.exists() || !key_file.exists() {
        let mut params = CertificateParams::new([format!("*.{LOCAL_DOMAIN}")])?;
        params.distinguished_name.push(DnType::CommonName, "kernq data folder");
        let key = KeyPair::generate()?;
        private::write_file(&key_file, key.serialize_pem().as_bytes())?;
        private::write_file(&cert_file, params.self_signed(&key)?.pem().as_bytes())?;
    }
    read(&cert_file, &key_file)
}

fn read(chain: &Path, key: &Path) -> anyhow::Result<Identity> {
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("can't read a PEM key from {}", key.display()))?;
    Ok((certificates(chain)?, key))
}
