//! How the agent stops.

use std::time::Instant;

use kernq_jobs::job::Command;
use kernq_jobs::link::Report;

use super::devices::QueueState;
use super::{Stage, State};

const WHY: &str = "its agent was stopping";

impl State {
    pub fn leave(&mut self) {
        self.stage = self.stage.max(Stage::Leaving);
        self.say(Report::Leaving);
        self.drop_copies();
        self.decline_unservable();
        // These lose nothing by it, and need the time to save their state.
        self.stop_active(|command| command.is_some_and(|it| !it.checkpoint.is_empty()));
    }

    pub fn stop_active(&mut self, wanted: impl Fn(Option<&Command>) -> bool) {
        let active = self.queues.values_mut().flat_map(|it| &mut it.queue.active);
        active
            .filter(|it| wanted(it.work.job.job.command.as_deref()))
            .for_each(|it| it.give_way(WHY));
    }

    pub fn runs_commands(&self) -> bool {
        self.queues
            .values()
            .flat_map(|it| &it.queue.active)
            .any(|it| it.work.job.job.command.is_some())
    }

    pub fn is_delivering(&self) -> bool {
        self.link().is_some() && self.outbox.has_results()
    }

    /// Makes every lane end.
    pub fn close(&mut self) {
        self.stage = Stage::Closed;
        self.jobs.clear();
        self.drop_copies();
        // Their folders stay, for the next process.
        self.entries.clear();
        self.discard(|_| true);
        self.queues.values().for_each(QueueState::wake_all);
    }

    pub fn is_leaving(&self) -> bool {
        self.stage >= Stage::Leaving
    }

    pub fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    pub fn is_busy(&self) -> bool {
        let mut queues = self.queues.values().map(|entry| &entry.queue);
        self.outbox.has_results()
            || queues.any(|it| {
                it.active.as_ref().is_some_and(|active| !active.work.is_copy) || it.has_waiting()
            })
    }

    pub fn last_active(&self) -> Option<Instant> {
        self.last_active
    }
}
