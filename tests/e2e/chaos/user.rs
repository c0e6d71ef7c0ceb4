//! One user, who submits, chains, reads, cancels, retries and deletes at random.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kernq_jobs::api::JobState;
use kernq_jobs::task::JobId;
use kernq_tests::PATIENCE;

use super::client::Client;
use super::history::{Change, Event, History};
use super::order::Order;

const JOBS_AT_ONCE: usize = 2;
const PAUSE: Duration = Duration::from_millis(120);

#[derive(Clone)]
struct Job {
    key: String,
    order: Order,
    id: JobId,
}

pub struct User<'a> {
    name: String,
    client: Client<'a>,
    history: &'a History,
    rng: Rng,
    submitted: u32,
    open: Vec<Job>,
    /// Jobs that have ended, and stay to be read again.
    kept: Vec<Job>,
}

impl<'a> User<'a> {
    pub fn new(name: String, client: Client<'a>, history: &'a History, rng: Rng) -> Self {
        Self { name, client, history, rng, submitted: 0, open: Vec::new(), kept: Vec::new() }
    }

    /// Works until the faults are healed, and then sees its jobs to their end.
    pub fn work(&mut self, is_healed: impl Fn() -> bool) {
        while !is_healed() {
            self.step();
            sleep(PAUSE);
        }
        let healed = Instant::now();
        while !self.open.is_empty() && healed.elapsed() < PATIENCE {
            self.open.clone().into_iter().for_each(|job| self.follow(job));
            sleep(PAUSE);
        }
    }

    pub fn read_all_again(&mut self) {
        for job in self.kept.clone() {
            self.client.submit(&job.key, job.order);
            self.read_if_ended(job.id);
        }
    }

    fn step(&mut self) {
        if self.open.len() < JOBS_AT_ONCE {
            self.submitted += 1;
            let key = format!("{}-{}", self.name, self.submitted);
            let order = match (Order::draw(&mut self.rng), self.open.last()) {
                (order, Some(last)) if self.rng.u8(..3) == 0 => {
                    order.chained_to(last.id, last.order)
                }
                (order, _) => order,
            };
            self.open.extend(self.client.submit(&key, order).map(|id| Job { key, order, id }));
        }
        let Some(job) = self.rng.choice(&self.open).cloned() else { return };
        match self.rng.u8(..100) {
            0..4 => self.client.change(job.id, Change::Cancel),
            4..12 => drop(self.client.submit(&job.key, job.order)),
            12..30 => self.client.tasks(job.id),
            30..36 => self.client.outputs(job.id),
            36..40 if !self.kept.is_empty() => {
                let old = self.rng.choice(&self.kept).unwrap().id;
                self.read_if_ended(old);
            }
            _ => self.follow(job),
        }
    }

    fn follow(&mut self, job: Job) {
        let Some(state) = self.read_if_ended(job.id) else { return };
        if state != JobState::Succeeded {
            return self.client.change(job.id, Change::Retry);
        }
        if self.open.iter().any(|open| open.order.parent.is_some_and(|it| it.job == job.id)) {
            return;
        }
        self.open.retain(|open| open.id != job.id);
        // A second job under the key would not show in the answers to submissions.
        for listed in self.client.list().into_iter().filter(|listed| listed.name == job.key) {
            self.history.record(Event::Named {
                key: listed.name,
                job: listed.id,
                order: job.order,
            });
        }
        // A submission that names a deleted parent can't be repeated.
        if job.order.is_small() && job.order.parent.is_none() && self.rng.u8(..4) == 0 {
            return self.kept.push(job);
        }
        self.client.change(job.id, Change::Delete);
        self.client.status(job.id);
    }

    fn read_if_ended(&mut self, job: JobId) -> Option<JobState> {
        let state = self.client.status(job).map(|job| job.state).filter(|it| it.has_ended())?;
        self.client.tasks(job);
        self.client.outputs(job);
        Some(state)
    }
}
