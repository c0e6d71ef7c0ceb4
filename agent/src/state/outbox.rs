//! What the agent has yet to tell the scheduler. Results stay until they are acknowledged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use kernq_jobs::link::{Assignment, CREDIT_BYTES, Report, Results};
use kernq_jobs::results::{BATCH_BYTES, Batch, Record};
use kernq_jobs::task::JobKey;

/// Lanes pause while this much of memory holds results.
const KEPT_BYTES: usize = 64 << 20;

/// Lanes pause while this much of the disk holds outputs that are still to be uploaded.
const SPOOLED_BYTES: u64 = 4 << 30;

/// This much of results fills a frame well enough not to wait for more.
const AMPLE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Outbox {
    connected: bool,
    /// How many links there have been.
    links: u64,
    /// Results wait for a scheduler that can read them.
    withheld: bool,
    /// These say nothing that the next `Hello` doesn't, so they end with their connection.
    control: Vec<Report>,
    sent: ResultQueue,
    unsent: ResultQueue,
    /// Until when the unsent results may wait for others to share their frame.
    due: Option<Instant>,
    /// Batches that join `unsent` once their blobs are up.
    uploads: BTreeMap<UploadId, Upload>,
    last_upload: UploadId,
    last_sequence: u64,
}

pub type UploadId = u64;

struct Upload {
    work: Assignment,
    memory_bytes: usize,
    disk_bytes: u64,
}

/// What may be sent now.
#[derive(Default)]
pub struct Outgoing {
    control: Vec<Report>,
    results: Vec<Arc<Results>>,
    /// When results that wait for company will be due.
    pub more_at: Option<Instant>,
}

/// Results in the order of their sequence numbers.
#[derive(Default)]
struct ResultQueue {
    items: VecDeque<(Arc<Results>, usize)>,
    bytes: usize,
}

impl Outbox {
    pub fn link(&self) -> Option<u64> {
        self.connected.then_some(self.links)
    }

    pub fn on_connected(&mut self) {
        self.links += 1;
        self.connected = true;
    }

    pub fn on_disconnected(&mut self) {
        self.connected = false;
        self.control.clear();
        self.due = None;
        while let Some((results, bytes)) = self.unsent.pop() {
            self.sent.push(results, bytes);
        }
        self.unsent = std::mem::take(&mut self.sent);
    }

    pub fn withhold_results(&mut self, withheld: bool) {
        self.withheld = withheld;
    }

    pub fn on_ack(&mut self, sequence: u64) {
        while self.sent.items.front().is_some_and(|(results, _)| results.sequence <= sequence) {
            self.sent.pop();
        }
    }

    pub fn say(&mut self, report: Report) {
        if self.connected {
            self.control.push(report);
        }
    }

    /// Gives `results` its sequence number. True unless others are due before it.
    pub fn keep(&mut self, mut results: Results, due: Option<Instant>) -> bool {
        self.last_sequence += 1;
        results.sequence = self.last_sequence;
        let bytes = batch_bytes(&results.batch);
        let due = due.filter(|_| self.unsent.bytes + bytes < AMPLE_BYTES);
        self.due = if self.unsent.items.is_empty() { due } else { self.due.min(due) };
        self.unsent.push(Arc::new(results), bytes);
        self.due == due
    }

    pub fn begin_upload(&mut self, results: &Results, disk_bytes: u64) -> UploadId {
        self.last_upload += 1;
        let (work, memory_bytes) = (work(results), batch_bytes(&results.batch));
        self.uploads.insert(self.last_upload, Upload { work, memory_bytes, disk_bytes });
        self.last_upload
    }

    pub fn is_uploading(&self, id: UploadId) -> bool {
        self.uploads.contains_key(&id)
    }

    /// `None` if the job was dropped meanwhile.
    pub fn end_upload(&mut self, id: UploadId) -> Option<Assignment> {
        self.uploads.remove(&id).map(|upload| upload.work)
    }

    /// Forgets the results of some jobs. Those already sent hold their credit until their `Ack`.
    pub fn discard(&mut self, void: impl Fn(JobKey) -> bool) {
        self.uploads.retain(|_, upload| !void(upload.work.job));
        self.unsent.items.retain(|(results, _)| !void(results.job));
        self.unsent.bytes = self.unsent.items.iter().map(|(_, bytes)| bytes).sum();
    }

    pub fn take(&mut self, now: Instant) -> Outgoing {
        if self.control.is_empty() && self.due > Some(now) {
            return Outgoing { more_at: self.due, ..Outgoing::default() };
        }
        self.due = None;
        let control = std::mem::take(&mut self.control);
        let mut outgoing = Outgoing { control, ..Outgoing::default() };
        // Short frames let control messages overtake a backlog.
        let limit = CREDIT_BYTES.min(self.sent.bytes + BATCH_BYTES);
        while !self.withheld
            && self.sent.bytes < limit
            && let Some((results, bytes)) = self.unsent.pop()
        {
            outgoing.results.push(results.clone());
            self.sent.push(results, bytes);
        }
        outgoing
    }

