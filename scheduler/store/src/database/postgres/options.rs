//! Reads a connection URL and the `PG…` variables, as libpq does.
//!
//! Whoever honours an option takes it out, and what is left in the end is refused. So none can be
//! dropped.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

/// The variables that stand in for options which the URL lacks.
const VARIABLES: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("client_encoding", "PGCLIENTENCODING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssdelegation", "PGGSSDELEGATION"),
    ("gssencmode", "PGGSSENCMODE"),
    ("gsslib", "PGGSSLIB"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("krbsrvname", "PGKRBSRVNAME"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("max_protocol_version", "PGMAXPROTOCOLVERSION"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcompression", "PGSSLCOMPRESSION"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

/// Options that kernq has no code for, with the values that ask for nothing beyond what it does.
const MET_ANYWAY: &[(&str, &[&str])] = &[
    ("channel_binding", &["disable", "prefer"]),
    ("client_encoding", &["UTF8", "utf8", "UTF-8", "utf-8", "auto"]),
    ("gssdelegation", &["0"]),
    ("gssencmode", &["disable", "prefer"]),
    ("load_balance_hosts", &["disable"]),
    ("max_protocol_version", &["3.0"]),
    ("min_protocol_version", &["3.0"]),
    ("requiressl", &["0"]),
    ("sslcertmode", &["allow"]),
    ("sslcompression", &["0"]),
    ("sslnegotiation", &["postgres"]),
];

/// What is wrong with the options. It never quotes a value, which may be part of a password.
pub type Mistake = String;

pub struct Options(BTreeMap<String, Given>);

struct Given {
    value: String,
    /// The option's name or its variable's, whichever the operator wrote.
    name: String,
}

impl Options {
    /// `address` is what follows `postgres://`.
    pub fn read(address: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Mistake> {
        let mut options = Self(BTreeMap::new());
        for (key, name) in VARIABLES {
            if let Some(value) = variable(name) {
                options.0.insert(key.to_string(), Given { value, name: name.to_string() });
            }
        }
        for (key, value) in split(address)? {
            let (key, value) = match (decode(key)?, decode(value)?) {
                // The spellings of JDBC and of old releases of libpq.
                (key, value)
                    if matches!((&*key, &*value), ("ssl", "true") | ("requiressl", "1")) =>
                {
                    ("sslmode".into(), "require".into())
                }
                pair => pair,
            };
            options.0.insert(key.clone(), Given { value, name: key });
        }
        if options.0.get("requiressl").is_some_and(|given| given.value == "1") {
            let name = options.0.remove("requiressl").map(|given| given.name).unwrap_or_default();
            options.0.entry("sslmode".into()).or_insert(Given { value: "require".into(), name });
        }
        Ok(options)
    }

    /// An empty text is as good as none.
    pub fn text(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).map(|given| given.value).filter(|value| !value.is_empty())
    }

    /// `what` completes "it has to be".
    pub fn parsed<T: FromStr>(&mut self, key: &str, what: &str) -> Result<Option<T>, Mistake> {
        let given = self.0.remove(key).filter(|given| !given.value.is_empty());
        let parse = |Given { value, name }| {
            value.trim().parse().map_err(|_| format!("`{name}` has to be {what}"))
        };
        given.map(parse).transpose()
    }

    pub fn choice<T: Copy>(&mut self, key: &str, all: &[(&str, T)]) -> Result<Option<T>, Mistake> {
        let Some(Given { value, name }) = self.0.remove(key) else { return Ok(None) };
        let chosen = all.iter().find(|(word, _)| *word == value).map(|(_, meaning)| *meaning);
        let words = Vec::from_iter(all.iter().map(|(word, _)| *word)).join(", ");
        chosen.map(Some).ok_or(format!("kernq takes `{name}` only as one of: {words}"))
    }

    pub fn refuse_the_rest(mut self) -> Result<(), Mistake> {
        for (key, values) in MET_ANYWAY {
            self.choice(key, &Vec::from_iter(values.iter().map(|value| (*value, ()))))?;
        }
        match self.0.into_values().find(|given| !given.value.is_empty()) {
            Some(Given { name, .. }) => Err(format!("kernq can't honour `{name}`; leave it out")),
            None => Ok(()),
        }
    }
}

/// The options in `USER:PASSWORD@HOST:PORT/NAME?KEY=VALUE&…`, of which every part may be missing.
fn split(address: &str) -> Result<Vec<(&str, &str)>, Mistake> {
    let (address, query) = address.split_once('?').unwrap_or((address, ""));
    let (authority, name) = address.split_once('/').unwrap_or((address, ""));
    let (login, server) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (host, port) = match server.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port),
        _ => (server, ""),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let mut pairs = vec![("user", user), ("password", password), ("dbname", name)];
    pairs.extend([("host", host), ("port", port)]);
    pairs.retain(|(_, value)| !value.is_empty());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(pair.split_once('=').ok_or("each option in the URL has to be NAME=VALUE")?);
    }
    Ok(pairs)
}

fn decode(text: &str) -> Result<String, Mistake> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|it| !it.contains('\0'));
    Ok(decoded.ok_or("the URL has a %-escape that is not text")?.into_owned())
}

/// Where libpq looks for a file that no option names.
pub fn default_file(on_unix: &str, on_windows: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        Some(PathBuf::from(std::env::var_os("APPDATA")?).join("postgresql").join(on_windows))
    } else {
        Some(std::env::home_dir()?.join(on_unix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(address: &str, keys: &[&str]) -> Vec<String> {
        let variable = |name: &str| matches!(name, "PGHOST" | "PGUSER").then(|| name.to_owned());
        let mut options = Options::read(address, variable).unwrap();
        keys.iter().map(|key| options.text(key).unwrap_or_default()).collect()
    }

    #[test]
    fn a_url_is_read_as_libpq_reads_it() {
        let keys = ["user", "password", "host", "port", "dbname"];
        assert_eq!(values("", &keys), ["PGUSER", "", "PGHOST", "", ""]);
        assert_eq!(values("a:b%2F:c@[::1]:5/d", &keys), ["a", "b/:c", "::1", "5", "d"]);
        assert_eq!(values("[::1]?password=x+y", &keys), ["PGUSER", "x+y", "::1", "", ""]);
        assert_eq!(values("a@/d?host=/run&dbname=e", &keys), ["a", "", "/run", "", "e"]);
        assert_eq!(values("h?sslmode=disable&ssl=true", &["sslmode"]), ["require"]);
    }
}
