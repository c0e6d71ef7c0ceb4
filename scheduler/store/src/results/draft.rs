//! Packs the results of one job that share a commit into rows, and their bulk into segments.
//!
//! Batches from many lanes merge here, so the number of rows follows commits rather than lanes.

use std::collections::BTreeMap;

use bytes::Bytes;
use kernq_jobs::link::Results;
use kernq_jobs::results::{Output, Place, Record};
use kernq_jobs::task::{ErrorKind, JobId, JobKey, TaskError, TaskIndex, TaskSet, TaskState};

use super::batch::{
    Details, Extent, Origin, OutputEntry, OutputForm, RunEntry, Tally, block_end, block_start,
    state_bit,
};
use super::rope::Rope;
use crate::database::record::encode_compact;
use crate::database::sql::{Value, row};

/// Up to this size, a second sync costs more than the database's writing the bytes twice.
const MAX_INLINE_BYTES: usize = 32 << 10;

/// A row takes no more tasks past this size, since reading one output reads the whole payload.
const FULL_PAYLOAD_BYTES: usize = 2 << 20;

/// A segment takes no more rows past this size. Those of one commit are stored at once, so that
/// one is copied to the system while another goes to the disk.
const FULL_SEGMENT_BYTES: u64 = 3 << 20;

/// How far back a row looks for an equal value to share.
const SHARING_WINDOW: usize = 16;

/// The rows in the making, by the block that they lie in.
#[derive(Default)]
pub struct Draft(BTreeMap<TaskIndex, Vec<Row>>);

#[derive(Default)]
struct Row {
    tally: Tally,
    details: Details,
    payload: Rope,
    /// With its place in the payload.
    last_log: (u64, Bytes),
}

/// What a batch adds to its job.
#[derive(Default)]
pub struct Added {
    pub tally: Tally,
    pub first_error: Option<TaskError>,
    pub busy_ns: u64,
}

pub struct Packed {
    /// For the table `batches`.
    pub rows: Vec<Vec<Value>>,
    /// None if all is inline.
    pub segments: Vec<Segment>,
}

pub struct Segment {
    pub job: JobId,
    pub name: String,
    pub pieces: Vec<Bytes>,
    bytes: u64,
}

impl Packed {
    fn append(&mut self, job: JobKey, commit: &str, payload: Rope) -> Extent {
        let name = format!("{commit}-{}-{}", job.generation, self.segments.len());
        let last = self.segments.pop_if(|last| last.bytes < FULL_SEGMENT_BYTES);
        let mut segment =
            last.unwrap_or(Segment { job: job.id, name, pieces: Vec::new(), bytes: 0 });
        let (offset, bytes) = (segment.bytes, payload.bytes as u64);
        let extent = Extent { segment: segment.name.clone(), offset, bytes };
        segment.bytes += bytes;
        segment.pieces.extend(payload.into_pieces());
        self.segments.push(segment);
        extent
    }
}

impl Draft {
    /// Adds the first result for each of the `wanted` tasks.
    pub fn add(&mut self, results: &Results, node: &str, mut wanted: TaskSet) -> Added {
        let mut added = Added::default();
        let mut unclaimed_bytes = results.batch.payload.len() as u64;
        for record in results.batch.records.iter().filter(|record| wanted.remove(record.index)) {
            let replacement;
            let record = if is_sound(record, &results.batch.payload, &mut unclaimed_bytes) {
                record
            } else {
                replacement = malformed(record);
                &replacement
            };
            self.row_for(record.index).push(record, results, node);
            added.tally.insert(record.index, record.state);
            added.busy_ns = added.busy_ns.saturating_add(record.timing.total_ns);
            if record.state == TaskState::Failed && added.first_error.is_none() {
                added.first_error.clone_from(&record.error);
            }
        }
        let filtered = wanted & &results.batch.filtered;
        for (block, tasks) in by_block(&filtered) {
            self.row_for(block).tally.skipped |= tasks;
        }
        added.tally.skipped |= filtered;
        added
    }

    /// Adds tasks that failed without running.
    pub fn add_failed(&mut self, tasks: &TaskSet, error: &TaskError) {
        for (block, tasks) in by_block(tasks) {
            let row = self.row_for(block);
            *row.tasks_with(error) |= &tasks;
            row.tally.failed |= tasks;
        }
    }

    /// Segments are named after the `commit`.
    pub fn pack(self, job: JobKey, commit: &str) -> Packed {
        let rows = Vec::from_iter(self.0.into_values().flatten());
        let inline = rows.iter().map(|row| row.payload.bytes).sum::<usize>() <= MAX_INLINE_BYTES;
        let mut packed = Packed { rows: Vec::new(), segments: Vec::new() };
        for Row { tally, mut details, payload, .. } in rows {
            details.payload_checksum = payload.checksum();
            let payload = if inline || payload.bytes == 0 {
                Some(payload.joined())
            } else {
                details.segment = Some(packed.append(job, commit, payload));
                None
            };
            packed.rows.push(to_values(job, tally, &details, payload));
        }
        packed
    }

    fn row_for(&mut self, task: TaskIndex) -> &mut Row {
        let rows = self.0.entry(block_start(task)).or_default();
        if rows.last().is_none_or(|row| row.payload.bytes >= FULL_PAYLOAD_BYTES) {
            rows.push(Row::default());
        }
        rows.last_mut().expect("a row was just added")
    }
}

