//! Checks a batch before the agent passes it on. A kernel on a CPU is native code in its executor,
//! so the batch may hold anything.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::Duration;

use kernq_jobs::job::Job;
use kernq_jobs::limits::MAX_STEPS;
use kernq_jobs::results::{Batch, Extra, MAX_LOG_BYTES, Output, Place, Record};
use kernq_jobs::task::{ErrorKind, TaskSet};
use kernq_os::log::Log;
use tempfile::TempPath;

use super::clock::StartTime;
use crate::state::batch_bytes;

/// Well inside the largest frame of the link.
const MAX_BATCH_BYTES: usize = 40 << 20;

const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_DIMENSIONS: usize = 64;

/// Refuses what can't be true of the `expected` tasks, and bounds what can't be checked.
pub fn batch(
    batch: &mut Batch,
    job: &Job,
    expected: &TaskSet,
    run: StartTime,
) -> Result<(), String> {
    let tasks = batch.tasks();
    if !tasks.is_subset(expected) {
        return Err("a result for a task that it wasn't running".into());
    }
    if tasks.len() != batch.filtered.len() + batch.records.len() as u64 {
        return Err("two results for one task".into());
    }
    if job.filter.is_none() && !batch.filtered.is_empty() {
        return Err("a task left out by a job with no `where`".into());
    }
    let (began_us, elapsed) = (run.at_us(), run.elapsed());
    for record in &mut batch.records {
        check_record(record, job, batch.payload.len() as u64)?;
        bound_times(record, began_us, elapsed);
    }
    match batch_bytes(batch) {
        ..MAX_BATCH_BYTES => Ok(()),
        bytes => Err(format!("a batch of {bytes} bytes")),
    }
}

fn check_record(record: &mut Record, job: &Job, payload_bytes: u64) -> Result<(), String> {
    if let Some(error) = &mut record.error {
        if matches!(error.kind, ErrorKind::Lost | ErrorKind::Dependency | ErrorKind::Unplaceable) {
            return Err(format!("an error of kind {}", error.kind));
        }
        error.message = shorten(std::mem::take(&mut error.message));
    }
    if record.log.len() > MAX_LOG_BYTES {
        let mut log = Log::default();
        log.push(record.log.as_bytes());
        record.log = log.finish();
    }
    if let Some(extra) = &mut record.extra {
        let findings = extra.findings.take().filter(|it| {
            let steps = it.measured.as_ref().map_or(0, |measured| measured.kernels_ns.len());
            steps <= MAX_STEPS && it.metrics.keys().all(|name| job.metrics.contains_key(name))
        });
        **extra = Extra { findings, ..Extra::default() };
    }
    let mut names = HashSet::new();
    for output in &record.outputs {
        let is_kept = job.buffers.iter().any(|buffer| buffer.output && buffer.name == output.name);
        if !is_kept || (record.outputs.len() > 1 && !names.insert(&output.name)) {
            return Err("an output that the job doesn't keep".into());
        }
        if !is_whole(output, payload_bytes) {
            return Err(format!("a size that doesn't fit the output `{}`", output.name));
        }
    }
    Ok(())
}

fn is_whole(output: &Output, payload_bytes: u64) -> bool {
    let is_there = match output.place {
        Place::Packed(offset) => offset.saturating_add(output.bytes) <= payload_bytes,
        Place::Blob(_) => true,
    };
    let layout = output
        .layout
        .as_ref()
        .filter(|layout| layout.shape.len() <= MAX_DIMENSIONS && layout.element_bytes() > 0);
    is_there && layout.is_some_and(|layout| layout.bytes() == output.bytes)
}

/// The scheduler learns from these times, for every user of the program.
fn bound_times(record: &mut Record, began_us: i64, elapsed: Duration) {
    record.started_us = record.started_us.clamp(began_us, began_us + elapsed.as_micros() as i64);
    let timing = &mut record.timing;
    let range = timing.kernel_range_ns.iter_mut().flat_map(|(least, most)| [least, most]);
    for time in range.chain([&mut timing.build_ns, &mut timing.kernel_ns, &mut timing.total_ns]) {
        *time = (*time).min(elapsed.as_nanos() as u64);
    }
}

pub fn shorten(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}

/// Moves an output out of the executor's reach, and only then looks at what it is.
pub fn take_file(path: &Path, bytes: u64, spool: &Path) -> io::Result<TempPath> {
    // The name is new, since ext4 writes a file out at once when it replaces another.
    let mut naming = tempfile::Builder::new();
    let taken =
        naming.rand_bytes(24).make_in(spool, |to| std::fs::rename(path, to))?.into_temp_path();
    let metadata = taken.symlink_metadata()?;
    if metadata.is_file() && metadata.len() == bytes {
        return Ok(taken);
    }
    if metadata.is_dir() {
        kernq_os::folders::remove_folder(&taken);
    }
    Err(io::Error::other("it is not a plain file of the stated size"))
}

#[cfg(test)]
mod tests {
    use kernq_jobs::dtype::{DType, Layout};
    use kernq_jobs::job::Buffer;
    use kernq_jobs::task::TaskError;

    use super::*;

    fn vetted(change: impl FnOnce(&mut Batch)) -> Result<Batch, String> {
        let buffer = Buffer { name: "y".into(), output: true, ..Buffer::default() };
        let job = Job { buffers: vec![buffer], ..Job::default() };
        let layout = Some(Layout::new(DType::F32, vec![2]));
        let run = StartTime::now();
        let mut record = run.record(3, None, String::new());
        record.outputs.push(Output { name: "y".into(), layout, bytes: 8, place: Place::Packed(0) });
        let mut batch =
            Batch { records: vec![record], payload: vec![0; 8].into(), ..Batch::default() };
        change(&mut batch);
        super::batch(&mut batch, &job, &(0..5).collect(), run).map(|()| batch)
    }

    #[test]
    fn impossible_batches_are_refused() {
        let lies: [fn(&mut Batch); 8] = [
            |batch| batch.records[0].index = 5,
            |batch| batch.records.push(batch.records[0].clone()),
            |batch| batch.filtered.extend([1]),
            |batch| batch.records[0].outputs[0].name = "../y".into(),
            |batch| batch.records[0].outputs[0].place = Place::Packed(u64::MAX),
            |batch| batch.records[0].outputs[0].bytes = 4,
            |batch| batch.records[0].error = Some(TaskError::new(ErrorKind::Lost, "")),
            |batch| batch.payload = vec![0; MAX_BATCH_BYTES].into(),
        ];
        assert!(vetted(|_| {}).is_ok());
        for (number, lie) in lies.into_iter().enumerate() {
            assert!(vetted(lie).is_err(), "lie {number} passed");
        }
    }

    #[test]
    fn claims_that_cannot_be_checked_are_bounded() {
        let batch = vetted(|batch| {
            batch.records[0].timing.total_ns = u64::MAX;
            batch.records[0].log = "é".repeat(MAX_LOG_BYTES);
        });
        let record = &batch.unwrap().records[0];
        assert!(record.timing.total_ns < 3600 * 1_000_000_000 && record.log.len() <= MAX_LOG_BYTES);
    }

    #[test]
    #[cfg(unix)]
    fn a_link_is_not_an_output() {
        let folder = tempfile::tempdir().unwrap();
        let (private, output) = (folder.path().join("private"), folder.path().join("output"));
        std::fs::write(&private, "1234").unwrap();
        std::os::unix::fs::symlink(&private, &output).unwrap();
        assert!(take_file(&output, 4, folder.path()).is_err());
        assert!(take_file(&private, 4, folder.path()).is_ok());
    }
}
