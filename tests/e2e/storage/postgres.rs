//! libpq's options, side by side with `psql`, on a server of the test's own.

use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt as _, chown};
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use kernq_tests::{Daemon, Outcome, Signal, Site, checkout, private_address};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use self::Verdict::{Both, Neither, OnlyPsql};
use super::releases::unpack;

const RULES: &str = "
    local all all trust
    hostssl all certified all cert
    hostssl all sealed all trust
    hostnossl all plain all trust
    host all guarded all scram-sha-256
    host all kernq all trust";

/// Who connects.
#[derive(Clone, Copy)]
enum Verdict {
    Both,
    /// With words from kernq's refusal.
    Neither(&'static str),
    OnlyPsql(&'static str),
}

struct Server {
    process: Option<Daemon>,
    /// The ids that it runs under, since PostgreSQL refuses to be root.
    account: Option<(u32, u32)>,
    host: String,
    site: Site,
}

fn authority(name: &str, host: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::new([host.into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

impl Server {
    /// It holds a store, so that `kernq migrate` ends as soon as it has connected.
    fn new() -> Self {
        let id = |flag| Outcome::of(Command::new("id").args([flag, "postgres"])).ok().stdout;
        let id = |flag| id(flag).trim().parse().unwrap();
        let account = rustix::process::geteuid().is_root().then(|| (id("-u"), id("-g")));
        let (site, host) = (Self::client_site(), private_address().replace(":0", ""));
        let mut server = Self { process: None, account, host, site };
        server.make_certificates();
        server.own("");
        let flags = ["-D", "db", "-U", "kernq", "-E", "UTF8", "--no-sync"];
        Outcome::of(server.program("initdb").args(flags)).ok();
        server.site.write("db/pg_hba.conf", RULES);
        server.restart("server");
        let roles = ["certified", "sealed", "plain", "guarded PASSWORD 'a+b:c'"];
        let roles = roles.map(|role| format!("CREATE USER {role} SUPERUSER;")).concat();
        server.psql(&server.url(""), &[], &roles).ok();
        let url = server.url("");
        Self::client_site().kernq(&["migrate", "--data", "scheduler", "--database", &url]).ok();
        server
    }

    fn client_site() -> Site {
        unpack(&checkout("tests/releases/0.1.0"))
    }

    fn make_certificates(&self) {
        let (ours, other) = (authority("ours", &self.host), authority("other", &self.host));
        self.save("ours", &ours.pem(), ours.key());
        self.save("other", &other.pem(), other.key());
        for name in ["server", "certified"] {
            let mut params = CertificateParams::new([self.host.clone()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            let key = KeyPair::generate().unwrap();
            self.save(name, &params.signed_by(&key, &ours).unwrap().pem(), &key);
        }
    }

    fn save(&self, name: &str, certificate: &str, key: &KeyPair) {
        self.site.write(&format!("{name}.crt"), certificate);
        self.write_private(&format!("{name}.key"), &key.serialize_pem());
    }

    fn write_private(&self, name: &str, text: &str) {
        let file = self.site.write(name, text);
        std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o600)).unwrap();
    }

    fn own(&self, name: &str) {
        let (user, group) = self.account.unzip();
        chown(self.site.path(name), user, group).unwrap();
    }

    fn program(&self, name: &str) -> Command {
        let mut command = self.site.program(name);
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        command
    }

    fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(Signal::INT);
            process.wait();
        }
    }

    /// With the certificate of this name, or with no TLS.
    fn restart(&mut self, certificate: &str) {
        self.stop();
        let mut command = self.program("postgres");
        command.args(["-F", "-D", "db", "-h", &self.host, "-k"]).arg(self.site.path(""));
        if !certificate.is_empty() {
            self.own(&format!("{certificate}.key"));
            command.args(["--ssl=on", "--ssl-ca-file=../ours.crt"]);
            command.arg(format!("--ssl-cert-file=../{certificate}.crt"));
            command.arg(format!("--ssl-key-file=../{certificate}.key"));
        }
        let process = self.process.insert(Daemon::spawn(&mut command, self.site.path("db.log")));
        process.wait_for("is ready to accept");
    }

    fn url(&self, query: &str) -> String {
        format!("postgres://kernq@{}/postgres?{query}", self.host)
    }

    fn psql(&self, url: &str, variables: &[(&str, &str)], statement: &str) -> Outcome {
        let mut psql = self.site.program("psql");
        Outcome::of(psql.envs(variables.iter().copied()).args([url, "-wXc", statement]))
    }

    fn kernq(&self, url: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut kernq = self.site.command(&["migrate", "--data", "scheduler", "--database", url]);
        Outcome::of(kernq.envs(variables.iter().copied()))
    }

    /// `options` has the URL's query, and then variables, with spaces between.
    #[track_caller]
    fn compare(&self, options: &str, verdict: Verdict) {
        let mut words = options.split(' ');
        let url = self.url(words.next().unwrap());
        let variables = Vec::from_iter(words.map(|word| word.split_once('=').unwrap()));
        let (psql, kernq) = (self.psql(&url, &variables, "SELECT"), self.kernq(&url, &variables));
        assert_eq!(psql.code == Some(0), !matches!(verdict, Neither(_)), "{options}: {psql:?}");
        let words = match verdict {
            Both => "already holds a store",
            Neither(words) | OnlyPsql(words) => words,
        };
        assert!(kernq.stderr.contains(words), "{options}: {kernq:?}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn kernq_trusts_the_servers_that_psql_trusts() {
    let mut server = Server::new();
    let (stranger, elsewhere) = (Neither("UnknownIssuer"), format!("hostaddr={}", server.host));
    for (options, verdict) in [
        ("sslmode=require", Both),
        ("sslmode=require&sslrootcert=ours.crt", Both),
        ("sslmode=require&sslrootcert=other.crt", stranger),
        (" PGSSLMODE=require PGSSLROOTCERT=other.crt", stranger),
        ("sslrootcert=ours.crt PGSSLMODE=verify-full PGSSLROOTCERT=other.crt", Both),
        ("sslmode=verify-ca&sslrootcert=other.crt SSL_CERT_FILE=ours.crt", stranger),
        ("sslmode=verify-full&sslrootcert=other.crt SSL_CERT_FILE=ours.crt", stranger),
        ("sslmode=verify-ca SSL_CERT_FILE=ours.crt", Neither("needs an authority")),
        ("sslmode=verify-ca&sslrootcert=system", Neither("needs sslmode=verify-full")),
        (&format!("sslmode=verify-ca&sslrootcert=ours.crt&host=db&{elsewhere}"), Both),
        (&format!("sslmode=verify-full&sslrootcert=ours.crt&host=db&{elsewhere}"), Neither("name")),
        ("sslmode=require&sslrootcert=missing.crt", OnlyPsql("missing.crt")),
        (" PGSSLMODE=verify_full", Neither("`PGSSLMODE`")),
        ("user=sealed&sslmode=allow", Both),
        ("user=sealed&sslmode=disable", Neither("pg_hba.conf")),
        ("user=sealed&sslrootcert=other.crt", stranger),
        ("user=plain", Both),
        ("user=plain&sslmode=require", Neither("pg_hba.conf")),
        ("user=certified&sslcert=certified.crt&sslkey=certified.key", Both),
        ("user=certified", Neither("certificate")),
        ("sslmode=require&ssl_max_protocol_version=TLSv1.2", Both),
    ] {
        server.compare(options, verdict);
    }
    // psql has this from version 16 on.
    let system = |file| server.kernq(&server.url("sslrootcert=system"), &[("SSL_CERT_FILE", file)]);
    system("ours.crt").says("already holds a store");
    system("other.crt").says("UnknownIssuer");

    server.site.write("home/.postgresql/root.crt", server.site.read("other.crt"));
    server.compare("sslmode=require", stranger);
    server.restart("other");
    server.compare("sslmode=verify-full", Both);
    server.compare("sslmode=require&sslrootcert=ours.crt", Neither("TLS with the server failed"));
    server.restart("");
    server.compare("", Both);
    server.compare(" PGREQUIRESSL=1", Neither("the server has none"));
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn no_option_for_the_servers_is_dropped() {
    let mut server = Server::new();
    server.write_private("passwords", "elsewhere:*:*:*:wrong\n*:5432:postgres:guarded:a+b\\:c\n");
    let read_only = "options=-cdefault_transaction_read_only%3Don";
    let ruled_out = Neither("target_session_attrs rules out");
    for (options, verdict) in [
        ("user=guarded&password=a+b:c&channel_binding=prefer&connect_timeout=0", Both),
        ("user=guarded&passfile=passwords", Both),
        ("user=guarded PGPASSWORD=wrong PGPASSFILE=passwords", Neither("authentication failed")),
        ("channel_binding=require", Neither("`channel_binding`")),
        ("user=guarded PGPASSWORD=a+b:c PGCHANNELBINDING=require", OnlyPsql("PGCHANNELBINDING")),
        ("gssencmode=require", Neither("`gssencmode`")),
        ("sslmod=require", Neither("`sslmod`")),
        (" PGSERVICE=production", Neither("`PGSERVICE`")),
        ("connect_timeout=soon", Neither("`connect_timeout`")),
        ("keepalives_idle=30&keepalives_count=3&tcp_user_timeout=9000&application_name=x", Both),
        (&format!("host={}&sslmode=require", server.site.path("").display()), Both),
        (&format!("host={0},{0}", server.host), OnlyPsql("one host")),
        ("target_session_attrs=read-write", Both),
        ("target_session_attrs=standby", Neither("`target_session_attrs`")),
        (&format!("{read_only} PGTARGETSESSIONATTRS=read-write"), ruled_out),
    ] {
        server.compare(options, verdict);
    }
    server.site.write("db/standby.signal", "");
    server.restart("");
    server.compare("target_session_attrs=primary", ruled_out);
}

#[test]
fn connect_timeout_says_how_long_a_silent_server_is_waited_for() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let migrate = |seconds: u32| {
        let (site, address) = (Server::client_site(), silent.local_addr().unwrap());
        let url = format!("postgres://kernq@{address}/kernq?connect_timeout={seconds}");
        let mut command = site.command(&["migrate", "--data", "scheduler", "--database", &url]);
        (Daemon::spawn(&mut command, site.path("log")), silent.accept().unwrap(), site)
    };
    let (mut patient, mut hasty) = (migrate(600), migrate(2));
    hasty.0.wait_for("out of reach");
    assert!(!patient.0.has_exited());
}
