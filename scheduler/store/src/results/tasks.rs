//! Reads a job's tasks in order, with their outputs and logs, one block at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use kernq_jobs::digest::Digest;
use kernq_jobs::resources::Peaks;
use kernq_jobs::results::{Findings, Output, Place, Record, Timing};
use kernq_jobs::task::{JobId, TaskError, TaskIndex, TaskSet, TaskState};

use super::batch::{
    Details, Extent, Origin, OutputEntry, OutputForm, RunEntry, Tally, block_end, block_start,
    slice, state_bit,
};
use super::damage::decode_part;
use super::job::{JobRecord, Progress};
use super::left_out;
use crate::blobs::Owner;
use crate::database::sql::sql;
use crate::{Error, Result, Store};

/// Tasks that ran side by side alternate between payloads, so a reader keeps the last few.
const CACHED_PAYLOAD_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    /// The lowest index.
    pub from: TaskIndex,
    pub state: Option<TaskState>,
    pub hides_skipped: bool,
    /// Shown as running instead of pending.
    pub running: TaskSet,
}

impl TaskFilter {
    fn wants(&self, state: TaskState) -> bool {
        self.state
            .map_or(!self.hides_skipped || state != TaskState::Skipped, |wanted| wanted == state)
    }
}

#[derive(Clone, Debug)]
pub struct StoredTask {
    pub index: TaskIndex,
    pub state: TaskState,
    pub error: Option<TaskError>,
    /// `None` unless the task ran to its end.
    pub run: Option<Run>,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub origin: Arc<Origin>,
    pub attempts: u32,
    /// Microseconds since the Unix epoch, by the node's clock.
    pub started_us: i64,
    pub timing: Timing,
    pub outputs: Vec<Output>,
    pub peaks: Option<Box<Peaks>>,
    pub findings: Option<Box<Findings>>,
    log: (u64, u64),
    payload: Arc<Payload>,
}

impl Run {
    pub(super) fn whole(origin: Origin, record: Record, outputs: &[u8]) -> Self {
        let Record { attempts, started_us, timing, log, .. } = record;
        let inline = Bytes::from([outputs, log.as_bytes()].concat());
        let payload =
            Arc::new(Payload { checksum: crc32fast::hash(&inline), inline, segment: None });
        let log = (outputs.len() as u64, log.len() as u64);
        Self {
            origin: origin.into(),
            attempts,
            started_us,
            timing,
            outputs: record.outputs,
            peaks: record.extra.as_ref().and_then(|extra| extra.peaks).map(Box::new),
            findings: record.extra.and_then(|extra| extra.findings).map(Box::new),
            log,
            payload,
        }
    }
}

/// An output's bare bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Packed(Bytes),
    Blob(Digest),
}

#[derive(Debug)]
struct Payload {
    inline: Bytes,
    segment: Option<Extent>,
    checksum: u32,
}

/// A job as it was when the reader was made: later results stay out of it.
pub struct TaskReader {
    store: Store,
    snapshot: Progress,
    left_out: TaskSet,
    filter: TaskFilter,
    /// The lowest index that has not been looked at.
    position: u64,
    ready: VecDeque<StoredTask>,
    /// Checked payloads, the oldest first.
    cache: VecDeque<(Arc<Payload>, Bytes)>,
}

impl Store {
    pub async fn tasks(&self, id: JobId, filter: TaskFilter) -> Result<TaskReader> {
        let snapshot = self.progress(id).await?;
        Ok(TaskReader {
            store: self.clone(),
            left_out: left_out::of(&self.0.database, &snapshot.job).await?,
            snapshot,
            position: filter.from.into(),
            filter,
            ready: VecDeque::new(),
            cache: VecDeque::new(),
        })
    }
}

impl TaskReader {
    /// Its counts agree with the tasks that this reader gives.
    pub fn job(&self) -> &Arc<JobRecord> {
        &self.snapshot.job
    }

    /// How many tasks have a result of their own, and were not skipped.
    pub fn results(&self) -> u64 {
        self.job().tasks.total - self.job().tasks.skipped - self.snapshot.remaining.len()
    }

    pub fn has_result(&self, task: &StoredTask) -> bool {
        task.state != TaskState::Skipped && !self.snapshot.remaining.contains(task.index)
    }

    pub async fn next(&mut self) -> Result<Option<StoredTask>> {
        while self.ready.is_empty() {
            let Some(first) = self.seek().await? else { return Ok(None) };
            let last = block_end(first).min((self.job().tasks.total - 1) as TaskIndex);
            self.ready = self.read_block(first, last).await?;
            self.position = u64::from(last) + 1;
        }
        Ok(self.ready.pop_front())
    }

