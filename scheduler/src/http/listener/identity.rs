//! A certificate chain with its key.

use std::path::Path;

use anyhow::Context;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

pub fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("can't read PEM certificates from {}", file.display()))
}
