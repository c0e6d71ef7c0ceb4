//! Matches kinds of work to the classes of device that are relatively best at them.
//!
//! With several groups waiting, the soonest end for all is a linear program: divide each class's
//! time among the groups. Its dual gives every group a price per task, and a class should work
//! on the groups that pay it most per second. The prices are found by scaling: a group that
//! would end late has its price raised, until all end together. Where classes differ only by a
//! constant factor, every group pays the same everywhere and age alone decides.

use std::sync::Arc;

use kernq_config::policy::Strategy;

use super::Core;
use super::backlog::{GroupKey, WINDOW, Work};
use crate::backlog::{Affinity, SHORTEST_LIFE};
use crate::eligibility::EligibleLanes;
use crate::ids::{AccountId, ClassId};

/// A class divides its time in proportion to pay raised to this power: nearly all to the best.
const SHARPNESS: i32 = 20;

const ROUNDS: usize = 100;

/// A class suits a group that pays at least this part of what the class could earn.
const NEAR_BEST: f64 = 0.9;

/// A group keeps classes worth this part of its full speed, so that an old, small job is not
/// left to crawl for the sake of a large one.
const LEAST_SPEED: f64 = 0.25;

/// Prices are also kept for this part of the time left.
const LIFE: f64 = 0.02;

/// One group in the linear program. Lists go by class.
struct Row {
    tasks: f64,
    /// Tasks per second if the whole class worked on it; 0 where it may not.
    rates: Vec<f64>,
    /// The class's claim on the group: price times rate, to the power of `SHARPNESS`.
    claims: Vec<f64>,
}

impl Core {
    pub(super) fn refresh_affinity(&mut self, account: AccountId) {
        let now = self.now();
        let Some(waiting) = self.backlog.of(account) else { return };
        if self.policy.strategy != Strategy::Fastest || now < waiting.affinity.expires_at {
            return;
        }
        let mut window = self.backlog.window(account, |eligible| !eligible.choices.is_empty());
        let seen = window.len().min(WINDOW);
        let top = window.first().map(|work| work.at.key.priority);
        window.retain(|work| Some(work.at.key.priority) == top);
        window.truncate(WINDOW);
        let mut affinity = Affinity { made_at: now, expires_at: now, ..Affinity::default() };
        if window.len() > 1 {
            let mut rows = self.rows(&window);
            let seconds = balance(&mut rows);
            affinity.unsuited = unsuited(&window, &rows);
            let guessing = window.iter().any(|&w| self.speeds(w).any(|s| !s.estimate.grounded));
            let known = Some(seconds).filter(|_| !guessing);
            // Groups beyond the window are taken to be like those in it.
            let beyond = waiting.placeable_groups() as f64 / seen as f64;
            affinity.ends_at = known.map(|seconds| now + seconds * beyond);
            affinity.expires_at = now + SHORTEST_LIFE + LIFE * known.unwrap_or(0.0);
        }
        self.backlog.set_affinity(account, affinity);
    }

    fn rows(&self, window: &[Work]) -> Vec<Row> {
        let mut in_turn = 0.0;
        let row = |&work: &Work| {
            let speeds: Vec<_> = self.speeds(work).collect();
            let tasks = work.group.tasks as f64;
            in_turn += tasks / speeds.iter().map(|speed| speed.rate()).sum::<f64>();
            // A class is of no use if one task there outlasts the group's wait for its turn.
            let quickest = speeds.iter().map(|s| s.estimate.seconds).fold(f64::MAX, f64::min);
            let useful =
                speeds.iter().filter(|s| s.estimate.seconds <= in_turn.max(1.5 * quickest));
            let mut rates = vec![0.0; self.devices.classes.len()];
            useful.for_each(|speed| rates[speed.choice.class] = speed.rate());
            let best = rates.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
            let claim = |&rate: &f64| match rate > 0.0 {
                true => (rate / best).max(1e-5).powi(SHARPNESS),
                false => 0.0,
            };
            Row { tasks, claims: rates.iter().map(claim).collect(), rates }
        };
        window.iter().map(row).collect()
    }
}

/// Scales the claims until the groups end together, and gives the seconds until then.
fn balance(rows: &mut [Row]) -> f64 {
    let mut typical = 0.0;
    for _ in 0..ROUNDS {
        // Each class's claims become the parts of its time.
        for class in 0..rows[0].claims.len() {
            let total = rows.iter().fold(f64::MIN_POSITIVE, |sum, row| sum + row.claims[class]);
            rows.iter_mut().for_each(|row| row.claims[class] /= total);
        }
        typical = rows.iter().map(|row| row.seconds().ln()).sum::<f64>() / rows.len() as f64;
        for row in &mut *rows {
            let lateness = (row.seconds() / typical.exp()).clamp(1e-3, 1e3);
            row.claims.iter_mut().for_each(|claim| *claim *= lateness);
        }
    }
    typical.exp()
}

impl Row {
    fn seconds(&self) -> f64 {
        let rate: f64 = self.rates.iter().zip(&self.claims).map(|(rate, part)| rate * part).sum();
        self.tasks / rate.max(1e-30)
    }
}

fn unsuited(window: &[Work], rows: &[Row]) -> Vec<(Arc<EligibleLanes>, GroupKey, Vec<ClassId>)> {
    let best_claim = |class: ClassId| rows.iter().map(|row| row.claims[class]).fold(0.0, f64::max);
    let classes_to_leave = |work: &Work, row: &Row| {
        let mut classes: Vec<_> =
            work.at.eligible.choices.iter().map(|choice| choice.class).collect();
        classes.dedup();
        let fit = |class: ClassId| row.claims[class] / best_claim(class).max(f64::MIN_POSITIVE);
        classes.sort_by(|&a, &b| fit(b).total_cmp(&fit(a)));
        let good_fit = fit(classes[0]) * NEAR_BEST.powi(SHARPNESS);
        let mut speed_wanted = LEAST_SPEED * row.rates.iter().sum::<f64>();
        classes.retain(|&class| {
            let suits = row.rates[class] > 0.0 && (speed_wanted > 0.0 || fit(class) >= good_fit);
            speed_wanted -= row.rates[class];
            !suits
        });
        classes
    };
    // Where rules or the job rank the lanes, their word goes before the strategy's.
    let unranked = window.iter().zip(rows).filter(|(work, _)| !work.at.eligible.is_ranked());
    unranked.map(|(w, row)| (w.at.eligible.clone(), w.at.key, classes_to_leave(w, row))).collect()
}
