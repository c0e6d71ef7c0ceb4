//! Finds the points that `where` keeps without trying each.
//!
//! A **region** is a range of positions on each axis. Bounds on `where` often settle a whole region,
//! and one that they don't settle is cut in two.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::Plan;
use super::compiler::{Compiler, Term};
use super::slot::Slot;
use super::sweep::{At, Axes};
use crate::expr::{Bounds, Value};
use crate::job::{Axis, Job};

use crate::task::TaskSet;

/// No question looks at more regions than this, which takes a few seconds.
const MOST_REGIONS: u64 = 20_000_000;

/// Counting gives way to an estimate after this many, and that looks at as many again.
const COUNTED_REGIONS: u64 = 4_000_000;

/// Past this many, sorting a sweep goes on only while it saves far more than it costs.
const FREE_REGIONS: u64 = 200_000;

/// A longer stretch of a list is not looked through for its bounds.
const LONGEST_STRETCH: usize = 64;

/// The tasks that `where` is known to leave out.
pub struct Filtered {
    pub tasks: TaskSet,
    /// It leaves out no others.
    pub are_all: bool,
}

pub(super) fn check(job: &Job, filter: Option<&Term>, compiler: &mut Compiler) {
    if job.search.is_some()
        && filter.iter().flat_map(|it| it.slots()).any(|slot| slot.axis().is_none())
    {
        compiler.fault("where", "with `[search]`, `where` can depend only on params and axes");
    }
}

/// Zipped axes have their leader's range, and ignore their own.
struct Region<'p> {
    plan: &'p Plan,
    ranges: Vec<Range<u32>>,
    /// The leaders of the axes that `where` reads.
    read: Vec<usize>,
    /// It reads nothing else.
    is_decidable: bool,
    looks: u64,
}

impl<'p> Region<'p> {
    fn whole(plan: &'p Plan) -> Self {
        let axes = &plan.sweep.axes;
        let ranges = (0..axes.len())
            .map(|it| 0..if axes[it].leader == it { axes[it].count } else { 1 })
            .collect();
        let slots = Vec::from_iter(plan.filter.iter().flat_map(Term::slots));
        let read = slots.iter().filter_map(|slot| Some(axes[slot.axis()?].leader)).collect();
        Self {
            plan,
            ranges,
            read,
            is_decidable: slots.iter().all(|slot| slot.axis().is_some()),
            looks: 0,
        }
    }

    fn points(&self) -> u128 {
        self.ranges.iter().map(|range| range.len() as u128).product()
    }

    fn first_point(&self) -> Vec<u32> {
        self.plan.sweep.axes.iter().map(|axis| self.ranges[axis.leader].start).collect()
    }

    fn bounds(&self, axis: usize) -> Bounds {
        let axis = &self.plan.sweep.axes[axis];
        let Range { start, end } = self.ranges[axis.leader];
        let stretch = match &axis.values {
            Axis::List(values) if values.is_empty() => return Bounds::Unknown,
            values if end - start == 1 => return Bounds::Exactly(values.get(start)),
            Axis::List(values) => &values[start as usize..end as usize],
            range => &[range.get(start), range.get(end - 1)],
        };
        let widen = |(low, high): (i128, i128), value: &Value| match value {
            Value::Int(value) if stretch.len() <= LONGEST_STRETCH => {
                Some((low.min(*value), high.max(*value)))
            }
            _ => None,
        };
        stretch
            .iter()
            .try_fold((i128::MAX, i128::MIN), widen)
            .map_or(Bounds::Unknown, |(low, high)| Bounds::between(low, high))
    }

    /// Whether `where` keeps all its points or none. A point where it fails is kept, to fail as a task.
    fn verdict(&mut self) -> Option<bool> {
        self.looks += 1;
        let Some(Term { expr, .. }) = &self.plan.filter else { return Some(true) };
        let bounds = expr
            .bounds(&|slot: Slot| slot.axis().map_or(Bounds::Unknown, |axis| self.bounds(axis)));
        let is_one_case = || self.read.iter().all(|axis| self.ranges[*axis].len() == 1);
        let evaluate =
            || expr.eval(&mut Axes(&self.plan.sweep, At::Positions(&self.first_point())));
        bounds.truth().or_else(|| {
            is_one_case().then(|| !self.is_decidable || evaluate() != Ok(Value::Bool(false)))
        })
    }

    /// The first of these axes that can be cut, and its halves.
    fn cut(&self, mut axes: impl Iterator<Item = usize>) -> Option<(usize, [Range<u32>; 2])> {
        let axis = axes.find(|axis| self.ranges[*axis].len() > 1)?;
        let Range { start, end } = self.ranges[axis];
        Some((axis, [start..start.midpoint(end), start.midpoint(end)..end]))
    }

