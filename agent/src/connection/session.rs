//! One connection to the scheduler: the greeting, then orders in and reports out.

use anyhow::{Context, anyhow, bail};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use kernq_jobs::link::{self, HEARTBEAT, Hello, Order, Report, SILENCE};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::tungstenite::Message;

use super::{Connection, LinkError, Refused};
use crate::client::Socket;
use crate::state::Declaration;

type Sink = SplitSink<Socket, Message>;
type Source = SplitStream<Socket>;

pub struct Session<'a> {
    connected: Connected<'a>,
    sink: Sink,
    source: Source,
}

/// Tells the state when the connection is gone, however that comes about.
struct Connected<'a>(&'a Connection);

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.0.state.lock().on_disconnected();
    }
}

impl<'a> Session<'a> {
    pub(super) async fn open(connection: &'a Connection) -> Result<Self, LinkError> {
        let (mut sink, mut source) = connection.client.dial().await?.split();
        let Declaration { store, inventory, held, running } =
            connection.state.lock().on_connected();
        let connected = Connected(connection);
        let (node, secret) = (connection.node.clone(), connection.secret.clone());
        let time_left =
            connection.leaves_at.map(|at| at.saturating_duration_since(Instant::now().into()));
        let version = link::VERSION;
        let hello = Hello { version, node, secret, inventory, store, held, running, time_left };
        let greeting = [Report::Hello(Box::new(hello))];
        timeout(SILENCE, send(&mut sink, &greeting)).await.context("the scheduler is silent")??;
        loop {
            let mut orders = receive(connection, &mut source).await?.into_iter();
            match orders.next() {
                None => continue,
                Some(Order::Welcome { version, store, .. }) => {
                    connection.state.lock().on_welcome(version, store);
                }
                Some(Order::Refused { reason }) => return Err(LinkError::Refused(Refused(reason))),
                Some(_) => return Err(anyhow!("the scheduler gave orders before a welcome").into()),
            }
            obey(connection, orders)?;
            return Ok(Self { connected, sink, source });
        }
    }

    /// Ends well only when the agent has left.
    pub async fn serve(mut self) -> anyhow::Result<()> {
        let connection = self.connected.0;
        let mut listening = std::pin::pin!(listen(connection, &mut self.source));
        tokio::select! {
            outcome = &mut listening => return outcome,
            outcome = report(connection, &mut self.sink) => outcome?,
        }
        // Closing a socket with unread input resets it, which could lose the last reports.
        self.sink.close().await?;
        let _ = timeout(HEARTBEAT, listening).await;
        Ok(())
    }
}

async fn listen(connection: &Connection, source: &mut Source) -> anyhow::Result<()> {
    loop {
        obey(connection, receive(connection, source).await?.into_iter())?;
    }
}

fn obey(connection: &Connection, orders: impl Iterator<Item = Order>) -> anyhow::Result<()> {
    let mut state = connection.state.lock();
    for order in orders {
        match order {
            Order::Define { id, user, job } => state.on_define(id, &user, job),
            Order::Run(work) => state.on_run(work, false),
            Order::Copy(work) => state.on_run(work, true),
            Order::Recall(asked) => state.on_recall(asked),
            Order::Drop { job } => state.on_drop(job),
            Order::Stop { job, device, tasks } => state.on_stop(job, &device, &tasks),
            Order::Halt { job } => state.on_halt(job),
            Order::Preempt { work, why } => state.on_preempt(work, &why),
            Order::Trials { job, trials } => state.on_trials(job, trials),
            Order::Resume { job, task, from } => state.on_resume(job, task, from),
            Order::Ack { sequence } => state.on_ack(sequence),
            Order::Refused { reason } => bail!(Refused(reason)),
            Order::Welcome { .. } => bail!("the scheduler sent a second welcome"),
        }
    }
    Ok(())
}

async fn report(connection: &Connection, sink: &mut Sink) -> anyhow::Result<()> {
    let waker = connection.state.lock().link_waker();
    let mut heartbeat = Instant::now() + HEARTBEAT;
    loop {
        let Some(outgoing) = connection.state.lock().outgoing() else { return Ok(()) };
        if outgoing.is_empty() && Instant::now() < heartbeat {
            let next = outgoing.more_at.map_or(heartbeat, |at| heartbeat.min(at.into()));
            let _ = timeout_at(next, waker.notified()).await;
        } else {
            send(sink, &outgoing.into_reports()).await?;
            heartbeat = Instant::now() + HEARTBEAT;
        }
    }
}

async fn send(sink: &mut Sink, reports: &[Report]) -> anyhow::Result<()> {
    Ok(sink.send(Message::binary(link::encode(reports))).await?)
}

async fn receive(connection: &Connection, source: &mut Source) -> anyhow::Result<Vec<Order>> {
    let message = timeout(connection.client.patience(), source.next()).await;
    match message.context("the scheduler is silent")?.transpose()? {
        Some(Message::Binary(frame)) => Ok(link::decode(&frame)?),
        Some(Message::Close(_)) | None => bail!("the scheduler closed the connection"),
        Some(_) => Ok(Vec::new()),
    }
}
