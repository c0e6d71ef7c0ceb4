//! What is allowed in a job, but looks like a mistake.

use std::io::{self, Read, Seek, SeekFrom};

use kernq_jobs::Plan;
use kernq_jobs::fault::Fault;
use kernq_jobs::job::Job;
use kernq_jobs::plan::Expected;

use super::files::JobFiles;

/// A multiple of every element's size.
const PIECE_BYTES: u64 = 4096;

pub fn of(job: &Job, plan: &Plan, files: &mut JobFiles) -> Vec<Fault> {
    let mut warnings = plan.warnings();
    let expects_anything = job.buffers.iter().any(|buffer| buffer.expect.is_some());
    if expects_anything
        && plan.task_count() > 0
        && let Ok(Some(task)) = plan.task(0)
    {
        for (buffer, planned) in job.buffers.iter().zip(task.buffers()) {
            if planned.expect.as_ref().is_some_and(|it| passes_zeros(it, files).unwrap_or(false)) {
                let name = &buffer.name;
                let message = format!(
                    "all zeros in `{name}` would pass, so a kernel that does nothing may too"
                );
                warnings.push(Fault::new(format!("buffers.{name}.expect"), message));
            }
        }
    }
    warnings
}

fn passes_zeros(expected: &Expected, files: &mut JobFiles) -> io::Result<bool> {
    let (Some(input), Some(tolerance)) = (expected.input(), expected.tolerance) else {
        return Ok(false);
    };
    let layout = &input.layout;
    let mut file = files.open(input.blob).map_err(io::Error::other)?;
    file.seek(SeekFrom::Start(input.offset))?;
    let mut piece = [0; PIECE_BYTES as usize];
    for start in (0..layout.bytes()).step_by(piece.len()) {
        let piece = &mut piece[..PIECE_BYTES.min(layout.bytes() - start) as usize];
        file.read_exact(piece)?;
        if !tolerance.passes_zeros(layout.dtype, piece) {
            return Ok(false);
        }
    }
    Ok(layout.bytes() > 0)
}
