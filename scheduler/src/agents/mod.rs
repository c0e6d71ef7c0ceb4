//! The scheduler's side of one agent's WebSocket.

mod budget;
mod checks;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::extract::ws::{Message, WebSocket};
use bytes::Bytes;
use futures_util::stream::{FuturesOrdered, SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use kernq_jobs::api::Token;
use kernq_jobs::link::{self, HEARTBEAT, Order, Report, SILENCE};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use self::budget::Place;
pub use self::budget::ResultBudget;
pub use self::checks::is_plain_name;
use crate::cluster::{Cluster, Session};

const ORDERS_PER_FRAME: usize = 256;

/// Orders that pass this size together go one to a frame.
const FRAME_BYTES: usize = 1 << 20;

/// For the rest of a frame, when an agent has been found silent.
const LAST_CALL: Duration = Duration::from_millis(100);

type Outlet = SplitSink<WebSocket, Message>;
type Inlet = SplitStream<WebSocket>;

#[derive(Debug, thiserror::Error)]
#[error("it fell silent")]
struct Silent;

/// Each link has such a buffer, which is cleared for every read. A large one saves reads where a few
/// links carry much, and costs memory and time where many carry little.
pub fn read_buffer_bytes(cluster: &Cluster) -> usize {
    const FEW: usize = 16;
    if cluster.nodes(None, FEW).len() < FEW { 64 << 10 } else { 8 << 10 }
}

pub async fn serve(
    socket: WebSocket,
    cluster: Arc<Cluster>,
    budget: Arc<ResultBudget>,
    token: Arc<Token>,
) {
    let (mut outlet, mut inlet) = socket.split();
    let (mut session, orders) = match greet(&mut inlet, &cluster, &token).await {
        Ok(joined) => joined,
        Err(error) => {
            let reason = format!("{error:#}");
            tracing::warn!("refused an agent: {}", reason.escape_debug());
            // The agent may be gone already, and then there is nobody to tell.
            let _ = outlet.send(frame(&[Order::Refused { reason }])).await;
            let _ = outlet.close().await;
            return;
        }
    };
    tracing::info!(node = session.node(), "joined");
    let ended = tokio::select! {
        ended = listen(&mut inlet, &session, &budget) => ended,
        ended = speak(&mut outlet, orders) => ended,
        () = cluster.lapse(&token) => Ok("its token has lapsed, or the scheduler is stopping"),
    };
    if ended.as_ref().is_err_and(anyhow::Error::is::<Silent>) {
        session.silence = SILENCE;
    }
    let why = ended.map_or_else(|error| format!("{error:#}"), String::from);
    tracing::info!(node = session.node(), "left: {}", why.escape_debug());
}

async fn greet(
    inlet: &mut Inlet,
    cluster: &Arc<Cluster>,
    token: &Token,
) -> anyhow::Result<(Session, UnboundedReceiver<Order>)> {
    let first = timeout(SILENCE, next_frame(inlet)).await.context("no hello came")??;
    let Ok([Report::Hello(mut hello)]) =
        <[_; 1]>::try_from(link::decode(&first.unwrap_or_default())?)
    else {
        bail!("a link opens with a frame that holds a hello alone");
    };
    checks::hello(&mut hello)?;
    cluster.connect(*hello, token.id).map_err(anyhow::Error::msg)
}

/// Takes reports in, and acknowledges results as they reach the disk. Returns why it stopped.
async fn listen(
    inlet: &mut Inlet,
    session: &Session,
    budget: &ResultBudget,
) -> anyhow::Result<&'static str> {
    let mut commits = FuturesOrdered::new();
    loop {
        let mut next = pin!(next_reports(inlet, budget));
        let admitted = loop {
            tokio::select! {
                biased;
                Some(committed) = commits.next() => session.send(Order::Ack { sequence: committed? }),
                admitted = &mut next => break admitted?,
            }
        };
        let Some((reports, place)) = admitted else { return Ok("it closed the link") };
        let mut batches = Vec::with_capacity(reports.len());
        for report in reports {
            batches.extend(dispatch(report, session)?);
        }
        if let Some(sequence) = batches.last().map(|results| results.sequence) {
            let stored = session.on_results(batches);
            commits.push_back(async move {
                let _place = place;
                stored.await.map(|()| sequence)
            });
        }
    }
}

/// The next frame's reports, once there is room for its results. `None` when the link is closed.
async fn next_reports<'a>(
    inlet: &mut Inlet,
    budget: &'a ResultBudget,
) -> anyhow::Result<Option<(Vec<Report>, Place<'a>)>> {
    let frame = match timeout(SILENCE, next_frame(inlet)).await {
        Ok(frame) => frame?,
        // If it is this process that stood still, the agent's frames are waiting.
        Err(_) => timeout(LAST_CALL, next_frame(inlet)).await.or(Err(Silent))??,
    };
    let Some(frame) = frame else { return Ok(None) };
    let reports = link::decode(&frame)?;
    drop(frame);
    let place = budget.admit(&reports).await;
    Ok(Some((reports, place)))
}

/// Acts on a report, unless it holds results. Those it returns, fit to be stored.
fn dispatch(report: Report, session: &Session) -> anyhow::Result<Option<link::Results>> {
    match report {
        Report::Hello(_) => bail!("it said hello twice"),
        Report::Inventory(mut inventory) => {
            checks::inventory(session.node(), &mut inventory)?;
            session.on_inventory(inventory);
        }
        Report::Results(mut results) => {
            checks::results(session.node(), &mut results)?;
            return Ok(Some(results));
        }
        Report::Progress(results) => {
            checks::progress(session.node(), &results)?;
            session.on_progress(results);
        }
        Report::Returned { work, why } => session.on_returned(work, why),
        Report::Log { job, task, text } => session.on_log(job, task, &text),
        Report::Leaving => session.on_leaving(),
    }
    Ok(None)
}

/// Sends orders, as many to a frame as are waiting. Returns why it stopped.
async fn speak(
    outlet: &mut Outlet,
    mut orders: UnboundedReceiver<Order>,
) -> anyhow::Result<&'static str> {
    let mut waiting = Vec::new();
    loop {
        if timeout(HEARTBEAT, orders.recv_many(&mut waiting, ORDERS_PER_FRAME)).await == Ok(0) {
            return Ok("it connected anew");
        }
        let together = link::encode(&waiting);
        if together.len() <= FRAME_BYTES {
            outlet.send(Message::Binary(together.into())).await?;
        } else {
            // Several large jobs could pass the size that an agent accepts.
            for order in waiting.chunks(1) {
                outlet.send(frame(order)).await?;
            }
        }
        waiting.clear();
    }
}

fn frame(orders: &[Order]) -> Message {
    Message::Binary(link::encode(orders).into())
}

/// `None` when the agent has closed the link.
async fn next_frame(inlet: &mut Inlet) -> anyhow::Result<Option<Bytes>> {
    loop {
        match inlet.next().await.transpose()? {
            Some(Message::Binary(frame)) => return Ok(Some(frame)),
            Some(Message::Ping(_) | Message::Pong(_)) => {}
            Some(Message::Text(_)) => bail!("it sent text, where frames are binary"),
            Some(Message::Close(_)) | None => return Ok(None),
        }
    }
}
