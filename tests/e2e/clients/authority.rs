//! What the authority of `--tls-auto` can vouch for.

use kernq_tests::{Cluster, Site};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};

/// An authority of that name, with no limits.
fn unlimited() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "kernq authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

/// Whether those who trust `ca.pem` would accept what the holder of `ca.key` signs for `name`.
fn can_vouch(site: &Site, name: &str) -> bool {
    let issuer =
        Issuer::new(unlimited(), KeyPair::from_pem(&site.read("scheduler/ca.key")).unwrap());
    let params = CertificateParams::new([name.to_owned()]).unwrap();
    let signed = params.signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(site.path("scheduler/ca.pem")).unwrap()).unwrap();
    let provider = kernq_config::ring().into();
    let client =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
    let name = name.try_into().unwrap();
    client.verify_server_cert(signed.der(), &[], &name, &[], UnixTime::now()).is_ok()
}

#[test]
fn a_new_authority_vouches_for_the_schedulers_names_alone() {
    let names = ["--tls-auto", "First.example", "--tls-auto", "192.0.2.7"];
    let mut cluster = Cluster::start(Site::new(), &names);
    for name in ["first.example", "192.0.2.7", "localhost", "127.0.0.1", "::1"] {
        assert!(can_vouch(&cluster, name), "{name}");
    }
    for name in ["bank.example", "www.first.example", "example", "192.0.2.8", "2001:db8::1"] {
        assert!(!can_vouch(&cluster, name), "{name}");
    }

    cluster.scheduler.kill();
    let before = cluster.read("scheduler/ca.pem");
    let more =
        ["scheduler", "--data", "scheduler", "--listen", "127.0.0.1:0", "--tls-auto", "b.example"];
    cluster.kernq(&more).exits(2).says("can't vouch for `b.example`").says("remove ca.pem");
    assert_eq!(cluster.read("scheduler/ca.pem"), before);
}

#[test]
fn an_authority_without_limits_stays_and_serves_any_name() {
    let site = Site::new();
    let key = KeyPair::generate().unwrap();
    let pem = unlimited().self_signed(&key).unwrap().pem();
    site.write("scheduler/ca.key", key.serialize_pem());
    site.write("scheduler/ca.pem", &pem);
    site.write("copy.pem", &pem);
    let cluster = Cluster::start(site, &["--tls-auto", "new.example"]);
    cluster.kernq(&["jobs", "--ca", "copy.pem"]).ok();
    assert_eq!(cluster.read("scheduler/ca.pem"), pem);
}
