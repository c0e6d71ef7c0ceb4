//! Gets the blobs of a lane's next tasks into the cache, and starts on those of the tasks after.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use kernq_jobs::digest::Digest;
use kernq_jobs::link::Return;
use kernq_jobs::task::{ErrorKind, TaskError, TaskSet};
use tokio::task::JoinSet;

use super::clock::TICK;
use super::context::RunContext;
use super::disk_shortage::DiskShortage;
use super::services::Services;
use crate::cache::download::{FetchError, fetch};
use crate::cache::inputs::Pinned;
use crate::state::job::LoadedJob;

// Where each task has inputs of its own, only so many are fetched at once.
const ROUND_BLOBS: usize = 64;
const ROUND_BYTES: u64 = 256 << 20;
const ROUND_TASKS: usize = 4096;

/// Blobs that stay in the cache, and go on arriving there, until this is dropped.
#[derive(Default)]
pub struct Inputs {
    pins: Vec<Pinned>,
    fetches: JoinSet<Result<(), FetchError>>,
}

/// Gives the first of the waiting tasks, with their inputs in place, or gives the device back.
pub fn obtain(
    context: &RunContext,
    waiting: TaskSet,
    prefetched: &mut Inputs,
) -> Option<(TaskSet, Inputs)> {
    if context.job.short_of_disk_since.lock().is_some() {
        *prefetched = Inputs::default();
        return obtain_sparingly(context, &waiting);
    }
    let (tasks, digests) = first_tasks(&context.job, &waiting);
    let mut inputs = Inputs::request(context.services, &context.job, &digests);
    if let Err(error) = inputs.wait(context, &tasks)? {
        give_up(context, &tasks, error);
        return None;
    }
    let rest = Some((context.job.clone(), waiting - &tasks)).filter(|(_, rest)| !rest.is_empty());
    if let Some((job, waiting)) =
        rest.or_else(|| context.services.state.lock().upcoming(context.lane))
    {
        let (_, digests) = first_tasks(&job, &waiting);
        if !prefetched.pins.iter().map(|pinned| &pinned.digest).eq(&digests) {
            *prefetched = Inputs::request(context.services, &job, &digests);
        }
    }
    Some((tasks, inputs))
}

/// Where room is short: the inputs of one task, one after another, which shows what doesn't fit.
fn obtain_sparingly(context: &RunContext, waiting: &TaskSet) -> Option<(TaskSet, Inputs)> {
    let (tasks, digests) = match context.job.common_inputs() {
        Some(common) => (waiting.clone(), common.to_vec()),
        None => first_tasks(&context.job, &TaskSet::from([waiting.min()?])),
    };
    let mut inputs = Inputs::default();
    for digest in &digests {
        let mut next = Inputs::request(context.services, &context.job, &[*digest]);
        match next.wait(context, &tasks)? {
            Ok(()) => inputs.pins.append(&mut next.pins),
            Err(FetchError::Disk { error, bytes }) => {
                drop(next);
                let shortage = DiskShortage::new(context, error, bytes);
                drop(inputs);
                shortage.wait_or_fail(context, &tasks, &digests);
                return None;
            }
            Err(error) => {
                give_up(context, &tasks, error);
                return None;
            }
        }
    }
    Some((tasks, inputs))
}

impl Inputs {
    fn request(services: &Arc<Services>, job: &LoadedJob, digests: &[Digest]) -> Self {
        let pins: Vec<_> = digests
            .iter()
            .filter(|it| !job.job.enclosed.contains_key(it))
            .map(|it| services.cache.inputs.pin(&job.owner, *it))
            .collect();
        let mut fetches = JoinSet::new();
        for pinned in pins.iter().filter(|pinned| !pinned.is_ready()) {
            fetches.spawn_on(
                fetch(services.client.clone(), services.cache.clone(), job.id, pinned.clone()),
                &services.runtime,
            );
        }
        Self { pins, fetches }
    }

    /// `None` once nobody wants the tasks any more.
    fn wait(&mut self, context: &RunContext, tasks: &TaskSet) -> Option<Result<(), FetchError>> {
        while !self.fetches.is_empty() {
            let next = async { tokio::time::timeout(TICK, self.fetches.join_next()).await };
            if let Ok(Some(fetched)) = context.services.runtime.block_on(next)
                && let Err(error) = fetched.ok()?
            {
                return Some(Err(error));
            }
            if context.services.state.lock().active(context.lane).work.waiting.is_disjoint(tasks) {
                return None;
            }
        }
        Some(Ok(()))
    }
}

fn first_tasks(job: &LoadedJob, waiting: &TaskSet) -> (TaskSet, Vec<Digest>) {
    if let Some(common) = job.common_inputs() {
        return (waiting.clone(), common.to_vec());
    }
    let (mut tasks, mut digests, mut bytes) = (TaskSet::new(), BTreeSet::new(), 0_u64);
    for index in waiting.iter().take(ROUND_TASKS) {
        tasks.insert(index);
        // A task that can't be worked out reads nothing, and the executor says what is wrong.
        let Ok(Some(task)) = job.plan().and_then(|plan| plan.task(index)) else { continue };
        if job.job.command.is_some() {
            return (tasks, job.blobs_of(index));
        }
        let before = digests.len();
        digests.extend(task.blobs());
        if digests.len() > before {
            bytes = bytes.saturating_add(task.memory());
        }
        if digests.len() >= ROUND_BLOBS || bytes >= ROUND_BYTES {
            break;
        }
    }
    (tasks, digests.into_iter().collect())
}

fn give_up(context: &RunContext, tasks: &TaskSet, error: FetchError) {
    match &error {
        // The next try obtains them sparingly.
        FetchError::Disk { .. } => *context.job.short_of_disk_since.lock() = Some(Instant::now()),
        FetchError::Disowned(_) => context.hand_back(tasks.clone(), Return::DeviceLost),
        FetchError::Damaged(digest, _) => {
            let reads = |index: &u32| context.job.blobs_of(*index).contains(digest);
            let error = TaskError::new(ErrorKind::Lost, error.to_string());
            let doomed = context.take(&tasks.iter().filter(reads).collect(), None);
            context.fail_all(&doomed, &error);
        }
    }
}
