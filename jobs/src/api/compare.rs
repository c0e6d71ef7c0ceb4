//! Compares the times of two jobs, point by point.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::task::{Params, Task};
use crate::device::Backend;
use crate::task::TaskState;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    pub items: Vec<Change>,
    /// The params that have one value in the old job and another in the new. Matching ignores them.
    pub changed_params: Vec<String>,
    /// How many timed tasks of the old job have no match.
    pub unmatched: u64,
    /// Whether no item is `slower` or `failed`.
    pub passes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    /// The values by which the tasks were matched.
    #[schema(value_type = Object)]
    pub point: Params,
    pub model: String,
    /// That of the new task.
    pub backend: Option<Backend>,
    pub old_task: u32,
    pub new_task: u32,
    pub old_seconds: f64,
    pub new_seconds: Option<f64>,
    /// A smaller difference can't be told from chance. Null if either task ran only once.
    pub noise_seconds: Option<f64>,
    pub verdict: Trend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Trend {
    Faster,
    Same,
    Slower,
    /// The new task has not succeeded.
    Failed,
}

impl std::fmt::Display for Trend {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Reads a limit such as `5%`. A bare number could mean either a part or a percentage.
pub fn parse_percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
    let part = number.filter(|it| (0.0..1e6).contains(it)).map(|it| it / 100.0);
    part.ok_or_else(|| format!("`{text}` is not a percentage such as 5%"))
}

impl Comparison {
    /// A task that takes up to `allowed` of its old time more or less is the same.
    pub fn new(old: &[Task], new: &[Task], allowed: f64) -> Result<Self, String> {
        if old
            .iter()
            .chain(new)
            .any(|it| matches!(it.state, TaskState::Pending | TaskState::Running))
        {
            return Err("one of the jobs has not ended; wait for it".into());
        }
        let (names, changed_params) = matching_names(old, new);
        by_point(old, &names, "old")?;
        let candidates = by_point(new, &names, "new")?;
        let timed = old
            .iter()
            .filter(|it| it.state == TaskState::Succeeded && it.kernel_seconds().is_some());
        let change = |old: &Task| {
            let point = point(old, &names);
            let alike = candidates
                .get(&point)?
                .iter()
                .filter(|it| it.model == old.model || it.model.is_none());
            let new = alike.min_by_key(|it| {
                (
                    it.model.is_none(),
                    it.backend != old.backend,
                    it.device != old.device,
                    it.index != old.index,
                )
            })?;
            Change::new(point, old, new, allowed)
        };
        let items = Vec::from_iter(timed.clone().filter_map(change));
        if items.is_empty() {
            return Err("no timed task of the old job has one in the new at the same point and on the same model".into());
        }
        let passes = items.iter().all(|it| matches!(it.verdict, Trend::Faster | Trend::Same));
        Ok(Self { unmatched: (timed.count() - items.len()) as u64, items, changed_params, passes })
    }
}

impl Change {
    fn new(point: Params, old: &Task, new: &Task, allowed: f64) -> Option<Self> {
        let old_seconds = old.kernel_seconds()?;
        let new_seconds = new.kernel_seconds().filter(|_| new.state == TaskState::Succeeded);
        // Runs of one process agree better with each other than two processes do.
        let doubt = |task: &Task| {
            let timing = task.timing.filter(|it| it.runs > Some(1))?;
            Some(timing.noise_seconds?.max(timing.spread_seconds? / 2.0))
        };
        let noise_seconds = doubt(old).zip(doubt(new)).map(|(old, new)| old + new);
        let slack = noise_seconds.unwrap_or(0.0).max(allowed * old_seconds);
        let verdict = match new_seconds.map(|seconds| seconds - old_seconds) {
            None => Trend::Failed,
            Some(more) if more.abs() <= slack => Trend::Same,
            Some(more) if more > 0.0 => Trend::Slower,
            Some(_) => Trend::Faster,
        };
        let (model, backend) = (old.model.clone()?, new.backend);
        Some(Self {
            point,
            model,
            backend,
            old_task: old.index,
            new_task: new.index,
            old_seconds,
            new_seconds,
            noise_seconds,
            verdict,
        })
    }
}

fn point(task: &Task, names: &[String]) -> Params {
    names.iter().filter_map(|it| Some((it.clone(), task.params.get(it)?.clone()))).collect()
}

/// Tasks at one point may differ in where they ran, but in no param.
fn by_point<'a>(
    tasks: &'a [Task],
    names: &[String],
    side: &str,
) -> Result<HashMap<Params, Vec<&'a Task>>, String> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for task in tasks {
        let group = groups.entry(point(task, names)).or_default();
        group.push(task);
        if let Some((name, _)) =
            task.params.iter().find(|it| group[0].params.get(it.0) != Some(it.1))
        {
            return Err(format!(
                "only the {side} job has `{name}`, so its tasks can't be matched; run that job with one value, by `--set {name}=…`"
            ));
        }
    }
    Ok(groups)
}

/// The params of both jobs that vary in either, and those that are constant in each but differ.
fn matching_names(old: &[Task], new: &[Task]) -> (Vec<String>, Vec<String>) {
    let [old, new] = [old, new].map(|tasks| {
        let mut values = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, value) in tasks.iter().flat_map(|task| &task.params) {
            values.entry(name.clone()).or_default().insert(value.to_string());
        }
        values
    });
    let shared = old.keys().filter(|name| new.contains_key(*name)).cloned();
    let (varying, mut constant): (Vec<_>, Vec<_>) =
        shared.partition(|name| old[name].len() > 1 || new[name].len() > 1);
    constant.retain(|name| old[name] != new[name]);
    (varying, constant)
}