    pub async fn log(&mut self, run: &Run) -> Result<String> {
        let log = self.packed(run, run.log.0, run.log.1).await?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    pub async fn output(&mut self, run: &Run, output: &Output) -> Result<Content> {
        match output.place {
            Place::Packed(at) => self.packed(run, at, output.bytes).await.map(Content::Packed),
            Place::Blob(_) => self.blob(output).await,
        }
    }

    /// For an output that is a blob, as each file of a checkpoint is.
    pub async fn blob(&self, output: &Output) -> Result<Content> {
        let Some(digest) = output.blob() else { return Err(self.lost("a checkpoint").await) };
        // A result can name any digest, but only one that came for this job is its own.
        match self.store.blobs().find(&Owner::Job(self.job().id), digest).await? {
            Some(blob) if blob.bytes == output.bytes => Ok(Content::Blob(digest)),
            _ => Err(self.lost(&format!("the output `{}`", output.name)).await),
        }
    }

    /// The next index from which to read: no task before it passes the filter.
    async fn seek(&self) -> Result<Option<TaskIndex>> {
        if self.position >= self.job().tasks.total {
            return Ok(None);
        }
        let position = self.position as TaskIndex;
        let wants = |state| self.filter.wants(state);
        if self.filter.state.is_none() && !self.filter.hides_skipped {
            return Ok(Some(position));
        }
        let remaining = &self.snapshot.remaining;
        let without_row = [
            self.filter
                .running
                .range(position..)
                .find(|it| remaining.contains(*it))
                .filter(|_| wants(TaskState::Running)),
            remaining.range(position..).next().filter(|_| wants(self.snapshot.remaining_state())),
            self.left_out.range(position..).next().filter(|_| wants(TaskState::Skipped)),
        ];
        let without_row = without_row.into_iter().flatten().min();
        let stored = Tally::default().by_state().map(|(state, _)| state);
        let states: u32 = stored.into_iter().filter(|state| wants(*state)).map(state_bit).sum();
        if states == 0 {
            return Ok(without_row);
        }
        let query = sql("SELECT first_task FROM batches
                         WHERE job = ? AND first_task BETWEEN ? AND ? AND (states & ?) <> 0
                         ORDER BY first_task LIMIT 1");
        let query = query.bind(self.job().id).bind(block_start(position));
        let query = query.bind(without_row.unwrap_or(TaskIndex::MAX)).bind(states);
        let with_row = self.store.0.database.first::<(i64,)>(query).await?;
        let found = with_row.map(|(first,)| position.max(first as TaskIndex)).or(without_row);
        if found.is_none_or(|found| found > block_end(position)) {
            // Rows that are being deleted must not pass for rows that never were.
            self.check_job_exists().await?;
        }
        Ok(found)
    }

    async fn read_block(&self, first: TaskIndex, last: TaskIndex) -> Result<VecDeque<StoredTask>> {
        let Progress { job, remaining } = &self.snapshot;
        let mut ended = BTreeMap::new();
        if !remaining.contains_range(first..=last) {
            let query = sql("SELECT CAST(generation AS BIGINT), {tasks}, {record}, {payload}
                FROM batches
                WHERE job = ? AND first_task BETWEEN ? AND ? AND last_task >= ? AND generation <= ?");
            let query = query.bind(job.id).bind(block_start(first)).bind(last).bind(first);
            type Columns = (i64, Vec<u8>, Vec<u8>, Option<Vec<u8>>);
            let rows = self.store.0.database.all::<Columns>(query.bind(job.generation)).await?;
            for (generation, tally, details, payload) in rows {
                let tally = decode_part::<Tally>(job.id, &tally)?;
                let tally = tally.counted_in(job.generation, generation);
                ended.extend(unpack(
                    &tally,
                    decode_part(job.id, &details)?,
                    payload.unwrap_or_default(),
                )?);
            }
        }
        let mut tasks = VecDeque::new();
        for index in first..=last {
            let task = match ended.remove(&index) {
                _ if remaining.contains(index) => self.without_result(index),
                Some(task) => task,
                None if self.left_out.contains(index) => {
                    StoredTask { index, state: TaskState::Skipped, error: None, run: None }
                }
                None => return Err(self.lost(&format!("task {index}")).await),
            };
            if self.filter.wants(task.state) {
                tasks.push_back(task);
            }
        }
        Ok(tasks)
    }

    fn without_result(&self, index: TaskIndex) -> StoredTask {
        let (state, error) = match self.snapshot.remaining_state() {
            TaskState::Pending if self.filter.running.contains(index) => (TaskState::Running, None),
            TaskState::Failed => (TaskState::Failed, self.job().error.clone()),
            state => (state, None),
        };
        StoredTask { index, state, error, run: None }
    }

    async fn packed(&mut self, run: &Run, offset: u64, bytes: u64) -> Result<Bytes> {
        if bytes == 0 {
            return Ok(Bytes::new());
        }
        let cached =
            self.cache.iter().rev().find(|(payload, _)| Arc::ptr_eq(payload, &run.payload));
        let part = match cached {
            Some((_, payload)) => slice(payload, offset, bytes),
            None => slice(&self.load(&run.payload).await?, offset, bytes),
        };
        part.ok_or_else(|| Error::Internal("an output was read with another task's run".into()))
    }

    async fn load(&mut self, payload: &Arc<Payload>) -> Result<Bytes> {
        let bytes = match &payload.segment {
            None => Some(payload.inline.clone()),
            Some(Extent { segment, offset, bytes }) => {
                let objects = &self.store.0.objects;
                objects.read_segment(self.job().id, segment, *offset..offset + bytes).await?
            }
        };
        let Some(bytes) = bytes.filter(|bytes| crc32fast::hash(bytes) == payload.checksum) else {
            return Err(self.lost("a batch of outputs").await);
        };
        // A payload that only the cache holds belongs to tasks that have all been read.
        self.cache.retain(|(payload, _)| Arc::strong_count(payload) > 1);
        while self.cache.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > CACHED_PAYLOAD_BYTES
        {
            self.cache.pop_front();
        }
        self.cache.push_back((payload.clone(), bytes.clone()));
        Ok(bytes)
    }

    async fn check_job_exists(&self) -> Result<()> {
        let id = self.job().id;
        self.store.job(id).await?.map(drop).ok_or(Error::NoSuchJob(id))
    }

    /// Why something that the snapshot has can't be read.
    async fn lost(&self, what: &str) -> Error {
        let id = self.job().id;
        let damaged = format!("{what} of job {id} is missing or altered; submit the job again");
        self.check_job_exists().await.err().unwrap_or(Error::Corrupt(damaged))
    }
}

/// The tasks of one row that are in `tally`.
fn unpack(
    tally: &Tally,
    details: Details,
    inline: Vec<u8>,
) -> Result<BTreeMap<TaskIndex, StoredTask>> {
    let Details { origins, forms, errors, runs, payload_checksum: checksum, segment } = details;
    let payload = Arc::new(Payload { inline: inline.into(), segment, checksum });
    let origins = Vec::from_iter(origins.into_iter().map(Arc::new));
    let mut tasks = BTreeMap::new();
    for (state, indices) in tally.by_state() {
        let bare = |index| (index, StoredTask { index, state, error: None, run: None });
        tasks.extend(indices.iter().map(bare));
    }
    for (error, indices) in errors {
        for index in indices {
            tasks.entry(index).and_modify(|task| task.error = Some(error.clone()));
        }
    }
    for entry in runs {
        if let Some(task) = tasks.get_mut(&entry.index) {
            let run = to_run(entry, &origins, &forms, &payload);
            task.run = Some(run.ok_or_else(|| Error::Corrupt("a batch is incomplete".into()))?);
        }
    }
    Ok(tasks)
}

fn to_run(
    entry: RunEntry,
    origins: &[Arc<Origin>],
    forms: &[OutputForm],
    payload: &Arc<Payload>,
) -> Option<Run> {
    let output = |OutputEntry { form, offset, blob }| {
        let OutputForm { name, layout, bytes } = forms.get(form)?.clone();
        Some(Output { name, layout, bytes, place: blob.map_or(Place::Packed(offset), Place::Blob) })
    };
    let RunEntry { build_ns, kernel_ns, kernel_range_ns, total_ns, .. } = entry;
    Some(Run {
        origin: origins.get(entry.origin)?.clone(),
        attempts: entry.attempts,
        started_us: entry.started_us,
        timing: Timing { build_ns, kernel_ns, kernel_range_ns, total_ns, width: 0 },
        outputs: entry.outputs.into_iter().map(output).collect::<Option<_>>()?,
        log: entry.log,
        peaks: entry.peaks,
        findings: entry.findings,
        payload: payload.clone(),
    })
}
