//! Services on macOS: daemons of launchd, each under a hidden user of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kernq_config::{private, units};

use super::{Installation, Role, Root, call, log};
use crate::{files, os, show};

/// The numbers that macOS leaves to the role accounts of other makers.
const ACCOUNT_IDS: std::ops::Range<u32> = 450..500;

/// launchd hears of no readiness, so a daemon counts as started if it lasts this long.
const PROBATION: Duration = Duration::from_secs(2);

/// A little more than the job's `ExitTimeOut`.
const STOP_SECONDS: u32 = 125;

pub fn config_folder(role: Role) -> PathBuf {
    Path::new("/Library/Application Support/kernq").join(role.name())
}

pub fn data_folder(role: Role) -> PathBuf {
    config_folder(role).join("data")
}

/// Whether a daemon is sure to be able to read this path.
pub fn is_visible(_: &Path) -> bool {
    false
}

fn binary(role: Role) -> PathBuf {
    config_folder(role).join("kernq")
}

fn log_folder(role: Role) -> PathBuf {
    Path::new("/Library/Logs/kernq").join(role.name())
}

fn log_file(role: Role) -> PathBuf {
    log_folder(role).join(format!("{}.log", role.name()))
}

fn job_file(role: Role) -> PathBuf {
    format!("/Library/LaunchDaemons/kernq.{}.plist", role.name()).into()
}

fn target(role: Role) -> String {
    format!("system/kernq.{}", role.name())
}

pub(super) fn install(installation: &Installation, root: &Root) -> Result<()> {
    let role = installation.role;
    let folders = [&installation.folders[..], &[log_folder(role)]].concat();
    write_files(installation, &folders, root)
        .context("installing a service takes root: try sudo")?;
    let (config, job) = (root.locate(&role.config_file()), root.locate(&job_file(role)));
    show::note(&format!("wrote {} and {}", config.display(), job.display()));
    if !root.is_live() {
        show::note(
            "to make its user, install it again on that machine, with that file as --config",
        );
        return Ok(());
    }
    stop(role)?;
    let user = format!("_kernq_{}", role.name());
    create_account(&user)?;
    for path in installation.files.iter().map(|(path, _)| path).chain(&folders) {
        call("/usr/sbin/chown", &["-Rh", &user, &path.to_string_lossy()])?;
    }
    let mark = log::Mark::at_end(log_file(role));
    call("/bin/launchctl", &["enable", &target(role)])?;
    call("/bin/launchctl", &["bootstrap", "system", &job.to_string_lossy()])?;
    std::thread::sleep(PROBATION);
    mark.show_what_follows();
    ensure_running(role)
}

fn write_files(installation: &Installation, folders: &[PathBuf], root: &Root) -> Result<()> {
    let role = installation.role;
    // The role's user passes through these, whatever the installer's umask.
    for own in [config_folder(role), log_folder(role)] {
        let shared = root.locate(own.parent().unwrap_or(&own));
        fs::create_dir_all(&shared)?;
        os::set_mode(&shared, 0o755)?;
    }
    root.write(&binary(role), &files::read(&std::env::current_exe()?)?, 0o755)?;
    os::set_mode(&root.locate(&config_folder(role)), 0o755)?;
    for (path, contents) in &installation.files {
        root.write(path, contents, 0o600)?;
    }
    for folder in folders.iter().map(|folder| root.locate(folder)) {
        fs::create_dir_all(folder.parent().unwrap_or(&folder))?;
        private::create_folder(&folder)?;
        os::set_mode(&folder, 0o700)?;
    }
    // Made now, so that it becomes the user's, who has to empty it when it is full.
    let log = root.locate(&log_file(role));
    if !log.exists() {
        fs::File::create_new(log)?;
    }
    let job = match role {
        Role::Agent => units::LAUNCHD_AGENT,
        Role::Scheduler => units::LAUNCHD_SCHEDULER,
    };
    root.write(&job_file(role), job.as_bytes(), 0o644)
}

/// A user that can't log in, and a group of the same name and number.
fn create_account(name: &str) -> Result<()> {
    let list = |kind, key| {
        ask("/usr/bin/dscl", &[".", "-list", kind, key])?.context("dscl can't list the accounts")
    };
    let (users, groups) = (list("/Users", "UniqueID")?, list("/Groups", "PrimaryGroupID")?);
    if users.lines().any(|line| matches!(words(line)[..], [user, _] if user == name)) {
        return Ok(());
    }
    let taken = [words(&users), words(&groups)].concat();
    let id = ACCOUNT_IDS.map(|id| id.to_string()).find(|id| !taken.contains(&id.as_str()));
    let id = id.with_context(|| format!("no number is free for the user {name}: create it"))?;
    // The user's number comes last, since it is what shows that the account is whole.
    let properties = [
        ("Groups", "PrimaryGroupID", &*id),
        ("Users", "PrimaryGroupID", &id),
        ("Users", "Password", "*"),
        ("Users", "UserShell", "/usr/bin/false"),
        ("Users", "NFSHomeDirectory", "/var/empty"),
        ("Users", "IsHidden", "1"),
        ("Users", "UniqueID", &id),
    ];
    properties.into_iter().try_for_each(|(kind, key, value)| {
        call("/usr/bin/dscl", &[".", "-create", &format!("/{kind}/{name}"), key, value])
    })
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

pub(super) fn uninstall(role: Role, root: &Root) -> Result<()> {
    role.ensure_installed(root.locate(&job_file(role)).exists())?;
    if root.is_live() {
        stop(role)?;
    }
    root.remove(&job_file(role))?;
    root.remove(&binary(role))
}

/// `bootout` may return while the daemon is still leaving.
fn stop(role: Role) -> Result<()> {
    for _ in 0..STOP_SECONDS {
        if describe(role)?.is_none() {
            return Ok(());
        }
        ask("/bin/launchctl", &["bootout", &target(role)])?;
        std::thread::sleep(Duration::from_secs(1));
    }
    call("/bin/launchctl", &["bootout", &target(role)])
}

pub(super) fn status(role: Role, root: &Root) -> Result<()> {
    let job = root.locate(&job_file(role));
    role.ensure_installed(job.exists())?;
    if !root.is_live() {
        return show::line(&format!("installed as {}", job.display()));
    }
    ensure_running(role)?;
    show::line(&format!("{} is running; its log is {}", role.service(), log_file(role).display()))
}

fn ensure_running(role: Role) -> Result<()> {
    let runs = describe(role)?.is_some_and(|job| job.contains("state = running"));
    ensure!(runs, "{} is not running: see {}", role.service(), log_file(role).display());
    Ok(())
}

/// `None` if launchd has not loaded the job.
fn describe(role: Role) -> Result<Option<String>> {
    ask("/bin/launchctl", &["print", &target(role)])
}

/// What a program prints, if it succeeds.
fn ask(program: &str, args: &[&str]) -> Result<Option<String>> {
    let output = Command::new(program).args(args).output();
    let output = output.with_context(|| format!("can't run {program}"))?;
    Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}

/// launchd has opened the log as the standard error, for appending.
pub(super) fn host(role: Role) -> Result<()> {
    log::keep_bounded(log_file(role));
    role.serve()
}

pub fn announce_ready() {}
