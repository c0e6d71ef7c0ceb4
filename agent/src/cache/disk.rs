//! Pauses the node while its disk is full, and resumes it when there is room.

use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::agent::Agent;
use crate::process::os;

/// With less than this free, compilers and drivers fail in ways that look like a job's fault.
const RESERVE_BYTES: u64 = 4 << 20;

const LOOK_FOR_ROOM: Duration = Duration::from_secs(1);

/// After this long, other jobs get their chance even if one input still doesn't fit.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Shortage {
    /// What the write that failed needs.
    bytes: Mutex<u64>,
    began: Notify,
}

/// Evicts inputs until `bytes` more would fit on the disk.
pub fn make_room(agent: &Agent, bytes: u64) -> io::Result<()> {
    let missing = || {
        let free = os::free_bytes(&agent.folders.work)?;
        io::Result::Ok(bytes.saturating_add(RESERVE_BYTES).saturating_sub(free))
    };
    match missing()? {
        0 => return Ok(()),
        bytes => agent.inputs.evict(bytes),
    }
    if missing()? > 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
}

/// If so, a task that has just failed may not be to blame.
pub fn is_full(agent: &Agent) -> bool {
    os::free_bytes(&agent.folders.work).is_ok_and(|free| free < RESERVE_BYTES)
}

pub fn pause(agent: &Agent, error: &io::Error, bytes: u64) {
    let folder = agent.folders.work.display();
    let reason = format!("the agent can't write to {folder}: {error}; it resumes once it can");
    tracing::warn!("{reason}");
    *agent.shortage.bytes.lock() = bytes;
    agent.ledger.lock().set_pause(Some(reason));
    agent.shortage.began.notify_one();
}

pub async fn resume_when_possible(agent: &Agent) {
    loop {
        agent.shortage.began.notified().await;
        let began = Instant::now();
        loop {
            tokio::time::sleep(LOOK_FOR_ROOM).await;
            let wanted = if began.elapsed() < PATIENCE { *agent.shortage.bytes.lock() } else { 0 };
            let roomy = make_room(agent, wanted.saturating_add(RESERVE_BYTES)).is_ok();
            if roomy && agent.folders.scratch().is_ok() {
                break;
            }
        }
        tracing::info!("the disk has room again");
        agent.ledger.lock().set_pause(None);
    }
}
