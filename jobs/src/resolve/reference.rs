//! The rules and the programs of `[reference]`.

use super::{Files, Submission, program, reach};
use crate::fault::Fault;
use crate::job::{Job, Reference};
use crate::plan::in_reference;
use crate::spec::JobSpec;

/// The job with only the reference's own programs.
pub(super) fn spec_of(spec: &JobSpec) -> Option<JobSpec> {
    let reference = spec.reference.as_ref()?;
    Some(JobSpec {
        opencl: reference.opencl.clone(),
        cuda: reference.cuda.clone(),
        defines: Default::default(),
        ..spec.clone()
    })
}

pub(super) fn outline(spec: &JobSpec, job: &mut Job, faults: &mut Vec<Fault>) {
    let Some((reference, own)) = spec.reference.as_ref().zip(spec_of(spec)) else { return };
    let (mut programs, mut own_faults) = (Job::default(), Vec::new());
    program::outline(&own, &mut programs, &mut own_faults);
    faults.extend(in_reference(own_faults));
    if reference.steps.is_empty() {
        faults.push(Fault::new("reference", "the reference needs `steps`"));
    } else if !spec
        .buffers
        .values()
        .any(|buffer| buffer.answer().is_some_and(|it| it.reference.is_some()))
    {
        faults.push(Fault::new(
            "reference",
            "nothing is checked against it; give a buffer `expect = { reference = NAME }`",
        ));
    }
    for backend in programs.backends().into_iter().filter(|backend| job.program(*backend).is_none())
    {
        let message =
            format!("the reference runs where the task does, and the job has no `[{backend}]`");
        faults.push(Fault::new(format!("reference.{backend}"), message));
    }
    let Job { opencl, cuda, .. } = programs;
    job.reference = Some(Reference {
        opencl,
        cuda,
        steps: reference.steps.clone(),
        defines: job.defines.clone(),
    });
}

/// The job has its own programs by now.
pub(super) fn load(
    submission: &Submission,
    files: &mut dyn Files,
    job: &mut Job,
    faults: &mut Vec<Fault>,
) {
    let Some(own) = submission.of_reference() else { return };
    let (mut loaded, mut own_faults) = (job.clone(), Vec::new());
    program::load(&own, files, &mut loaded, &mut own_faults);
    faults.extend(in_reference(own_faults));
    let Some(reference) = &mut job.reference else { return };
    reference.opencl = reference.opencl.take().and(loaded.opencl.clone());
    reference.cuda = reference.cuda.take().and(loaded.cuda.clone());
    loaded.steps.clone_from(&reference.steps);
    let kernels =
        Vec::from_iter(loaded.all_steps().into_iter().filter_map(|step| step.kernel.as_deref()));
    let programs =
        [&loaded.opencl, &loaded.cuda].into_iter().flatten().flat_map(|program| program.each());
    let reached = Vec::from_iter(programs.map(|program| reach::words_behind(program, &kernels)));
    reference.defines.retain(|name| reached.iter().any(|words| words.contains(name)));
}
