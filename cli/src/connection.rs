//! Which scheduler to talk to, and as whom: flags, then the environment, then the saved login.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernq::Client;
use kernq_config::{ClientSettings, LOCAL_CERT_FILE, SchedulerSettings, Trust, folders};
use url::Url;

use crate::files::read_token;

#[derive(Debug, thiserror::Error)]
#[error("no token for {0}: run `kernq login URL`, set KERNQ_TOKEN, or pass --token-file")]
pub struct NoToken(Url);

pub struct Connection {
    pub settings: ClientSettings,
    /// From `KERNQ_TOKEN`, unless a flag names a file.
    token: Option<String>,
}

impl Connection {
    /// For a client, whose config file is the one that `login` writes.
    pub fn for_client(flags: ClientSettings) -> Result<Self> {
        let path = folders::login_file("client.toml");
        let mut saved = ClientSettings::default();
        if path.exists() {
            saved = kernq_config::over_file(&saved, &path)?;
        }
        let connection = Self::over(flags.clone(), saved.clone())?;
        let servers = &connection.settings.server;
        // A saved token goes to the cluster that gave it, and to no other.
        if saved.server.is_empty() || servers.iter().all(|server| saved.server.contains(server)) {
            Ok(connection)
        } else {
            Self::over(flags, ClientSettings::default())
        }
    }

    pub fn over(flags: ClientSettings, file: ClientSettings) -> Result<Self> {
        let mut server = flags.server;
        if let (true, Some(list)) = (server.is_empty(), variable("KERNQ_SERVER")) {
            let urls = list.split(',').map(ClientSettings::server_url).collect::<Result<_, _>>();
            server = urls.map_err(anyhow::Error::msg).context("KERNQ_SERVER")?;
        }
        let token = variable("KERNQ_TOKEN").filter(|_| flags.token_file.is_none());
        let settings = ClientSettings {
            server: if server.is_empty() { file.server } else { server },
            token_file: flags.token_file.or(file.token_file),
            ca: flags.ca.or_else(|| variable("KERNQ_CA").map(Into::into)).or(file.ca),
            local_cert: flags.local_cert.or(file.local_cert),
        };
        Ok(Self { settings, token })
    }

    pub fn has_server(&self) -> bool {
        !self.settings.server.is_empty()
    }

    pub fn is_local(&self) -> bool {
        self.settings.server.iter().all(kernq_config::is_loopback)
    }

    pub fn servers(&self) -> Vec<Url> {
        if self.has_server() {
            return self.settings.server.clone();
        }
        let local = format!("http://{}", SchedulerSettings::DEFAULT_ADDRESS);
        vec![local.parse().expect("a socket address makes a URL")]
    }

    /// The token that was given, or else `local_file` of this user's own scheduler.
    pub fn credentials(&self, local_file: &str) -> Result<Credentials> {
        self.credentials_from(&folders::scheduler_data(), local_file)
    }

    /// As [`Self::credentials`], for the scheduler with the data folder `data`.
    pub fn credentials_from(&self, data: &Path, local_file: &str) -> Result<Credentials> {
        if let Some(token) = &self.token {
            return Ok(self.given(token.trim().into()));
        }
        let own = data.join(local_file);
        let token = match &self.settings.token_file {
            Some(file) => read_token(file)?,
            None if self.is_local() && own.exists() => read_token(&own)?,
            None => return Err(NoToken(self.servers().remove(0)).into()),
        };
        // To name that file, or a copy of it, is no reason to send it to a stranger.
        let is_plain = self.servers().iter().all(|server| server.scheme() == "http");
        let is_own = self.settings.token_file.is_none()
            || (self.is_local() && is_plain && read_token(&own).is_ok_and(|own| own == token));
        let mut credentials = self.given(token);
        if is_own && credentials.local_cert.is_none() {
            let file = data.join(LOCAL_CERT_FILE);
            ensure!(file.exists(), "{} is missing: restart that scheduler", file.display());
            credentials.local_cert = Some(file);
        }
        Ok(credentials)
    }

    pub fn given(&self, token: String) -> Credentials {
        let ClientSettings { local_cert, ca, .. } = self.settings.clone();
        Credentials { token, local_cert, ca }
    }

    pub fn client(&self) -> Result<Client> {
        self.credentials("admin.token")?.client(self.servers())
    }
}

/// A token, and the files that say who may get it.
pub struct Credentials {
    pub token: String,
    pub local_cert: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}

impl Credentials {
    pub fn trust(&self) -> Result<Trust> {
        Trust::read(self.local_cert.as_deref(), self.ca.as_deref()).map_err(anyhow::Error::msg)
    }

    pub fn client(&self, servers: Vec<Url>) -> Result<Client> {
        Ok(Client::trusting(servers, &self.token, self.trust()?)?)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
