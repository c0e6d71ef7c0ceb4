//! What a node's operator lets commands reach.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, bail, ensure};
use kernq_config::{AgentSettings, USER_IN_GRANT, common_part};
use kernq_os::sandbox::{self, Grants, Role, Sandbox};

use crate::cache::folders::Folders;

/// Where the services keep their settings and tokens.
const SERVICE_SETTINGS: &str = "/etc/kernq";

pub struct CommandAccess {
    /// Their paths may hold [`USER_IN_GRANT`]. `None` on a node that runs jobs unconfined.
    grants: Option<Grants>,
    /// Why confined commands get no namespaces.
    pub isolation_problem: Option<String>,
    pub as_submitter: bool,
    pub is_personal: bool,
}

impl CommandAccess {
    pub fn new(
        settings: &AgentSettings,
        sandbox: &Sandbox,
        folders: &Folders,
    ) -> anyhow::Result<Self> {
        let own = [settings.data_folder(), folders.builds.clone(), SERVICE_SETTINGS.into()];
        let grants = Grants {
            sanitizer_pipes: None,
            role: if settings.is_personal { Role::OwnCommand } else { Role::Command },
            read: checked(&settings.command_read)?,
            write: checked(&settings.command_write)?,
            hidden: own
                .into_iter()
                .chain(settings.token_file.clone())
                .chain(settings.secrets.clone())
                .flat_map(std::path::absolute)
                .collect(),
            network: settings.command_network,
            gpus: None,
        };
        let is_confining = sandbox.is_enforced() && settings.allow_commands;
        let access = Self {
            grants: is_confining.then_some(grants),
            isolation_problem: is_confining
                .then(|| sandbox::try_isolation(&folders.work).err())
                .flatten(),
            as_submitter: settings.as_submitter,
            is_personal: settings.is_personal,
        };
        if settings.as_submitter {
            ensure!(settings.allow_commands, "--as-submitter goes with --allow-commands");
            ensure!(
                kernq_os::is_root(),
                "--as-submitter takes an agent that runs as root, on Linux"
            );
            if !access.isolates() {
                let why = access.isolation_problem.unwrap_or_else(|| sandbox.to_string());
                bail!("--as-submitter takes the whole sandbox: {why}");
            }
        }
        Ok(access)
    }

    pub fn isolates(&self) -> bool {
        self.grants.is_some() && self.isolation_problem.is_none()
    }

    /// A folder that is granted to this user alone for writing is made if it is missing.
    pub fn grants_for(&self, user: &str) -> io::Result<Option<Grants>> {
        let Some(mut grants) = self.grants.clone() else { return Ok(None) };
        grants.read = grants
            .read
            .iter()
            .filter_map(|it| for_user(it, user))
            .filter(|it| it.exists())
            .collect();
        grants.write = grants.write.iter().filter_map(|it| for_user(it, user)).collect();
        if self.as_submitter {
            grants.role = Role::Account(user.into());
        }
        for folder in grants.write.iter().filter(|folder| !folder.exists() && !self.as_submitter) {
            let context = |error| format!("can't make {}: {error}", folder.display());
            fs::create_dir_all(folder).map_err(|error| io::Error::other(context(error)))?;
        }
        grants.write.retain(|folder| folder.exists());
        Ok(Some(grants))
    }
}

fn checked(grants: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let check = |grant: &PathBuf| {
        let common = common_part(grant);
        let found = Path::new(".").join(common).metadata().and_then(|_| std::path::absolute(grant));
        found.with_context(|| format!("can't open {} to commands", grant.display()))
    };
    grants.iter().map(check).collect()
}

/// `None` for a name that would lead to some other folder.
fn for_user(grant: &Path, user: &str) -> Option<PathBuf> {
    if common_part(grant) == grant {
        return Some(grant.into());
    }
    let is_plain = !user.contains(['/', '\\']) && !user.starts_with('.');
    Some(grant.to_str()?.replace(USER_IN_GRANT, user).into()).filter(|_| is_plain)
}
