//! Chooses the next point of a search. The same history and seed give the same point.
//!
//! After a few points at random, a [model](model) of the results rates candidates: the neighbours of the
//! best point, changed copies of other good ones, and some more at random. It favours those of which it
//! knows little. Some turns go to the nearest neighbours alone, since real timings are rugged.

mod model;
mod searches;

use std::collections::HashSet;

use fastrand::Rng;

use self::model::Model;
use crate::plan::Space;

pub use self::searches::Searches;

const FIRST_AT_RANDOM: usize = 8;
const FEWEST_RESULTS: usize = 3;
const DRAWN: usize = 150;
const MUTATED: usize = 150;
const PARENTS: usize = 8;
const LOCAL_TURNS: f64 = 0.25;

/// Of a longer axis, a neighbour has one of this many values, most of them near its own.
const NEIGHBOURS: u32 = 32;

/// For finding any point, and for more to choose among.
const EFFORT: u64 = 30_000_000;
const SPARE_EFFORT: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Pending,
    Failed,
    /// Lower is better.
    Cost(f64),
}

/// A point that is not in the history, unless none is left.
pub fn propose(space: &impl Space, seed: u64, history: &[(Vec<u32>, Outcome)]) -> Option<Vec<u32>> {
    let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ history.len() as u64);
    let tried = HashSet::<&[u32]>::from_iter(history.iter().map(|(point, _)| &point[..]));
    let is_new = |point: &[u32]| !tried.contains(point);
    let (ranked, choices) = (ranked(history), space.choices());
    let has_results =
        history.iter().filter(|(_, it)| matches!(it, Outcome::Cost(_))).count() >= FEWEST_RESULTS;
    if history.len() < FIRST_AT_RANDOM || !has_results || choices.is_empty() {
        return space.draw(rng, &is_new, &mut { EFFORT });
    }
    let usable =
        |mut point: Vec<u32>| (space.settle(&mut point) && is_new(&point)).then_some(point);
    // The model can't tell such near points apart, so it would never ask for them.
    if let Some(point) = single_steps(ranked[0].0, &choices).find_map(usable)
        && rng.f64() < LOCAL_TURNS
    {
        return Some(point);
    }
    let mut candidates =
        Vec::from_iter(neighbours(ranked[0].0, &choices, rng).into_iter().filter_map(usable));
    if candidates.is_empty() || rng.f64() >= LOCAL_TURNS {
        candidates.extend((0..MUTATED).filter_map(|_| usable(mutated(&ranked, &choices, rng))));
        let effort = &mut { SPARE_EFFORT };
        candidates.extend((0..DRAWN).map_while(|_| space.draw(rng, &is_new, effort)));
    }
    let pending = history
        .iter()
        .filter(|(_, outcome)| *outcome == Outcome::Pending)
        .map(|(point, _)| &point[..]);
    let best = Model::fit(&choices, &ranked, pending).most_promising(candidates);
    best.or_else(|| space.draw(rng, &is_new, &mut { EFFORT }))
}

/// The points that have ended, the best first, each with its merit. That goes by rank, so that neither
/// the objective's scale nor its outliers matter.
fn ranked(history: &[(Vec<u32>, Outcome)]) -> Vec<(&[u32], f64)> {
    let mut ended = Vec::from_iter(history.iter().filter_map(|(point, outcome)| match outcome {
        Outcome::Pending => None,
        Outcome::Failed => Some((&point[..], f64::INFINITY)),
        Outcome::Cost(cost) => Some((&point[..], *cost)),
    }));
    ended.sort_by(|a, b| a.1.total_cmp(&b.1));
    let rank = |cost: f64| {
        ended.partition_point(|it| it.1 < cost).midpoint(ended.partition_point(|it| it.1 <= cost))
    };
    ended.iter().map(|&(point, cost)| (point, -(rank(cost) as f64 + 8.0).ln())).collect()
}

fn near(position: u32, count: u32, rng: &mut Rng) -> u32 {
    if count <= NEIGHBOURS {
        return rng.u32(..count);
    }
    let reach = f64::from(count).powf(rng.f64()) as u32;
    rng.u32(position.saturating_sub(reach)..=position.saturating_add(reach).min(count - 1))
}

/// The points next to this one on its long axes.
fn single_steps(point: &[u32], choices: &[(usize, u32)]) -> impl Iterator<Item = Vec<u32>> {
    let long = choices.iter().filter(|(_, count)| *count > NEIGHBOURS);
    long.flat_map(|it| [(it, -1), (it, 1)]).filter_map(|(&(place, count), step)| {
        let mut other = point.to_vec();
        other[place] = point[place].checked_add_signed(step).filter(|it| *it < count)?;
        Some(other)
    })
}

/// The points that differ from this one in one place.
fn neighbours(point: &[u32], choices: &[(usize, u32)], rng: &mut Rng) -> Vec<Vec<u32>> {
    let changes = choices
        .iter()
        .flat_map(|&(place, count)| (0..count.min(NEIGHBOURS)).map(move |it| (place, count, it)));
    let change = |(place, count, position)| {
        let mut other = point.to_vec();
        other[place] = if count <= NEIGHBOURS { position } else { near(point[place], count, rng) };
        other
    };
    changes.map(change).collect()
}

/// A good point, changed in two or three places. A change may take another good point's value, which
/// more often keeps to the constraints.
fn mutated(ranked: &[(&[u32], f64)], choices: &[(usize, u32)], rng: &mut Rng) -> Vec<u32> {
    let parents = ranked.len().min(PARENTS);
    let (mut point, other) = (
        ranked[rng.usize(..parents).min(rng.usize(..parents))].0.to_vec(),
        ranked[rng.usize(..parents)].0,
    );
    let crosses = rng.u8(..4) == 0;
    for _ in 0..rng.usize(2..=3) {
        let (place, count) = choices[rng.usize(..choices.len())];
        point[place] = if crosses { other[place] } else { near(point[place], count, rng) };
    }
    point
}

#[cfg(test)]
mod tests;
