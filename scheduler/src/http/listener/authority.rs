//! The authority of `--tls-auto`. It lasts, and can vouch only for the names that it was made for.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use anyhow::bail;
use kernq_config::private;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{ServerName, UnixTime};

use super::identity::{Identity, certificates};

/// What clients of `--tls-auto` trust, in the data folder.
pub const CA_FILE: &str = "ca.pem";
const CA_KEY_FILE: &str = "ca.key";

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// A certificate for `names`, for loopback and, if the authority allows it, for the bound address.
pub fn issue(names: &[String], bound: IpAddr, data: &Path) -> anyhow::Result<Identity> {
    if let Some(name) = names.iter().find(|name| ServerName::try_from(name.as_str()).is_err()) {
        bail!(
            "--tls-auto takes a host name or an IP address, with no scheme or port, not `{name}`"
        );
    }
    let given = names.iter().map(|name| name.trim_end_matches('.').to_ascii_lowercase());
    let mut names: Vec<_> = given.chain(LOOPBACK.map(String::from)).collect();
    let bound = bound.to_string();
    let authority = Authority::open(data, &[&names[..], std::slice::from_ref(&bound)].concat())?;
    // Clients refuse the whole of a certificate that has one name too many.
    if let Some(name) = names.iter().find(|name| authority.vouch_for(name).is_err()) {
        bail!(
            "the authority in {} was made for other names, and can't vouch for `{name}`. Leave \
             that name out, or remove {CA_FILE} and {CA_KEY_FILE} there to get a new authority, \
             and give its {CA_FILE} to every client and node",
            data.display()
        );
    }
    names.extend(authority.vouch_for(&bound).is_ok().then_some(bound));
    authority.sign(names)
}

struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// As its clients have it, with the limits that it got when it was made.
    roots: RootCertStore,
}

impl Authority {
    /// Makes it for `names`, unless it exists.
    fn open(data: &Path, names: &[String]) -> anyhow::Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "kernq authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.name_constraints = Some(only(names));

        let (key_file, ca_file) = (data.join(CA_KEY_FILE), data.join(CA_FILE));
        let is_new = !key_file.exists();
        if is_new {
            private::write_file(&key_file, KeyPair::generate()?.serialize_pem().as_bytes())?;
        }
        let key = KeyPair::from_pem(&fs::read_to_string(&key_file)?)?;
        if is_new || !ca_file.exists() {
            fs::write(&ca_file, params.self_signed(&key)?.pem())?;
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&ca_file)?);
        Ok(Self { issuer: Issuer::new(params, key), roots })
    }

    fn sign(&self, names: Vec<String>) -> anyhow::Result<Identity> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "kernq scheduler");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((vec![params.signed_by(&key, &self.issuer)?.into()], key.into()))
    }

    /// Signs for `name`, and judges the result as a client would.
    fn vouch_for(&self, name: &str) -> anyhow::Result<()> {
        let (chain, _) = self.sign(vec![name.into()])?;
        let provider = kernq_config::ring().into();
        let client =
            WebPkiServerVerifier::builder_with_provider(self.roots.clone().into(), provider)
                .build()?;
        client.verify_server_cert(&chain[0], &[], &name.try_into()?, &[], UnixTime::now())?;
        Ok(())
    }
}

/// To permit a host's name is to permit all names under it, so those are excluded again.
fn only(names: &[String]) -> NameConstraints {
    let (mut permitted_subtrees, mut excluded_subtrees) = (Vec::new(), Vec::new());
    for name in names {
        if let Ok(address) = name.parse::<IpAddr>() {
            let bits = if address.is_ipv4() { 32 } else { 128 };
            let alone = CidrSubnet::from_addr_prefix(address, bits);
            permitted_subtrees.push(GeneralSubtree::IpAddress(alone));
            continue;
        }
        permitted_subtrees.push(GeneralSubtree::DnsName(name.clone()));
        let under = format!(".{name}");
        if !names.iter().any(|other| other.ends_with(&under)) {
            excluded_subtrees.push(GeneralSubtree::DnsName(under));
        }
    }
    NameConstraints { permitted_subtrees, excluded_subtrees }
}
