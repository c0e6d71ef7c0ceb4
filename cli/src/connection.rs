//! Which scheduler to talk to, and as whom: flags, then the environment, then the saved login.

use anyhow::{Context, Result, ensure};
use kernq::Client;
use kernq_config::{ClientSettings, SchedulerSettings, folders};
use url::Url;

use crate::files::{read, read_token};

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

    /// The token that was given, or else `local_file` of a scheduler on this machine.
    pub fn token(&self, local_file: &str) -> Result<String> {
        if let Some(token) = &self.token {
            return Ok(token.trim().into());
        }
        if let Some(file) = &self.settings.token_file {
            return read_token(file);
        }
        let file = folders::scheduler_data().join(local_file);
        if self.is_local() && file.exists() {
            return read_token(&file);
        }
        Err(NoToken(self.servers().remove(0)).into())
    }

    pub fn ca(&self) -> Result<Option<Vec<u8>>> {
        let Some(file) = &self.settings.ca else { return Ok(None) };
        let pem = read(file)?;
        let has_one = reqwest::Certificate::from_pem_bundle(&pem).is_ok_and(|all| !all.is_empty());
        ensure!(has_one, "{} holds no certificate in PEM form", file.display());
        Ok(Some(pem))
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(self.servers(), &self.token("admin.token")?, self.ca()?.as_deref())?)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
