//! The long-running commands: `scheduler`, `agent` and `up`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kernq_agent::Neighbour;
use kernq_config::{AgentSettings, ClientSettings, SchedulerSettings};
use kernq_scheduler::Scheduler;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, Credentials};
use crate::files::read_token;
use crate::role_args::RoleArgs;
use crate::{show, signals};

/// `on_ready` tells the system's service manager that the role is up.
pub fn scheduler(args: RoleArgs<SchedulerSettings>, on_ready: fn()) -> Result<()> {
    let settings = scheduler_settings(args)?;
    until_stopped(scheduler_runtime(), async |shutdown| {
        start_scheduler(&settings, on_ready).await?.serve(shutdown.cancelled_owned()).await
    })
}

pub fn scheduler_settings(args: RoleArgs<SchedulerSettings>) -> Result<SchedulerSettings> {
    with_config(SchedulerSettings { data: args.data, ..args.settings }, args.config.as_deref())
}

pub fn agent(args: RoleArgs<AgentSettings>, flags: ClientSettings, on_ready: fn()) -> Result<()> {
    let (settings, connection) = agent_settings(args, flags)?;
    let Credentials { token, local_cert, ca } = connection.credentials("agent.token")?;
    let token_file = connection.settings.token_file.clone();
    // A scheduler on this machine keeps all its secrets in one folder.
    let beside = token_file.iter().flat_map(|file| file.parent()).filter(|it| {
        it.join("admin.token").exists() && it.join(kernq_config::LOCAL_CERT_FILE).exists()
    });
    let secrets = beside.map(Into::into).chain([kernq_config::folders::scheduler_data()]).collect();
    let settings = AgentSettings { local_cert, ca, token_file, secrets, ..settings };
    // Lanes have threads of their own, so this one only serves the link.
    until_stopped(Builder::new_current_thread(), async |shutdown| {
        kernq_agent::run(settings, token, None, shutdown, on_ready).await
    })
}

pub fn agent_settings(
    args: RoleArgs<AgentSettings>,
    flags: ClientSettings,
) -> Result<(AgentSettings, Connection)> {
    let settings = AgentSettings { data: args.data, ..args.settings };
    let settings = with_config(settings, args.config.as_deref())?;
    let AgentSettings { server, token_file, ca, local_cert, .. } = settings.clone();
    let connection =
        Connection::over(flags, ClientSettings { server, token_file, ca, local_cert })?;
    Ok((AgentSettings { server: connection.servers(), ..settings }, connection))
}

pub fn up(
    data: Option<PathBuf>,
    config: Option<PathBuf>,
    mut scheduler: SchedulerSettings,
    mut agent: AgentSettings,
    on_ready: fn(),
) -> Result<()> {
    // The scheduler's folder is the same as under `kernq scheduler --data`, so that a machine can
    // go from the one command to the other.
    scheduler.data.clone_from(&data);
    if let Some(path) = config {
        (scheduler, agent) = kernq_config::both_over_file(&scheduler, &agent, &path)?;
    }
    agent.data = agent.data.or(scheduler.data.as_ref().map(|folder| folder.join("agent")));
    until_stopped(scheduler_runtime(), async |shutdown| {
        together(start_scheduler(&scheduler, on_ready).await?, agent, None, shutdown).await
    })
}

/// Serves with an agent attached. The agent stops first, so that its last results are stored.
pub async fn together(
    scheduler: Scheduler,
    agent: AgentSettings,
    neighbour: Option<Box<dyn Neighbour>>,
    shutdown: CancellationToken,
) -> Result<()> {
    let (url, local_cert) = scheduler.local_url();
    let token_file = scheduler.agent_token_file();
    let secrets = Vec::from_iter(token_file.parent().map(Into::into));
    let settings = AgentSettings { server: vec![url], ca: None, local_cert, secrets, ..agent };
    let agent_stopped = CancellationToken::new();
    let serving = scheduler.serve(agent_stopped.clone().cancelled_owned());
    let working = async {
        let _guard = agent_stopped.drop_guard();
        kernq_agent::run(settings, read_token(&token_file)?, neighbour, shutdown, || ()).await
    };
    tokio::try_join!(serving, working).map(drop)
}

async fn start_scheduler(settings: &SchedulerSettings, on_ready: fn()) -> Result<Scheduler> {
    let scheduler = Scheduler::start(settings).await?;
    tracing::info!("listening on {}", scheduler.url());
    if let Some(hint) = scheduler.join_hint() {
        show::note(&hint);
    }
    on_ready();
    Ok(scheduler)
}

/// Half the cores, since the store and the decoding of files have threads of their own, and an idle
/// worker is woken for nothing at each hand-over.
fn scheduler_runtime() -> Builder {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(cores.div_ceil(2));
    runtime
}

fn until_stopped(
    mut runtime: Builder,
    role: impl AsyncFnOnce(CancellationToken) -> Result<()>,
) -> Result<()> {
    runtime.enable_all().build()?.block_on(async { role(signals::shutdown()?).await })
}

fn with_config<S: Serialize + DeserializeOwned>(flags: S, config: Option<&Path>) -> Result<S> {
    match config {
        Some(path) => Ok(kernq_config::over_file(&flags, path)?),
        None => Ok(flags),
    }
}
