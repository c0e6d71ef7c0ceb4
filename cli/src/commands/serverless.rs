//! A scheduler and an agent inside this process, on throw-away state.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use kernq::Client;
use kernq_agent::Neighbour;
use kernq_config::{AgentSettings, SchedulerSettings, folders};
use kernq_jobs::api::{JobStatus, NodeStatus};
use kernq_jobs::digest::Digest;
use kernq_jobs::task::JobId;
use kernq_scheduler::Scheduler;
use kernq_store::blobs::{Blobs, Owner};
use reqwest::Method;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::pages::List;
use crate::files::read_token;
use crate::{exit, show, signals};

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "With no server")]
pub struct LocalArgs {
    /// A placement policy
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Leave out the devices with this PCI address, UUID, vendor or kind
    #[arg(long, value_name = "SELECTOR")]
    exclude: Vec<String>,
    /// Has no effect here, where a command reads whatever you can
    #[arg(long, value_name = "DIR", hide = true)]
    command_read: Vec<PathBuf>,
    /// Let a command write in this folder
    #[arg(long, value_name = "DIR")]
    command_write: Vec<PathBuf>,
    /// Let a command use the network
    #[arg(long)]
    command_network: bool,
    /// Run the job unconfined
    #[arg(long)]
    no_sandbox: bool,
}

impl LocalArgs {
    pub fn refuse_any(&self) -> Result<()> {
        ensure!(
            *self == Self::default(),
            "a server is set, and its operator decides --policy, --exclude, --no-sandbox and \
             what commands may reach"
        );
        Ok(())
    }
}

/// Stops, and removes its state, when dropped.
pub struct Serverless<'a> {
    pub client: Client,
    address: String,
    token: String,
    runtime: &'a Runtime,
    shutdown: CancellationToken,
    service: JoinHandle<()>,
    _state: TempDir,
}

impl<'a> Serverless<'a> {
    pub fn start(runtime: &'a Runtime, args: &LocalArgs) -> Result<Self> {
        let state = TempDir::with_prefix("kernq-run-")?;
        let scheduler = runtime.block_on(Scheduler::start(&SchedulerSettings {
            data: Some(state.path().join("scheduler")),
            listen: Some(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))),
            policy: args.policy.clone(),
            serverless: true,
            ..Default::default()
        }))?;
        let agent = AgentSettings {
            data: Some(state.path().join("agent")),
            cache: Some(folders::run_cache()),
            exclude: args.exclude.clone(),
            allow_commands: true,
            command_read: args.command_read.clone(),
            command_write: args.command_write.clone(),
            command_network: args.command_network,
            is_personal: true,
            no_sandbox: args.no_sandbox,
            ..Default::default()
        };
        let token = read_token(&scheduler.admin_token_file())?;
        let (client, address) =
            (Client::new(vec![scheduler.url().parse()?], &token, None)?, scheduler.url());
        let shutdown = CancellationToken::new();
        let neighbour = scheduler.blobs.clone().map(|blobs| Box::new(SameDisk(blobs)) as _);
        let both = crate::serve::together(scheduler, agent, neighbour, shutdown.clone());
        let service = runtime.spawn(async {
            // The client would otherwise wait a minute for a restart that never comes.
            if let Err(error) = both.await {
                std::process::exit(exit::report(&error) as i32);
            }
        });
        Ok(Self { client, address, token, runtime, shutdown, service, _state: state })
    }

    /// A missing or broken driver is the likely cause where a job found no device.
    pub fn report_driver_problems(&self) {
        let nodes = List::whole("/v1/nodes").collect::<NodeStatus>(&self.client);
        for problem in nodes.iter().flat_map(|page| &page.items).flat_map(|node| &node.problems) {
            show::note(&format!("note: {}: {}", problem.source, problem.message));
        }
    }
}

impl Drop for Serverless<'_> {
    fn drop(&mut self) {
        self.shutdown.cancel();
        let _ = self.runtime.block_on(&mut self.service);
    }
}

struct SameDisk(Blobs);

impl Neighbour for SameDisk {
    fn path(&self, digest: Digest) -> Option<PathBuf> {
        self.0.path(digest)
    }

    fn adopt<'a>(
        &'a self,
        job: JobId,
        file: &'a Path,
        digest: Digest,
    ) -> Pin<Box<dyn Future<Output = bool> + Send + 'a>> {
        Box::pin(async move { self.0.adopt(&Owner::Job(job), file, digest).await.is_ok() })
    }
}

/// Serves the program that started this one. It prints its address and token, and ends when its standard
/// input does, which is also when that program is killed.
pub fn serve_parent(args: &LocalArgs) -> Result<()> {
    // More threads would only wake each other for nothing.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let stop = runtime.block_on(async { signals::shutdown() })?;
    let local = Serverless::start(&runtime, args)?;
    while List::whole("/v1/nodes").collect::<NodeStatus>(&local.client)?.items.is_empty() {
        std::thread::sleep(Duration::from_millis(2));
    }
    show::line(&serde_json::json!({ "server": local.address, "token": local.token }).to_string())?;
    std::thread::spawn(|| {
        drop(io::copy(&mut io::stdin(), &mut io::sink()));
        signals::STOP.cancel();
    });
    runtime.block_on(stop.cancelled());
    for state in ["pending", "running"] {
        let jobs =
            List { path: "/v1/jobs", filters: &[("state", Some(state.into()))], limit: None };
        for job in jobs.collect::<JobStatus>(&local.client)?.items {
            // It may have ended meanwhile.
            drop(local.client.json::<JobStatus>(
                Method::POST,
                &format!("/v1/jobs/{}/cancel", job.id),
                |it| it,
            ));
        }
    }
    Ok(())
}
