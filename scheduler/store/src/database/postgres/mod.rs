//! The PostgreSQL server that `--database` names. Each of libpq's options is honoured or refused.

mod options;
mod passwords;
mod route;
mod tls;
mod tunnel;

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;

use self::options::{Mistake, Options, default_file};
use self::route::{Liveness, Route};
use self::tls::{Mode, Tls};
use self::tunnel::Tunnel;
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);
const ENDLESS_PATIENCE: Duration = Duration::from_secs(365 * 24 * 3600);

/// For each `target_session_attrs` that a scheduler can work with, what makes a server unfit.
const SESSIONS: &[(&str, Option<&str>)] = &[
    ("any", None),
    ("read-write", Some("current_setting('transaction_read_only')::bool")),
    ("primary", Some("pg_is_in_recovery()")),
    // With one host, there is nothing to prefer.
    ("prefer-standby", None),
];

pub struct Server {
    /// How long connecting may take.
    pub patience: Duration,
    /// A statement that fails on a server that `target_session_attrs` rules out.
    pub check: Option<String>,
    login: Login,
    /// `None` for a Unix socket, which sqlx connects to by itself.
    tunnel: Option<Tunnel>,
}

struct Login {
    host: String,
    port: u16,
    database: String,
    user: String,
    password: Option<String>,
    password_file: Option<PathBuf>,
    application: Option<String>,
    settings: Option<String>,
}

impl Server {
    /// Connects to nothing yet.
    pub fn new(url: &str) -> Result<Self> {
        let address = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        let address = address.ok_or(Error::Setup(
            "--database takes a URL such as postgres://USER@HOST/NAME; without it, kernq uses \
             SQLite in the data folder"
                .into(),
        ))?;
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let (mut server, route) = Options::read(address, variable)
            .and_then(Self::take)
            .map_err(|mistake| Error::Setup(format!("--database: {mistake}")))?;
        let open = |route| Tunnel::open(route, server.login.database.clone(), server.patience);
        server.tunnel = route.map(open).transpose()?;
        Ok(server)
    }

    fn take(mut options: Options) -> Result<(Self, Option<Route>), Mistake> {
        let address: Option<IpAddr> = options.parsed("hostaddr", "one IP address")?;
        let login = Login::take(&mut options, address)?;
        let (tls, liveness) = (Tls::take(&mut options)?, Liveness::take(&mut options)?);
        let patience = match options.parsed::<i32>("connect_timeout", "a number of seconds")? {
            None => DEFAULT_PATIENCE,
            Some(..=0) => ENDLESS_PATIENCE,
            Some(seconds) => Duration::from_secs(seconds.unsigned_abs().into()),
        };
        let check = options.choice("target_session_attrs", SESSIONS)?.flatten().map(|is_unfit| {
            format!(
                "DO $$ BEGIN IF {is_unfit} THEN RAISE SQLSTATE '57P03' USING MESSAGE =
                 'the server is read-only, which target_session_attrs rules out'; END IF; END $$"
            )
        });
        options.refuse_the_rest()?;
        let route = (address.is_some() || !login.is_on_socket()).then(|| Route {
            host: login.host.clone(),
            address,
            port: login.port,
            tls,
            liveness,
        });
        if let Some(route) = route.as_ref().filter(|route| route.tls.mode != Mode::Disable) {
            route.tls.config()?;
        }
        Ok((Self { patience, check, login, tunnel: None }, route))
    }

    /// For sqlx. It gives every option that sqlx would otherwise look for by itself, and the
    /// password as the password file has it now.
    pub fn url(&self) -> String {
        let login = &self.login;
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        let (host, port, database) = match &self.tunnel {
            Some(Tunnel { address, secret, .. }) => {
                query.append_pair("hostaddr", &address.ip().to_string());
                ("localhost", address.port(), secret)
            }
            None => (&*login.host, login.port, &login.database),
        };
        query.extend_pairs([("host", host), ("port", &port.to_string()), ("dbname", database)]);
        query.extend_pairs([("user", &*login.user), ("password", &login.password())]);
        query.extend_pairs(login.application.iter().map(|name| ("application_name", name)));
        query.extend_pairs(login.settings.iter().map(|settings| ("options", settings)));
        format!("postgres://?sslmode=disable&{}", query.finish())
    }
}

impl Login {
    fn take(options: &mut Options, address: Option<IpAddr>) -> Result<Self, Mistake> {
        let usual = PgConnectOptions::new_without_pgpass();
        let host = options.text("host").or(address.map(|address| address.to_string()));
        let host = host.unwrap_or_else(|| usual.get_host().into());
        if host.is_empty() || host.contains([',', '@']) {
            return Err("name one host or one socket's folder; for several servers, use a name \
                        or a proxy that follows the primary"
                .into());
        }
        let port = options.parsed("port", "one number from 1 to 65535")?;
        let user = options.text("user").unwrap_or_else(|| usual.get_username().into());
        let password_file = options.text("passfile").map(PathBuf::from);
        Ok(Self {
            host,
            port: port.map_or(DEFAULT_PORT, NonZeroU16::get),
            database: options.text("dbname").unwrap_or(user.clone()),
            user,
            password: options.text("password"),
            password_file: password_file.or(default_file(".pgpass", "pgpass.conf")),
            application: options
                .text("application_name")
                .or(options.text("fallback_application_name")),
            settings: options.text("options"),
        })
    }

    fn is_on_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    fn password(&self) -> String {
        let stored = || {
            let hosts = [&*self.host, if self.is_on_socket() { "localhost" } else { &self.host }];
            let port = self.port.to_string();
            let wanted: [&[&str]; 4] = [&hosts, &[&port], &[&self.database], &[&self.user]];
            passwords::look_up(self.password_file.as_ref()?, wanted)
        };
        self.password.clone().or_else(stored).unwrap_or_default()
    }
}
