//! Gathers results into batches and sends them to the lane.
//!
//! A thread of its own does the sending, so that a finished result leaves even while the engine is
//! held up in a long task.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::results::{BATCH_BYTES, BATCH_RECORDS, Batch, Place, Record};
use kernq_jobs::task::{TaskIndex, TaskSet};
use kernq_os::frames;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::protocol::Reply;

/// How long a result waits for others to share its batch.
const LINGER: Duration = Duration::from_millis(4);

pub struct Outbox(Arc<Shared>);

struct Shared {
    /// Locked before `pending`, and held until a batch is sent, so that replies stay in order.
    pipe: Mutex<BufWriter<File>>,
    pending: Mutex<Pending>,
    changed: Condvar,
}

#[derive(Default)]
struct Pending {
    records: Vec<Record>,
    filtered: TaskSet,
    payload: Vec<u8>,
    text_bytes: usize,
    /// A reply is sure to follow the next result at once, and takes it along.
    is_held: bool,
}

impl Pending {
    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.filtered.is_empty()
    }

    /// Leaves room for another batch like this one, which then needn't be moved as it grows.
    fn take(&mut self) -> Self {
        let payload = Vec::with_capacity(self.payload.len().min(2 * BATCH_BYTES));
        std::mem::replace(self, Self { payload, ..Self::default() })
    }

    fn is_full(&self) -> bool {
        self.records.len() >= BATCH_RECORDS || self.payload.len() + self.text_bytes >= BATCH_BYTES
    }
}

impl Outbox {
    pub fn start(pipe: File) -> io::Result<Self> {
        let (pending, changed) = Default::default();
        let shared = Arc::new(Shared { pipe: Mutex::new(BufWriter::new(pipe)), pending, changed });
        let sender = Arc::clone(&shared);
        std::thread::Builder::new().name("outbox".into()).spawn(move || sender.keep_sending())?;
        Ok(Self(shared))
    }

    /// The record's packed outputs lie in `payload`.
    pub fn push(&self, mut record: Record, payload: &[u8]) {
        let mut pending = self.room();
        for output in &mut record.outputs {
            if let Place::Packed(offset) = &mut output.place {
                *offset += pending.payload.len() as u64;
            }
        }
        pending.payload.extend_from_slice(payload);
        pending.text_bytes += record.log.len();
        pending.text_bytes += record.error.as_ref().map_or(0, |error| error.message.len());
        pending.records.push(record);
    }

    pub fn push_filtered(&self, task: TaskIndex) {
        self.room().filtered.insert(task);
    }

    /// Spares the sending thread a wake-up, for a request that has a single result.
    pub fn hold_for_reply(&self) {
        self.0.pending.lock().is_held = true;
    }

    pub fn flush(&self) {
        self.0.send(None);
    }

    /// Follows all results so far.
    pub fn reply(&self, reply: &Reply) {
        self.0.send(Some(reply));
    }

    /// Waits while the lane is behind, which bounds the memory that results take.
    fn room(&self) -> MutexGuard<'_, Pending> {
        let mut pending = self.0.pending.lock();
        while pending.is_full() {
            self.0.changed.notify_all();
            self.0.changed.wait(&mut pending);
        }
        if pending.is_empty() && !pending.is_held {
            self.0.changed.notify_all();
        }
        pending
    }
}

impl Shared {
    fn keep_sending(&self) {
        loop {
            let mut pending = self.pending.lock();
            self.changed.wait_while(&mut pending, |pending| pending.is_empty());
            self.changed.wait_while_for(&mut pending, |pending| !pending.is_full(), LINGER);
            drop(pending);
            self.send(None);
        }
    }

    fn send(&self, last: Option<&Reply>) {
        let mut pipe = self.pipe.lock();
        let pending = self.pending.lock().take();
        if pending.is_full() {
            self.changed.notify_all();
        }
        let results = (!pending.is_empty()).then(|| {
            let Pending { records, filtered, payload, .. } = pending;
            Reply::Results(Batch { records, filtered, payload: payload.into() })
        });
        let sent = results.iter().chain(last).try_for_each(|reply| frames::send(&mut *pipe, reply));
        if sent.and_then(|()| pipe.flush()).is_err() {
            // The lane is gone, and nobody else wants this work.
            kernq_os::exit_now(1);
        }
    }
}
