//! The times of a measured task's runs.

use std::time::Duration;

use kernq_jobs::results::Measured;

const FEWEST_RUNS: usize = 3;
const ENOUGH_RUNS: usize = 10;
const MOST_RUNS: usize = 1000;

/// A median is steady once it is known to within this part of itself, or this many nanoseconds.
const STEADY_PART: f64 = 0.005;
const STEADY_NS: u64 = 30;

/// One that isn't steady after this long is taken as it is.
const PATIENCE: Duration = Duration::from_millis(200);

/// For each run, the time of each launch step.
#[derive(Default)]
pub struct Samples(Vec<Vec<u64>>);

/// The value that this part of some sorted times lies below.
fn quantile(times: &[u64], part: f64) -> u64 {
    let at = part * (times.len() - 1) as f64;
    let (below, above) = (times[at.floor() as usize], times[at.ceil() as usize]);
    below + ((above - below) as f64 * at.fract()) as u64
}

fn sorted(times: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    times
}

/// All but [`Self::push`] and [`Self::runs`] need at least one run.
impl Samples {
    pub fn push(&mut self, run: Vec<u64>) {
        self.0.push(run);
    }

    pub fn runs(&self) -> usize {
        self.0.len()
    }

    fn totals(&self) -> Vec<u64> {
        sorted(self.0.iter().map(|run| run.iter().sum()))
    }

    pub fn median(&self) -> u64 {
        quantile(&self.totals(), 0.5)
    }

    pub fn range(&self) -> (u64, u64) {
        let totals = self.totals();
        (totals[0], totals[totals.len() - 1])
    }

    fn spread(&self) -> u64 {
        let totals = self.totals();
        quantile(&totals, 0.75) - quantile(&totals, 0.25)
    }

    /// Half the width of the median's 95% interval, as box plots notch it.
    pub fn noise(&self) -> u64 {
        (1.57 * self.spread() as f64 / (self.runs() as f64).sqrt()) as u64
    }

    pub fn are_enough(&self, spent: Duration) -> bool {
        let is_steady =
            || self.noise() <= STEADY_NS.max((STEADY_PART * self.median() as f64) as u64);
        match self.runs() {
            ..FEWEST_RUNS => false,
            runs => spent > PATIENCE || runs >= MOST_RUNS || (runs >= ENOUGH_RUNS && is_steady()),
        }
    }

    pub fn summary(&self, launch_steps: usize) -> Measured {
        let median = |step| {
            quantile(&sorted(self.0.iter().map(|run| run.get(step).copied().unwrap_or(0))), 0.5)
        };
        let kernels_ns = (0..launch_steps).map(median).collect();
        Measured {
            runs: self.runs() as u32,
            spread_ns: self.spread(),
            noise_ns: self.noise(),
            kernels_ns,
            retimed_ns: None,
        }
    }
}
