//! A Gaussian process over the points of a search.
//!
//! Two values of an axis are alike if they are equal, and somewhat if they are near. Points are alike by
//! the product of that over the axes, which captures interplay, and by the sum, which lets one axis be
//! learned from points that differ in all others. Axes that explain more of the results weigh more.

use std::collections::BTreeMap;

/// The cost of a fit goes by the cube of this.
const MOST_POINTS: usize = 256;

/// How unlike points are that differ on every axis, and how much of that goes by distance.
const ROUGHNESS: f64 = 2.0;
const BY_DISTANCE: f64 = 0.7;

const OF_THE_SUM: f64 = 0.2;
const NOISE: f64 = 0.05;
const LEAST_WEIGHT: f64 = 0.03;

/// The standard deviations by which a point may turn out better than expected.
const OPTIMISM: f64 = 4.0;

/// So many candidates are rated exactly, after a rough rating of all.
const FINALISTS: usize = 40;

/// A longer axis counts as this many stretches.
const STRETCHES: u32 = 64;

struct Axis {
    place: usize,
    count: u32,
    /// By the distance between two positions, in stretches and rounded up.
    likeness: Vec<f64>,
}

pub(super) struct Model<'a> {
    axes: Vec<Axis>,
    /// Those with results, then those that are pending. These only make it surer near them.
    points: Vec<&'a [u32]>,
    /// The rows of the Cholesky factor of their likenesses.
    factor: Vec<Vec<f64>>,
    /// How much the likeness to each point with a result adds to the expected merit.
    shares: Vec<f64>,
}

impl<'a> Model<'a> {
    /// `ranked` has each point with its merit, the best first.
    pub(super) fn fit(
        choices: &[(usize, u32)],
        ranked: &[(&'a [u32], f64)],
        pending: impl Iterator<Item = &'a [u32]>,
    ) -> Self {
        let (best, rest) = ranked.split_at(ranked.len().min(MOST_POINTS / 2));
        let kept =
            best.iter().chain(rest.iter().step_by(rest.len().div_ceil(MOST_POINTS / 2).max(1)));
        let (mut points, merits): (Vec<_>, Vec<_>) = kept.copied().unzip();
        let merits = standardized(&merits);
        let axes = axes(choices, &points, &merits);
        points.extend(pending.take(MOST_POINTS / 2));
        let mut model = Self { axes, points, factor: Vec::new(), shares: merits };
        for (at, point) in model.points.iter().enumerate() {
            let mut row =
                Vec::from_iter(model.points[..at].iter().map(|other| model.likeness(point, other)));
            solve(&model.factor, &mut row);
            row.push((model.likeness(point, point) + NOISE - dot(&row, &row)).max(NOISE).sqrt());
            model.factor.push(row);
        }
        solve(&model.factor, &mut model.shares);
        for at in (0..model.shares.len()).rev() {
            let (row, share) = (&model.factor[at], model.shares[at] / model.factor[at][at]);
            model.shares[..at]
                .iter_mut()
                .zip(row)
                .for_each(|(earlier, entry)| *earlier -= entry * share);
            model.shares[at] = share;
        }
        model
    }

    pub(super) fn most_promising(&self, candidates: Vec<Vec<u32>>) -> Option<Vec<u32>> {
        let whole = self.likeness(self.points[0], self.points[0]);
        let hope = |mean: f64, known: f64, optimism: f64| {
            mean + optimism * (whole - known).max(0.0).sqrt()
        };
        let mut rated = Vec::from_iter(candidates.into_iter().map(|point| {
            let likenesses =
                Vec::from_iter(self.points.iter().map(|other| self.likeness(&point, other)));
            let (mean, nearest) =
                (dot(&likenesses, &self.shares), likenesses.iter().copied().fold(0.0, f64::max));
            (hope(mean, nearest * nearest / whole, 0.6 * OPTIMISM), mean, likenesses, point)
        }));
        rated.sort_by(|a, b| b.0.total_cmp(&a.0));
        let exactly = rated.into_iter().take(FINALISTS).map(|(_, mean, mut likenesses, point)| {
            solve(&self.factor, &mut likenesses);
            (hope(mean, dot(&likenesses, &likenesses), OPTIMISM), point)
        });
        exactly.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, point)| point)
    }

    fn likeness(&self, a: &[u32], b: &[u32]) -> f64 {
        let each = self.axes.iter().map(|axis| match a[axis.place].abs_diff(b[axis.place]) {
            distance if axis.count <= STRETCHES => axis.likeness[distance as usize],
            distance => {
                axis.likeness[distance.div_ceil(axis.count.div_ceil(STRETCHES - 1)) as usize]
            }
        });
        let (product, sum) = each.fold((1.0, 0.0), |(product, sum), it| (product * it, sum + it));
        product + OF_THE_SUM * sum
    }
}

fn axes(choices: &[(usize, u32)], points: &[&[u32]], merits: &[f64]) -> Vec<Axis> {
    let explained = |&(place, count): &(usize, u32)| {
        let mut by_value = BTreeMap::<_, (f64, f64)>::new();
        for (point, merit) in points.iter().zip(merits) {
            let (sum, seen) =
                by_value.entry(point[place] / count.div_ceil(STRETCHES / 2)).or_default();
            (*sum, *seen) = (*sum + merit, *seen + 1.0);
        }
        // A value that was seen only a few times explains little.
        by_value.values().map(|(sum, seen)| sum * sum / (seen + 3.0)).sum::<f64>()
            / points.len() as f64
            + LEAST_WEIGHT
    };

    let weights = Vec::from_iter(choices.iter().map(explained));
    let total: f64 = weights.iter().sum();
    let axis = |(&(place, count), weight): (&(usize, u32), f64)| {
        let (steps, by_distance) =
            (count.min(STRETCHES), if count > STRETCHES { 1.0 } else { BY_DISTANCE });
        let unlike = |step: u32| {
            1.0 - by_distance + 2.0 * by_distance * f64::from(step) / f64::from((steps - 1).max(2))
        };
        let likeness = (0..steps).map(|step| {
            if step == 0 { 1.0 } else { (-ROUGHNESS * weight / total * unlike(step)).exp() }
        });
        Axis { place, count, likeness: likeness.collect() }
    };
    choices.iter().zip(weights).map(axis).collect()
}

fn standardized(values: &[f64]) -> Vec<f64> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let deviation =
        (values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt();
    values.iter().map(|it| (it - mean) / deviation.max(1e-9)).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Divides by the lower triangle `factor`, as far as the values go.
fn solve(factor: &[Vec<f64>], values: &mut [f64]) {
    for (at, row) in factor.iter().enumerate().take(values.len()) {
        values[at] = (values[at] - dot(&row[..at], values)) / row[at];
    }
}
