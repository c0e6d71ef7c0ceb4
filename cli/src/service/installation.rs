//! What a role needs on disk to run as a service, whatever manages it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kernq_config::policy::Policy;
use kernq_config::{AgentSettings, LOCAL_CERT_FILE, SchedulerSettings, Trust};
use serde::Serialize;

use super::{Role, Root, manager};
use crate::connection::{Connection, NoToken};
use crate::exit::Rejected;
use crate::files::read;
use crate::show;

/// Any of these shows that a folder holds an agent's data, a scheduler's, or a backup.
const MARKS: [&str; 4] = ["agent.lock", "kernq.lock", "kernq.db", "admin.token"];

pub struct Installation {
    pub role: Role,
    /// Its config and secrets, which it alone may read.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Folders to make for it; the first holds its data.
    pub folders: Vec<PathBuf>,
    /// The operator's folders that its commands read or write. Only systemd would hide them.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// It runs as root, so that commands can run under their submitters' accounts.
    pub as_submitter: bool,
}

impl Installation {
    pub fn agent(
        mut settings: AgentSettings,
        connection: &Connection,
        root: &Root,
    ) -> Result<Self> {
        kernq_agent::Options::new("", &settings)?;
        let mut this = Self::new(Role::Agent, &mut settings.data)?;
        let credentials = match connection.credentials("agent.token") {
            Err(error) if error.is::<NoToken>() => {
                let service = root.locate(&manager::data_folder(Role::Scheduler));
                connection.credentials_from(&service, "agent.token")?
            }
            credentials => credentials?,
        };
        let token = format!("{}\n", credentials.token);
        settings.token_file = Some(this.add("agent.token", token.into()));
        (settings.ca, settings.local_cert) = match credentials.trust()? {
            Trust::System => (None, None),
            Trust::Authorities(pem) => (Some(this.add("ca.pem", pem)), None),
            Trust::Local(pem) => (None, Some(this.add(LOCAL_CERT_FILE, pem))),
        };
        this.folders.extend(absolute(&mut settings.cache)?);
        this.readable = absolute(&mut settings.command_read)?;
        this.writable = absolute(&mut settings.command_write)?;
        this.as_submitter = settings.as_submitter;
        absolute(&mut settings.sysfs)?;
        this.ensure_own_folders(root)?;
        this.with_config(&settings)
    }

    pub fn scheduler(mut settings: SchedulerSettings, root: &Root) -> Result<Self> {
        settings.check_tls().map_err(anyhow::Error::msg)?;
        if let Some(file) = &settings.policy {
            let text = read(file)?;
            Policy::parse(&text).map_err(|faults| Rejected::new(&faults, file, &text))?;
        }
        let mut this = Self::new(Role::Scheduler, &mut settings.data)?;
        this.ensure_own_folders(root)?;
        this.adopt(&mut settings.policy, "policy.toml")?;
        this.adopt(&mut settings.tls_cert, "tls-cert.pem")?;
        this.adopt(&mut settings.tls_key, "tls-key.pem")?;
        this.with_config(&settings)
    }

    fn new(role: Role, data: &mut Option<PathBuf>) -> Result<Self> {
        data.get_or_insert_with(|| manager::data_folder(role));
        let folders = absolute(data)?;
        Ok(Self {
            role,
            files: Vec::new(),
            folders,
            readable: Vec::new(),
            writable: Vec::new(),
            as_submitter: false,
        })
    }

    /// The service's user gets these folders and shuts all others out, so none may be in other use.
    fn ensure_own_folders(&self, root: &Root) -> Result<()> {
        for folder in &self.folders {
            let entries = std::fs::read_dir(root.locate(folder)).into_iter().flatten().flatten();
            let names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
            let is_ours = names.iter().any(|name| MARKS.iter().any(|mark| name == mark));
            ensure!(
                is_ours || names.iter().all(|name| name == "lost+found" || name == "builds"),
                "{} holds other files, and would become the service's alone: name a new folder",
                folder.display()
            );
        }
        Ok(())
    }

    fn add(&mut self, name: &str, contents: Vec<u8>) -> PathBuf {
        let path = manager::config_folder(self.role).join(name);
        self.files.push((path.clone(), contents));
        path
    }

    /// A service can't see into home folders, so it gets a copy of a file that lies in one.
    fn adopt(&mut self, setting: &mut Option<PathBuf>, name: &str) -> Result<()> {
        absolute(&mut *setting)?;
        if let Some(file) = setting.as_mut().filter(|file| !manager::is_visible(file)) {
            let copy = self.add(name, read(file)?);
            if copy != *file {
                let (copy, file) = (copy.display(), file.display());
                show::note(&format!("the service reads {copy} in place of {file}"));
            }
            *file = copy;
        }
        Ok(())
    }

    fn with_config(mut self, settings: &impl Serialize) -> Result<Self> {
        let role = self.role.name();
        let intro = format!("# The keys are the flags of `kernq {role} --help`.\n");
        let text = intro + &kernq_config::to_toml(settings)?;
        self.files.push((self.role.config_file(), text.into()));
        Ok(self)
    }
}

/// A service has no working directory of the user's, so its paths are made absolute in place.
fn absolute<'a>(paths: impl IntoIterator<Item = &'a mut PathBuf>) -> Result<Vec<PathBuf>> {
    let make = |path: &mut PathBuf| {
        *path = std::path::absolute(Path::new(path))?;
        Ok(path.clone())
    };
    paths.into_iter().map(make).collect()
}
