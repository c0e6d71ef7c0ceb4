//! `kernq service`: the agent and the scheduler as services of the operating system.

mod installation;
#[cfg(not(target_os = "linux"))]
mod log;
#[cfg_attr(target_os = "linux", path = "systemd.rs")]
#[cfg_attr(target_os = "macos", path = "launchd.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod manager;
#[cfg(any(windows, test))]
mod sid;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use kernq_config::{AgentSettings, ClientSettings, SchedulerSettings};

use self::installation::Installation;
pub use self::manager::announce_ready;
use crate::role_args::RoleArgs;
use crate::{serve, show};

#[derive(clap::Args)]
pub struct ServiceArgs {
    #[command(subcommand)]
    action: Action,
    /// Work on the files under this folder, and start or stop nothing
    #[arg(long, global = true, value_name = "DIR")]
    root: Option<PathBuf>,
}

impl ServiceArgs {
    pub fn is_the_service(&self) -> bool {
        matches!(self.action, Action::Run { .. })
    }
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a role's config file from its flags, and start it now and at boot
    #[command(subcommand)]
    Install(RoleWithFlags),
    /// Stop a service and remove it; its settings and data stay
    Uninstall { role: Role },
    /// Show whether a service runs
    Status { role: Role },
    /// Be the installed service; this is what Windows and launchd start
    #[command(hide = true)]
    Run { role: Role },
}

#[derive(clap::Subcommand)]
enum RoleWithFlags {
    /// Takes the flags of `kernq agent`
    Agent(Box<RoleArgs<AgentSettings>>),
    /// Takes the flags of `kernq scheduler`
    Scheduler(Box<RoleArgs<SchedulerSettings>>),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Role {
    Agent,
    Scheduler,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Scheduler => "scheduler",
        }
    }

    fn service(self) -> String {
        format!("kernq-{}", self.name())
    }

    fn config_file(self) -> PathBuf {
        manager::config_folder(self).join(format!("{}.toml", self.name()))
    }

    /// Plays the role with its installed settings.
    fn serve(self) -> Result<()> {
        let config = Some(self.config_file());
        match self {
            Self::Agent => serve::agent(
                RoleArgs { config, data: None, settings: Default::default() },
                ClientSettings::default(),
                announce_ready,
            ),
            Self::Scheduler => serve::scheduler(
                RoleArgs { config, data: None, settings: Default::default() },
                announce_ready,
            ),
        }
    }

    fn not_installed(self) -> anyhow::Error {
        let name = self.name();
        anyhow!("the {name} is not installed: see `kernq service install {name} --help`")
    }

    fn ensure_installed(self, is_installed: bool) -> Result<()> {
        if is_installed { Ok(()) } else { Err(self.not_installed()) }
    }
}

pub fn run(args: ServiceArgs, flags: ClientSettings) -> Result<()> {
    let root = Root(args.root);
    match args.action {
        Action::Install(RoleWithFlags::Agent(args)) => {
            let (settings, connection) = serve::agent_settings(*args, flags)?;
            manager::install(&Installation::agent(settings, &connection, &root)?, &root)
        }
        Action::Install(RoleWithFlags::Scheduler(args)) => {
            let settings = serve::scheduler_settings(*args)?;
            manager::install(&Installation::scheduler(settings, &root)?, &root)
        }
        Action::Uninstall { role } => {
            manager::uninstall(role, &root)?;
            let (name, folder) = (role.service(), manager::config_folder(role));
            show::note(&format!(
                "removed {name}; its data and the files in {} stay",
                folder.display()
            ));
            Ok(())
        }
        Action::Run { role } => manager::host(role),
        Action::Status { role } => manager::status(role, &root),
    }
}

/// The file system to work on: this machine's own, or an image under `--root`.
struct Root(Option<PathBuf>);

impl Root {
    fn is_live(&self) -> bool {
        self.0.is_none()
    }

    /// Where the absolute `path` lies now.
    fn locate(&self, path: &Path) -> PathBuf {
        let inside =
            path.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
        self.0.as_ref().map_or_else(|| path.into(), |root| root.join(inside.collect::<PathBuf>()))
    }

    fn write(&self, path: &Path, contents: &[u8], mode: u32) -> Result<()> {
        crate::files::replace(&self.locate(path), contents, mode)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let path = self.locate(path);
        std::fs::remove_file(&path).with_context(|| format!("can't remove {}", path.display()))
    }
}

/// Runs one of the service manager's programs.
fn call(program: &str, args: &[&str]) -> Result<()> {
    let status = Command::new(program).args(args).status();
    let status = status.with_context(|| format!("can't run {program}"))?;
    ensure!(status.success(), "`{program} {}` failed", args.join(" "));
    Ok(())
}
