//! Learned run times: for each kind of task, on each device model and backend.

use std::collections::{BTreeSet, HashMap};

use kernq_jobs::device::Backend;
use kernq_jobs::results::Batch;
use kernq_jobs::task::{ErrorKind, TaskState};
use serde::{Deserialize, Serialize};

use crate::class::Class;
use crate::ids::ClassId;

/// Until anything is known, a task is taken to be this many billion operations. The guess is high
/// because it is far worse to give a slow device a long task than to keep it from a short one.
const GUESSED_GFLOP: f64 = 10_000.0;

/// Seconds, for a program that has not been built anywhere.
const GUESSED_BUILD: f64 = 0.3;

/// A mean follows about this many of the latest tasks.
const MEMORY_TASKS: u64 = 24;

/// A lane's first tasks meet cold caches and an empty pipeline. Short ones take many times longer
/// for that, so a lane is not judged before it has worked for this many seconds.
const FAIR_TRIAL: f64 = 0.02;

/// A lane that has failed this many whole batches is not tried again for its speed.
const FAILED_TRIALS: u8 = 2;

/// No task counts as shorter than this many seconds.
const SHORTEST: f64 = 1e-6;

/// At this many kinds, the half that has gone unused the longest is forgotten.
const MAX_KINDS: usize = 20_000;

/// Tasks that are expected to take equally long.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(super) struct Kind {
    pub(super) program: u64,
    /// Equal for problems of about the same size.
    pub(super) size: u64,
    /// The tasks differ in their defines, so compiling is a part of each.
    pub(super) many_builds: bool,
}

impl Kind {
    /// Names the program's build for a lane, among the things that a node may have cached.
    pub(super) fn build_on(self, class: ClassId, backend: Backend) -> u64 {
        self.program ^ ((class as u64) << 2 | backend as u64)
    }
}

/// All that is known of one kind of task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    kind: Kind,
    lanes: Vec<LaneTime>,
    /// Seconds of device time that this kind has had.
    spent: f64,
    /// Higher for kinds that ran later.
    recency: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct LaneTime {
    model: String,
    backend: Backend,
    gflops: f64,
    seconds: f64,
    build_seconds: f64,
    samples: u64,
    /// False while no task has run to its end here. A lane that fails at once is not a fast one.
    proven: bool,
    /// How many tasks it last ran side by side.
    #[serde(default)]
    width: u16,
    /// Tasks are out to measure this lane.
    #[serde(skip)]
    on_trial: bool,
    /// Batches in which no task ran to its end, since one did.
    #[serde(skip)]
    failed_batches: u8,
}

/// What one task is expected to take on one lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    /// For comparing lanes.
    pub(super) seconds: f64,
    /// For filling a device. It differs from `seconds` where tasks fail or are filtered out.
    pub(super) pace: f64,
    /// Once for each node.
    pub(super) build_seconds: f64,
    /// How many tasks were timed on this very model and backend.
    pub(super) samples: u64,
    /// How many tasks the lane runs side by side. It is 0 where they take turns.
    pub(super) width: u64,
    /// Some lane has timed this kind, so `seconds` is more than a ratio of peak speeds.
    pub(super) grounded: bool,
    /// Too little is known of this lane, and nothing is under way to change that.
    pub(super) untried: bool,
}

impl Estimate {
    /// How many tasks may be handed out on the strength of this estimate.
    pub(super) fn trusted_tasks(&self) -> u64 {
        self.samples.saturating_mul(4).clamp(1, 1 << 16).max(2 * self.width)
    }
}

impl Learned {
    /// A later value replaces an earlier one with the same key.
    pub fn key(&self) -> String {
        let Kind { program, size, many_builds } = self.kind;
        format!("{program:016x}-{size:016x}-{}", u8::from(many_builds))
    }

    fn lane(&self, model: &str, backend: Backend) -> Option<&LaneTime> {
        self.lanes.iter().find(|lane| lane.backend == backend && lane.model == model)
    }

    /// The lane's own time; else that of its device's other backend; else that of the device
    /// nearest in peak speed, scaled.
    fn infer(&self, class: &Class, backend: Backend) -> Option<(f64, f64)> {
        let gflops = class.gflops();
        let distance = |lane: &LaneTime| match lane.model == class.device.model {
            true => f64::from(u8::from(lane.backend != backend)),
            false => 1.0 + (lane.gflops / gflops).max(gflops / lane.gflops),
        };
        let proven = self.lanes.iter().filter(|lane| lane.proven);
        let nearest = proven.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        let scale = if nearest.model == class.device.model { 1.0 } else { nearest.gflops / gflops };
        Some((nearest.seconds * scale, nearest.build_seconds))
    }
}

