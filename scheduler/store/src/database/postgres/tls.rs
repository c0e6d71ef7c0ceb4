//! libpq's options for TLS: when to use it, and which servers to trust.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};

use super::options::{Mistake, Options, default_file};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

/// By their minor numbers.
const VERSIONS: &[(&str, u8)] = &[("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

/// As `sslrootcert`, it stands for the authorities that this machine trusts.
const SYSTEM: &str = "system";

pub struct Tls {
    pub mode: Mode,
    roots: Option<PathBuf>,
    revocations: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    versions: Vec<&'static SupportedProtocolVersion>,
    names_the_server: bool,
}

impl Tls {
    pub fn take(options: &mut Options) -> Result<Self, Mistake> {
        let mut file = |key, name| {
            let usual = default_file(&format!(".postgresql/{name}"), name).filter(|it| it.exists());
            options.text(key).map(PathBuf::from).or(usual)
        };
        let (roots, revocations) = (file("sslrootcert", "root.crt"), file("sslcrl", "root.crl"));
        let certificate = file("sslcert", "postgresql.crt");
        let key = file("sslkey", "postgresql.key");
        let trusts_system = roots.as_deref() == Some(Path::new(SYSTEM));
        let usual = if trusts_system { Mode::VerifyFull } else { Mode::Prefer };
        let mode = options.choice("sslmode", MODES)?.unwrap_or(usual);
        if trusts_system && mode != Mode::VerifyFull {
            return Err("anybody can get a certificate that sslrootcert=system trusts, so it \
                        needs sslmode=verify-full"
                .into());
        }
        let least = options.choice("ssl_min_protocol_version", VERSIONS)?.unwrap_or(2);
        let most = options.choice("ssl_max_protocol_version", &VERSIONS[2..])?.unwrap_or(3);
        let known = [(3, &rustls::version::TLS13), (2, &rustls::version::TLS12)].into_iter();
        let versions = known.filter(|(minor, _)| (least..=most).contains(minor));
        let versions = versions.map(|(_, version)| version).collect();
        let names_the_server =
            options.choice("sslsni", &[("0", false), ("1", true)])? != Some(false);
        Ok(Self { mode, roots, revocations, certificate, key, versions, names_the_server })
    }

    /// Reads the files anew, since certificates are replaced while a scheduler runs.
    pub fn config(&self) -> Result<ClientConfig, Mistake> {
        kernq_config::use_ring();
        let provider = CryptoProvider::get_default().ok_or("TLS is not set up")?.clone();
        let verifier = Arc::new(self.verifier(provider.clone())?);
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(|_| "ssl_min_protocol_version is above ssl_max_protocol_version")?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match (&self.certificate, &self.key) {
            (None, _) => builder.with_no_client_auth(),
            (Some(_), None) => return Err("sslcert needs its key, in sslkey".into()),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|it| unusable(key, it))?;
                let config = builder.with_client_auth_cert(read_all(certificate)?, key);
                config.map_err(|error| unusable(certificate, error))?
            }
        };
        config.enable_sni = self.names_the_server;
        Ok(config)
    }

    fn verifier(&self, provider: Arc<CryptoProvider>) -> Result<Verifier, Mistake> {
        let checks_name = self.mode == Mode::VerifyFull;
        let Some(file) = &self.roots else {
            if self.mode >= Mode::VerifyCa {
                return Err("this sslmode needs an authority to trust; give sslrootcert=FILE, or \
                            sslmode=verify-full&sslrootcert=system for this machine's"
                    .into());
            }
            return Ok(Verifier { chain: None, roots: Vec::new(), checks_name, provider });
        };
        let roots = match file.to_str() {
            Some(SYSTEM) => rustls_native_certs::load_native_certs().certs,
            _ => read_all(file)?,
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let revocations = self.revocations.as_deref().map(read_all).transpose()?;
        let chain = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone())
            .with_crls(revocations.unwrap_or_default())
            .enforce_revocation_expiration()
            .build()
            .map_err(|error| format!("sslrootcert or sslcrl can't be used: {error}"))?;
        Ok(Verifier { chain: Some(chain), roots, checks_name, provider })
    }
}

fn unusable(file: &Path, error: impl std::fmt::Display) -> Mistake {
    format!("{} can't be used for TLS: {error}", file.display())
}

fn read_all<T: PemObject>(file: &Path) -> Result<Vec<T>, Mistake> {
    match T::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<T>, _>>) {
        Ok(all) if all.is_empty() => Err(unusable(file, "it holds nothing of the right kind")),
        all => all.map_err(|error| unusable(file, error)),
    }
}

#[derive(Debug)]
struct Verifier {
    /// With no authority to trust, any server passes.
    chain: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        use rustls::Error::InvalidCertificate;
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(own, intermediates, name, ocsp, now) {
            // The name is checked last, so all else holds.
            Ok(_) | Err(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {}
            // PostgreSQL's manual has a server show the very certificate that clients trust. Its
            // dates are checked before this.
            Err(InvalidCertificate(Other(why)))
                if matches!(why.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.roots.iter().any(|root| root == own) => {}
            Err(error) => return Err(error),
        }
        if self.checks_name {
            verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, own, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, own, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