    pub fn has_room(&self) -> bool {
        let memory: usize = self.uploads.values().map(|upload| upload.memory_bytes).sum();
        let disk: u64 = self.uploads.values().map(|upload| upload.disk_bytes).sum();
        self.sent.bytes + self.unsent.bytes + memory < KEPT_BYTES && disk < SPOOLED_BYTES
    }

    pub fn has_results(&self) -> bool {
        !(self.sent.items.is_empty() && self.unsent.items.is_empty() && self.uploads.is_empty())
    }

    pub fn held(&self) -> impl Iterator<Item = Assignment> {
        let kept = self.sent.items.iter().chain(&self.unsent.items);
        let uploads = self.uploads.values().map(|upload| upload.work.clone());
        kept.map(|(results, _)| work(results)).chain(uploads)
    }
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.control.is_empty() && self.results.is_empty()
    }

    pub fn into_reports(mut self) -> Vec<Report> {
        self.control
            .extend(self.results.into_iter().map(Arc::unwrap_or_clone).map(Report::Results));
        self.control
    }
}

impl ResultQueue {
    fn push(&mut self, results: Arc<Results>, bytes: usize) {
        self.items.push_back((results, bytes));
        self.bytes += bytes;
    }

    fn pop(&mut self) -> Option<(Arc<Results>, usize)> {
        self.items.pop_front().inspect(|(_, bytes)| self.bytes -= bytes)
    }
}

fn work(results: &Results) -> Assignment {
    Assignment { job: results.job, lane: results.lane.clone(), tasks: results.batch.tasks() }
}

/// About what a batch takes in memory.
pub fn batch_bytes(batch: &Batch) -> usize {
    let record = |record: &Record| {
        let error = record.error.as_ref().map_or(0, |error| error.message.len());
        size_of_val(record) + 2 * size_of_val(&record.outputs[..]) + record.log.len() + error
    };
    let records: usize = batch.records.iter().map(record).sum();
    size_of::<Results>() + records + batch.payload.len() + batch.filtered.serialized_size()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kernq_jobs::device::{Backend, Lane};

    use super::*;

    fn mebibyte(job: u64) -> Results {
        Results {
            sequence: 0,
            job: JobKey { id: job, generation: 0 },
            lane: Lane::whole("a/cpu", Backend::Opencl),
            model: String::new(),
            batch: Batch { payload: vec![0; 1 << 20].into(), ..Batch::default() },
        }
    }

    fn send_all(outbox: &mut Outbox) -> Vec<u64> {
        let frames = std::iter::repeat_with(|| outbox.take(Instant::now()));
        let frames = frames.take_while(|sent| !sent.is_empty());
        frames.flat_map(|frame| frame.results).map(|results| results.sequence).collect()
    }

    #[test]
    fn results_go_under_credit_and_again_after_a_break() {
        let mut outbox = Outbox::default();
        (0..26).for_each(|_| _ = outbox.keep(mebibyte(1), None));
        assert_eq!(send_all(&mut outbox), Vec::from_iter(1..=24));
        outbox.on_ack(1);
        assert_eq!(send_all(&mut outbox), [25]);
        outbox.on_ack(22);
        outbox.on_disconnected();
        assert_eq!(send_all(&mut outbox), [23, 24, 25, 26]);
        outbox.on_ack(26);
        assert!(!outbox.has_results());
    }

    #[test]
    fn results_wait_for_company_until_anything_is_due() {
        let small = || Results { batch: Batch::default(), ..mebibyte(1) };
        let (now, later) = (Instant::now(), Instant::now() + Duration::from_secs(600));
        let waiting = || {
            let mut outbox = Outbox::default();
            outbox.on_connected();
            assert!(outbox.keep(small(), Some(later)));
            assert!(!outbox.keep(small(), Some(later + Duration::from_secs(1))));
            let outgoing = outbox.take(now);
            assert_eq!((outgoing.is_empty(), outgoing.more_at), (true, Some(later)));
            outbox
        };
        assert_eq!(waiting().take(later).results.len(), 2);
        for (results, due) in [(small(), None), (mebibyte(1), Some(later))] {
            let mut outbox = waiting();
            assert!(outbox.keep(results, due));
            assert_eq!(send_all(&mut outbox), [1, 2, 3]);
        }
        let mut outbox = waiting();
        outbox.say(Report::Leaving);
        assert_eq!(send_all(&mut outbox), [1, 2]);
    }

    #[test]
    fn dropping_a_job_makes_room() {
        let mut outbox = Outbox::default();
        (0..64).for_each(|n| _ = outbox.keep(mebibyte(n % 2), None));
        assert!(!outbox.has_room());
        outbox.discard(|job| job.id == 1);
        assert!(outbox.has_room());

        let upload = outbox.begin_upload(&mebibyte(2), SPOOLED_BYTES);
        assert!(!outbox.has_room());
        outbox.discard(|job| job.id == 2);
        assert!(outbox.has_room());
        assert_eq!(outbox.end_upload(upload), None);
    }
}