    fn within<T>(
        &mut self,
        axis: usize,
        range: Range<u32>,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let whole = std::mem::replace(&mut self.ranges[axis], range);
        let outcome = work(self);
        self.ranges[axis] = whole;
        outcome
    }

    fn count(&mut self) -> Option<u128> {
        if let Some(kept) = self.verdict() {
            return Some(u128::from(kept) * self.points());
        }
        let (axis, halves) =
            self.cut(self.read.iter().copied()).filter(|_| self.looks < COUNTED_REGIONS)?;
        halves.into_iter().map(|half| self.within(axis, half, Self::count)).sum()
    }

    /// Follows one half of each cut, which stands for both unless the other is plainly empty. The mean of
    /// many such guesses is the count.
    fn guess(&mut self, rng: &mut Rng) -> f64 {
        let (None, Some((axis, halves))) = (self.verdict(), self.cut(self.read.iter().copied()))
        else {
            return self.points() as f64;
        };
        let is_open =
            |half: &Range<u32>| self.within(axis, half.clone(), Self::verdict) != Some(false);
        let open = Vec::from_iter(halves.into_iter().filter(is_open));
        let weight = open.len() as f64;
        rng.choice(open).map_or(0.0, |half| weight * self.within(axis, half, |it| it.guess(rng)))
    }

    /// To one digit, since guesses vary widely. `None` if no guess met a point.
    fn estimate(&mut self) -> Option<u128> {
        let (mut rng, mut guesses) = (Rng::with_seed(0), Vec::new());
        while self.looks < 2 * COUNTED_REGIONS {
            guesses.push(self.guess(&mut rng));
        }
        let mean = (guesses.iter().sum::<f64>() / guesses.len() as f64) as u128;
        let unit = 10_u128.pow(mean.checked_ilog10()?);
        Some((mean + unit / 2) / unit * unit)
    }

    /// Adds the tasks that are left out. The region's are those from `first` on. `None` if it gave up.
    fn sort_out(&mut self, first: u32, left_out: &mut Vec<Range<u32>>) -> Option<()> {
        let tasks = |region: &Self| region.points() as u32 * region.plan.sweep.targets;
        if let Some(kept) = self.verdict() {
            match left_out.last_mut() {
                _ if kept => {}
                Some(last) if last.end == first => last.end += tasks(self),
                _ => left_out.push(first..first + tasks(self)),
            }
            return Some(());
        }
        let is_worth_it = self.looks < (FREE_REGIONS + u64::from(first) / 8).min(MOST_REGIONS);
        let (axis, [lower, upper]) = self.cut(0..self.ranges.len()).filter(|_| is_worth_it)?;
        let stride = self.plan.sweep.axes[axis].stride;
        if self.read.contains(&axis) {
            let middle = first + lower.len() as u32 * stride;
            self.within(axis, lower, |half| half.sort_out(first, left_out))?;
            return self.within(axis, upper, |half| half.sort_out(middle, left_out));
        }
        // Every value of this axis has the same pattern.
        let mut pattern = Vec::new();
        self.within(axis, 0..1, |one| one.sort_out(first, &mut pattern))?;
        self.looks += pattern.len() as u64 * u64::from(upper.end);
        let shifts =
            (0..upper.end).map(|position| position * stride).take_while(|_| !pattern.is_empty());
        (self.looks < MOST_REGIONS).then(|| {
            left_out.extend(shifts.flat_map(|shift| {
                pattern.iter().map(move |run| run.start + shift..run.end + shift)
            }));
        })
    }

    /// Looks in a random order of halves. `Err` if it reaches `limit` before it is through.
    fn find(&mut self, hunt: &mut Hunt, is_kept: bool) -> Result<Option<Vec<u32>>, ()> {
        let verdict = if is_kept { Some(true) } else { self.verdict() };
        match self.cut(hunt.order.iter().copied()) {
            _ if verdict == Some(false) => Ok(None),
            _ if self.looks > hunt.limit => Err(()),
            None => Ok(Some(self.first_point()).filter(|point| (hunt.is_wanted)(point))),
            Some((axis, mut halves)) => {
                if hunt.rng.usize(..self.ranges[axis].len()) >= halves[0].len() {
                    halves.reverse();
                }
                let mut found = halves
                    .into_iter()
                    .map(|half| self.within(axis, half, |it| it.find(hunt, verdict.is_some())));
                found.find(|found| *found != Ok(None)).unwrap_or(Ok(None))
            }
        }
    }
}

