//! One connection to the scheduler: the greeting, then orders in and reports out.

use anyhow::{Context, anyhow, bail};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use kernq_jobs::device::Node;
use kernq_jobs::link::{self, HEARTBEAT, Hello, Order, Report, SILENCE};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::tungstenite::Message;

use super::server::Socket;
use super::{LinkError, Refused};
use crate::agent::Agent;
use crate::ledger::Declaration;

type Sink = SplitSink<Socket, Message>;
type Source = SplitStream<Socket>;

pub struct Session<'a> {
    connected: Connected<'a>,
    sink: Sink,
    source: Source,
}

/// Tells the ledger when the connection is gone, however that comes about.
struct Connected<'a>(&'a Agent);

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.0.ledger.lock().on_disconnected();
    }
}

impl<'a> Session<'a> {
    pub(super) async fn open(agent: &'a Agent, node: &Node) -> Result<Self, LinkError> {
        let (mut sink, mut source) = agent.server.dial().await?.split();
        let Declaration { store, inventory, held, running } = agent.ledger.lock().on_connected();
        let connected = Connected(agent);
        let (node, secret) = (node.clone(), agent.folders.secret.clone());
        let (version, time_left) = (link::VERSION, agent.time_left());
        let hello = Hello { version, node, secret, inventory, store, held, running, time_left };
        let greeting = [Report::Hello(Box::new(hello))];
        timeout(SILENCE, send(&mut sink, &greeting)).await.context("the scheduler is silent")??;
        loop {
            let mut orders = receive(agent, &mut source).await?.into_iter();
            match orders.next() {
                None => continue,
                Some(Order::Welcome { version, store, .. }) => {
                    agent.ledger.lock().on_welcome(version, store);
                }
                Some(Order::Refused { reason }) => return Err(LinkError::Refused(Refused(reason))),
                Some(_) => return Err(anyhow!("the scheduler gave orders before a welcome").into()),
            }
            obey(agent, orders)?;
            return Ok(Self { connected, sink, source });
        }
    }

    /// Ends well only when the agent has left.
    pub async fn serve(mut self) -> anyhow::Result<()> {
        let agent = self.connected.0;
        let mut listening = std::pin::pin!(listen(agent, &mut self.source));
        tokio::select! {
            outcome = &mut listening => return outcome,
            outcome = report(agent, &mut self.sink) => outcome?,
        }
        // Closing a socket with unread input resets it, which could lose the last reports.
        self.sink.close().await?;
        let _ = timeout(HEARTBEAT, listening).await;
        Ok(())
    }
}

async fn listen(agent: &Agent, source: &mut Source) -> anyhow::Result<()> {
    loop {
        obey(agent, receive(agent, source).await?.into_iter())?;
    }
}

fn obey(agent: &Agent, orders: impl Iterator<Item = Order>) -> anyhow::Result<()> {
    let mut ledger = agent.ledger.lock();
    for order in orders {
        match order {
            Order::Define { id, user, job } => ledger.on_define(id, &user, job),
            Order::Run(work) => ledger.on_run(work),
            Order::Recall(asked) => ledger.on_recall(asked),
            Order::Drop { job } => ledger.on_drop(job),
            Order::Stop { job, device, tasks } => ledger.on_stop(job, &device, &tasks),
            Order::Halt { job } => ledger.on_halt(job),
            Order::Ack { sequence } => ledger.on_ack(sequence),
            Order::Refused { reason } => bail!(Refused(reason)),
            Order::Welcome { .. } => bail!("the scheduler sent a second welcome"),
        }
    }
    Ok(())
}

async fn report(agent: &Agent, sink: &mut Sink) -> anyhow::Result<()> {
    let waker = agent.ledger.lock().link_waker();
    let mut heartbeat = Instant::now() + HEARTBEAT;
    loop {
        let Some(outgoing) = agent.ledger.lock().outgoing() else { return Ok(()) };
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

async fn receive(agent: &Agent, source: &mut Source) -> anyhow::Result<Vec<Order>> {
    let message = timeout(agent.server.patience(), source.next()).await;
    match message.context("the scheduler is silent")?.transpose()? {
        Some(Message::Binary(frame)) => Ok(link::decode(&frame)?),
        Some(Message::Close(_)) | None => bail!("the scheduler closed the connection"),
        Some(_) => Ok(Vec::new()),
    }
}
