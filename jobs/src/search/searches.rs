//! All the searches of one job: whose turn it is, and how many trials may be under way.
//!
//! Each target numbers its trials from 0 as it proposes them, across its searches.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Outcome, propose};
use crate::job::Search;
use crate::plan::{Plan, Subspace};
use crate::task::{TaskIndex, TaskSet};
use crate::trials::Trial;

/// The trials under way in a search that is to be repeatable, with and without a build for each.
const STEADY_BUILDS: u32 = 8;
const STEADY_RUNS: u32 = 2;
/// Of one target in one call, so that devices don't wait for a long list.
const PROPOSALS_AT_ONCE: usize = 4;

pub struct Searches {
    plan: Arc<Plan>,
    search: Search,
    spaces: Vec<Subspace>,
    targets: Vec<Target>,
    outcomes: HashMap<TaskIndex, Outcome>,
    pending: TaskSet,
}

#[derive(Clone)]
struct Target {
    proposed: u32,
    /// One for each space.
    histories: Vec<History>,
}

#[derive(Clone, Default)]
struct History {
    trials: Vec<Trial>,
    is_spent: bool,
}

impl Searches {
    /// The trials that the search has already count as pending until their outcomes are noted.
    pub fn new(search: &Search, plan: Plan) -> Self {
        let plan = Arc::new(plan);
        let spaces = plan.searches();
        let target = Target { proposed: 0, histories: vec![History::default(); spaces.len()] };
        let targets = vec![target; (plan.task_count() / plan.points().max(1)).max(1) as usize];
        let (outcomes, pending) = Default::default();
        let mut this = Self { plan, search: search.clone(), spaces, targets, outcomes, pending };
        for trial in search.trials.news(&mut 0) {
            if let Some(space) = this.spaces.iter().position(|it| it.holds(&trial.positions)) {
                this.add(space, trial);
            }
        }
        this
    }

    pub fn targets(&self) -> usize {
        self.targets.len()
    }

    pub fn pending(&self) -> &TaskSet {
        &self.pending
    }

    /// `outcome` holds the objective as the job states it.
    pub fn note(&mut self, task: TaskIndex, outcome: Outcome) {
        if outcome != Outcome::Pending && self.pending.remove(task) {
            let outcome = match outcome {
                Outcome::Cost(objective) if self.search.maximizes => Outcome::Cost(-objective),
                outcome => outcome,
            };
            self.outcomes.insert(task, outcome);
        }
    }

    /// Whether each search has used its budget or its space.
    pub fn are_spent(&self) -> bool {
        self.targets.iter().flat_map(|target| &target.histories).all(|history| history.is_spent)
    }

    pub fn have_trials(&self) -> bool {
        self.targets.iter().any(|target| target.proposed > 0)
    }

    /// The job's tasks that have no point.
    pub fn unused(&self) -> TaskSet {
        (0..self.plan.task_count()).filter(|task| !self.plan.knows(*task)).collect()
    }

    /// The next trials. An appetite is a target's devices, and the trials that would keep them busy.
    pub fn propose(&mut self, appetites: &[(u64, u64)]) -> Vec<Trial> {
        let mut trials = Vec::new();
        for (target, &appetite) in appetites.iter().enumerate() {
            trials.extend((0..PROPOSALS_AT_ONCE).map_while(|_| self.next(target, appetite)));
        }
        trials
    }

    fn next(&mut self, target: usize, (devices, appetite): (u64, u64)) -> Option<Trial> {
        let stride = self.targets.len() as u32;
        let task = self.targets[target].proposed * stride + target as u32;
        let own = || self.pending.iter().filter(|it| it % stride == target as u32);
        // To be repeatable, a trial is chosen by the results before a fixed distance, and by all of them.
        let unseen_from = if devices <= 1 && !self.plan.objective_is_a_time() {
            let lag = if self.plan.has_variants() { STEADY_BUILDS } else { STEADY_RUNS };
            let unseen_from = task.saturating_sub((lag - 1) * stride);
            own().all(|it| it >= unseen_from).then_some(unseen_from)?
        } else {
            ((own().count() as u64) < appetite.max(1)).then_some(task)?
        };
        loop {
            let open = self.targets[target]
                .histories
                .iter_mut()
                .enumerate()
                .filter(|(_, it)| !it.is_spent);
            let (space, history) = open.min_by_key(|(_, history)| history.trials.len())?;
            let seen = |trial: &Trial| {
                self.outcomes.get(&trial.task).filter(|_| trial.task < unseen_from).copied()
            };
            let past = history
                .trials
                .iter()
                .map(|it| (it.positions.to_vec(), seen(it).unwrap_or(Outcome::Pending)));
            match propose(&self.spaces[space], self.search.seed, &Vec::from_iter(past)) {
                Some(point) => {
                    let trial = Trial { task, positions: point.into() };
                    self.add(space, trial.clone());
                    return Some(trial);
                }
                None => history.is_spent = true,
            }
        }
    }

    fn add(&mut self, space: usize, trial: Trial) {
        let stride = self.targets.len();
        let target = &mut self.targets[trial.task as usize % stride];
        target.proposed += 1;
        self.pending.insert(trial.task);
        let history = &mut target.histories[space];
        history.trials.push(trial);
        history.is_spent = history.trials.len() >= self.search.budget as usize;
    }
}
