//! An agent from its start to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernq_config::AgentSettings;
use kernq_jobs::job::DEFAULT_GRACE;
use kernq_os::sandbox::Sandbox;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::client::Client;
use crate::connection::{self, Connection};
use crate::lane::{Lanes, Services, resend_journal};
use crate::neighbour::Neighbour;
use crate::node::{self, node_name};
use crate::state::State;

/// How long running tasks have to end once the agent is told to stop.
const FINISHING_TIME: Duration = Duration::from_secs(20);

/// How long it takes to say that they have been stopped.
const FAREWELL: Duration = Duration::from_secs(5);

/// How long a scheduler that answers is given to take outputs and checkpoints.
const DELIVERY_TIME: Duration = Duration::from_secs(600);

const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// Serves as a node until `shutdown`. Then it hands back what hasn't started, gives what runs a
/// short while to end, and delivers its results.
///
/// `on_started` is called once it has found its devices and tried to join, unless it was refused.
/// The binary must answer to the hidden subcommands of [`crate::run_child`].
pub async fn run(
    settings: AgentSettings,
    token: String,
    neighbour: Option<Box<dyn Neighbour>>,
    shutdown: CancellationToken,
    on_started: impl FnOnce() + Send + 'static,
) -> anyhow::Result<()> {
    let name = node_name(&settings)?;
    let options = kernq_discovery::Options::new(&name, &settings)?;
    let (state, client) =
        (Arc::<Mutex<State>>::default(), Arc::new(Client::new(&settings, &token, neighbour)?));
    let services = Arc::new(Services::new(&settings, state.clone(), client.clone())?);
    let leaves_at = settings.time_limit.and_then(|it| Instant::now().checked_add(working_time(it)));
    let node = node::describe(name, &settings, &services);
    if node.admins_only {
        let note =
            format!("jobs are not confined ({}), so only admins' jobs run here", node.sandbox);
        // Where nothing can be done about it, it is no warning for each `kernq run` to print.
        if Sandbox::IS_POSSIBLE { tracing::warn!("{note}") } else { tracing::info!("{note}") }
    }
    if let Some(problem) = &node.isolation_problem {
        tracing::info!("commands get no namespaces of their own: {problem}");
    }
    let (announce, mut findings) = mpsc::unbounded_channel();
    let watcher = kernq_discovery::watch(options, move |found| drop(announce.send(found)));
    let Some(found) = shutdown.run_until_cancelled(findings.recv()).await.flatten() else {
        return Ok(());
    };
    let mut lanes = Lanes::new(services.clone());
    lanes.on_found(found)?;
    resend_journal(&services);

    let leaving = CancellationToken::new();
    let secret = services.cache.folders.secret.clone();
    let connection = Connection { state: state.clone(), client, node, secret, leaves_at };
    let link = tokio::spawn(connection::maintain(connection, leaving.clone(), on_started));
    let outcome = tokio::select! {
            ended = async { let ended = AbortOnDropHandle::new(link).await;
    // Without a scheduler, the results of commands go to the journal.
    wait_while(&state, State::runs_commands).await; ended } => ended?.map_err(Into::into),
            outcome = lanes.follow(&watcher, &mut findings) => outcome,
            () = leave(&state, leaves_at, &settings, &shutdown, &leaving) => Ok(()),
            () = services.cache.builds.keep_trimmed() => Ok(()),
            () = services.resume_when_possible() => Ok(()),
        };
    lanes.close().await;
    outcome
}

/// The part of a time limit that is left when leaving has had its share.
fn working_time(limit: Duration) -> Duration {
    limit.saturating_sub(FINISHING_TIME + DEFAULT_GRACE + FAREWELL).max(limit / 2)
}

/// Returns only if leaving takes too long; otherwise the link ends first.
async fn leave(
    state: &Mutex<State>,
    leaves_at: Option<Instant>,
    settings: &AgentSettings,
    shutdown: &CancellationToken,
    leaving: &CancellationToken,
) {
    let why = tokio::select! {
        () = shutdown.cancelled() => "told to stop",
        () = sleep(leaves_at.map_or(Duration::MAX, |at| at - Instant::now())) => "near the time limit",
        () = idle_for(state, settings.idle_exit.unwrap_or(Duration::MAX)) => "idle",
    };
    tracing::info!("{why}: taking no more work");
    state.lock().leave();
    leaving.cancel();
    sleep(FINISHING_TIME).await;
    tracing::warn!("stopping the tasks that still run; they will run again");
    state.lock().stop_active(|_| true);
    wait_while(state, State::runs_commands).await;
    drop(tokio::time::timeout(DELIVERY_TIME, wait_while(state, State::is_delivering)).await);
    sleep(FAREWELL).await;
}

async fn wait_while(state: &Mutex<State>, condition: fn(&State) -> bool) {
    while condition(&state.lock()) {
        sleep(LOOK_AGAIN).await;
    }
}

async fn idle_for(state: &Mutex<State>, limit: Duration) {
    let began = Instant::now();
    let idle = || {
        let state = state.lock();
        if state.is_busy() {
            Duration::ZERO
        } else {
            state.last_active().unwrap_or(began).elapsed()
        }
    };
    while let Some(rest) = limit.checked_sub(idle()) {
        sleep(rest).await;
    }
}
