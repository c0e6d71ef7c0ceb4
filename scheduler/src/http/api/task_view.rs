//! Tasks as the API shows them: what is stored, with what the core knows.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kernq_core::Running;
use kernq_jobs::Plan;
use kernq_jobs::api::{Attempt, AttemptState, KernelTime, Params, Task, TaskTiming};
use kernq_jobs::job::Job;
use kernq_jobs::results::{Findings, Output};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet, TaskState};
use kernq_store::StoredTask;

use super::access::Caller;
use super::refusal::{Refused, Result};

/// The attempts of so many tasks are read at once.
const TASKS_READ_AHEAD: TaskIndex = 256;

/// What it takes to show the tasks of one job to one caller.
pub struct View<'a> {
    id: JobId,
    /// How many each task holds.
    devices: usize,
    /// `None` for kernels, which keep no attempts.
    past: Option<Past>,
    caller: &'a Caller,
    pub job: Option<Arc<Job>>,
    pub plan: Option<Plan>,
    running: BTreeMap<TaskIndex, Running>,
}

/// What was read of the tasks up to `last`.
#[derive(Default)]
struct Past {
    last: Option<TaskIndex>,
    attempts: Vec<kernq_store::Attempt>,
    checkpoints: BTreeMap<TaskIndex, Vec<Output>>,
}

impl<'a> View<'a> {
    pub async fn of(caller: &'a Caller, id: JobId) -> Result<Self> {
        caller.job(id).await?;
        let job = caller.cluster.definition(id).await?;
        let past = job.as_ref().and_then(|job| job.command.as_ref()).map(|_| Past::default());
        let devices = job.as_ref().map_or(1, |job| job.request.devices as usize);
        let plan = job.as_deref().map(plan_of).transpose()?;
        let progress = caller.cluster.ask(|core, now| core.progress(id, now)).unwrap_or_default();
        let running = progress.running.into_iter().map(|running| (running.task, running)).collect();
        Ok(Self { id, devices, past, caller, job, plan, running })
    }

    pub fn running_tasks(&self) -> TaskSet {
        self.running.keys().collect()
    }

    fn params(&self, index: TaskIndex) -> Params {
        let params = self.plan.iter().flat_map(|plan| plan.params(index));
        params.map(|(name, value)| (name.into(), serde_json::json!(value))).collect()
    }

    /// Tasks must come in rising order.
    pub async fn show(&mut self, stored: StoredTask) -> Result<Task> {
        let mut task = self.without_history(stored);
        let Some(past) = &mut self.past else { return Ok(task) };
        if past.last.is_none_or(|last| task.index > last) {
            let (store, last) =
                (&self.caller.cluster.store, task.index.saturating_add(TASKS_READ_AHEAD));
            let attempts = store.attempts(self.id, task.index..=last).await?;
            *past = Past {
                last: Some(last),
                attempts,
                checkpoints: store.checkpoints(self.id, task.index..=last).await?,
            };
        }
        let files = past.checkpoints.get(&task.index).into_iter().flatten();
        task.checkpoint = files.map(|file| (file.name.clone(), file.into())).collect();
        let own = past.attempts.iter().filter(|attempt| attempt.record.index == task.index);
        task.history = own.map(|attempt| show_attempt(self.caller, attempt)).collect();
        add_latest_attempt(&mut task);
        Ok(task)
    }

