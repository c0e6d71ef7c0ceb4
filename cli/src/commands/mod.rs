//! What each command does.

mod cli;
pub mod devices;
pub mod fetch;
pub mod fleet;
mod init;
pub mod jobs;
pub mod login;
pub mod logs;
mod manual;
mod pages;
mod picture;
pub mod policy;
mod ranking;
pub mod run;
pub mod serverless;
pub mod storage;
mod submit;
pub mod tasks;
pub mod tokens;
mod usage;

use anyhow::Result;

use crate::{serve, service};

pub use self::cli::Cli;
use self::cli::Command;
use crate::connection::Connection;
use crate::exit::Exit;
use crate::show::Format;

/// For a request with no query parameters.
const NO_QUERY: &[(&str, &str); 0] = &[];

pub fn run(cli: Cli) -> Result<Exit> {
    let format = Format { json: cli.json };
    let flags = cli.connection;
    let connection = || Connection::for_client(flags.clone());
    let client = || connection()?.client();
    match cli.command {
        Command::Run(args) => return run::run(&args, &connection()?, format),
        Command::Wait { id } => return jobs::wait(&client()?, id, format),
        Command::Devices(args) if args.local => devices::local(&args, format),
        Command::Devices(args) => devices::cluster(&client()?, &args, format),
        Command::Check(job) => submit::check(&job, format),
        Command::Submit(job) => submit::submit(&job, client, format),
        Command::Explain(job) => submit::explain(&job, client, format),
        Command::Status { id } => jobs::status(&client()?, id, format),
        Command::Jobs(args) => jobs::list(&client()?, args, format),
        Command::Cancel(ids) => ids.change_each(&client()?, "cancel", format),
        Command::Hold(ids) => ids.change_each(&client()?, "hold", format),
        Command::Release(ids) => ids.change_each(&client()?, "release", format),
        Command::Update(args) => jobs::update(&client()?, args, format),
        Command::Usage(args) => usage::usage(&client()?, &args, format),
        Command::Retry { id } => jobs::change(&client()?, id, "retry", format),
        Command::Delete(ids) => ids.delete_each(&client()?),
        Command::Tasks(args) => tasks::list(&client()?, &args, format),
        Command::Logs(args) => logs::logs(&client()?, &args),
        Command::Best(args) => ranking::best(&client()?, &args, format),
        Command::Compare(args) => return ranking::compare(&args, client, format),
        Command::Fetch { id, save, attempt } => {
            fetch::fetch(&client()?, id, &save.of_attempt(attempt), format)
        }
        Command::Attempts { id, task } => tasks::attempts(&client()?, id, task, format),
        Command::Up { data, config, scheduler, agent } => {
            serve::up(data, config, *scheduler, *agent, service::announce_ready)
        }
        Command::Scheduler(args) => serve::scheduler(*args, service::announce_ready),
        Command::Agent(args) => serve::agent(*args, flags, service::announce_ready),
        Command::Login(args) => login::login(args, flags),
        Command::Policy(command) => policy::run(command, client, format),
        Command::Nodes => fleet::nodes(&client()?, format),
        Command::Drain(args) => fleet::drain(&client()?, &args, format),
        Command::Resume(target) => fleet::resume(&client()?, &target, format),
        Command::Forget { node } => fleet::forget(&client()?, &node),
        Command::Token(command) => tokens::run(&client()?, command, format),
        Command::Service(args) => crate::service::run(args, flags),
        Command::Init { folder } => init::init(&folder),
        Command::Completions { shell } => manual::completions(shell),
        Command::PrivateCluster(args) => serverless::serve_parent(&args),
        Command::Manual { folder } => manual::pages(&folder),
        Command::Migrate(args) => storage::migrate(args),
        Command::Backup { to, data } => storage::backup(data, &to),
    }?;
    Ok(Exit::Success)
}
