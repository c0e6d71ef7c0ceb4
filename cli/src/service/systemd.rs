//! Services on Linux.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kernq_config::{common_part, units};
use sd_notify::NotifyState;

use super::{Installation, Role, Root, call};
use crate::{files, show};

const USERS_FILE: &str = "/etc/sysusers.d/kernq.conf";

const APPARMOR_PROFILE: &str = "/etc/apparmor.d/kernq";

/// Exists where AppArmor can keep user namespaces from programs that have no profile.
const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// The lines of the agent's unit that would keep commands from their submitters' accounts and files.
const NOT_AS_SUBMITTER: [&str; 4] =
    ["User=", "CapabilityBoundingSet=", "ProtectSystem=", "ProtectHome="];

/// The path that the shipped units name.
const PACKAGED_BINARY: &str = "/usr/bin/kernq";

pub fn config_folder(_: Role) -> PathBuf {
    "/etc/kernq".into()
}

pub fn data_folder(role: Role) -> PathBuf {
    Path::new("/var/lib").join(role.service())
}

/// Whether a hardened service sees this path.
pub fn is_visible(path: &Path) -> bool {
    ["/etc", "/opt", "/srv", "/usr", "/var/lib", "/nix"].iter().any(|top| path.starts_with(top))
}

fn unit_file(role: Role) -> PathBuf {
    format!("/etc/systemd/system/{}.service", role.service()).into()
}

fn owners_file(role: Role) -> PathBuf {
    format!("/etc/tmpfiles.d/{}.conf", role.service()).into()
}

pub(super) fn install(installation: &Installation, root: &Root) -> Result<()> {
    let (role, service) = (installation.role, installation.role.service());
    ensure!(
        !root.is_live() || sd_notify::booted()?,
        "systemd is not running here: have your own service manager start `kernq {}`, \
         or write the files elsewhere with --root",
        role.name()
    );
    write_files(installation, root).context("installing a service takes root: try sudo")?;
    let config = root.locate(&role.config_file());
    show::note(&format!(
        "wrote {} and {}",
        config.display(),
        root.locate(&unit_file(role)).display()
    ));
    if !root.is_live() {
        return Ok(());
    }
    call("systemd-sysusers", &[USERS_FILE])?;
    call("systemd-tmpfiles", &["--create", &owners_file(role).to_string_lossy()])?;
    if needs_profile(role, root) {
        call("apparmor_parser", &["--replace", APPARMOR_PROFILE])?;
    }
    call("systemctl", &["daemon-reload"])?;
    call("systemctl", &["enable", "--quiet", &service])?;
    let since = format!("--since=@{}", jiff::Timestamp::now().as_second());
    let started = call("systemctl", &["restart", &service]);
    // Its first words say how to join a node, or why it did not start.
    call("journalctl", &["--sync"])?;
    call("journalctl", &["--no-pager", "--output=cat", "--unit", &service, &since])?;
    started
}

fn write_files(installation: &Installation, root: &Root) -> Result<()> {
    let mut binary = std::env::current_exe()?;
    if !is_visible(&binary) {
        let contents = files::read(&binary)?;
        binary = "/usr/local/bin/kernq".into();
        root.write(&binary, &contents, 0o755)?;
    }
    for (path, contents) in &installation.files {
        root.write(path, contents, 0o600)?;
    }
    if needs_profile(installation.role, root) {
        let profile = units::APPARMOR.replace(PACKAGED_BINARY, &quoted(&binary)?);
        root.write(APPARMOR_PROFILE.as_ref(), profile.as_bytes(), 0o644)?;
    }
    root.write(USERS_FILE.as_ref(), units::USERS.as_bytes(), 0o644)?;
    root.write(&owners_file(installation.role), owners(installation)?.as_bytes(), 0o644)?;
    root.write(&unit_file(installation.role), unit(installation, &binary)?.as_bytes(), 0o644)
}

fn needs_profile(role: Role, root: &Root) -> bool {
    matches!(role, Role::Agent) && root.locate(APPARMOR_SWITCH.as_ref()).exists()
}

/// The shipped unit, with this binary and with the folders that the settings name.
fn unit(installation: &Installation, binary: &Path) -> Result<String> {
    let shipped = match installation.role {
        Role::Agent => units::AGENT,
        Role::Scheduler => units::SCHEDULER,
    };
    let own = installation.folders.iter().filter(|dir| **dir != data_folder(installation.role));
    let mut binds = String::new();
    for folder in own.chain(&installation.writable) {
        binds += &format!("BindPaths={}\n", quoted(&common_part(folder))?);
    }
    for folder in &installation.readable {
        binds += &format!("BindReadOnlyPaths={}\n", quoted(&common_part(folder))?);
    }
    let is_kept = |line: &&str| {
        !(installation.as_submitter && NOT_AS_SUBMITTER.iter().any(|it| line.starts_with(it)))
    };
    let unit = String::from_iter(shipped.split_inclusive('\n').filter(is_kept));
    let unit = unit.replace(PACKAGED_BINARY, &quoted(binary)?);
    Ok(unit.replace("\n[Install]", &format!("{binds}\n[Install]")))
}

/// The service's user doesn't exist yet under `--root`, so systemd-tmpfiles hands it its files.
fn owners(installation: &Installation) -> Result<String> {
    let user = installation.role.service();
    let files = installation.files.iter().map(|(path, _)| ("z", path, "0600"));
    let folders = installation.folders.iter().map(|path| ("d", path, "0700"));
    let line = |(kind, path, mode): (_, &PathBuf, _)| {
        Ok(format!("{kind} {} {mode} {user} {user}\n", quoted(path)?))
    };
    files.chain(folders).map(line).collect()
}

/// A path as one word of a systemd file.
fn quoted(path: &Path) -> Result<String> {
    let is_special = |c: char| c.is_control() || "\"'\\$:*?[".contains(c);
    let text = path.to_str().filter(|text| !text.contains(is_special));
    let text = text.with_context(|| format!("systemd can't be given the path {path:?}"))?;
    let text = text.replace('%', "%%");
    Ok(if text.contains(' ') { format!("\"{text}\"") } else { text })
}

pub(super) fn uninstall(role: Role, root: &Root) -> Result<()> {
    role.ensure_installed(root.locate(&unit_file(role)).exists())?;
    if root.is_live() {
        call("systemctl", &["disable", "--quiet", "--now", &role.service()])?;
    }
    root.remove(&unit_file(role))?;
    root.remove(&owners_file(role))?;
    if root.is_live() {
        call("systemctl", &["daemon-reload"])?;
    }
    Ok(())
}

pub(super) fn status(role: Role, root: &Root) -> Result<()> {
    role.ensure_installed(root.locate(&unit_file(role)).exists())?;
    if !root.is_live() {
        return show::line(&format!("installed as {}", root.locate(&unit_file(role)).display()));
    }
    let status =
        Command::new("systemctl").args(["status", "--no-pager", &role.service()]).status()?;
    ensure!(status.success(), "{} is not running", role.service());
    Ok(())
}

pub(super) fn host(role: Role) -> Result<()> {
    role.serve()
}

/// Tells systemd, if it is listening, that the service is up, and then that its runtime is alive.
pub fn announce_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
                tokio::time::sleep(limit / 3).await;
            }
        });
    }
}
