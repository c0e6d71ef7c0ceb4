//! Keeps a connection to the scheduler, through its restarts and changes of address.

mod session;

use std::sync::Arc;
use std::time::Instant;

use kernq_jobs::device::Node;
use parking_lot::Mutex;
use reqwest::StatusCode;
use tokio_util::sync::CancellationToken;

use self::session::Session;
use crate::client::{Backoff, Client, RequestError};
use crate::state::State;

/// The scheduler will not have this agent, and trying again won't change that.
#[derive(Debug, thiserror::Error)]
#[error("the scheduler refused this agent: {0}")]
pub struct Refused(String);

#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error(transparent)]
    Refused(Refused),
    #[error("{0:#}")]
    Broken(#[from] anyhow::Error),
}

impl From<RequestError> for LinkError {
    fn from(error: RequestError) -> Self {
        match &error {
            RequestError::Refused { status, .. }
                if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(status) =>
            {
                Self::Refused(Refused(error.to_string()))
            }
            _ => Self::Broken(error.into()),
        }
    }
}

/// All that the connection needs of the agent.
pub struct Connection {
    pub state: Arc<Mutex<State>>,
    pub client: Arc<Client>,
    pub node: Node,
    pub secret: String,
    /// When the agent stops taking work, so as to be gone by its time limit.
    pub leaves_at: Option<Instant>,
}

/// Returns once the agent has left. A refusal ends it only at the start: later, the agent may
/// hold results that are worth waiting with.
pub async fn maintain(
    connection: Connection,
    leaving: CancellationToken,
    on_first_try: impl FnOnce(),
) -> Result<(), Refused> {
    let mut on_first_try = Some(on_first_try);
    let mut tried = || on_first_try.take().map(|announce| announce());
    let (mut backoff, mut ever_joined, mut complaints) = (Backoff::default(), false, Vec::new());
    while let Some(opened) = leaving.run_until_cancelled(Session::open(&connection)).await {
        let address = connection.client.address();
        match opened {
            Ok(session) => {
                tracing::info!("joined {address} as {}", connection.node.name);
                tried();
                (backoff, ever_joined, complaints) = (Backoff::default(), true, Vec::new());
                match session.serve().await {
                    Err(error) if !leaving.is_cancelled() => {
                        tracing::warn!("lost the scheduler, and working on: {error:#}");
                        connection.client.try_next_address();
                    }
                    _ => break,
                }
            }
            Err(LinkError::Refused(refused)) if !ever_joined => return Err(refused),
            Err(error) => {
                let complaint = format!("can't join {address}, and will keep trying: {error}");
                if !complaints.contains(&complaint) {
                    tracing::warn!("{complaint}");
                    complaints.push(complaint);
                }
                tried();
                if !connection.client.try_next_address() {
                    continue;
                }
            }
        }
        leaving.run_until_cancelled(backoff.pause()).await;
    }
    Ok(())
}
