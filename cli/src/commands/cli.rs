//! The commands and flags. Their names are a public contract.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use kernq_config::{AgentSettings, ClientSettings, SchedulerSettings};
use kernq_jobs::task::JobId;

use crate::commands::{devices, fetch, fleet, jobs, login, policy, run, storage, tasks, tokens};
use crate::job_file::JobArgs;
use crate::role_args::{RoleArgs, data_help};
use crate::service::ServiceArgs;

/// Runs OpenCL and CUDA kernel jobs on whatever devices you have.
#[derive(Parser)]
#[command(name = "kernq", version, max_term_width = 100)]
#[command(after_help = "Exit status: 0 success, 1 the job failed or was cancelled, \
    2 bad usage or input, 3 the server is out of reach or refuses the token.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print what the API returns, as JSON
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    pub connection: ClientSettings,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a working job to start from
    Init {
        /// Where its files go
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Run a job and fetch its outputs; with no server set, on this machine
    Run(run::RunArgs),
    /// List the cluster's devices, or this machine's
    Devices(devices::DevicesArgs),
    /// Look for mistakes in a job without running it
    Check(JobArgs),
    /// Submit a job and print its id
    Submit(JobArgs),
    /// Wait until a job ends
    Wait { id: JobId },
    /// Show a job's progress, or why it waits
    Status { id: JobId },
    /// List jobs, newest first
    Jobs(jobs::ListArgs),
    /// List a job's tasks
    Tasks(tasks::TasksArgs),
    /// Print a task's build log and output
    Logs(super::logs::LogsArgs),
    /// Save a job's outputs
    Fetch {
        id: JobId,
        #[command(flatten)]
        save: fetch::SaveArgs,
        /// Those of an earlier attempt of a command, from 1
        #[arg(long, value_name = "N", conflicts_with = "stack")]
        attempt: Option<u32>,
    },
    /// List the attempts of a command's task
    Attempts {
        id: JobId,
        #[arg(default_value_t = 0)]
        task: u32,
    },
    /// Show a job's best tasks for each problem, device model and backend
    Best(super::ranking::BestArgs),
    /// Compare the times of two jobs
    Compare(super::ranking::CompareArgs),
    /// Say for each device why a job can or can't go there; JOB is an id or a file
    Explain(JobArgs),
    /// Stop jobs; their finished tasks keep their results
    Cancel(jobs::Ids),
    /// Let jobs start no more tasks
    Hold(jobs::Ids),
    /// Let jobs that are held go on
    Release(jobs::Ids),
    /// Change a job that has not ended
    Update(jobs::UpdateArgs),
    /// Sum up the time for which tasks have held devices and cores
    Usage(super::usage::UsageArgs),
    /// Run a job's failed and cancelled tasks again
    Retry { id: JobId },
    /// Remove jobs and their results
    Delete(jobs::Ids),
    /// Start a scheduler and an agent on this machine
    Up {
        #[arg(long, value_name = "DIR", help = data_help("The scheduler's data folder; the agent's is inside it"))]
        data: Option<PathBuf>,
        /// A file with the tables [scheduler] and [agent], whose keys are named as the flags
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        scheduler: Box<SchedulerSettings>,
        #[command(flatten)]
        agent: Box<AgentSettings>,
    },
    /// Start the central service
    Scheduler(Box<RoleArgs<SchedulerSettings>>),
    /// Offer this machine's devices to a scheduler
    Agent(Box<RoleArgs<AgentSettings>>),
    /// Install, remove or inspect the agent or the scheduler as a system service
    Service(ServiceArgs),
    /// Save a server, token and CA as your defaults
    Login(login::LoginArgs),
    /// Check, show, apply or try out a placement policy
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// List the nodes
    Nodes,
    /// Give a node or a device no more work
    Drain(fleet::DrainArgs),
    /// Give a drained node or device work again
    Resume(fleet::Target),
    /// Remove an offline node, and free its name
    Forget { node: String },
    /// Create, list or revoke access tokens
    #[command(subcommand)]
    Token(tokens::TokenCommand),
    /// Copy a scheduler's data folder, also while it runs
    Backup {
        /// A new folder. To restore it, start a scheduler with it as --data
        to: PathBuf,
        #[arg(long, value_name = "DIR", help = data_help("The scheduler's data folder"))]
        data: Option<PathBuf>,
    },
    /// Move a stopped scheduler's data folder to PostgreSQL and S3
    Migrate(storage::MigrateArgs),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Serve a throw-away cluster to the Python package
    #[command(hide = true)]
    PrivateCluster(super::serverless::LocalArgs),
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

impl Command {
    pub fn is_service(&self) -> bool {
        match self {
            Self::Service(args) => args.is_the_service(),
            _ => matches!(self, Self::Up { .. } | Self::Scheduler(_) | Self::Agent(_)),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_flags_collide() {
        super::Cli::command().debug_assert();
    }
}
