//! A job's reference, and which of its tasks can share one run of that.

use std::collections::BTreeSet;

use super::Plan;
use super::build::digest;
use super::scope::Names;
use super::task::Task;
use crate::device::Backend;
use crate::digest::Digest;
use crate::fault::Fault;
use crate::job::Job;

#[derive(Debug)]
pub(super) struct Reference {
    plan: Plan,
    defines: Vec<String>,
    buffers: BTreeSet<usize>,
}

/// What a list of steps depends on, besides its program.
#[derive(Debug, Default)]
pub(super) struct StepsRead {
    pub(super) axes: BTreeSet<usize>,
    buffers: BTreeSet<usize>,
    task: bool,
}

impl StepsRead {
    /// What has been named since the last call.
    pub(super) fn take(names: &Names) -> Self {
        Self {
            axes: names.read_axes.take(),
            buffers: names.named_buffers.take(),
            task: names.reads_task.take(),
        }
    }
}

impl Reference {
    /// `answers` are the buffers that the job's own compare themselves with.
    pub(super) fn of(
        job: &Job,
        answers: impl Iterator<Item = usize>,
    ) -> Result<Option<Box<Self>>, Vec<Fault>> {
        let Some((reference, own)) = job.as_reference().zip(job.reference.as_ref()) else {
            return Ok(None);
        };
        let plan = Plan::new(&reference).map_err(in_reference)?;
        let symbols = (0..job.buffers.len()).filter(|buffer| job.buffers[*buffer].symbol.is_some());
        let buffers =
            plan.steps_read.buffers.iter().copied().chain(answers).chain(symbols).collect();
        Ok(Some(Box::new(Self { plan, defines: own.defines.clone(), buffers })))
    }
}

pub(crate) fn in_reference(faults: Vec<Fault>) -> Vec<Fault> {
    faults
        .into_iter()
        .map(|fault| Fault { path: format!("reference.{}", fault.path), ..fault })
        .collect()
}

impl Plan {
    /// Its tasks have the numbers and the buffers of this plan's.
    pub fn reference(&self) -> Option<&Self> {
        self.reference.as_ref().map(|reference| &reference.plan)
    }
}

impl Task<'_> {
    /// Equal for the tasks of a job for which the reference gives the same answers.
    pub fn reference_key(&self, backend: Backend) -> Option<Digest> {
        let (Reference { plan, defines, buffers }, index) =
            (self.plan.reference.as_deref()?, self.index);
        let (sweep, read) = (&plan.sweep, &plan.steps_read);
        let macros = defines.iter().filter_map(|name| sweep.named(name, index));
        let values =
            Vec::from_iter(macros.chain(read.axes.iter().map(|axis| sweep.value(*axis, index))));
        let kernels =
            Vec::from_iter(plan.launches.iter().map(|launch| plan.fill_in(&launch.kernel, index)));
        let buffers = Vec::from_iter(
            buffers.iter().map(|it| (&self.buffers[*it].layout, &self.buffers[*it].initial)),
        );
        let inputs = format!("{values:?} {kernels:?} {buffers:?} {:?}", read.task.then_some(index));
        Some(digest(&(plan.program_of(index, backend).ok(), inputs)))
    }
}
