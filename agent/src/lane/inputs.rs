//! Gets the blobs of a lane's next tasks into the cache, and starts on those of the tasks after.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use kernq_jobs::digest::Digest;
use kernq_jobs::link::Return;
use kernq_jobs::task::{ErrorKind, TaskError, TaskSet};
use tokio::task::JoinSet;

use super::{Misfit, Shift, TICK};
use crate::agent::Agent;
use crate::cache::inputs::{FetchError, Pinned, fetch};
use crate::held::HeldJob;

// Where each task has inputs of its own, a turn covers only so much.
const TURN_BLOBS: usize = 64;
const TURN_BYTES: u64 = 256 << 20;
const TURN_TASKS: usize = 4096;

/// Blobs that stay in the cache, and go on arriving there, until this is dropped.
#[derive(Default)]
pub struct Inputs {
    pins: Vec<Pinned>,
    fetches: JoinSet<Result<(), FetchError>>,
}

/// Gives the first of the waiting tasks, with their inputs in place, or ends the turn.
pub fn obtain(
    shift: &Shift,
    waiting: TaskSet,
    prefetched: &mut Inputs,
) -> Option<(TaskSet, Inputs)> {
    if shift.job.cramped_since.lock().is_some() {
        *prefetched = Inputs::default();
        return obtain_sparingly(shift, &waiting);
    }
    let (tasks, digests) = first_tasks(&shift.job, &waiting);
    let mut inputs = Inputs::request(shift.agent, &shift.job, &digests);
    if let Err(error) = inputs.wait(shift, &tasks)? {
        give_up(shift, &tasks, error);
        return None;
    }
    let rest = Some((shift.job.clone(), waiting - &tasks)).filter(|(_, rest)| !rest.is_empty());
    if let Some((job, waiting)) = rest.or_else(|| shift.agent.ledger.lock().upcoming(shift.lane)) {
        let (_, digests) = first_tasks(&job, &waiting);
        if !prefetched.pins.iter().map(|pinned| &pinned.digest).eq(&digests) {
            *prefetched = Inputs::request(shift.agent, &job, &digests);
        }
    }
    Some((tasks, inputs))
}

/// Where room is short: the inputs of one task, one after another, which shows what doesn't fit.
fn obtain_sparingly(shift: &Shift, waiting: &TaskSet) -> Option<(TaskSet, Inputs)> {
    let (tasks, digests) = match shift.job.common_inputs() {
        Some(common) => (waiting.clone(), common.to_vec()),
        None => first_tasks(&shift.job, &TaskSet::from([waiting.min()?])),
    };
    let mut inputs = Inputs::default();
    for digest in &digests {
        let mut next = Inputs::request(shift.agent, &shift.job, &[*digest]);
        match next.wait(shift, &tasks)? {
            Ok(()) => inputs.pins.append(&mut next.pins),
            Err(FetchError::Disk { error, bytes }) => {
                drop(next);
                let misfit = Misfit::new(shift, error, bytes);
                drop(inputs);
                misfit.settle(shift, &tasks, &digests);
                return None;
            }
            Err(error) => {
                give_up(shift, &tasks, error);
                return None;
            }
        }
    }
    Some((tasks, inputs))
}

impl Inputs {
    fn request(agent: &Arc<Agent>, job: &HeldJob, digests: &[Digest]) -> Self {
        let pins: Vec<_> = digests.iter().map(|it| agent.inputs.pin(&job.owner, *it)).collect();
        let mut fetches = JoinSet::new();
        for pinned in pins.iter().filter(|pinned| !pinned.is_ready()) {
            fetches.spawn_on(fetch(agent.clone(), job.id, pinned.clone()), &agent.runtime);
        }
        Self { pins, fetches }
    }

    /// `None` once nobody wants the tasks any more.
    fn wait(&mut self, shift: &Shift, tasks: &TaskSet) -> Option<Result<(), FetchError>> {
        while !self.fetches.is_empty() {
            let next = async { tokio::time::timeout(TICK, self.fetches.join_next()).await };
            if let Ok(Some(fetched)) = shift.agent.runtime.block_on(next)
                && let Err(error) = fetched.ok()?
            {
                return Some(Err(error));
            }
            if shift.agent.ledger.lock().turn(shift.lane).work.waiting.is_disjoint(tasks) {
                return None;
            }
        }
        Some(Ok(()))
    }
}

fn first_tasks(job: &HeldJob, waiting: &TaskSet) -> (TaskSet, Vec<Digest>) {
    if let Some(common) = job.common_inputs() {
        return (waiting.clone(), common.to_vec());
    }
    let (mut tasks, mut digests, mut bytes) = (TaskSet::new(), BTreeSet::new(), 0_u64);
    for index in waiting.iter().take(TURN_TASKS) {
        tasks.insert(index);
        // A task that can't be worked out reads nothing, and the executor says what is wrong.
        let Ok(Some(task)) = job.plan().and_then(|plan| plan.task(index)) else { continue };
        let before = digests.len();
        digests.extend(task.blobs());
        if digests.len() > before {
            bytes = bytes.saturating_add(task.memory());
        }
        if digests.len() >= TURN_BLOBS || bytes >= TURN_BYTES {
            break;
        }
    }
    (tasks, digests.into_iter().collect())
}

fn give_up(shift: &Shift, tasks: &TaskSet, error: FetchError) {
    match &error {
        // The next turn obtains them sparingly.
        FetchError::Disk { .. } => *shift.job.cramped_since.lock() = Some(Instant::now()),
        FetchError::Disowned(_) => shift.hand_back(tasks.clone(), Return::DeviceLost),
        FetchError::Damaged(digest, _) => {
            let reads = |index: &u32| {
                let task = shift.job.plan().and_then(|plan| plan.task(*index)).ok().flatten();
                shift.job.common_inputs().is_some()
                    || task.is_some_and(|task| task.blobs().any(|blob| blob == *digest))
            };
            let error = TaskError::new(ErrorKind::Lost, error.to_string());
            let doomed = shift.take(&tasks.iter().filter(reads).collect(), None);
            shift.fail_all(&doomed, &error);
        }
    }
}