struct Hunt<'a> {
    /// In which the axes are cut.
    order: Vec<usize>,
    rng: &'a mut Rng,
    is_wanted: &'a dyn Fn(&[u32]) -> bool,
    limit: u64,
}

impl Plan {
    /// Of a sweep. The rest is left to the devices, which work out `where` for each task anyway.
    pub fn filtered(&self) -> Filtered {
        let (mut region, mut runs, mut tasks) = (Region::whole(self), Vec::new(), TaskSet::new());
        let is_through = self.sweep.trials.is_none() && region.sort_out(0, &mut runs).is_some();
        for run in runs {
            tasks.insert_range(run);
        }
        tasks.optimize();
        Filtered { tasks, are_all: is_through && region.is_decidable }
    }

    /// How many points `where` keeps, unless that is too hard to tell.
    pub fn kept_points(&self) -> Option<Count> {
        let mut region = Some(Region::whole(self)).filter(|region| region.is_decidable)?;
        region.count().map(Count::Exactly).or_else(|| region.estimate().map(Count::About))
    }

    /// One space for each value of the problem's axes.
    pub fn searches(self: &Arc<Self>) -> Vec<Subspace> {
        let by = self.sweep.free_axes(self.problem_axes().into_iter());
        let space = |positions: Vec<u32>| {
            let mut ranges = Region::whole(self).ranges;
            by.iter().for_each(|axis| ranges[*axis] = positions[*axis]..positions[*axis] + 1);
            Subspace { plan: self.clone(), ranges }
        };
        self.sweep.across(by.clone()).1.map(space).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    Exactly(u128),
    About(u128),
}

/// The points among which one search chooses. Each has a position for every axis.
#[derive(Clone)]
pub struct Subspace {
    plan: Arc<Plan>,
    ranges: Vec<Range<u32>>,
}

impl Subspace {
    pub fn holds(&self, point: &[u32]) -> bool {
        self.plan.problem_axes.iter().all(|axis| {
            let leader = self.plan.sweep.axes[*axis].leader;
            point.get(leader).is_some_and(|position| self.ranges[leader].contains(position))
        })
    }
}

/// The points that a search may try. Each is a list of positions.
pub trait Space {
    /// The places in a point that are free, each with its number of positions.
    fn choices(&self) -> Vec<(usize, u32)>;

    /// Makes the rest of a point follow its free places, and tells whether it is valid.
    fn settle(&self, point: &mut [u32]) -> bool;

    /// A valid point at random, if `effort` is enough to find one. It takes what it uses of that.
    fn draw(
        &self,
        rng: &mut Rng,
        is_wanted: &dyn Fn(&[u32]) -> bool,
        effort: &mut u64,
    ) -> Option<Vec<u32>>;
}

impl Space for Subspace {
    fn choices(&self) -> Vec<(usize, u32)> {
        self.ranges
            .iter()
            .map(|range| range.len() as u32)
            .enumerate()
            .filter(|(_, count)| *count > 1)
            .collect()
    }

    fn settle(&self, point: &mut [u32]) -> bool {
        for (at, axis) in self.plan.sweep.axes.iter().enumerate() {
            point[at] = point[axis.leader];
        }
        let mut axes = Axes(&self.plan.sweep, At::Positions(point));
        self.plan
            .filter
            .as_ref()
            .is_none_or(|filter| filter.expr.eval(&mut axes) != Ok(Value::Bool(false)))
    }

    /// A bad early cut can hide every valid point, so it starts anew, with more patience each time.
    fn draw(
        &self,
        rng: &mut Rng,
        is_wanted: &dyn Fn(&[u32]) -> bool,
        effort: &mut u64,
    ) -> Option<Vec<u32>> {
        let mut region = Region { ranges: self.ranges.clone(), ..Region::whole(&self.plan) };
        let mut patience = 8 * self.ranges.len() as u64 + 64;
        let found = loop {
            let mut order = Vec::from_iter(0..self.ranges.len());
            rng.shuffle(&mut order);
            // Axes that a clause reads together stand together in `read`, and are best cut together.
            let start = rng.usize(..region.read.len().max(1));
            let (before, after) = region.read.split_at(start);
            order.splice(..0, after.iter().chain(before).copied());
            let limit = (region.looks + patience).min(*effort);
            match region.find(&mut Hunt { order, rng, is_wanted, limit }, false) {
                Err(()) if region.looks < *effort => patience += patience / 8,
                found => break found.ok().flatten(),
            }
        };
        *effort = effort.saturating_sub(region.looks);
        found
    }
}