impl Row {
    fn push(&mut self, record: &Record, results: &Results, node: &str) {
        self.tally.insert(record.index, record.state);
        if let Some(error) = &record.error {
            self.tasks_with(error).insert(record.index);
        }
        let Results { lane, model, batch, .. } = results;
        let origin = share(
            &mut self.details.origins,
            |origin| origin.lane == *lane && origin.model == *model && origin.node == node,
            || Origin { node: node.into(), lane: lane.clone(), model: model.clone() },
        );
        let entry = RunEntry {
            index: record.index,
            origin,
            attempts: record.attempts,
            started_us: record.started_us,
            build_ns: record.timing.build_ns,
            kernel_ns: record.timing.kernel_ns,
            kernel_range_ns: record.timing.kernel_range_ns,
            total_ns: record.timing.total_ns,
            outputs: record.outputs.iter().map(|it| self.push_output(it, &batch.payload)).collect(),
            log: self.push_log(record.log.as_bytes()),
            peaks: record.extra.as_ref().and_then(|extra| extra.peaks).map(Box::new),
            findings: record.findings().cloned().map(Box::new),
        };
        self.details.runs.push(entry);
    }

    fn push_output(&mut self, output: &Output, payload: &Bytes) -> OutputEntry {
        let Output { name, layout, bytes, place } = output;
        let form = share(
            &mut self.details.forms,
            |form| form.name == *name && form.layout == *layout && form.bytes == *bytes,
            || OutputForm { name: name.clone(), layout: layout.clone(), bytes: *bytes },
        );
        match *place {
            Place::Blob(digest) => OutputEntry { form, offset: 0, blob: Some(digest) },
            Place::Packed(from) => {
                let offset = self.payload.push(payload, from as usize..(from + bytes) as usize);
                OutputEntry { form, offset, blob: None }
            }
        }
    }

    /// A failed build gives every task the same log, which is kept once.
    fn push_log(&mut self, log: &[u8]) -> (u64, u64) {
        if log.is_empty() {
            return (0, 0);
        }
        if self.last_log.1 != log {
            let log = Bytes::copy_from_slice(log);
            self.last_log = (self.payload.push(&log, 0..log.len()), log);
        }
        (self.last_log.0, log.len() as u64)
    }

    fn tasks_with(&mut self, error: &TaskError) -> &mut TaskSet {
        let errors = &mut self.details.errors;
        let at = share(errors, |(known, _)| known == error, || (error.clone(), TaskSet::new()));
        &mut errors[at].1
    }
}

/// The position in `list` of a recent value that `matches`, or else of a new one.
fn share<T>(list: &mut Vec<T>, matches: impl Fn(&T) -> bool, make: impl FnOnce() -> T) -> usize {
    let recent = list.iter().enumerate().rev().take(SHARING_WINDOW).find(|(_, it)| matches(it));
    recent.map(|(at, _)| at).unwrap_or_else(|| {
        list.push(make());
        list.len() - 1
    })
}

fn by_block(tasks: &TaskSet) -> impl Iterator<Item = (TaskIndex, TaskSet)> {
    let after = move |task: &TaskIndex| tasks.range(block_end(*task).checked_add(1)?..).next();
    std::iter::successors(tasks.min(), after).map(move |first| {
        let mut block = TaskSet::new();
        block.insert_range(first..=block_end(first));
        (first, block & tasks)
    })
}

/// Whether a record is of a task that has ended, and its outputs are what they claim to be.
fn is_sound(record: &Record, payload: &Bytes, unclaimed_bytes: &mut u64) -> bool {
    let mut fits = |output: &Output| match output.place {
        Place::Blob(_) => true,
        Place::Packed(offset) => {
            // Outputs that overlap could make a small message fill the disk.
            let left = unclaimed_bytes.checked_sub(output.bytes);
            *unclaimed_bytes = left.unwrap_or(*unclaimed_bytes);
            left.is_some() && offset <= payload.len() as u64 - output.bytes
        }
    };
    let agrees =
        |output: &Output| output.layout.as_ref().is_none_or(|it| it.bytes() == output.bytes);
    state_bit(record.state) != 0 && record.outputs.iter().all(|it| agrees(it) && fits(it))
}

/// Leaving the task without a result would keep its job from ever ending.
fn malformed(record: &Record) -> Record {
    let error = TaskError::new(ErrorKind::Crash, "the agent sent a result that contradicts itself");
    Record { state: TaskState::Failed, error: Some(error), outputs: Vec::new(), ..record.clone() }
}

fn to_values(
    job: JobKey,
    mut tally: Tally,
    details: &Details,
    payload: Option<Vec<u8>>,
) -> Vec<Value> {
    for tasks in [&mut tally.succeeded, &mut tally.failed, &mut tally.skipped, &mut tally.cancelled]
    {
        tasks.optimize();
    }
    let all = tally.all();
    let present = tally.by_state().into_iter().filter(|(_, tasks)| !tasks.is_empty());
    row![
        job.id,
        all.min().unwrap_or_default(),
        job.generation,
        all.max().unwrap_or_default(),
        present.map(|(state, _)| state_bit(state)).sum::<u32>(),
        encode_compact(&tally),
        encode_compact(details),
        payload,
    ]
}