#[derive(Default)]
pub(super) struct Times {
    kinds: HashMap<Kind, Learned>,
    /// For each program, the kind that ran last. It ranks the lanes for a size that is new.
    latest: HashMap<u64, Kind>,
    changed: BTreeSet<Kind>,
    recency: u64,
}

impl Times {
    pub(super) fn estimate(&self, kind: Kind, class: &Class, backend: Backend) -> Estimate {
        let learned = self.kinds.get(&kind);
        let own = learned.and_then(|learned| learned.lane(&class.device.model, backend));
        let inferred = learned.and_then(|learned| learned.infer(class, backend));
        let (seconds, build_seconds) = inferred
            .or_else(|| self.kinds.get(self.latest.get(&kind.program)?)?.infer(class, backend))
            .unwrap_or((GUESSED_GFLOP / class.gflops(), GUESSED_BUILD));
        let timed = own.filter(|lane| lane.samples > 0);
        Estimate {
            seconds,
            pace: timed.map_or(seconds, |lane| lane.seconds),
            build_seconds,
            samples: timed.map_or(0, |lane| lane.samples),
            width: timed.map_or(0, |lane| lane.width.into()),
            grounded: inferred.is_some(),
            untried: own.is_none_or(|lane| !lane.has_had_a_fair_trial() && !lane.on_trial),
        }
    }

    pub(super) fn spent(&self, kind: Kind) -> f64 {
        self.kinds.get(&kind).map_or(0.0, |learned| learned.spent)
    }

    pub(super) fn is_on_trial(&self, kind: Kind) -> bool {
        self.kinds.get(&kind).is_some_and(|learned| learned.lanes.iter().any(|lane| lane.on_trial))
    }

    pub(super) fn start_trial(&mut self, kind: Kind, class: &Class, backend: Backend) {
        self.lane_mut(kind, class, backend).on_trial = true;
    }

    /// For a trial that gave no time.
    pub(super) fn end_trial(
        &mut self,
        kind: Kind,
        class: &Class,
        backend: Backend,
        has_failed: bool,
    ) {
        let lane = self.lane_mut(kind, class, backend);
        lane.on_trial = false;
        lane.failed_batches = if has_failed { FAILED_TRIALS } else { lane.failed_batches };
    }

    /// For a trial that was given up after so long.
    pub(super) fn learn_at_least(
        &mut self,
        kind: Kind,
        class: &Class,
        backend: Backend,
        seconds: f64,
    ) {
        let sample = Sample {
            tasks: 2,
            seconds: 2.0 * seconds,
            build_seconds: 0.0,
            proven: true,
            only_filtered: false,
        };
        self.lane_mut(kind, class, backend).add(&sample);
        self.changed.insert(kind);
    }

    pub(super) fn learn(&mut self, kind: Kind, class: &Class, backend: Backend, batch: &Batch) {
        let sample = Sample::of(batch, kind);
        if sample.tasks == 0 {
            return;
        }
        let lane = self.lane_mut(kind, class, backend);
        lane.add(&sample);
        lane.width = batch.records.last().map_or(lane.width, |record| record.timing.width);
        self.kinds.entry(kind).and_modify(|learned| learned.spent += sample.seconds);
        if sample.proven {
            self.latest.insert(kind.program, kind);
        }
        self.changed.insert(kind);
    }

    fn lane_mut(&mut self, kind: Kind, class: &Class, backend: Backend) -> &mut LaneTime {
        self.forget_the_oldest();
        self.recency += 1;
        let learned =
            self.kinds.entry(kind).or_insert_with(|| Learned { kind, ..Learned::default() });
        learned.recency = self.recency;
        let model = &class.device.model;
        let known = learned.lanes.iter().position(|l| l.backend == backend && l.model == *model);
        let index = known.unwrap_or_else(|| {
            learned.lanes.push(LaneTime::new(class, backend));
            learned.lanes.len() - 1
        });
        &mut learned.lanes[index]
    }

    fn forget_the_oldest(&mut self) {
        if self.kinds.len() < MAX_KINDS {
            return;
        }
        let mut recencies: Vec<_> = self.kinds.values().map(|learned| learned.recency).collect();
        let cut = *recencies.select_nth_unstable(self.kinds.len() - MAX_KINDS / 2).1;
        self.kinds.retain(|_, learned| learned.recency > cut);
        self.latest.retain(|_, kind| self.kinds.contains_key(kind));
        self.changed.retain(|kind| self.kinds.contains_key(kind));
    }