    pub fn without_history(&self, stored: StoredTask) -> Task {
        let mut task = Task {
            index: stored.index,
            state: stored.state,
            params: self.params(stored.index),
            attempts: 0,
            node: None,
            device: None,
            devices: Vec::new(),
            usage: None,
            model: None,
            backend: None,
            started_at: None,
            finished_at: None,
            timing: None,
            outputs: BTreeMap::new(),
            error: self.caller.readable(stored.error),
            max_error: None,
            metrics: BTreeMap::new(),
            objective: None,
            kernels: Vec::new(),
            standing: None,
            checkpoint: BTreeMap::new(),
            history: Vec::new(),
        };
        if let Some(run) = stored.run {
            let took = SignedDuration::from_nanos(run.timing.lasted_ns().try_into().unwrap_or(0));
            task.attempts = run.attempts;
            task.node = Some(run.origin.node.clone());
            task.device = Some(run.origin.lane.device.clone());
            task.devices = run.origin.lane.devices().take(self.devices).cloned().collect();
            task.usage = run.peaks.as_deref().copied();
            task.model = Some(run.origin.model.clone());
            task.backend = Some(run.origin.lane.backend);
            task.started_at = Timestamp::from_microsecond(run.started_us).ok();
            task.finished_at = task.started_at.and_then(|start| start.checked_add(took).ok());
            let findings = run.findings.map(|it| *it).unwrap_or_default();
            task.timing = Some(TaskTiming::new(run.timing, findings.measured.as_ref()));
            self.add_findings(&mut task, findings);
            task.outputs = run.outputs.iter().map(|it| (it.name.clone(), it.into())).collect();
        } else if let (TaskState::Running, Some(on)) = (task.state, self.running.get(&task.index)) {
            task.attempts = 1;
            task.node = Some(on.node.to_string());
            task.device = on.devices.first().cloned();
            task.devices = on.devices.iter().take(self.devices).cloned().collect();
            task.backend = Some(on.backend);
        }
        task
    }

    fn add_findings(&self, task: &mut Task, findings: Findings) {
        (task.max_error, task.objective) = (findings.max_error, findings.objective);
        task.metrics =
            findings.metrics.into_iter().map(|(name, value)| (name, Some(value))).collect();
        let Some((plan, measured)) = self.plan.as_ref().zip(findings.measured) else { return };
        let timed = plan.launches().iter().zip(measured.kernels_ns).filter(|(_, ns)| *ns > 0);
        task.kernels = timed
            .map(|(step, ns)| KernelTime {
                step: step.path.clone(),
                kernel: plan.fill_in(&step.kernel, task.index),
                seconds: ns as f64 / 1e9,
            })
            .collect();
    }
}

fn show_attempt(caller: &Caller, attempt: &kernq_store::Attempt) -> Attempt {
    let record = &attempt.record;
    let error = caller.readable(record.error.clone()).map(|error| error.to_string());
    Attempt {
        attempt: attempt.number,
        state: match record.state {
            TaskState::Running => AttemptState::Lost,
            TaskState::Pending => AttemptState::Stopped,
            TaskState::Succeeded => AttemptState::Succeeded,
            TaskState::Failed | TaskState::Skipped => AttemptState::Failed,
            TaskState::Cancelled => AttemptState::Cancelled,
        },
        device: attempt.origin.lane.device.clone(),
        started_at: Timestamp::from_microsecond(record.started_us).ok(),
        seconds: record.timing.lasted_ns() as f64 / 1e9,
        reason: error.or(record.extra.as_ref().and_then(|extra| extra.stopped.clone())),
    }
}

/// An attempt that runs or has succeeded is on record as unfinished, or not at all.
fn add_latest_attempt(task: &mut Task) {
    let device = task.device.clone().unwrap_or_default();
    let (state, is_same): (_, &dyn Fn(&Attempt) -> bool) = match task.state {
        TaskState::Running => {
            (AttemptState::Running, &|it| it.state == AttemptState::Lost && it.device == device)
        }
        TaskState::Succeeded => (AttemptState::Succeeded, &|it| it.started_at == task.started_at),
        _ => {
            task.attempts = task.attempts.max(task.history.len() as u32);
            return;
        }
    };
    let known = task.history.pop_if(|last| is_same(last));
    let started_at = task.started_at.or(known.and_then(|it| it.started_at));
    let so_far = started_at.map(|start| Timestamp::now().duration_since(start).as_secs_f64());
    let seconds = task.timing.map(|timing| timing.total_seconds).or(so_far).unwrap_or_default();
    task.attempts = task.attempts.max(task.history.len() as u32 + 1);
    task.history.push(Attempt {
        attempt: task.attempts,
        state,
        device,
        started_at,
        seconds,
        reason: None,
    });
}

pub fn plan_of(job: &Job) -> Result<Plan> {
    Plan::new(job).map_err(|faults| {
        let why = crate::cluster::Refusal::Faults(faults);
        Refused::from(kernq_store::Error::Corrupt(format!("the stored job is unusable: {why}")))
    })
}
