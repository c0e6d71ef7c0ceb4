//! Gathers results into batches and sends them to the lane.
//!
//! A thread of its own does the sending, so that a finished result leaves even while the engine is
//! held up in a long task.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use kernq_jobs::results::{BATCH_BYTES, BATCH_RECORDS, Batch, Place, Record};
use kernq_jobs::task::{TaskIndex, TaskSet};
use parking_lot::{Condvar, Mutex};

use super::protocol::Reply;
use crate::digesting::Digesting;

/// How long a result waits for others to share its batch.
const LINGER: Duration = Duration::from_millis(4);

/// An inspection lets many results go at once. So many batches of them wait without holding up the engine.
const WAITING_BATCHES: usize = 20;

pub struct Outbox(Arc<Shared>);

struct Shared {
    /// Locked before `pending`, and held until a batch is sent, so that replies stay in order.
    pipe: Mutex<BufWriter<File>>,
    pending: Mutex<Pending>,
    changed: Condvar,
}

#[derive(Default)]
struct Pending {
    /// The oldest first. None is empty, and all but the last are full.
    drafts: VecDeque<Draft>,
    /// A reply is sure to follow the next result at once, and takes it along.
    is_held: bool,
}

#[derive(Default)]
struct Draft {
    records: Vec<Record>,
    filtered: TaskSet,
    payload: Vec<u8>,
    text_bytes: usize,
    /// Of the last record's outputs, by their positions.
    digests: Vec<(usize, Digesting)>,
}

impl Draft {
    fn is_full(&self) -> bool {
        self.records.len() >= BATCH_RECORDS
            || self.payload.len() + self.text_bytes >= BATCH_BYTES
            || !self.digests.is_empty()
    }

    fn finish(self) -> io::Result<Reply> {
        let Self { mut records, filtered, payload, digests, .. } = self;
        for (position, digest) in digests {
            let place = Place::Blob(digest.finish()?);
            records
                .last_mut()
                .into_iter()
                .for_each(|record| record.outputs[position].place = place);
        }
        Ok(Reply::Results(Batch { records, filtered, payload: payload.into() }))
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

    /// The record's packed outputs lie in `payload`, and the others get their `digests`.
    pub fn push(&self, mut record: Record, payload: &[u8], digests: Vec<(usize, Digesting)>) {
        self.add(|draft| {
            for output in &mut record.outputs {
                if let Place::Packed(offset) = &mut output.place {
                    *offset += draft.payload.len() as u64;
                }
            }
            draft.payload.extend_from_slice(payload);
            draft.text_bytes +=
                record.log.len() + record.error.as_ref().map_or(0, |error| error.message.len());
            draft.records.push(record);
            draft.digests = digests;
        });
    }

    pub fn push_filtered(&self, task: TaskIndex) {
        self.add(|draft| _ = draft.filtered.insert(task));
    }

    /// Spares the sending thread a wake-up, for a request that has a single result.
    pub fn hold_for_reply(&self) {
        self.0.pending.lock().is_held = true;
    }

    pub fn flush(&self) {
        self.0.send(usize::MAX, None);
    }

    /// Follows all results so far.
    pub fn reply(&self, reply: Reply) {
        self.0.send(usize::MAX, Some(reply));
    }

    /// Waits while the lane is behind, which bounds the memory that results take.
    fn add(&self, write: impl FnOnce(&mut Draft)) {
        let mut pending = self.0.pending.lock();
        self.0.changed.wait_while(&mut pending, |it| it.drafts.len() > WAITING_BATCHES);
        let is_first = pending.drafts.is_empty();
        let mut draft = pending.drafts.pop_back_if(|last| !last.is_full()).unwrap_or_else(|| {
            // One that follows a full one is likely to fill too, and then needn't be moved as it grows.
            let bytes =
                pending.drafts.back().map_or(0, |last| last.payload.len().min(2 * BATCH_BYTES));
            Draft { payload: Vec::with_capacity(bytes), ..Draft::default() }
        });
        write(&mut draft);
        if (is_first || draft.is_full()) && !pending.is_held {
            self.0.changed.notify_all();
        }
        pending.drafts.push_back(draft);
    }
}

impl Shared {
    fn keep_sending(&self) {
        loop {
            let mut pending = self.pending.lock();
            self.changed.wait_while(&mut pending, |it| it.drafts.is_empty());
            self.changed.wait_while_for(
                &mut pending,
                |it| it.drafts.front().is_some_and(|draft| !draft.is_full()),
                LINGER,
            );
            drop(pending);
            self.send(1, None);
        }
    }

    fn send(&self, batches: usize, last: Option<Reply>) {
        let mut pipe = self.pipe.lock();
        let next = || {
            let mut pending = self.pending.lock();
            pending.is_held = false;
            if pending.drafts.len() > WAITING_BATCHES {
                self.changed.notify_all();
            }
            pending.drafts.pop_front()
        };
        let sent = std::iter::from_fn(next)
            .take(batches)
            .try_for_each(|draft| draft.finish()?.send(&mut *pipe));
        let sent = sent.and_then(|()| last.map_or(Ok(()), |reply| reply.send(&mut *pipe)));
        if sent.and_then(|()| pipe.flush()).is_err() {
            // The lane is gone, or can't be given its results.
            kernq_os::exit_now(1);
        }
    }
}
