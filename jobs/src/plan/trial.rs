//! What a few sample tasks tell of a job before it runs: its memory, and errors in its expressions.

use super::reference::in_reference;
use super::steps::{Action, Step};
use super::walk::{Onlooker, Stop, Walker};
use super::{Failure, Plan, Task};
use crate::device::Backend;
use crate::fault::Fault;
use crate::limits::{MAX_FAULTS, MAX_TASK_BYTES};
use crate::task::{TaskError, TaskIndex};

/// How many points to look at: from each end for one that `where` keeps, and across for memory.
const SAMPLES: u32 = 32;

/// The job's own keys that are unlikely names for a param or an axis.
const SETTINGS: [&str; 10] = [
    "timeout",
    "pending_timeout",
    "retries",
    "require",
    "prefer",
    "each",
    "min_targets",
    "where",
    "skip_on",
    "defines",
];

/// The bytes of one task's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub least: u64,
    pub most: u64,
    /// Whether all tasks need the same. If not, the bounds come from a sample, and some task may
    /// lie outside them.
    pub uniform: bool,
}

impl Plan {
    pub fn memory(&self) -> Memory {
        let fixed = self.buffers.iter().try_fold(0_u64, |sum, buffer| {
            Some(sum.saturating_add(buffer.fixed.as_ref()?.bytes()))
        });
        // Tasks above the limit fail by themselves, and must not wait for a device with room.
        if let Some(bytes) = fixed.filter(|bytes| *bytes <= MAX_TASK_BYTES) {
            return Memory { least: bytes, most: bytes, uniform: true };
        }
        let (points, samples) = (u64::from(self.points()), self.points().min(SAMPLES));
        let spread =
            (0..samples).map(|n| u64::from(n) * (points - 1) / u64::from(samples.max(2) - 1));
        let tasks = spread.map(|point| self.sweep.task_at(point as u32)).chain(self.ends());
        let sizes: Vec<_> =
            tasks.filter_map(|it| Some(Task::shaped(self, it).ok()??.memory())).collect();
        let (least, most) = (sizes.iter().min(), sizes.iter().max());
        let uniform = self.task_count() == 1;
        Memory { least: *least.unwrap_or(&0), most: *most.unwrap_or(&0), uniform }
    }

    /// The faults of the task at one end of the sweep, and settings that seem misplaced. The job is
    /// still worth running.
    pub fn warnings(&self) -> Vec<Fault> {
        let each = self.ends().into_iter().map(|index| self.faults_of(index));
        each.flatten().chain(self.misplaced_settings()).collect()
    }

    /// In TOML, a setting that is written below `[params]` or `[sweep]` joins that table.
    fn misplaced_settings(&self) -> impl Iterator<Item = Fault> {
        self.sweep.names().filter(|name| SETTINGS.contains(name)).map(|name| {
            let is_axis = self.sweep.axis_names().any(|axis| axis == name);
            let table = if is_axis { "sweep" } else { "params" };
            let message = format!(
                "`{name}` stands in `[{table}]`, so it is only a value for expressions; \
                 to set the job's `{name}`, move it above the first table"
            );
            Fault::new(format!("{table}.{name}"), message)
        })
    }

    /// The faults of the first task, if the last one fails too: then the job itself is at fault.
    pub(crate) fn certain_faults(&self) -> Vec<Fault> {
        let mut each = self.ends().into_iter().map(|index| self.faults_of(index));
        let first = each.next().unwrap_or_default();
        let own = if first.is_empty() || each.all(|faults| !faults.is_empty()) {
            first
        } else {
            Vec::new()
        };
        match self.reference() {
            Some(reference) if own.is_empty() => in_reference(reference.certain_faults()),
            _ => own,
        }
    }

    /// The first task and the last that `where` keeps, if they are near the ends.
    fn ends(&self) -> Vec<TaskIndex> {
        let tasks = (0..self.points()).map(|point| self.sweep.task_at(point));
        let kept = |index: &TaskIndex| {
            self.sweep.knows(*index)
                && (self.filter.is_none() || !matches!(Task::shaped(self, *index), Ok(None)))
        };
        let first = tasks.clone().take(SAMPLES as usize).find(kept);
        let last = tasks.rev().take(SAMPLES as usize).find(kept);
        first.into_iter().chain(last.filter(|last| Some(*last) != first)).collect()
    }

    fn faults_of(&self, index: TaskIndex) -> Vec<Fault> {
        let mut failures = Vec::new();
        match Task::new(self, index) {
            Err(failure) => failures.push(failure),
            Ok(None) => {}
            Ok(Some(task)) => {
                for backend in Backend::FOR_KERNELS {
                    if self.program(backend).is_some() {
                        let idle: &mut Idle = &mut Onlooker(|_, _, _| Err(NeedsDevice));
                        let walker = Walker::new(&task, backend, idle);
                        Trial { task: &task, walker, failures: &mut failures }.steps(&self.steps);
                    }
                }
            }
        }
        let mut faults = Vec::new();
        for Failure(kind, mut fault) in failures.into_iter().take(MAX_FAULTS) {
            if self.points() > 1 {
                let axes = self.sweep.axis_names().filter_map(|name| {
                    Some(format!("{name} = {}", self.sweep.named(name, index)?))
                });
                fault.message += &format!(" (where {})", axes.collect::<Vec<_>>().join(", "));
            }
            if !self.skip_on.contains(&kind) && !faults.contains(&*fault) {
                faults.push(*fault);
            }
        }
        faults
    }
}

/// Goes through each step once, as a real walk would first reach it, and past every failure.
struct Trial<'a, 'f> {
    task: &'a Task<'a>,

    walker: Walker<'a, Idle>,
    failures: &'f mut Vec<Failure>,
}

impl Trial<'_, '_> {
    /// `None` once shapes depend on how often a loop has run.
    fn steps(&mut self, steps: &[Step]) -> Option<()> {
        for step in steps {
            let runs = self.walker.runs(step);
            match (self.note(runs), &step.action) {
                (None, _) if self.task.plan.swaps => return None,
                (None | Some(false), _) => {}
                (_, Action::Swap(a, b))
                    if self.task.buffers[*a].layout != self.task.buffers[*b].layout =>
                {
                    return None;
                }
                (_, Action::Loop(plan)) => {
                    let rounds = self.walker.evaluate(|walker| walker.rounds(plan));
                    match self.note(rounds).map(|mut rounds| rounds.next()) {
                        Some(Some(counter)) => {
                            self.walker.counters.push(counter);
                            self.steps(&plan.body)?;
                            let converged = self.walker.converged(plan);
                            self.note(converged);
                            self.walker.counters.pop();
                        }
                        None if self.task.plan.swaps => return None,
                        _ => {}
                    }
                }
                _ => {
                    let done = self.walker.act(step);
                    self.note(done);
                }
            }
        }
        Some(())
    }

    fn note<T>(&mut self, outcome: Result<T, Stop<NeedsDevice>>) -> Option<T> {
        match outcome {
            Ok(value) => return Some(value),
            Err(Stop::Failed(failure)) => self.failures.push(failure),
            Err(Stop::Runner(NeedsDevice)) => {}
        }
        None
    }
}

/// A runner with no device.
type Idle = Onlooker<fn(usize, u64, &mut [u8]) -> Result<(), NeedsDevice>>;

struct NeedsDevice;

impl From<TaskError> for NeedsDevice {
    fn from(_: TaskError) -> Self {
        Self
    }
}