    pub(super) fn restore(&mut self, mut stored: Vec<Learned>) {
        stored.sort_by_key(|learned| learned.recency);
        for learned in stored {
            self.recency = self.recency.max(learned.recency);
            self.latest.insert(learned.kind.program, learned.kind);
            self.kinds.insert(learned.kind, learned);
        }
        self.forget_the_oldest();
    }

    pub(super) fn take_changed(&mut self) -> Vec<Learned> {
        let changed = std::mem::take(&mut self.changed);
        changed.iter().filter_map(|kind| self.kinds.get(kind)).cloned().collect()
    }

    pub(super) fn all(&self) -> Vec<Learned> {
        let mut all: Vec<_> = self.kinds.values().cloned().collect();
        all.iter_mut().flat_map(|learned| &mut learned.lanes).for_each(|lane| {
            (lane.on_trial, lane.failed_batches) = (false, 0);
        });
        all
    }
}

/// What one batch says.
struct Sample {
    tasks: u64,
    seconds: f64,
    build_seconds: f64,
    proven: bool,
    /// The batch holds only points that `where` left out.
    only_filtered: bool,
}

impl Sample {
    fn of(batch: &Batch, kind: Kind) -> Self {
        let mut sample = Self {
            tasks: batch.filtered.len() + batch.records.len() as u64,
            seconds: 0.0,
            build_seconds: 0.0,
            proven: false,
            only_filtered: batch.records.is_empty(),
        };
        for record in &batch.records {
            let once_ns = if kind.many_builds { 0 } else { record.timing.build_ns };
            sample.seconds += record.timing.total_ns.saturating_sub(once_ns) as f64 / 1e9;
            sample.build_seconds = sample.build_seconds.max(once_ns as f64 / 1e9);
            let ran_to_its_end = record.state == TaskState::Succeeded
                || record.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Timeout);
            // A time of zero is one that was not measured, and would beat every real one.
            sample.proven |= ran_to_its_end && record.timing.total_ns > once_ns;
        }
        sample
    }
}

impl LaneTime {
    fn new(class: &Class, backend: Backend) -> Self {
        Self {
            model: class.device.model.clone(),
            backend,
            gflops: class.gflops(),
            seconds: SHORTEST,
            build_seconds: 0.0,
            samples: 0,
            proven: false,
            width: 0,
            on_trial: false,
            failed_batches: 0,
        }
    }

    fn has_had_a_fair_trial(&self) -> bool {
        let is_warm = !self.proven || self.samples as f64 * self.seconds >= FAIR_TRIAL;
        (self.samples >= 2 && is_warm) || self.failed_batches >= FAILED_TRIALS
    }

    fn add(&mut self, sample: &Sample) {
        self.on_trial = false;
        self.build_seconds = self.build_seconds.max(sample.build_seconds);
        if self.proven && !sample.proven && !sample.only_filtered {
            self.failed_batches = self.failed_batches.saturating_add(1);
            return;
        }
        let mean = (sample.seconds / sample.tasks as f64).max(SHORTEST);
        // The first task on a lane pays for warming it up, so a much quicker second replaces it.
        let was_warm_up = self.samples == 1 && sample.proven && mean < self.seconds / 2.0;
        if was_warm_up {
            self.seconds = mean;
        } else if sample.proven && !self.proven {
            (self.seconds, self.samples, self.proven) = (mean, 0, true);
        } else {
            // However large a batch is, it is one look at the device, and earlier ones keep a say.
            let tasks = sample.tasks.min(MEMORY_TASKS) as f64;
            let weight = tasks / (tasks + self.samples.min(MEMORY_TASKS) as f64);
            self.seconds += weight * (mean - self.seconds);
        }
        self.samples = self.samples.saturating_add(sample.tasks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_zero_does_not_prove_a_lane() {
        let proves = |nanoseconds| {
            let record = crate::replay::success(0, std::time::Duration::from_nanos(nanoseconds));
            Sample::of(&Batch { records: vec![record], ..Batch::default() }, Kind::default()).proven
        };
        assert_eq!([proves(0), proves(1)], [false, true]);
    }

    #[test]
    fn a_lane_that_starts_well_and_then_fails_is_not_tried_for_ever() {
        let sample = |proven| Sample {
            tasks: 1,
            seconds: 70e-6,
            build_seconds: 0.0,
            proven,
            only_filtered: false,
        };
        let json = r#"{"model": "", "backend": "cuda", "gflops": 1, "seconds": 1e-6,
            "build_seconds": 0, "samples": 0, "proven": false}"#;
        let mut lane: LaneTime = serde_json::from_str(json).unwrap();
        let verdicts = [true, true, false, false].map(|proven| {
            lane.add(&sample(proven));
            lane.has_had_a_fair_trial()
        });
        assert_eq!(verdicts, [false, false, false, true]);
    }
}
