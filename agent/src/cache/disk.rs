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

/// Evicts inputs until `bytes` more would fit on the disk, unless all of them would not be enough.
pub fn make_room(agent: &Agent, bytes: u64) -> io::Result<()> {
    loop {
        let free = os::free_bytes(&agent.folders.work)?;
        match bytes.saturating_add(RESERVE_BYTES).saturating_sub(free) {
            0 => return Ok(()),
            missing if agent.inputs.evict(missing) => {}
            _ => return Err(io::ErrorKind::StorageFull.into()),
        }
    }
}

/// How many bytes [`make_room`] can make room for.
pub fn room(agent: &Agent) -> u64 {
    let free = os::free_bytes(&agent.folders.work).unwrap_or(0);
    free.saturating_add(agent.inputs.idle_bytes()).saturating_sub(RESERVE_BYTES)
}

/// Whether a smaller file might have been written.
pub fn is_lack_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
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
