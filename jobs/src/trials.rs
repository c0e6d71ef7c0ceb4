//! The points that a search has proposed, which are its job's tasks.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::task::TaskIndex;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub task: TaskIndex,
    /// The place of its value on each axis, in the order of the axes' names.
    pub positions: Arc<[u32]>,
}

/// A list that only grows. Its clones share it, so a job's plans learn of each new trial.
#[derive(Clone, Debug, Default)]
pub struct Trials(Arc<RwLock<List>>);

#[derive(Debug, Default)]
struct List {
    in_order: Vec<Trial>,
    by_task: HashMap<TaskIndex, Arc<[u32]>>,
}

impl Trials {
    /// Those that it has already are passed over.
    pub fn add(&self, trials: impl IntoIterator<Item = Trial>) {
        let list = &mut *self.0.write();
        for trial in trials {
            if list.by_task.insert(trial.task, trial.positions.clone()).is_none() {
                list.in_order.push(trial);
            }
        }
    }

    pub fn positions(&self, task: TaskIndex) -> Option<Arc<[u32]>> {
        self.0.read().by_task.get(&task).cloned()
    }

    /// Those past the first `known`, which then counts them too.
    pub fn news(&self, known: &mut usize) -> Vec<Trial> {
        let all = &self.0.read().in_order;
        all.get(std::mem::replace(known, all.len())..).unwrap_or_default().to_vec()
    }
}

impl PartialEq for Trials {
    fn eq(&self, other: &Self) -> bool {
        self.news(&mut 0) == other.news(&mut 0)
    }
}
