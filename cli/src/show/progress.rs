//! A job's progress: a bar on a terminal, and a line whenever it reaches a new device.

use std::collections::BTreeSet;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kernq_jobs::api::JobStatus;

use super::note;
use super::text::{plain, seconds};

pub struct Progress {
    bar: ProgressBar,
    devices: BTreeSet<String>,
    waiting: Option<String>,
    /// How many updates in a row have had that reason.
    looks: u32,
}

impl Progress {
    pub fn new() -> Self {
        let template = "{bar:32.cyan/blue} {human_pos}/{human_len} {elapsed} {wide_msg}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(0).with_style(style.progress_chars("━╸─"));
        let bar = bar.with_finish(ProgressFinish::AndClear);
        Self { bar, devices: BTreeSet::new(), waiting: None, looks: 0 }
    }

    /// For a job whose own output takes the screen.
    pub fn without_bar() -> Self {
        Self { bar: ProgressBar::hidden(), ..Self::new() }
    }

    pub fn update(&mut self, job: &JobStatus) {
        for device in &job.devices {
            self.reached(device, "running");
        }
        // A reason that lasts for a single look is only a gap between two batches.
        self.looks = if job.waiting == self.waiting { self.looks.saturating_add(1) } else { 1 };
        self.waiting.clone_from(&job.waiting);
        if let Some(reason) = job.waiting.as_ref().filter(|_| self.looks == 2) {
            self.say(&format!("waiting: {}", reason.trim_start_matches("waiting ")));
        }
        let failed = (job.tasks.failed > 0).then(|| format!("{} failed  ", job.tasks.failed));
        let left = job.seconds_left.map(|left| format!("{} left", seconds(left)));
        self.bar.set_message(failed.unwrap_or_default() + &left.unwrap_or_default());
        self.bar.set_length(job.tasks.total);
        self.bar.set_position(job.tasks.ended());
    }

    /// Says that the job is on `device`, unless that has been said.
    pub fn reached(&mut self, device: &str, verb: &str) {
        if self.devices.insert(device.into()) {
            self.say(&format!("{verb} on {device}"));
        }
    }

    pub fn say(&self, message: &str) {
        self.bar.suspend(|| note(&plain(message)));
    }
}
